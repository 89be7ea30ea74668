"""Decoding, encoding and resampling of images, by the C kernel or by libraries, without the GIL."""
