"""States and resuming."""
