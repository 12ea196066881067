"""The readers that join the bytes of one shard to its format."""
