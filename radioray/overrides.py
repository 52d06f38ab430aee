"""Changes to the environment, or to a library's attributes, that last for one `with` block."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set variables, and afterwards put back the whole environment, which a library may have added to."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})


@contextmanager
def attributes(owner: Any, **values: Any) -> Iterator[None]:
    """Replace attributes that `owner` already has, and put them back afterwards."""
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
