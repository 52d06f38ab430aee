"""The names under which a run files an input's rows, and marks it as done."""

import hashlib
from typing import NamedTuple


class Marker(NamedTuple):
    """The name of an empty file in `done/`. Format 1 has no `place`."""

    key: str
    content: str = ""
    place: str = ""

    @classmethod
    def named(cls, name: str) -> "Marker":
        return cls(*name.split(".")[:3])

    @property
    def name(self) -> str:
        return ".".join(filter(None, self))


def name_hash(name: str) -> str:
    """Hash an input's whole path or URL. That of its `observation` names its file in each table."""
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:24]
