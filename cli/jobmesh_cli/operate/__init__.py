"""The commands that work on a running mesh through its HTTP API."""
