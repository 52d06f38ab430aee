"""Settings and recipes in YAML, checked against a pydantic model. Every fault is a one-line `UsageError`."""

import difflib
import os
import re
import reprlib
from collections.abc import Iterator
from typing import Any, ClassVar, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from radioray.errors import UsageError
from radioray.storage import stores

Model = TypeVar("Model", bound=BaseModel)
SHOWN_FAULTS = 3


class _Loader(yaml.SafeLoader):
    """Reads scalars as YAML 1.2 does: `1e-3` is a number, `010` is ten, and `no` and `1:30` are text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"[-+]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.inf|\.nan",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))


def load_yaml(url: str | os.PathLike[str], model: type[Model]) -> Model:
    return validated(model, read_mapping(url), os.fspath(url))


def read_mapping(url: str | os.PathLike[str]) -> dict[str, Any]:
    """The file's keys and values, unchecked. An empty file has none."""
    try:
        content = yaml.load(stored := stores.read_bytes(os.fspath(url)), _Loader)
    except FileNotFoundError as error:
        raise UsageError(f"{url}: no such file") from error
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{url} is not UTF-8 text at position {error.position}: save it as UTF-8") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        odd_space = b"\t" in stored or "\N{NO-BREAK SPACE}".encode() in stored
        hint = " (use plain spaces, not tabs or no-break spaces)" * odd_space
        raise UsageError(f"{url}{line}: {error.problem}{hint}") from error
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{url}: {getattr(error, 'strerror', None) or error}") from error
    if not isinstance(content, dict | None):
        raise UsageError(f"{url} must hold lines of `key: value`, with a space after the colon")
    return content or {}


def validated(model: type[Model], mapping: Any, where: str) -> Model:
    """`where` names the file or the call that the mapping came from."""
    try:
        return model.model_validate(mapping)
    except ValidationError as error:
        # A mistyped key also makes the right one missing: the unknown key is the news.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        described = "; ".join(_describe(model, fault) for fault in faults[:SHOWN_FAULTS])
        raise UsageError(" ".join(f"{where}: {described}".split())) from error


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
