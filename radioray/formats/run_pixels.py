"""From a run's rows back to pixels: an observation's flags as a mask, and the data around a hit."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from radioray.errors import InputError, UsageError
from radioray.formats.reader import Observation, open_observation
from radioray.geometry import Geometry
from radioray.spectrogram import Spectrogram
from radioray.tiling import Window

MARGIN_CHANNELS = 48


def geometry_of(row: Mapping[str, Any]) -> Geometry:
    """From a row of `observations`."""
    names = "n_samples", "n_channels", "fch1_mhz", "foff_hz", "tsamp_s", "start_mjd", "source_name", "nfpc"
    return Geometry(**{name: row[name] for name in names})


def run_digest(observations: pa.Table) -> str:
    """Changes whenever a sweep adds an input or does one again."""
    rows = observations.select(["observation", "status", "size_bytes", "stamp"]).sort_by("observation")
    return hashlib.sha256(repr(rows.to_pydict()).encode()).hexdigest()[:16]


@contextmanager
def open_swept(url: str, geometry: Geometry) -> Iterator[Observation]:
    """Refuses a file that is no longer the observation that was swept."""
    with open_observation(url) as observation:
        if observation.products.get("") != geometry:
            raise InputError(f"{url}: has changed since it was swept; sweep it again")
        yield observation


def track_pixels(
    observation: Observation, frequency_mhz: float, drift_hz_s: float, margin_channels: int
) -> Spectrogram | None:
    """All samples of the channels that a straight track crosses, and a margin. None if it misses the band."""
    geometry = observation.products[""]
    start = geometry.channel_at(frequency_mhz)
    ends = start + drift_hz_s / geometry.unit_drift_hz_s * np.array([-0.5, geometry.n_samples - 0.5])
    low = max(round(ends.min()) - margin_channels, 0)
    high = min(round(ends.max()) + margin_channels + 1, geometry.n_channels)
    return observation.spectrogram(Window(0, geometry.n_samples, low, high)) if low < high else None


def hit_pixels(hit: Mapping[str, Any] | pa.Table, margin_channels: int | None = None) -> Spectrogram:
    """The pixels around a row of `hits`: a dict, a pandas row, or a table of one row."""
    row = one_row(hit)
    with open_observation(row["observation"]) as observation:
        if margin_channels is None:
            margin_channels = MARGIN_CHANNELS + round(
                3 * row["width_hz"] / abs(observation.products[""].foff_hz)
            )
        pixels = track_pixels(observation, row["frequency_mhz"], row["drift_hz_s"], margin_channels)
    if pixels is None:
        raise InputError(f"{row['observation']}: does not cover {row['frequency_mhz']} MHz")
    return pixels


def flag_mask(
    row: Mapping[str, Any], flags: pa.Table, product: str = "", window: Window | None = None
) -> np.ndarray:
    """bool[time, channel], in the file's order, from an observation's row and its flags."""
    from radioray.flagging.rectangles import rectangles_to_mask  # Numba is slow to import.

    if row["status"] != "done":
        raise InputError(row["error"])
    if row["format"] == "uvh5" or product:
        with open_observation(row["observation"]) as observation:
            geometry = observation.geometry(product)
    else:
        geometry = geometry_of(row)
    of_product = flags.filter(pc.equal(flags["product"], product))
    return rectangles_to_mask(of_product, window or Window.whole(geometry))


def one_row(row: Mapping[str, Any] | pa.Table) -> Mapping[str, Any]:
    if not isinstance(row, pa.Table):
        return row
    if len(row) != 1:
        raise UsageError(f"expected one row, but the table has {len(row)}")
    return row.to_pylist()[0]
