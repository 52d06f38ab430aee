"""Calling a user's code, so that any fault in it is reported at the user's own line."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from radioray.errors import ModelError
from radioray.user_models.source_files import is_installed


@contextmanager
def blaming(code: Any) -> Iterator[None]:
    """Turn an exception into a `ModelError` at the last line of the user's that it came through.

    If it came through none, as when a result is refused, the line is the one that defines `code`.
    """
    try:
        yield
    except ModelError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}, in {frames[-1].name}" if frames else None
        cause = str(error) if isinstance(error, WrongResult) else f"{type(error).__name__}: {error}"
        raise ModelError(f"{where or _definition(code)}: {' '.join(cause.split())}") from error


class WrongResult(ValueError):
    """What a user's model returned is not what was asked of it."""


def called_with(function: Callable[..., Any], **offered: Any) -> Any:
    """Call a function or a class with those of the keywords that it names."""
    names = inspect.signature(function).parameters
    return function(**{name: value for name, value in offered.items() if name in names})


def _is_users(filename: str) -> bool:
    is_source = filename.endswith(".py") or filename.startswith("<")
    return is_source and not filename.startswith("<frozen") and not is_installed(Path(filename))


def _definition(code: Any) -> str:
    function = code.func if isinstance(code, partial) else code
    if callable(function) and not inspect.isroutine(function):
        function = function.__init__ if isinstance(function, type) else type(function).__call__  # type: ignore[misc]
    if compiled := getattr(inspect.unwrap(function), "__code__", None):
        return f"{compiled.co_filename}, line {compiled.co_firstlineno}, in {compiled.co_name}"
    return str(code)
