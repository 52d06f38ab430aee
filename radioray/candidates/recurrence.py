"""Finds, across a whole run, the other sources toward which a candidate or its family shows too."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from radioray.candidates.grouping import Cadence, Scan
from radioray.candidates.linking import pairs_within
from radioray.runs.families import family_numbers

# A candidate recurs where another source has a hit this near, or this near with much the same drift.
SAME_FREQUENCY_HZ, SAME_DRIFT_WITHIN_HZ = 25.0, 500.0
SAME_DRIFT_HZ_S, SAME_DRIFT_SHARE = 0.03, 0.15
# Its family recurs where another has the same spacing, to a channel and this share, and a line as near as
# a satellite's Doppler shift could move it: twice 7.5 km/s, as a share of the frequency.
SAME_SPACING_SHARE, DOPPLER_SHARE = 0.005, 5e-5
# Other sources are counted up to the first, beyond which a signal is plainly interference, and named up to
# the second.
MOST_SOURCES, MOST_NAMED = 100, 5


def recurrence_columns(
    candidates: pa.Table,
    cadences: Sequence[Cadence],
    hits_of: Callable[[str], pa.Table],
    hits: Iterable[pa.Table],
) -> dict[str, list]:
    """Return the candidates' `family_hits`, `other_sources` and `look_alikes`.

    `hits` gives the run's hits, an observation at a time. Each is looked up among the candidates, so the
    work grows with the hits. A candidate's own cadence does not count: its OFF scans were measured.
    """
    sizes, spacings_hz = _own_families(candidates, cadences, hits_of)
    search, numbers = _Search(candidates, spacings_hz), candidates["cadence"].to_numpy()
    homes: dict[str, list[int]] = defaultdict(list)
    scans: dict[str, Scan] = {}
    for number, cadence in enumerate(cadences):
        for scan in cadence.scans:
            homes[scan.observation].append(number)
            scans[scan.observation] = scan
    for part in filter(len, hits):
        name = part["observation"][0].as_py()
        rows, hit = np.concatenate(
            [search.same_lines(part), search.same_families(part, scans.get(name))], axis=1
        )
        elsewhere = ~np.isin(numbers[rows], homes[name])
        search.add(rows[elsewhere], hit[elsewhere], part)
    return {
        "family_hits": sizes.tolist(),
        "other_sources": search.counts.tolist(),
        "look_alikes": search.names,
    }


def _families(hits: pa.Table, scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """Return the size of each hit's family, and the median gap between its lines: NaN for a lone hit."""
    families, hz = family_numbers(hits, scan.geometry), hits["frequency_mhz"].to_numpy() * 1e6
    sizes, order = np.bincount(families), np.lexsort((hz, families))
    gaps_hz = np.where(np.diff(families[order], append=-1), np.nan, np.diff(hz[order], append=0))
    gaps_hz = gaps_hz[np.lexsort((gaps_hz, families[order]))]
    return sizes[families], gaps_hz[np.cumsum(sizes) - sizes + np.maximum(sizes - 2, 0) // 2][families]


def _own_families(
    candidates: pa.Table, cadences: Sequence[Cadence], hits_of: Callable[[str], pa.Table]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the size and spacing of each candidate's family, in the scan of its brightest hit."""
    rows_of: dict[Scan, list[tuple[int, float]]] = defaultdict(list)
    columns = ["cadence", "scan_has_hit", "scan_snr", "scan_frequency_mhz"]
    for row, event in enumerate(candidates.select(columns).to_pylist()):
        best = int(np.argmax(np.where(event["scan_has_hit"], event["scan_snr"], -np.inf)))
        rows_of[cadences[event["cadence"]].scans[best]].append((row, event["scan_frequency_mhz"][best]))
    sizes, spacings_hz = np.ones(len(candidates), int), np.full(len(candidates), np.nan)
    for scan, members in rows_of.items():
        hits, (rows, mhz) = hits_of(scan.observation).sort_by("frequency_mhz"), zip(*members, strict=True)
        hit_mhz = hits["frequency_mhz"].to_numpy()
        nearest = np.searchsorted((hit_mhz[1:] + hit_mhz[:-1]) / 2, mhz)
        sizes[list(rows)], spacings_hz[list(rows)] = (each[nearest] for each in _families(hits, scan))
    return sizes, spacings_hz


class _Search:
    """The candidates in order of frequency, and the other sources that have shown each so far."""

    def __init__(self, candidates: pa.Table, spacings_hz: np.ndarray) -> None:
        self.hz, self.drift = (
            candidates["frequency_mhz"].to_numpy() * 1e6,
            candidates["drift_hz_s"].to_numpy(),
        )
        self.spacings_hz, self.counts = spacings_hz, np.zeros(len(candidates), int)
        self.names: list[list[str]] = [[] for _ in range(len(candidates))]
        self.numbers: dict[str, int] = {}
        self.sources = np.zeros((len(candidates), 1 + MOST_SOURCES), np.int32)
        self.sources[:, 0] = [self._number(source) for source in candidates["source_name"].to_pylist()]
        self._keep(np.argsort(self.hz))

    def same_lines(self, hits: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """List each candidate and hit that may be one line."""
        hz, drift = hits["frequency_mhz"].to_numpy() * 1e6, hits["drift_hz_s"].to_numpy()
        hit, place = pairs_within(self.open_hz, hz - SAME_DRIFT_WITHIN_HZ, hz + SAME_DRIFT_WITHIN_HZ)
        rows = self.open[place]
        is_same = np.isclose(drift[hit], self.drift[rows], SAME_DRIFT_SHARE, SAME_DRIFT_HZ_S)
        is_same |= np.abs(hz[hit] - self.hz[rows]) < SAME_FREQUENCY_HZ
        return rows[is_same], hit[is_same]

    def same_families(self, hits: pa.Table, scan: Scan | None) -> tuple[np.ndarray, np.ndarray]:
        """List each candidate and hit whose families may be one transmitter's."""
        hz = hits["frequency_mhz"].to_numpy() * 1e6
        hit, place = pairs_within(self.related_hz, hz * (1 - DOPPLER_SHARE), hz * (1 + DOPPLER_SHARE))
        rows = self.related[place]
        if not (scan and len(rows)):
            return rows[:0], hit[:0]
        spacings_hz = _families(hits, scan)[1][hit]
        is_same = np.isclose(
            spacings_hz, self.spacings_hz[rows], SAME_SPACING_SHARE, abs(scan.geometry.foff_hz)
        )
        return rows[is_same], hit[is_same]

    def add(self, rows: np.ndarray, hit: np.ndarray, hits: pa.Table) -> None:
        """Note that the source of some hits shows these candidates."""
        source, (rows, first) = hits["source_name"][0].as_py(), np.unique(rows, return_index=True)
        number, is_full = self._number(source), self.counts[rows] == MOST_SOURCES
        is_new = ~is_full & (self.sources[rows] != number).all(axis=1)
        rows, mhz = rows[is_new], hits["frequency_mhz"].to_numpy()[hit[first[is_new]]]
        self.counts[rows] += 1
        self.sources[rows, self.counts[rows]] = number
        for index in np.flatnonzero(self.counts[rows] <= MOST_NAMED):
            self.names[rows[index]].append(f"{source} at {mhz[index]:.6f} MHz")
        self.wasted += int(is_full.sum())
        if self.wasted > len(self.open):  # Dropping the full ones now costs less than they already have.
            self._keep(self.open[self.counts[self.open] < MOST_SOURCES])

    def _keep(self, rows: np.ndarray) -> None:
        """Search on among these candidates only. Those with a family are `related`."""
        self.open, self.related, self.wasted = rows, rows[np.isfinite(self.spacings_hz[rows])], 0
        self.open_hz, self.related_hz = self.hz[self.open], self.hz[self.related]

    def _number(self, source: str) -> int:
        return self.numbers.setdefault(source.casefold(), len(self.numbers) + 1)
