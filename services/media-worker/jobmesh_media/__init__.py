"""The workers of the queues `images` and `videos`."""
