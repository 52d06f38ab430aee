"""Small Parquet files on any store."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from radioray.storage import stores


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def read_parquet(url: str, columns: Sequence[str] | None = None) -> pa.Table:
    content = stores.with_retries(lambda: stores.read_bytes(url), url)
    return pq.ParquetFile(pa.BufferReader(content)).read(columns, use_threads=False)
