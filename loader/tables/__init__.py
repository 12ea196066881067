"""Records as Arrow tables on disk: behind `Dataset`, and the Parquet writer."""
