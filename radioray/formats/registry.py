"""The formats that radioray reads: its own, and those that installed packages add."""

from functools import cache
from importlib.metadata import entry_points

from radioray.errors import UsageError
from radioray.formats.fbh5 import FBH5
from radioray.formats.interface import Format
from radioray.formats.measurement_set.format import MEASUREMENT_SET
from radioray.formats.psrfits.file import PSRFITS
from radioray.formats.sigproc.file import SIGPROC
from radioray.formats.uvh5 import UVH5

BUILT_IN = (SIGPROC, FBH5, UVH5, PSRFITS, MEASUREMENT_SET)
ENTRY_POINT_GROUP = "radioray.formats"


@cache
def formats() -> tuple[Format, ...]:
    """List every format, in the order in which they are offered a file."""
    plug_ins = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            plug_ins.append(entry.load())
        except Exception as error:
            raise UsageError(f"the format plug-in {entry.value} can't be loaded: {error!r}") from error
        if not isinstance(plug_ins[-1], Format):
            raise UsageError(f"the format plug-in {entry.value} is not a radioray.formats.interface.Format")
    return (*BUILT_IN, *plug_ins)


def format_named(name: str) -> Format:
    """Find the format that a row of `observations` names."""
    for each in formats():
        if each.name == name:
            return each
    raise UsageError(f"no installed package reads the format {name!r}")


def extensions() -> tuple[str, ...]:
    """List the extensions of every format."""
    return tuple(extension for each in formats() for extension in each.extensions)
