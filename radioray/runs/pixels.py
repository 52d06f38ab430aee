"""From a run's rows back to pixels: an observation's flags as a mask, and the data around a hit."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from radioray.errors import InputError, UsageError
from radioray.formats.reader import Observation, open_observation
from radioray.formats.registry import format_named
from radioray.geometry import Geometry
from radioray.spectrogram import Spectrogram
from radioray.tiling import Window

MARGIN_CHANNELS = 48


def geometry_of(row: Mapping[str, Any]) -> Geometry:
    """Return the axes in a row of `observations`."""
    names = "n_samples", "n_channels", "fch1_mhz", "foff_hz", "tsamp_s", "start_mjd", "source_name", "nfpc"
    return Geometry(**{name: row[name] for name in names})


@contextmanager
def open_swept(url: str, geometry: Geometry, data_column: str | None = None) -> Iterator[Observation]:
    """Open a file, and refuse it if it is no longer the observation that was swept."""
    with open_observation(url, data_column) as observation:
        if not _has_geometry(observation, geometry):
            raise InputError(f"{url}: has changed since it was swept; sweep it again")
        yield observation


def _has_geometry(observation: Observation, recorded: Geometry) -> bool:
    """Compare an open file with what a row of `observations` holds of its axes.

    For visibilities that is one product's start and the longest's length. Their source's name and channel
    step are left out, since runs of format 1 hold the telescope and a median over all windows there. They
    also count the channels of all polarizations of a flex-pol file.
    """
    products = observation.products.values()
    if not observation.holds_visibilities:
        return recorded in (geometry_of(vars(product)) for product in products)
    start = attrgetter("fch1_mhz", "tsamp_s", "start_mjd")
    return (
        recorded.n_samples == max(product.n_samples for product in products)
        and recorded.n_channels in (observation.header.get("Nfreqs"), *(each.n_channels for each in products))
        and start(recorded) in map(start, products)
    )


def hit_pixels(hit: Mapping[str, Any] | pa.Table, margin_channels: int | None = None) -> Spectrogram:
    """Read all samples of the channels that a hit crosses, and a margin.

    `hit` is a row of `hits`: a dict, a pandas row, or a table of one row.
    """
    row = one_row(hit)
    with open_observation(row["observation"]) as observation:
        geometry = observation.geometry()
        if margin_channels is None:
            margin_channels = MARGIN_CHANNELS + round(3 * row["width_hz"] / abs(geometry.foff_hz))
        shifts = row["drift_hz_s"] / geometry.unit_drift_hz_s * np.array([-0.5, geometry.n_samples - 0.5])
        ends = geometry.channel_at(row["frequency_mhz"]) + shifts
        low = max(round(ends.min()) - margin_channels, 0)
        high = min(round(ends.max()) + margin_channels + 1, geometry.n_channels)
        if low >= high:
            raise InputError(f"{row['observation']}: does not cover {row['frequency_mhz']} MHz")
        return observation.spectrogram(Window(0, geometry.n_samples, low, high))


def flag_mask(
    row: Mapping[str, Any], flags: pa.Table, product: str = "", window: Window | None = None
) -> np.ndarray:
    """Paint bool[time, channel], in the file's order, from an observation's row and its flags."""
    if row["status"] != "done":
        raise InputError(row["error"])
    geometry = geometry_of(row)
    if product or format_named(row["format"]).holds_visibilities:
        with open_swept(
            row["observation"], geometry, json.loads(row["header"]).get("data_column")
        ) as observation:
            geometry = _swept_geometry(observation, product, geometry)
    return paint_flags(flags.filter(pc.equal(flags["product"], product)), window or Window.whole(geometry))


def _swept_geometry(observation: Observation, product: str, recorded: Geometry) -> Geometry:
    """Return a product's axes. Runs of format 1 call all the windows of a flex-pol baseline A-B:0."""
    if product.endswith(":0") and product not in observation.products:
        for name, geometry in observation.products.items():
            if name.rpartition(":")[0] == product[:-2] and geometry.n_channels < recorded.n_channels:
                return replace(recorded, n_samples=geometry.n_samples)
    return observation.geometry(product)


def flags_by_product(flags: pa.Table, products: Mapping[str, Geometry]) -> dict[str, pa.Table]:
    """Split an observation's flags by product, and refuse any that have no place in the file."""
    flags = flags.drop_columns("observation")
    groups = flags.append_column("row", [np.arange(len(flags))]).group_by("product")
    found = groups.aggregate([("row", "list"), ("time_stop", "max"), ("channel_stop", "max")])
    for row in found.drop_columns("row_list").to_pylist():
        shape = Window.whole(each).shape if (each := products.get(row["product"])) else (0, 0)
        if row["time_stop_max"] > shape[0] or row["channel_stop_max"] > shape[1]:
            raise ValueError(f"has no place for the flags of {row['product']}; sweep it into a new run")
    names = found["product"].to_pylist()
    return {product: flags.take(rows.values) for product, rows in zip(names, found["row_list"], strict=True)}


def paint_flags(flags: pa.Table, window: Window) -> np.ndarray:
    """Paint one product's rectangles as a mask of a window."""
    from radioray.runs.rectangles import rectangles_to_mask  # Numba is slow to import.

    return rectangles_to_mask(flags, window)


def one_row(row: Mapping[str, Any] | pa.Table) -> Mapping[str, Any]:
    """Return a row as it is, or the only row of a table."""
    if not isinstance(row, pa.Table):
        return row
    if len(row) != 1:
        raise UsageError(f"expected one row, but the table has {len(row)}")
    return row.to_pylist()[0]
