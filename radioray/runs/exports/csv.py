"""Tables as CSV in which no cell is a spreadsheet formula."""

import json
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# Where a spreadsheet may start a cell, whatever its locale's separator, and then what starts a formula.
_FORMULA = r"(^|[;\t\r\n])([ \"]*[=+\-@＝＋－＠])"


def write_csv(parts: Iterable[pa.Table], path: Path) -> None:
    """Write a table's parts as CSV. Text that would be a formula gets an apostrophe; a list becomes JSON."""
    with path.open("wb") as file:
        for index, part in enumerate(parts):
            cells = pa.table([_cells(column) for column in part.columns], part.column_names)
            pyarrow.csv.write_csv(cells, file, pyarrow.csv.WriteOptions(include_header=index == 0))


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        column = pa.array(
            [json.dumps(items, ensure_ascii=False) for items in column.to_pylist()], pa.string()
        )
    if column.type != pa.string():
        return column
    return pc.replace_substring_regex(
        pc.replace_substring_regex(column, _FORMULA, r"\1'\2"), r"^([\t\r\n])", r"'\1"
    )
