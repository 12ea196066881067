"""Which files are the data, how they fall into splits, and what their names tell."""
