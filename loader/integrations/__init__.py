"""torch, the trainers and Ray. None is imported until it is used."""
