"""Decoding, encoding and resampling of images, through libraries that release the GIL."""
