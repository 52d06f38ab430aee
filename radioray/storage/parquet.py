"""Small Parquet files on any store."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from radioray.errors import InputError
from radioray.storage import stores


class DamagedFile(InputError):
    """A file that radioray wrote can no longer be decoded."""


def parquet_bytes(table: pa.Table) -> bytes:
    """Encode a table, with checksums so that damage is noticed."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def read_parquet(url: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Read a whole file, or some of its columns."""
    content = stores.with_retries(lambda: stores.read_bytes(url), url)
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        return file.read(columns, use_threads=False)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise DamagedFile(
            stores.redact(f"{url} is damaged: delete it, and repeat the command that made it ({cause})")
        ) from error
