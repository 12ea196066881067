"""What stages pass to each other."""
