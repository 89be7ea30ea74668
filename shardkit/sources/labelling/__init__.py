"""Labels, splits and further fields for any files, from their relative names and from tables."""
