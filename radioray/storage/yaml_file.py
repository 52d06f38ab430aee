"""Settings and recipes in YAML, checked against a pydantic model. Every fault is a one-line `UsageError`."""

import difflib
import io
import os
import reprlib
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from radioray.errors import InputError, UsageError
from radioray.storage import stores
from radioray.storage.retries import FIRST_PATIENCE_S

Model = TypeVar("Model", bound=BaseModel)
SHOWN_FAULTS = 3


def load_yaml(url: str | os.PathLike[str], model: type[Model]) -> Model:
    return validated(model, read_mapping(url), os.fspath(url))


def read_mapping(url: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a YAML 1.2 file's keys and values, unchecked. An empty file has none."""
    stored, url = _content(os.fspath(url)), stores.redact(os.fspath(url))
    try:
        content = YAML(typ="safe", pure=True).load(stored)
    except ReaderError as error:
        raise UsageError(f"{url} is not UTF-8 text at position {error.position}: save it as UTF-8") from error
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        odd_space = b"\t" in stored or "\N{NO-BREAK SPACE}".encode() in stored
        hint = " (use plain spaces, not tabs or no-break spaces)" * odd_space
        problem = " ".join(str(error.problem).split())
        raise UsageError(f"{url}{line}: {problem}{hint}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{url}: {error}") from error
    if not isinstance(content, dict | None):
        raise UsageError(f"{url} must hold lines of `key: value`, with a space after the colon")
    return content or {}


def as_yaml(mapping: dict[str, Any]) -> bytes:
    """Write plain values as YAML, with the keys in their own order."""
    YAML().dump(mapping, text := io.BytesIO())
    return text.getvalue()


def _content(url: str) -> bytes:
    try:
        with stores.reading(url):
            return stores.with_retries(lambda: stores.read_bytes(url), url, FIRST_PATIENCE_S)
    except InputError as error:
        raise UsageError(str(error)) from None


def validated(model: type[Model], mapping: Any, where: str) -> Model:
    """Check a mapping against a model. `where` names the file or the call that it came from."""
    try:
        return model.model_validate(mapping)
    except ValidationError as error:
        # A mistyped key also makes the right one missing: the unknown key is the news.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        described = "; ".join(_describe(model, fault) for fault in faults[:SHOWN_FAULTS])
        raise UsageError(stores.redact(" ".join(f"{where}: {described}".split()))) from error


def _describe(model: type[BaseModel], fault: Any) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"unknown key {key!r} ({_suggestion(model, fault['loc'])})"
    if fault["type"] == "missing":
        return f"{key} is missing"
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{key} is {reprlib.repr(fault['input'])}: {message}" if key else message


def _suggestion(model: type[BaseModel], location: tuple[Any, ...]) -> str:
    models = [model]
    for step in location[:-1]:
        fields = [m.model_fields[step] for m in models if step in m.model_fields]
        models = [inner for field in fields for inner in _models_in(field.annotation)] or models
    known = {
        key.lower(): key for m in models for name, f in m.model_fields.items() for key in [f.alias or name]
    }
    typed = str(location[-1]).lower().strip("-").replace("-", "_")
    close = difflib.get_close_matches(typed, known, n=1)
    return f"did you mean {known[close[0]]!r}?" if close else f"the keys are {', '.join(known.values())}"


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
