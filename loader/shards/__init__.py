"""Finding shards, and the readers that join a store to a format."""
