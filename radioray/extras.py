"""Optional libraries, and the extra that installs each."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

from radioray.errors import UsageError

EXTRAS = {
    "aoflagger": "dev",
    **dict.fromkeys(["hyperopt", "rockpool", "setigen", "sklearn", "torch"], "train"),
    **dict.fromkeys(["keras", "tensorflow", "turbo_seti"], "paper"),
    **dict.fromkeys(["hera_sim", "pyuvdata"], "hera"),
}


@contextmanager
def needing_extras(what: str, **other_extras: str) -> Iterator[None]:
    """Turn a missing optional library into a `UsageError` that says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not (extra := (EXTRAS | other_extras).get(error.name or "")):
            raise
        raise UsageError(f"{what} needs {error.name}: pip install 'radioray[{extra}]'") from error


def require(*libraries: str) -> None:
    """Fail as importing these libraries would, but without the seconds that importing them takes."""
    for name in libraries:
        if importlib.util.find_spec(name) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
