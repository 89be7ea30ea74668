"""The field `label`: for each pixel from rasters or vectors, or for each scene from a table."""
