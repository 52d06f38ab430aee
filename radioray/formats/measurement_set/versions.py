"""A set's size and stamp, which follow every change to its data but those of `radioray apply`.

A stamp is a hash of the files' sizes and times. Before and after it writes, `apply` notes inside the set
which size and stamp the files then stand for.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from radioray.formats.measurement_set.folder import stored_files
from radioray.storage import stores

# The folder, inside a set, of all that `apply` keeps there.
KEPT = "RADIORAY_FLAGS"
NOTE = f"{KEPT}/stamp.json"


def version(url: str) -> tuple[int, str]:
    """Return a set's size in bytes, and its stamp."""
    folder = Path(stores.absolute(url))
    if (folder / NOTE).exists():
        note = json.loads((folder / NOTE).read_bytes())
        if note["files"] == _digest(folder, note["being_written"]):
            return note["size_bytes"], note["stamp"]
    return sum((folder / name).stat().st_size for name in stored_files(folder)), _digest(folder)


@contextmanager
def stamp_kept(folder: Path, being_written: Sequence[str]) -> Iterator[None]:
    """Let some of a set's files be written without a change to its stamp, even if the writer is killed."""
    size_bytes, stamp = version(str(folder))

    def write_note(names: Sequence[str]) -> None:
        note = {
            "size_bytes": size_bytes,
            "stamp": stamp,
            "being_written": names,
            "files": _digest(folder, names),
        }
        stores.write_atomic(str(folder / NOTE), json.dumps(note, indent=2).encode())

    write_note(being_written)
    yield
    write_note([])


def _digest(folder: Path, being_written: Sequence[str] = ()) -> str:
    """Hash the files. Headers count by their content, since any program that could write touches them."""
    digest = hashlib.sha256()
    for name, is_header in stored_files(folder).items():
        if is_header:
            digest.update(os.fsencode(name) + (folder / name).read_bytes())
        elif str(name) not in being_written:
            status = (folder / name).stat()
            digest.update(repr((str(name), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:24]
