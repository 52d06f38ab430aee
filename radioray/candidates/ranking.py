"""Puts a run's events in order of interest."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from radioray.candidates.events import EVENTS
from radioray.candidates.grouping import Cadence
from radioray.candidates.linking import pairs_within
from radioray.candidates.verdicts import CANDIDATE, UNVERIFIED

# A candidate recurs where another source has a hit this near, or this near with much the same drift.
SAME_FREQUENCY_HZ, SAME_FAMILY_HZ = 25.0, 500.0
SAME_DRIFT_HZ_S, SAME_DRIFT_SHARE = 0.03, 0.15


def ranked(events: pa.Table, cadences: Sequence[Cadence], hits: Iterable[pa.Table]) -> pa.Table:
    """Sort and number events: candidates first, then the unverified, then the rest.

    The first two go by how few other sources show them, drifting before steady, and then by S/N. `hits`
    gives the run's hits, an observation at a time.
    """
    verdicts = events["verdict"].to_numpy()
    is_kept = (verdicts == CANDIDATE) | (verdicts == UNVERIFIED)
    others = np.zeros(len(events), int)
    if is_kept.any():
        others[is_kept] = _count_other_sources(events.filter(is_kept), cadences, hits)
    events = events.set_column(
        EVENTS.get_field_index("other_sources"), "other_sources", pa.array(others, mask=~is_kept)
    )
    steady, on_snr, frequency, cadence = (
        events[name].to_numpy() for name in ("is_steady", "on_snr", "frequency_mhz", "cadence")
    )
    order = np.lexsort(
        (cadence, frequency, -on_snr, steady & is_kept, others, verdicts != CANDIDATE, ~is_kept)
    )
    return events.take(order).set_column(0, "rank", pa.array(np.arange(1, len(events) + 1)))


def _count_other_sources(
    candidates: pa.Table, cadences: Sequence[Cadence], hits: Iterable[pa.Table]
) -> np.ndarray:
    """Count the other sources with a hit like each candidate. Its own cadence does not count."""
    frequency_hz, drift = candidates["frequency_mhz"].to_numpy() * 1e6, candidates["drift_hz_s"].to_numpy()
    numbers = candidates["cadence"].to_numpy()
    sources = np.array([cadence.first_on.source for cadence in cadences], object)[numbers]
    homes: dict[str, list[int]] = {}
    for number, cadence in enumerate(cadences):
        for scan in cadence.scans:
            homes.setdefault(scan.observation, []).append(number)
    seen: set[tuple[int, str]] = set()
    for part in filter(len, hits):
        part = part.sort_by("frequency_mhz")
        hit_hz, source = part["frequency_mhz"].to_numpy() * 1e6, part["source_name"][0].as_py().casefold()
        row, hit = pairs_within(hit_hz, frequency_hz - SAME_FAMILY_HZ, frequency_hz + SAME_FAMILY_HZ)
        alike = np.isclose(part["drift_hz_s"].to_numpy()[hit], drift[row], SAME_DRIFT_SHARE, SAME_DRIFT_HZ_S)
        row = np.unique(row[alike | (np.abs(hit_hz[hit] - frequency_hz[row]) < SAME_FREQUENCY_HZ)])
        elsewhere = ~np.isin(numbers[row], homes.get(part["observation"][0].as_py(), []))
        seen.update((index, source) for index in row[elsewhere & (sources[row] != source)].tolist())
    return np.bincount(np.array([index for index, _ in seen], int), minlength=len(candidates))
