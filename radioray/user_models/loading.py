"""A user's model as a job holds it: named, hashed, and able to load itself in any process.

Only what the user gives in a call or a settings file comes here, never a name that was read from a run.
"""

import importlib.util
import operator
import os
import re
import sys
import tempfile
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

from radioray.errors import ModelError, UsageError
from radioray.settings import model_name
from radioray.user_models.calls import blaming
from radioray.user_models.fingerprint import Fingerprint
from radioray.user_models.source_files import Files, digest, files_of, find_module, is_installed

_REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")

# The digest of the files with which each of the user's modules was last imported in this process.
_imported: dict[str, str] = {}
# For an object that changed as it ran, by a cache or a counter of its own: the hash that it had before.
_hash_before_running: dict[str, str] = {}


def is_reference(choice: Any) -> bool:
    """Tell whether a setting is `module:name`. A folder that has such a name is still a folder."""
    if not isinstance(choice, str) or os.path.exists(choice):
        return False
    module, _, name = choice.rpartition(":")
    if module.endswith(".py") and name.isidentifier():
        raise UsageError(f"{choice}: name the module and not its file, as in {Path(module).stem}:{name}")
    return bool(_REFERENCE.fullmatch(choice))


def is_users(choice: Any) -> bool:
    """Tell whether a `detector` or `flagger` setting is the user's own code."""
    return not isinstance(choice, str) or is_reference(choice)


@dataclass(frozen=True, eq=False)
class UserModel:
    """`given` is the object itself, if `name` can't import it; on the way to a worker it is `pickled`.

    `copies` holds the `files` for a node that does not see them.
    """

    name: str
    sha256: str
    files: Files
    files_digest: str
    given: Any = None
    pickled: bytes = b""
    copies: dict[str, bytes] = field(default_factory=dict)
    directory: str = field(default_factory=os.getcwd)
    kind: str = "user"

    @classmethod
    def of(cls, choice: Any) -> "UserModel":
        """Describe `module:name` or an object. A function or class has one hash, given either way."""
        name = model_name(choice)
        module, _, attribute = name.partition(":")
        if isinstance(choice, str):
            file = find_module(module)
        elif not (file := _file_that_holds(choice, module, attribute)):  # type: ignore[assignment]
            found = Fingerprint(choice)
            sha256 = _hash_before_running.get(found.sha256, found.sha256)
            return cls(name, sha256, found.files, digest(found.files), choice)
        files = files_of(module, file)
        return cls(name, digest(files | {attribute: file}), files, digest(files))

    def for_workers(self, is_shared: bool) -> "UserModel":
        """Make it fit to be sent. The nodes of a shared cluster may need copies of its files."""
        carried = {place: file for place, file in self.files.items() if is_shared}
        try:
            pickled = b"" if self.given is None else cloudpickle.dumps(self.given)
        except Exception as error:
            raise UsageError(
                f"{self.name} can't be sent to the workers ({error}): pass a class, which each worker builds"
            ) from error
        copies = {place: file.read_bytes() for place, file in carried.items()}
        return replace(self, given=None, pickled=pickled, copies=copies)

    def has_run(self) -> None:
        """Note that whatever the object did to itself while it ran does not make it another model."""
        if self.given is not None:
            _hash_before_running[Fingerprint(self.given).sha256] = self.sha256

    def load(self) -> Any:
        """Return the user's function, class or object."""
        if self.given is not None:
            return self.given
        self._make_importable()
        module, _, attribute = self.name.partition(":")
        try:
            with blaming(self.name):
                if self.pickled:
                    return cloudpickle.loads(self.pickled)
                return operator.attrgetter(attribute)(importlib.import_module(module))
        except ModelError as error:
            raise UsageError(str(error)) from error.__cause__

    def _make_importable(self) -> None:
        """Put the very source that was hashed on Python's path, and forget any other version of it."""
        files = self._files_here()
        for place, file in files.items():
            root = str(file.parents[min(place.count("/"), len(file.parents) - 1)])
            if place.endswith(".py") and not is_installed(file):
                sys.path[:] = [root, *(folder for folder in sys.path if folder != root)]
                _forget_other_version(place, file, self.files_digest)
        importlib.invalidate_caches()

    def _files_here(self) -> Files:
        """Return the user's own files if this process sees them unchanged, and otherwise their copies.

        A worker that was sent copies also moves to where relative paths mean what they did to the user.
        """
        if all(map(os.path.isfile, self.files.values())) and digest(self.files) == self.files_digest:
            if self.copies and os.path.isdir(self.directory):
                os.chdir(self.directory)
            return self.files
        if not self.copies:
            raise UsageError(f"the source of {self.name} has changed since the job began")
        folder = Path(_scratch().name)
        for place, content in self.copies.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            (folder / place).write_bytes(content)
        os.chdir(folder)
        return {place: folder / place for place in self.copies}


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Make a folder that lasts as long as this process."""
    return tempfile.TemporaryDirectory(prefix="radioray-model-")


def _file_that_holds(choice: Any, module: str, attribute: str) -> Path | None:
    """Return the source of a function or class that a worker could import by its name."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_there = getattr(sys.modules.get(module), attribute, None) is choice
    return Path(file) if is_there and module != "__main__" and file.endswith(".py") else None


def _forget_other_version(place: str, file: Path, files_digest: str) -> None:
    name = place.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    loaded, earlier_digest = sys.modules.get(name), _imported.get(name, files_digest)
    _imported[name] = files_digest
    if loaded is None:
        return
    origin = getattr(loaded, "__file__", None)
    if name in sys.stdlib_module_names or (origin and is_installed(Path(origin))):
        raise UsageError(f"{file} has the name of a module that is already in use: rename it")
    if origin != str(file) or earlier_digest != files_digest:
        del sys.modules[name]
        # Python takes an edit within the same second, and of the same length, for no edit.
        Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)
