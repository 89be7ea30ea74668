"""Satellite products as they are delivered: their band files, and their own metadata."""
