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
from radioray.formats.reader import input_errors
from radioray.formats.registry import format_named
from radioray.formats.uvh5 import product_name, rows_of_baselines
from radioray.runs.pixels import geometry_of, open_swept, paint_flags
from radioray.storage import stores
from radioray.tiling import Window


def require_pyuvdata() -> None:
    if not find_spec("pyuvdata"):
        raise UsageError("UVFlag files need the hera extra: pip install 'radioray[hera]'")


def write_uvflag(row: Mapping[str, Any], flags: pa.Table, path: Path) -> None:
    from astropy.utils import iers
    from pyuvdata import UVData, UVFlag

    url = row["observation"]
    # Opening it first refuses a file that has changed, or that points to others.
    with (
        open_swept(url, geometry_of(row)),
        input_errors(url),
        iers.conf.set_temp("auto_download", False),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # Remarks on the header's astrometry, which is copied as it is.
        store, local = stores.locate(url)
        if not stores.is_local(url):
            store.get_file(local, local := f"{path}.uvh5")
        layout = UVData.from_file(
            local, file_type=format_named(row["format"]).pyuvdata_type, read_data=False, run_check=False
        )
        uvflag = UVFlag(layout, mode="flag", history=f"Flagged by radioray {__version__}. ", run_check=False)
        _fill(uvflag, flags)
        uvflag.write(str(path))


def _fill(uvflag: Any, flags: pa.Table) -> None:
    by_product = (
        flags.append_column("row", [np.arange(len(flags))]).group_by("product").aggregate([("row", "list")])
    )
    rectangles = dict(zip(by_product["product"].to_pylist(), by_product["row_list"], strict=True))
    antennas = np.stack([uvflag.ant_1_array, uvflag.ant_2_array])
    for rows in rows_of_baselines(antennas, uvflag.time_array):
        for index, code in enumerate(uvflag.polarization_array):
            if found := rectangles.get(product_name(antennas[:, rows[0]], int(code))):
                window = Window(0, len(rows), 0, uvflag.Nfreqs)
                uvflag.flag_array[rows, :, index] = paint_flags(flags.take(found.values), window)
