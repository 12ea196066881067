"""The steps of a pipeline. They know chunks and positions, not files."""
