"""What an iteration counts and times, and what `stats()` makes of that."""
