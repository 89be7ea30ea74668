"""Labels, splits and further fields for any files, from their relative names and from tables.

A source puts its files into a `Found` and its options into a `Request` (request.py).
`label_files` (labelled.py) reads the folders, or a pattern's layout, and the tables. The source
keeps the result as `Annotations` (annotations.py), which gives its fields, values and notes.
"""
