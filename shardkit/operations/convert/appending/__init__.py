"""Adding to a finished dataset."""
