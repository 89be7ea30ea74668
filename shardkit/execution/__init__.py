"""Running tasks in worker processes or on a Dask cluster, and showing their progress."""
