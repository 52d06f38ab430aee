"""Where a run's local inputs lie, after the run has been moved or copied together with them."""

import hashlib
import json
import os
from functools import cached_property

from radioray.storage import stores

HOMES = "homes"
# Two files of one size that agree this far, through their header and into their pixels, are copies.
COMPARED_BYTES = 1 << 16


class Places:
    """A run records each folder that it has been written in. A path beside one of those has moved with it."""

    def __init__(self, run_url: str) -> None:
        self._run_url = run_url
        self._home = [run_url, os.path.realpath(run_url)] if stores.is_local(run_url) else []
        self._present: dict[str, str] = {}

    def record_home(self) -> None:
        """Note where the run lies now, both as it was named and with links resolved."""
        content = json.dumps(self._home).encode()
        if self._home:
            stores.write_once(f"{self._run_url}/{HOMES}/{hashlib.sha256(content).hexdigest()[:12]}", content)

    @property
    def has_moved(self) -> bool:
        return bool(self._moves)

    def present(self, name: str) -> str:
        """Return where the input that was swept as `name` lies now."""
        if name not in self._present:
            moved = (_carried(name, old, new) for old, new in self._moves if stores.is_local(name))
            self._present[name] = next((path for path in moved if _takes_over(name, path)), name)
        return self._present[name]

    def earlier(self, path: str) -> list[str]:
        """List the paths under which a file may have been swept before the run moved."""
        before = (_carried(path, new, old) for old, new in self._moves if stores.is_local(path))
        return [name for name in before if _takes_over(name, path)]

    @cached_property
    def _moves(self) -> list[tuple[str, str]]:
        folder = f"{self._run_url}/{HOMES}"
        names = [name for name in stores.list_names(folder) if name[0] != "."] if self._home else []
        homes = [json.loads(stores.read_bytes(f"{folder}/{name}")) for name in names]
        pairs = (
            pair for home in homes if home[1] != self._home[1] for pair in zip(home, self._home, strict=True)
        )
        return list(dict.fromkeys(pairs))


def _carried(path: str, old_home: str, new_home: str) -> str:
    return os.path.normpath(os.path.join(new_home, os.path.relpath(path, old_home)))


def _takes_over(old: str, new: str) -> bool:
    """Tell whether `new` is the file that was at `old`: it was moved from there, or is a copy of it."""
    return os.path.exists(new) and (not os.path.exists(old) or _beginning(old) == _beginning(new))


def _beginning(path: str) -> object:
    if os.path.isdir(path):
        return sorted((entry.name, entry.is_file() and entry.stat().st_size) for entry in os.scandir(path))
    with open(path, "rb") as file:
        return os.path.getsize(path), file.read(COMPARED_BYTES)
