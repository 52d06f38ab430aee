"""The columns of `hits` that say which hit it is, whose it is, and where the telescope pointed."""

import hashlib
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from radioray.formats.reader import Observation
from radioray.formats.registry import format_named
from radioray.runs.families import family_numbers


def identified(hits: pa.Table, observation: Observation, name: str) -> pa.Table:
    """Add `id`, `family`, `ra_deg`, `dec_deg` and `beam` to the hits of the input called `name`."""
    geometry = next(iter(observation.products.values()))
    position_deg = format_named(observation.format).position_deg(observation.header)
    # A header that has no position holds zeros, and one of a single beam may hold -1.
    ra_deg, dec_deg = position_deg if position_deg and any(position_deg) else (None, None)
    number = observation.header.get("ibeam")
    beam = number if isinstance(number, int) and number >= 0 else None
    place = [None if angle is None else round(angle, 3) for angle in (ra_deg, dec_deg)]
    facts = (PurePosixPath(name).stem, geometry.source_name, f"{geometry.start_mjd:.6f}", place, beam)
    ids = _ids(f"{facts} {geometry.fch1_mhz:.6f}", hits["channel"].to_numpy())
    columns = {
        "id": ids,
        "family": ids.take(_strongest_of_family(family_numbers(hits, geometry), hits["snr"].to_numpy())),
        "ra_deg": pa.repeat(pa.scalar(ra_deg, pa.float64()), len(hits)),
        "dec_deg": pa.repeat(pa.scalar(dec_deg, pa.float64()), len(hits)),
        "beam": pa.repeat(pa.scalar(beam, pa.int64()), len(hits)),
    }
    for column, values in columns.items():
        hits = hits.append_column(column, values)
    return hits


def _ids(recording: str, channels: np.ndarray) -> pa.Array:
    """Name each hit by its recording, its channel, and how many hits come before it in that channel."""
    order = np.argsort(channels, kind="stable")
    earlier = np.empty(len(channels), np.int64)
    earlier[order] = np.arange(len(channels)) - np.searchsorted(channels[order], channels[order])
    prefix = hashlib.sha256(recording.encode()).hexdigest()[:16]
    return pc.binary_join_element_wise(
        prefix, *(pc.cast(each, pa.string()) for each in (channels, earlier)), "_"
    )


def _strongest_of_family(families: np.ndarray, snrs: np.ndarray) -> np.ndarray:
    """Return, for each hit, the row of the strongest hit in its family."""
    order = np.argsort(-snrs, kind="stable")
    return order[np.unique(families[order], return_index=True)[1]][families]
