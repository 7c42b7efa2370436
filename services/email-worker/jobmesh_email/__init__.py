"""The worker of the queue `email`."""
