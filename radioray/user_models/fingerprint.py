"""A hash of a live object that has no file of its own, such as a closure or a notebook's model.

A pickle would not do: it holds addresses and line numbers, so it differs from one session to the next.
"""

import hashlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from radioray.user_models.source_files import Files, digest, files_of, is_installed

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)


class Fingerprint:
    """Hashes an object's code and every value that it reaches. `files` are the user's modules among them."""

    def __init__(self, model: Any) -> None:
        self.files: Files = {}
        self._hasher = hashlib.sha256()
        self._seen: dict[int, Any] = {}  # Holds each object, so that its id is not used again.
        self._modules: set[str] = set()
        waiting = [model]
        while waiting:
            waiting += self._add(waiting.pop())
        self._hasher.update(digest(self.files).encode())
        self.sha256 = self._hasher.hexdigest()

    def _add(self, value: Any) -> list[Any]:
        """Hash what is particular to `value`, and return its parts."""
        self._hasher.update(type(value).__name__.encode())
        if isinstance(value, _PLAIN):
            self._hasher.update(repr(value).encode())
            return []
        if isinstance(value, tuple):
            return [*value, len(value)]
        if id(value) in self._seen:
            return []
        self._seen[id(value)] = value
        if isinstance(value, ModuleType):
            self._add_module(value.__name__)
            return [value.__name__]
        if isinstance(value, FunctionType | type):
            self._add_module(value.__module__)
            return [value.__qualname__, *([] if _is_library(value.__module__) else _code_parts(value))]
        if pixels := _array_bytes(value):
            self._hasher.update(pixels)
            return [tuple(value.shape)]
        return _parts(value)

    def _add_module(self, name: str) -> None:
        file = getattr(sys.modules.get(name), "__file__", None)
        if name not in self._modules and name != "__main__" and file and file.endswith(".py"):
            self._modules.add(name)
            self.files |= {} if _is_library(name) else files_of(name, Path(file))


def _is_library(module: str) -> bool:
    if module == "__main__" or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    return not file or is_installed(Path(file))


def _code_parts(value: FunctionType | type) -> list[Any]:
    """List a class's members, or a function's code with the values that it closes over or names."""
    if isinstance(value, type):
        members = vars(value).items()
        return [value.__bases__, *(item for item in members if callable(item[1]) or item[0][0] != "_")]
    named = [(name, value.__globals__[name]) for name in _names(value.__code__) if name in value.__globals__]
    closed = inspect.getclosurevars(value).nonlocals
    return [value.__code__, value.__defaults__, value.__kwdefaults__, closed, named]


def _names(code: CodeType) -> list[str]:
    inner = [
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)
    ]
    return [*code.co_names, *inner]


def _array_bytes(value: Any) -> bytes:
    """Return the content of a NumPy array or a torch tensor; nothing for any other object."""
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        value = value.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8).numpy()
    return value.tobytes() if isinstance(value, np.ndarray) and not value.dtype.hasobject else b""


def _parts(value: Any) -> list[Any]:
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, list | Mapping):
        return [*(value.items() if isinstance(value, Mapping) else value), len(value)]
    try:
        state = value.__reduce_ex__(2)
    except Exception:  # Locks, open files and the like hold nothing that decides a result.
        return []
    return [type(value), getattr(value, "__wrapped__", None), state if isinstance(state, str) else state[1:3]]
