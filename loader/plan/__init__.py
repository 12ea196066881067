"""What a stage is, and who reads which shard."""
