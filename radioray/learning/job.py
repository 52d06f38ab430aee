"""Where a recipe's command puts its results, and how they are named and recorded."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from radioray.storage import stores
from radioray.storage.parquet import parquet_bytes
from radioray.text_tables import Row

# Of a recipe's folder and the tables in it.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Job:
    """Where a command's results and data sets go, as absolute paths or URLs, and how many workers train."""

    out: str
    data: str
    workers: int = 1


def fingerprint(*settings: Any) -> str:
    """Hash settings into a short name, so that work done under others is never mistaken for theirs."""
    return hashlib.sha256(as_json(settings)).hexdigest()[:12]


def as_json(value: Any) -> bytes:
    """Encode plain values and pydantic models, nested in any way."""
    text = json.dumps(value, indent=2, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return text.encode() + b"\n"


def write_rows(url: str, rows: Sequence[Row]) -> None:
    table = pa.Table.from_pylist(rows, metadata={"format_version": str(FORMAT_VERSION)})
    stores.write_atomic(url, parquet_bytes(table))
