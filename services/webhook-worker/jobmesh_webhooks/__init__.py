"""The workers of the queues `webhooks` and `push`."""
