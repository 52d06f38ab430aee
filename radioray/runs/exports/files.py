"""A run as files for other tools. It replaces no file that an export did not write."""

import os
import posixpath
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from radioray.errors import InputError, UsageError
from radioray.formats.registry import extensions, format_named
from radioray.runs.cuts import Cuts
from radioray.runs.exports.csv import write_csv
from radioray.runs.exports.cutouts import INDEX, cutout_files
from radioray.runs.exports.dat import write_dat
from radioray.runs.exports.notes import note_export
from radioray.runs.exports.parquet import write_parquet, write_sorted
from radioray.runs.exports.uvflag import require_pyuvdata, write_uvflag
from radioray.runs.markers import name_hash
from radioray.runs.run import SWEPT_TABLES, Run
from radioray.storage import stores
from radioray.storage.output_folder import OutputFolder
from radioray.storage.stores import writing
from radioray.storage.yaml_file import validated

# Names the run whose exports a folder holds, and lists all exported `files` and that run's `run_files`.
MANIFEST = ".radioray-export.json"
FORMAT_VERSION = 1
EXTENSIONS = {"dat": ".dat", "csv": ".csv", "parquet": ".parquet", "uvflag": ".flags.h5", "cutouts": ".fil"}

Writers = dict[str, Callable[[Path], None]]
Row = dict[str, Any]


@dataclass(frozen=True)
class Export:
    """`skipped` has the inputs with nothing to export, and `errors` those that failed; each says why."""

    files: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def export(
    run: Run | str | os.PathLike[str], format: str, out: str | os.PathLike[str], **cuts: Any
) -> Export:
    """Write a run as files that other tools read.

    The format is turboSETI's "dat", the tables as "csv" or "parquet", pyuvdata's "uvflag", or the
    candidates' pixels as "cutouts". The keywords are those of `Cuts`, and apply to hits and events.
    """
    plans = {
        "dat": _dat_files,
        "csv": _csv_files,
        "parquet": _parquet_files,
        "uvflag": _uvflag_files,
        "cutouts": cutout_files,
    }
    if format not in plans:
        raise UsageError(f"the format must be dat, csv, parquet, uvflag or cutouts, not {format!r}")
    run, result = run if isinstance(run, Run) else Run(run), Export()
    digest, writers = run.digest, plans[format](run, validated(Cuts, cuts, "export"), result.skipped)
    folder = _take_folder(OutputFolder.at(out, MANIFEST, "an export"), run, format, list(writers))
    for name, write in writers.items():
        try:
            _place(f"{folder}/{name}", write)
            result.files.append(f"{folder}/{name}")
        except stores.StoreError:
            raise
        except InputError as error:
            result.errors.append(str(error))
    note_export(run, folder, format, digest)
    return result


def _csv_files(run: Run, cuts: Cuts, skipped: list[str]) -> Writers:
    return {
        f"{name}.csv": partial(write_csv, _cut_parts(run, name, cuts))
        for name in _current_tables(run, skipped)
    }


def _parquet_files(run: Run, cuts: Cuts, skipped: list[str]) -> Writers:
    return {
        f"{name}.parquet": partial(
            write_sorted if name == "hits" else write_parquet, _cut_parts(run, name, cuts)
        )
        for name in _current_tables(run, skipped)
    }


def _cut_parts(run: Run, name: str, cuts: Cuts) -> Iterator[pa.Table]:
    for part in run.parts(name):
        yield part.filter(cuts.keeps(part)) if cuts and name in ("hits", "events") else part


def _current_tables(run: Run, skipped: list[str]) -> list[str]:
    if run.has_stale_events:
        skipped.append("the events: the run was swept since they were made, so run cadence again")
        return list(SWEPT_TABLES)
    return [name for name in (*SWEPT_TABLES, "events", "cadences") if run.has_table(name)]


def _dat_files(run: Run, cuts: Cuts, skipped: list[str]) -> Writers:
    """Plan a file for each input that was searched. An empty file for another would mean an empty sky."""
    rows = _chosen(run, lambda row: bool(row["searched_fraction"]), "searched for signals", skipped)

    def write(row: Row, path: Path) -> None:
        hits = run.hits_of(row["observation"])
        write_dat(row, hits.filter(cuts.keeps(hits)), run.settings.max_drift, path)

    return {f"{name}.dat": partial(write, row) for name, row in _named(rows).items()}


def _uvflag_files(run: Run, cuts: Cuts, skipped: list[str]) -> Writers:
    if cuts:
        raise UsageError("cuts apply to hits and events, and a uvflag export has neither")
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
    """Name each row by its file's stem. Files that share one keep their folders, or even their extensions."""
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


def _take_folder(folder: OutputFolder, run: Run, format: str, names: list[str]) -> str:
    """Record the files that are to be written, and remove those of this format that are no longer made."""
    earlier = folder.earlier_record(may_hold_others=True) or {}
    run_id = run.record.get("id") or name_hash(os.path.realpath(run.url))
    if earlier.get("run_id", run_id) != run_id:
        raise folder.refusal(f"holds an export of another run, {earlier['run']}")
    ours, own_files = set(earlier.get("files", ())), set(earlier.get("run_files", ()))
    if taken := next(
        (name for name in names if name not in ours and stores.exists(f"{folder.url}/{name}")), None
    ):
        raise folder.refusal(f"holds {taken}, which is not from an export of radioray")
    outdated = {name for name in own_files.difference(names) if _is_of_format(name, format)}
    with stores.writing(folder.url):
        for name in outdated:
            stores.remove(f"{folder.url}/{name}")
    own = {"format_version": FORMAT_VERSION, "run": stores.redact(run.url), "run_id": run_id}
    lists = {"files": ours, "run_files": own_files}
    folder.write_record(own | {key: sorted(files.union(names) - outdated) for key, files in lists.items()})
    return folder.url


def _is_of_format(name: str, format: str) -> bool:
    return format == "cutouts" if name == INDEX else name.endswith(EXTENSIONS[format])


def _place(url: str, write: Callable[[Path], None]) -> None:
    """Write a file so that it appears whole or not at all."""
    store, path = stores.locate(url)
    beside = os.path.dirname(path) if stores.is_local(url) else None
    with writing(url):
        if beside:
            os.makedirs(beside, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=beside) as folder:
            write(draft := Path(folder, "draft"))
            (os.replace if beside else store.put_file)(str(draft), path)
