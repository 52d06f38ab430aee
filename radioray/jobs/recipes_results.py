"""A recipe's results: measured once, kept as Parquet, and shown as Markdown."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from radioray.formats import storage
from radioray.formats.run import parquet_bytes
from radioray.jobs.parallel import map_items
from radioray.jobs.recipes import FORMAT_VERSION

Row = dict[str, Any]


def measure_once(folder: str, tasks: Mapping[str, Callable[[], Any]], gpus: float = 0) -> list[Any]:
    """Each task's result, in order. Results are kept as JSON by name, and only the missing tasks are run."""
    urls = {f"{folder}/{re.sub(r'[^A-Za-z0-9.]+', '-', name)}.json": task for name, task in tasks.items()}
    present = {f"{folder}/{name}" for name in storage.list_names(folder)}
    list(map_items(_measure, [(url, task) for url, task in urls.items() if url not in present], gpus=gpus))
    return [json.loads(storage.read_bytes(url)) for url in urls]


def _measure(item: tuple[str, Callable[[], Any]]) -> None:
    url, task = item
    storage.write_atomic(url, json.dumps(task()).encode())


def write_rows(url: str, rows: Sequence[Row]) -> None:
    table = pa.Table.from_pylist(rows, metadata={"format_version": str(FORMAT_VERSION)})
    storage.write_atomic(url, parquet_bytes(table))


def markdown(rows: Sequence[Row]) -> str:
    """With its columns lined up, so that it also reads in a terminal. Empty columns are left out."""
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = [names, *([_cell(row[name]) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def one_line(row: Row) -> str:
    return ", ".join(f"{name} {_cell(value)}" for name, value in row.items())


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)
