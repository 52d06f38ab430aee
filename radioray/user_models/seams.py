"""One row for a signal that a detector function reported in several tiles."""

import itertools
from typing import Any

import numpy as np

from radioray.geometry import Geometry

# The columns of `SIGNALS`, and the first sample and channel of the tile that gave each row.
Columns = dict[str, np.ndarray]

# Two tiles' views of one signal lie within this many channels, and its width and smear, of each other.
AGREEMENT_CHANNELS = 8.0


def track_channels(rows: Columns, sample: Any, geometry: Geometry) -> np.ndarray:
    """Return the channel of each row's track at a sample."""
    return geometry.channel_at(rows["frequency_mhz"]) + rows["drift_hz_s"] / geometry.unit_drift_hz_s * sample


def slack_channels(rows: Columns, geometry: Geometry) -> np.ndarray:
    """Return how far from each row another view of its signal may lie."""
    width = np.nan_to_num(rows["width_hz"]) / abs(geometry.foff_hz)
    return AGREEMENT_CHANNELS + width + np.abs(rows["drift_hz_s"] / geometry.unit_drift_hz_s)


def joined(rows: Columns, geometry: Geometry) -> Columns:
    """Drop the twins that tiles side by side gave, and continue each track through the parts in time."""
    rows = _taken(rows, np.lexsort([rows[name] for name in ("snr", "drift_hz_s", "frequency_mhz")]))
    parts = [_without_twins(part, geometry) for part in _split(rows, "tile_sample")]
    whole = parts[0] if parts else rows
    for part in parts[1:]:
        whole = _continued(whole, part, geometry)
    return _taken(whole, np.argsort(track_channels(whole, 0, geometry), kind="stable"))


def _without_twins(rows: Columns, geometry: Geometry) -> Columns:
    """Keep the stronger of two neighbouring tiles' views of one track."""
    tiles = _split(rows, "tile_channel")
    kept = [np.ones(len(tile["snr"]), bool) for tile in tiles]
    middle = (rows["time_start"].min() + rows["time_stop"].max() - 1) / 2
    for index, (left, right) in enumerate(itertools.pairwise(tiles)):
        for one, other in _pairs(left, right, middle, geometry):
            if left["snr"][one] >= right["snr"][other]:
                kept[index + 1][other] = False
            else:
                kept[index][one] = False
    return _together([_taken(tile, mask) for tile, mask in zip(tiles, kept, strict=True)])


def _continued(earlier: Columns, later: Columns, geometry: Geometry) -> Columns:
    """Extend earlier tracks by the later ones that carry on from them: the chord of both, and S/N summed."""
    pairs = _pairs(earlier, later, later["tile_sample"][0], geometry)
    ones, others = np.array(pairs, int).reshape(-1, 2).T
    before, after = _taken(earlier, ones), _taken(later, others)
    first, last = before["time_start"], after["time_stop"] - 1
    start, end = track_channels(before, first, geometry), track_channels(after, last, geometry)
    is_moving = (before["drift_hz_s"] != 0) | (after["drift_hz_s"] != 0)
    slope = is_moving * (end - start) / np.maximum(last - first, 1)
    both = before | {
        "frequency_mhz": geometry.frequency_mhz(start - slope * first),
        "drift_hz_s": slope * geometry.unit_drift_hz_s + 0.0,
        "snr": np.hypot(before["snr"], after["snr"]),
        "score": np.maximum(before["score"], after["score"]),
        "time_stop": after["time_stop"],
    }
    return _together([both, _without(earlier, ones), _without(later, others)])


def _pairs(one: Columns, other: Columns, sample: float, geometry: Geometry) -> list[tuple[int, int]]:
    """Pair off rows that meet at `sample` and run side by side, the closest first and each row once."""
    here, there = (track_channels(rows, sample, geometry) for rows in (one, other))
    order, slack = np.argsort(there), slack_channels(one, geometry)
    lows, highs = np.searchsorted(there[order], [here - slack, here + slack])
    near = []
    for i in np.flatnonzero(highs > lows):
        for j in order[lows[i] : highs[i]]:
            half_span = (other["time_stop"][j] - other["time_start"][j]) / 2
            parting = (
                abs((one["drift_hz_s"][i] - other["drift_hz_s"][j]) / geometry.unit_drift_hz_s) * half_span
            )
            if parting < 2 * slack[i]:
                near.append((abs(here[i] - there[j]) + parting, int(i), int(j)))
    pairs: dict[int, int] = {}
    taken = set()
    for _, i, j in sorted(near):
        if i not in pairs and j not in taken:
            pairs[i] = j
            taken.add(j)
    return list(pairs.items())


def _split(rows: Columns, by: str) -> list[Columns]:
    order = np.argsort(rows[by], kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(rows[by][order])) + 1)
    return [_taken(rows, group) for group in groups if len(group)]


def _taken(rows: Columns, index: np.ndarray) -> Columns:
    return {name: values[index] for name, values in rows.items()}


def _without(rows: Columns, index: np.ndarray) -> Columns:
    return {name: np.delete(values, index) for name, values in rows.items()}


def _together(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
