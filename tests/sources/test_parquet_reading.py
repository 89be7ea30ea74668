"""How much of a Parquet file is read, and how much of it is in memory."""

import numpy as np
import pytest

import shardkit
from shardkit.sources import Parquet
from tests.support import needs
from tests.support.sources import bytes_read, folder_bytes

needs.extra("parquet")
import pyarrow as pa

from shardkit.sources.parquet import file as parquet_file
from shardkit.sources.parquet import row_groups
from tests.support.parquet import column, write

ROWS, ROW_BYTES = 1000, 8000


@pytest.fixture
def small_blocks(monkeypatch):
    """The file is then to a block what a gigabyte is otherwise."""
    size = 128_000
    monkeypatch.setattr(parquet_file, "BLOCK_BYTES", size)
    monkeypatch.setattr(row_groups, "BLOCK_BYTES", size)
    monkeypatch.setattr("shardkit.operations.convert.plan._PROBE_SAMPLES", 8)


def table(folder, group_rows):
    rng = np.random.default_rng(0)
    columns = {"n": range(ROWS), "blob": [rng.bytes(ROW_BYTES) for _ in range(ROWS)]}
    options = {"use_dictionary": False, "write_batch_size": 4, "data_page_size": 30_000}
    return write(folder / "a.parquet", columns, row_group_size=group_rows, **options)


@pytest.mark.parametrize("group_rows", [10, 300, ROWS])
@pytest.mark.parametrize("shuffle", [False, True])
def test_each_row_group_is_read_once_in_little_memory(
    tmp_path, small_blocks, monkeypatch, group_rows, shuffle
):
    file, in_memory = table(tmp_path, group_rows), []
    decode = parquet_file.ParquetFile._decode

    def watched(*arguments):
        in_memory.append(pa.total_allocated_bytes())
        return decode(*arguments)

    monkeypatch.setattr(parquet_file.ParquetFile, "_decode", watched)
    shardkit.convert(Parquet(file).subset([0]), tmp_path / "imports", workers=1)
    in_memory.clear()
    read_before, memory_before = bytes_read(), pa.total_allocated_bytes()
    options = {"shuffle": shuffle, "shard_samples": 40, "workers": 1}
    shardkit.convert(Parquet(file), tmp_path / "out", **options)
    # Planning reads the start of the file, and with a shuffle the first window.
    assert bytes_read() - read_before < (1.3 if shuffle else 1.1) * file.stat().st_size
    assert max(in_memory) - memory_before < 0.4 * ROWS * ROW_BYTES
    numbers = column(shardkit.open(tmp_path / "out").select("n"), "n")
    assert sorted(numbers) == list(range(ROWS))
    assert (np.diff(numbers) == 1).mean() < 0.1 if shuffle else numbers == list(range(ROWS))


def test_rows_come_in_any_order_and_other_columns_stay_unread(tmp_path, small_blocks):
    source = Parquet(table(tmp_path, 300))
    indices, before = np.array([999, 0, 299, 300, 17, 17, 298]), bytes_read()
    assert source.read_columns(indices, ["n"])["n"].tolist() == indices.tolist()
    assert [source.select("n")[index]["n"] for index in indices] == indices.tolist()
    assert bytes_read() - before < ROWS * ROW_BYTES / 10


def test_the_bytes_do_not_depend_on_the_workers(tmp_path):
    file = table(tmp_path, 100)
    for workers in (1, 2):
        shardkit.convert(Parquet(file), tmp_path / f"{workers}", workers=workers, shard_size="2MB")
    assert folder_bytes(tmp_path / "1") == folder_bytes(tmp_path / "2")
