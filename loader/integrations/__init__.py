"""torch and Ray. Neither is imported until it is used."""
