"""Puts a run's events in order of interest."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from radioray.candidates.events import EVENTS
from radioray.candidates.grouping import Cadence
from radioray.candidates.linking import pairs_within
from radioray.candidates.verdicts import CANDIDATE, IN_EVERY_ON_ONLY

# A candidate recurs where another source has a hit this near, or this near with much the same drift.
SAME_FREQUENCY_HZ, SAME_FAMILY_HZ = 25.0, 500.0
SAME_DRIFT_HZ_S, SAME_DRIFT_SHARE = 0.03, 0.15
# Other sources are counted up to this many, beyond which a signal is plainly interference.
MOST_SOURCES = 100
# Being in more ON scans than this does not raise a signal's rank.
ENOUGH_ON_SCANS = 3


def ranked(events: pa.Table, cadences: Sequence[Cadence], hits: Iterable[pa.Table]) -> pa.Table:
    """Sort and number events: candidates first, then the unverified, then the rest.

    The first two go by how few other sources show them, then by their ON scans, drifting before steady, and
    by S/N. `hits` gives the run's hits, an observation at a time.
    """
    verdicts = events["verdict"].to_numpy()
    is_kept = np.isin(verdicts, IN_EVERY_ON_ONLY)
    others = np.zeros(len(events), int)
    if is_kept.any():
        others[is_kept] = _count_other_sources(events.filter(is_kept), cadences, hits)
    events = events.set_column(
        EVENTS.get_field_index("other_sources"), "other_sources", pa.array(others, mask=~is_kept)
    )
    names = "cadence", "frequency_mhz", "on_snr", "is_steady", "n_on"
    cadence, frequency, on_snr, steady, n_on = (events[name].to_numpy() for name in names)
    merits = steady & is_kept, -np.minimum(n_on, ENOUGH_ON_SCANS) * is_kept, others, verdicts != CANDIDATE
    order = np.lexsort((cadence, frequency, -on_snr, *merits, ~is_kept))
    return events.take(order).set_column(0, "rank", pa.array(np.arange(1, len(events) + 1)))


def _count_other_sources(
    candidates: pa.Table, cadences: Sequence[Cadence], hits: Iterable[pa.Table]
) -> np.ndarray:
    """Count the other sources with a hit like each candidate. Its own cadence does not count.

    Each observation's hits are looked up among the candidates, so the work grows with the hits.
    """
    frequency_hz, drift = candidates["frequency_mhz"].to_numpy() * 1e6, candidates["drift_hz_s"].to_numpy()
    numbers, homes = candidates["cadence"].to_numpy(), defaultdict(list)
    for number, cadence in enumerate(cadences):
        for scan in cadence.scans:
            homes[scan.observation].append(number)
    seen = _SeenSources(candidates["source_name"].to_pylist())
    open_rows = np.argsort(frequency_hz)
    open_hz, wasted = frequency_hz[open_rows], 0
    for part in filter(len, hits):
        hit_hz, hit_drift = part["frequency_mhz"].to_numpy() * 1e6, part["drift_hz_s"].to_numpy()
        hit, place = pairs_within(open_hz, hit_hz - SAME_FAMILY_HZ, hit_hz + SAME_FAMILY_HZ)
        row = open_rows[place]
        alike = np.isclose(hit_drift[hit], drift[row], SAME_DRIFT_SHARE, SAME_DRIFT_HZ_S)
        row = np.unique(row[alike | (np.abs(hit_hz[hit] - frequency_hz[row]) < SAME_FREQUENCY_HZ)])
        seen.add(
            row[~np.isin(numbers[row], homes[part["observation"][0].as_py()])], part["source_name"][0].as_py()
        )
        wasted += int(np.sum(seen.counts[row] == MOST_SOURCES))
        if wasted > len(open_rows):  # Dropping the full ones now costs less than they have.
            open_rows = open_rows[seen.counts[open_rows] < MOST_SOURCES]
            open_hz, wasted = frequency_hz[open_rows], 0
    return seen.counts


class _SeenSources:
    """For each candidate, up to `MOST_SOURCES` sources besides its own."""

    def __init__(self, own_sources: list[str]) -> None:
        self.numbers: dict[str, int] = {}
        self.sources = np.zeros((len(own_sources), 1 + MOST_SOURCES), np.int32)
        self.sources[:, 0] = [self._number(source) for source in own_sources]
        self.counts = np.zeros(len(own_sources), int)

    def add(self, rows: np.ndarray, source: str) -> None:
        """Note that a source shows some of the candidates."""
        number, rows = self._number(source), rows[self.counts[rows] < MOST_SOURCES]
        rows = rows[(self.sources[rows] != number).all(axis=1)]
        self.counts[rows] += 1
        self.sources[rows, self.counts[rows]] = number

    def _number(self, source: str) -> int:
        return self.numbers.setdefault(source.casefold(), len(self.numbers) + 1)
