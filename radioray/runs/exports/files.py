"""A run as files for other tools. It replaces no file that an export did not write."""

import json
import os
import posixpath
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from radioray.errors import InputError, UsageError
from radioray.formats.registry import extensions, format_named
from radioray.runs.exports.csv import write_csv
from radioray.runs.exports.dat import write_dat
from radioray.runs.exports.uvflag import require_pyuvdata, write_uvflag
from radioray.runs.run import Run
from radioray.storage import stores
from radioray.storage.stores import writing

# Lists the files of earlier exports.
MANIFEST = ".radioray-export.json"
FORMAT_VERSION = 1
CSV_TABLES = ("hits", "flags", "observations", "events", "cadences")

Writers = dict[str, Callable[[Path], None]]
Row = dict[str, Any]


@dataclass(frozen=True)
class Export:
    """`skipped` has the inputs with nothing to export, and `errors` those that failed; each says why."""

    files: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def export(run: Run | str | os.PathLike[str], format: str, out: str | os.PathLike[str]) -> Export:
    """Write turboSETI's "dat" files, the tables as "csv", or pyuvdata's "uvflag" files, into `out`."""
    plans = {"dat": _dat_files, "csv": _csv_files, "uvflag": _uvflag_files}
    if format not in plans:
        raise UsageError(f"the format must be dat, csv or uvflag, not {format!r}")
    run, result = run if isinstance(run, Run) else Run(run), Export()
    writers = plans[format](run, result.skipped)
    folder = _claim(os.fspath(out), list(writers))
    for name, write in writers.items():
        try:
            _place(f"{folder}/{name}", write)
            result.files.append(f"{folder}/{name}")
        except stores.StoreError:
            raise
        except InputError as error:
            result.errors.append(str(error))
    return result


def _csv_files(run: Run, skipped: list[str]) -> Writers:
    return {f"{name}.csv": partial(write_csv, run.parts(name)) for name in CSV_TABLES if run.has_table(name)}


def _dat_files(run: Run, skipped: list[str]) -> Writers:
    """An input that was not searched gets no file, since an empty one would mean an empty sky."""
    rows = _chosen(run, lambda row: bool(row["searched_fraction"]), "searched for signals", skipped)

    def write(row: Row, path: Path) -> None:
        write_dat(row, run.hits_of(row["observation"]), run.settings.max_drift, path)

    return {f"{name}.dat": partial(write, row) for name, row in _named(rows).items()}


def _uvflag_files(run: Run, skipped: list[str]) -> Writers:
    flagged = run.settings.flagger != "none"
    rows = _chosen(
        run,
        lambda row: flagged and bool(format_named(row["format"]).pyuvdata_type),
        "flagged as UVH5",
        skipped,
    )
    require_pyuvdata()

    def write(row: Row, path: Path) -> None:
        write_uvflag(row, run.flags_of(row["observation"]), path)

    return {f"{name}.flags.h5": partial(write, row) for name, row in _named(rows).items()}


def _chosen(run: Run, is_wanted: Callable[[Row], bool], what: str, skipped: list[str]) -> list[Row]:
    rows = []
    for row in run.observations.to_pylist():
        if row["status"] == "done" and is_wanted(row):
            rows.append(row)
        else:
            skipped.append(row["error"] or f"{row['observation']}: was not {what}")
    if not rows:
        raise UsageError(f"no input of {stores.redact(run.url)} was {what}")
    return rows


def _named(rows: list[Row]) -> dict[str, Row]:
    """By the file's stem. Files that share one keep their folders, and if need be their extensions."""
    paths = [
        posixpath.normpath("/" + row["observation"].replace("://", "/").partition("?")[0].lstrip("/"))
        for row in rows
    ]
    stems = [path.rpartition(".")[0] if path.lower().endswith(extensions()) else path for path in paths]
    common = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    names = [posixpath.basename(stem) for stem in stems]
    in_folders, in_full = ([posixpath.relpath(name, common) for name in full] for full in (stems, paths))
    for longer in (in_folders, in_full, [f"{name}.{index}" for index, name in enumerate(in_full)]):
        counts = Counter(name.casefold() for name in names)
        names = [
            other if counts[name.casefold()] > 1 else name for name, other in zip(names, longer, strict=True)
        ]
    return dict(zip(names, rows, strict=True))


def _claim(out: str, names: list[str]) -> str:
    if not out:
        raise UsageError("--out is empty")
    try:
        folder = stores.absolute(out)
        manifest = f"{folder}/{MANIFEST}"
        ours = set(json.loads(stores.read_bytes(manifest))["files"]) if stores.exists(manifest) else set()
        taken = next((name for name in names if name not in ours and stores.exists(f"{folder}/{name}")), None)
        if not taken:
            record = {"format_version": FORMAT_VERSION, "files": sorted(ours.union(names))}
            stores.write_atomic(manifest, json.dumps(record, indent=2).encode())
    except Exception as error:  # Each store has errors of its own.
        raise UsageError(stores.redact(f"can't use --out {out}: {error}")) from None
    if taken:
        raise UsageError(
            stores.redact(f"{folder}/{taken} is not from an export of radioray; choose another --out")
        )
    return folder


def _place(url: str, write: Callable[[Path], None]) -> None:
    """A file appears whole or not at all."""
    store, path = stores.locate(url)
    beside = os.path.dirname(path) if stores.is_local(url) else None
    with writing(url):
        if beside:
            os.makedirs(beside, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=beside) as folder:
            write(draft := Path(folder, "draft"))
            (os.replace if beside else store.put_file)(str(draft), path)
