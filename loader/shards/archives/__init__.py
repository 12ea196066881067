"""Zip archives, which are read by range as the folders that they would unpack to."""
