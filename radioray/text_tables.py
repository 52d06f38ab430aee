"""Rows of results as text."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

Row = dict[str, Any]


def markdown(rows: Sequence[Row]) -> str:
    """Lay rows out as a Markdown table that also reads in a terminal. Empty columns are left out."""
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = [[_cell(row[name]) for name in names] for row in rows]
    return tabulate(cells, names, "github", disable_numparse=True)


def one_line(row: Row) -> str:
    return ", ".join(f"{name} {_cell(value)}" for name, value in row.items())


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)
