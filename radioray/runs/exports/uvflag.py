"""A UVH5 file's flags as a UVFlag file, which pyuvdata's `apply_uvflag` adds to those it already has."""

import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from radioray import __version__
from radioray.errors import UsageError
from radioray.formats.reader import Observation, input_errors
from radioray.formats.registry import format_named
from radioray.formats.uvh5 import polarization_name
from radioray.formats.visibilities.axes import EVEN_WITHIN
from radioray.geometry import Geometry
from radioray.runs.pixels import flags_by_product, geometry_of, open_swept, paint_flags
from radioray.storage import stores
from radioray.tiling import Window


def require_pyuvdata() -> None:
    """Say how to install pyuvdata, if it is missing."""
    if not find_spec("pyuvdata"):
        raise UsageError("UVFlag files need the hera extra: pip install 'radioray[hera]'")


def write_uvflag(row: Mapping[str, Any], flags: pa.Table, path: Path) -> None:
    """Write the flags of the observation that `row` describes."""
    from astropy.utils import iers
    from pyuvdata import UVData, UVFlag

    url = row["observation"]
    # Opening it first refuses a file that has changed, or that points to others.
    with (
        open_swept(url, geometry_of(row)) as observation,
        input_errors(url),
        iers.conf.set_temp("auto_download", False),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # Remarks on the header's astrometry, which is copied as it is.
        store, local = stores.locate(url)
        if not stores.is_local(url):
            store.get_file(local, local := f"{path}.uvh5")
        file_type = format_named(row["format"]).pyuvdata_type
        try:
            layout = UVData.from_file(local, file_type=file_type, read_data=False, run_check=False)
        except Exception as error:  # It has no errors of its own.
            raise ValueError(f"pyuvdata can't read its header, which a UVFlag file needs: {error}") from error
        uvflag = UVFlag(layout, mode="flag", history=f"Flagged by radioray {__version__}. ", run_check=False)
        for product, rectangles in flags_by_product(flags, observation.products).items():
            _fill(uvflag, observation, product, rectangles)
        uvflag.write(str(path))


def _fill(uvflag: Any, observation: Observation, product: str, rectangles: pa.Table) -> None:
    """Paint a product's flags, or fail if pyuvdata's layout has no place for them."""
    geometry, place = observation.geometry(product), observation.place(product)
    antennas, _, polarization = product.partition(":")
    names = [polarization_name(int(code)) for code in uvflag.polarization_array]
    channels = _channels_in(uvflag.freq_array, geometry, place.channels)
    pairs = set(zip(uvflag.ant_1_array[place.rows], uvflag.ant_2_array[place.rows], strict=True))
    if (
        polarization not in names
        or channels is None
        or ["{}-{}".format(*pair) for pair in pairs] != [antennas]
    ):
        raise ValueError(f"pyuvdata's layout of it has no place for the flags of {product}")
    mask = paint_flags(rectangles, Window.whole(geometry))
    uvflag.flag_array[place.rows[:, None], channels, names.index(polarization)] = mask


def _channels_in(centres_hz: np.ndarray, geometry: Geometry, stored: np.ndarray) -> np.ndarray | None:
    """Find a product's channels on pyuvdata's axis, where the windows of a flex-pol file may be merged."""
    wanted_hz = 1e6 * geometry.frequency_mhz(np.arange(geometry.n_channels))
    by_frequency = np.argsort(centres_hz, kind="stable")[: len(wanted_hz)]
    ranks = np.argsort(np.argsort(wanted_hz, kind="stable"))
    for channels in (stored, by_frequency.take(ranks, mode="clip")):
        errors_hz = np.abs(centres_hz.take(channels, mode="clip") - wanted_hz)
        if channels.max() < len(centres_hz) and errors_hz.max() <= 2 * EVEN_WITHIN * abs(geometry.foff_hz):
            return channels
    return None
