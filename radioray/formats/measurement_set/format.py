"""Measurement Sets, as the rest of radioray knows them."""

from pathlib import Path

from radioray.formats.interface import Format, InputFile
from radioray.formats.measurement_set.flag_layers import open_flags
from radioray.formats.measurement_set.folder import EXTENSIONS, is_measurement_set
from radioray.formats.measurement_set.table import MeasurementSet
from radioray.formats.measurement_set.versions import version
from radioray.storage import stores


def _open(file: InputFile) -> MeasurementSet:
    if not stores.is_local(file.url):
        raise ValueError("is a Measurement Set, which can only be read from a disk: copy it to one")
    return MeasurementSet(Path(stores.absolute(file.url)), file.opened, file.data_column)


MEASUREMENT_SET = Format(
    "ms",
    _open,
    EXTENSIONS,
    holds_visibilities=True,
    is_folder=is_measurement_set,
    folder_version=version,
    open_flags=open_flags,
)
