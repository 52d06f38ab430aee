"""Numba's cache on disk, made stale by a change to any source that a kernel can depend on.

Numba itself looks only at the time stamp of the kernel's own file. It misses a change to a constant or
a kernel in another file, and it recompiles after a copy that drops time stamps, as an image layer does.
"""

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile, InTreeCacheLocator

PACKAGE_PARENT = Path(__file__).parents[2]
# Kernels see only what is imported at the top of a file, so indented imports don't count.
_IMPORT = re.compile(r"^from (radioray[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class _TemporaryLocator(InTreeCacheLocator):
    """The last resort, where neither the package nor the home can be written: a folder of the user's own."""

    def get_cache_path(self) -> str:
        return str(_private_folder() / self.get_suitable_cache_subpath(self._py_file))


class _Locations(CompileResultCacheImpl):
    _locator_classes: ClassVar = [*CompileResultCacheImpl._locator_classes, _TemporaryLocator]


class SourceCache(FunctionCache):
    """Keeps a kernel for as long as its file, and every file that that imports, have the same content.

    Of the processes that share a cache, one compiles a kernel while the others wait for it.
    """

    _impl_class = _Locations

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source, name = Path(function.__code__.co_filename), self._impl.filename_base
        self._cache_file = IndexDataCacheFile(self.cache_path, name, source_digest(source))
        # Numba would pass over the kernels that come with a read-only install.
        self._installed = IndexDataCacheFile(str(source.parent / "__pycache__"), name, source_digest(source))
        self._lock_path = f"{self.cache_path}/{name}.lock"
        self._held = ExitStack()

    def releasing(self, compile: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Wrap a dispatcher's `compile`, so that the lock is let go when it ends, in whatever way."""

        def compile_and_release(signature: Any) -> Any:
            with self._held:
                return compile(signature)

        return compile_and_release

    def _load_overload(self, signature: Any, context: Any) -> Any:
        key = self._index_key(signature, context.codegen())
        data = self._cache_file.load(key) or self._installed.load(key)
        if data is None:
            # Some network disks have no locks. There, each process compiles for itself.
            with suppress(OSError, NotImplementedError):
                self._held.enter_context(FileLock(self._lock_path, is_singleton=True))
            data = self._cache_file.load(key)
        return data and self._impl.rebuild(context, data)


@cache
def _private_folder() -> Path:
    """Make a temporary folder that only this user can write to, since loading a kernel runs its code."""
    folder = Path(tempfile.gettempdir(), f"radioray-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    is_private = status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return folder if is_private else Path(tempfile.mkdtemp())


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
