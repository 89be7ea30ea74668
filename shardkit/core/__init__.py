"""What a sample and a source are, and the views and joins that work on any source."""
