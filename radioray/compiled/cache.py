"""Numba's cache on disk, made stale by a change to any source that a kernel can depend on.

Numba itself looks only at the time stamp of the kernel's own file. It misses a change to a constant or
a kernel in another file, and it recompiles after a copy that drops time stamps, as an image layer does.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

PACKAGE_PARENT = Path(__file__).parents[2]
# Kernels see only what is imported at the top of a file, so indented imports don't count.
_IMPORT = re.compile(r"^from (radioray[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class SourceCache(FunctionCache):
    """Keeps a kernel for as long as its file, and every file that that imports, have the same content."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = source_digest(Path(function.__code__.co_filename))
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)


@cache
def source_digest(file: Path) -> str:
    """Hash a source file with all of radioray's files that it imports, directly or not."""
    reached, waiting = set(), {file}
    while waiting:
        reached |= waiting
        waiting = {imported for each in waiting for imported in _read(each)[1]} - reached
    return hashlib.sha256(b"".join(sorted(_read(each)[0] for each in reached))).hexdigest()


@cache
def _read(file: Path) -> tuple[bytes, list[Path]]:
    """Return a file's hash, and the files of radioray that it imports."""
    source = file.read_bytes()
    modules = []
    for package, names in _IMPORT.findall(source.decode()):
        modules += [package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    files = [PACKAGE_PARENT / f"{module.replace('.', '/')}.py" for module in modules]
    return hashlib.sha256(source).digest(), [each for each in files if each.is_file()]
