"""The files of a Measurement Set, and how casacore is kept from writing to them.

Even to read a table, casacore may create its lock file. When it writes, it empties the table's headers and
writes them anew, so a kill at that moment destroys the set. So it is never given the set itself, but a
temporary folder that has copies of those small files and links to the large ones.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from radioray.formats.measurement_set import trial_read

EXTENSIONS = (".ms", ".mms")
SUBTABLES = ("DATA_DESCRIPTION", "FIELD", "POLARIZATION", "SPECTRAL_WINDOW")
# A multi-MS keeps its rows in the sets in this folder.
PARTS = "SUBMSS"
DESCRIPTION, LOCK = "table.dat", "table.lock"
# A lock file begins with a list of waiting processes, which has this size.
EMPTY_LOCK_BYTES = 260
_STORED = re.compile(r"table\.(dat|f\d+\w*)")


def is_measurement_set(folder: str, names: Collection[str]) -> bool:
    """Tell a set by the names in it. With the usual extension one is enough, to report a broken set."""
    marks = [name in names for name in (DESCRIPTION, LOCK, "DATA_DESCRIPTION")]
    return any(marks) if folder.rstrip("/").lower().endswith(EXTENSIONS) else marks[0] and marks[2]


def stored_files(folder: Path) -> dict[Path, bool]:
    """List the files that hold what radioray reads of a set, and say of each whether it is a small header."""
    files: dict[Path, bool] = {}
    for main in (folder, *sorted(folder.glob(f"{PARTS}/*/"))):
        for table in (main, *(main / name for name in SUBTABLES if (main / name).is_dir())):
            names = sorted(name for name in os.listdir(table) if _STORED.fullmatch(name))
            headers = {DESCRIPTION, *(name.partition("_TSM")[0] for name in names if "_TSM" in name)}
            files |= {(table / name).relative_to(folder): name in headers for name in names}
    return files


@contextmanager
def linked_copy(folder: Path, shares_locks: bool) -> Iterator[Path]:
    """Make the folder that casacore opens. Only a writer shares the set's locks, to keep others out."""
    with tempfile.TemporaryDirectory(prefix="radioray-") as temporary:
        for name, is_header in stored_files(folder).items():
            real, copy = folder / name, Path(temporary, name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copyfile if is_header else os.symlink)(real, copy)
            if name.name == DESCRIPTION:
                _copy_lock(real.with_name(LOCK), copy.with_name(LOCK), shares_locks)
        yield Path(temporary)


@contextmanager
def damage_named(copy: Path) -> Iterator[None]:
    """Say that casacore found the set damaged or locked, and name its files as the user knows them."""
    try:
        yield
    except (RuntimeError, MemoryError, UnicodeError) as error:
        if "could not be acquired" in str(error):
            raise ValueError("is locked by another program; try again when that has finished") from error
        cause = (
            (str(error) or "it claims an array of impossible size")
            .replace(f"{copy}/", "")
            .replace(str(copy), "the set")
        )
        raise ValueError(f"is a Measurement Set that is corrupt or cut short: {cause:.300}") from error


def try_in_another_process(copy: Path) -> None:
    """Raise if a table is damaged in a way that crashes casacore."""
    command = [sys.executable, "-P", trial_read.__file__, copy, *(copy / name for name in SUBTABLES)]
    trial = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if trial.returncode < 0 and trial.stdout:
        raise RuntimeError(f"casacore crashes on {trial.stdout.splitlines()[-1]}")


def _copy_lock(real: Path, copy: Path, is_shared: bool) -> None:
    """Copy or link a lock file, which also holds its table's latest number of rows."""
    if is_shared and real.parent.name not in SUBTABLES:
        if not real.exists():
            real.write_bytes(bytes(EMPTY_LOCK_BYTES))
        copy.symlink_to(real)
    elif real.exists():
        shutil.copyfile(real, copy)


@contextmanager
def open_table(path: Path, writable: bool = False) -> Iterator[Any]:
    """Open a table with casacore. A writer holds its lock to the end, and a reader takes none."""
    try:
        from casacore.tables import table
    except ImportError:
        raise ValueError("a Measurement Set needs the ms extra: pip install 'radioray[ms]'") from None
    opened = table(
        str(path), readonly=not writable, lockoptions="permanent" if writable else "usernoread", ack=False
    )
    try:
        yield opened
    finally:
        opened.close()
