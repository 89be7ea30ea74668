"""Parquet files, as pyarrow writes them."""

import pyarrow as pa
import pyarrow.parquet as pq


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def column(source, name):
    return [sample[name] for sample in source]
