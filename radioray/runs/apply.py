"""Adds a run's flags to its Measurement Sets, or takes them out. Nothing else writes to an input."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from radioray.errors import InputError, UsageError
from radioray.formats.interface import FlagSet, FlagWriter
from radioray.formats.reader import folder_format, input_errors
from radioray.formats.registry import format_named
from radioray.runs.input_versions import current_versions
from radioray.runs.pixels import flags_by_product, paint_flags
from radioray.runs.run import Run
from radioray.storage import stores
from radioray.tables import RECTANGLES

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Applied:
    """What `apply` did. `changed` counts each set's flags that were set or cleared; the rest say why not."""

    changed: dict[str, int] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def apply(run: Run | str | os.PathLike[str], undo: bool = False) -> Applied:
    """Add a run's flags to the FLAG column of its Measurement Sets, or with `undo` restore the old flags.

    Either can be repeated, also after a kill. Given a set in place of a run, `undo` takes out every run.
    """
    run, result = run if isinstance(run, Run) else Run(run), Applied()
    if (format := folder_format(run.url)) and format.open_flags:
        if not undo:
            raise UsageError(f"{run.url} is not a run: sweep it, and apply the run")
        rows, change = [{"observation": run.url, "format": format.name}], _remove_all
    else:
        rows, change = _writable_rows(run, undo, result), partial(_remove if undo else _add, run)
    for row in rows:
        try:
            result.changed[row["observation"]] = _change_input(row, change)
        except InputError as error:
            result.errors.append(str(error))
    return result


def _writable_rows(run: Run, undo: bool, result: Applied) -> list[dict[str, Any]]:
    """List the inputs to change. A set whose latest sweep failed may hold the flags of an earlier one."""
    if run.settings.flagger == "none":
        raise UsageError(f"{stores.redact(run.url)} was swept with no flagger")
    rows = []
    for row in run.observations.to_pylist():
        url, is_done = row["observation"], row["status"] == "done"
        format = format_named(row["format"]) if is_done else folder_format(url)
        if not (format and format.open_flags):
            result.skipped.append(row["error"] or f"{url}: is not a Measurement Set")
        elif is_done or undo:
            rows.append(row | {"format": format.name})
        else:
            result.errors.append(f"{row['error']} (so it has no flags to apply)")
    if not (rows or result.errors):
        raise UsageError(f"no input of {stores.redact(run.url)} is a Measurement Set; see radioray export")
    return rows


def _change_input(row: Row, change: Callable[[Row, FlagWriter], int]) -> int:
    open_flags = format_named(row["format"]).open_flags
    assert open_flags
    with input_errors(row["observation"]), open_flags(row["observation"]) as writer:
        return change(row, writer)


def _add(run: Run, row: Row, writer: FlagWriter) -> int:
    (now,) = current_versions([row["observation"]])
    if (now.size_bytes, now.stamp) != (row["size_bytes"], row["stamp"]):
        raise ValueError("has changed since it was swept; sweep it again")
    flags = run.flags_of(row["observation"])
    products = flags_by_product(flags, writer.products)
    painters = {product: partial(paint_flags, rectangles) for product, rectangles in products.items()}
    return writer.add(_flag_set(run, row, flags), painters)


def _remove(run: Run, row: Row, writer: FlagWriter) -> int:
    """Take out all that was applied from the run's place, and its own flags if it has moved since."""
    own = _flag_set(run, row, run.flags_of(row["observation"]))
    leaving = [
        each
        for each in writer.applied()
        if each.run == own.run or (each.digest == own.digest and not stores.exists(each.run))
    ]
    return writer.remove(leaving) if leaving else 0


def _remove_all(row: Row, writer: FlagWriter) -> int:
    return writer.remove(applied) if (applied := writer.applied()) else 0


def _flag_set(run: Run, row: Row, flags: pa.Table) -> FlagSet:
    """Name a run's flags for one version of an input."""
    digest = hashlib.sha256(repr((row["stamp"], flags["product"].unique().to_pylist())).encode())
    for name in RECTANGLES.names:
        digest.update(flags[name].to_numpy())
    return FlagSet(stores.redact(run.url), digest.hexdigest())
