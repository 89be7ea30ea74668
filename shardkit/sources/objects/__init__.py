"""Samples that a program holds: lists, torch Datasets, Hugging Face Datasets and generators."""
