"""Tables in Arrow's types: Parquet files, and the datasets of Hugging Face's library.

Importing this package needs neither pyarrow nor `datasets`.
"""

from shardkit.sources.parquet.source import Parquet, from_hugging_face, is_hugging_face

__all__ = ["Parquet", "from_hugging_face", "is_hugging_face"]
