"""The dispatcher: moves due jobs from the ledger to the broker, and repairs what goes astray."""
