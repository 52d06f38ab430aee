"""Which observations make a cadence, from their times, sources and bands alone."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from radioray.geometry import Geometry
from radioray.spectrogram import SECONDS_IN_DAY

# Three ON scans and three OFF scans, in turn.
CADENCE_SCANS = 6
# A pause longer than both of these is no slew: it ends a cadence.
LONGEST_GAP_S, LONGEST_GAP_SCANS = 900.0, 3.0
# Bands are the same if their edges agree to this share of their width.
BAND_TOLERANCE = 0.05
# How observers name a position beside the target; Parkes uses _R, for reference.
OFF_NAME = re.compile(r"(^|[\W_])off([\W_\d]|$)|_r$", re.IGNORECASE)


@dataclass(frozen=True)
class Scan:
    observation: str
    geometry: Geometry

    @property
    def source(self) -> str:
        return self.geometry.source_name.casefold()

    @property
    def band_mhz(self) -> tuple[float, float]:
        ends = self.geometry.frequency_mhz(-0.5), self.geometry.frequency_mhz(self.geometry.n_channels - 0.5)
        return min(ends), max(ends)

    def gap_s(self, later: "Scan") -> float:
        between_starts_s = (later.geometry.start_mjd - self.geometry.start_mjd) * SECONDS_IN_DAY
        return between_starts_s - self.geometry.duration_s


@dataclass(frozen=True)
class Cadence:
    """Scans in order of time. `problem` says why they can't be analysed, and is empty if they can."""

    scans: tuple[Scan, ...]
    is_on: tuple[bool, ...]
    problem: str = ""

    @property
    def first_on(self) -> Scan:
        return self.scans[self.is_on.index(True) if any(self.is_on) else 0]


def find_cadences(scans: Sequence[Scan], on_sources: Collection[str] = ()) -> list[Cadence]:
    """Every scan lands in one cadence, complete or not. Only `on_sources` can be ON, if any are named."""
    targets = {name.casefold() for name in on_sources}
    cadences = []
    for band in _bands(scans):
        unique, copies = _without_copies(band)
        cadences += [cadence for session in _sessions(unique) for cadence in _split(session, targets)]
        cadences += [Cadence((copy,), (False,), "a second file of the same scan") for copy in copies]
    return sorted(
        cadences, key=lambda c: (c.scans[0].geometry.start_mjd, c.scans[0].band_mhz, bool(c.problem))
    )


def named_cadence(scans: Sequence[Scan], on_sources: Collection[str] = ()) -> Cadence:
    """A group that the user chose. Where its scans all have one source name, they are ON and OFF in turn."""
    ordered = _in_time(scans)
    targets = {name.casefold() for name in on_sources}
    target = next((scan.source for scan in ordered if _may_be_on(scan, targets)), None)
    is_on = tuple(scan.source == target for scan in ordered)
    if all(is_on):
        is_on = tuple(index % 2 == 0 for index in range(len(ordered)))
    problem = ""
    if len(_bands(ordered)) > 1:
        problem = "its scans cover different bands"
    elif any(_overlap(*pair) for pair in itertools.pairwise(ordered)):
        problem = "its scans overlap in time"
    elif sum(is_on) < 2:
        problem = f"{_counts(is_on)}, where a named group needs two ON and one OFF"
    return Cadence(tuple(ordered), is_on, problem)


def _in_time(scans: Sequence[Scan]) -> list[Scan]:
    return sorted(scans, key=lambda scan: (scan.geometry.start_mjd, scan.observation))


def _bands(scans: Sequence[Scan]) -> list[list[Scan]]:
    bands: list[list[Scan]] = []
    for scan in sorted(scans, key=lambda scan: scan.band_mhz):
        band = next((band for band in reversed(bands) if _same_band(band[0], scan)), None)
        if band is None:
            bands.append(band := [])
        band.append(scan)
    return [_in_time(band) for band in bands]


def _same_band(one: Scan, other: Scan) -> bool:
    (low, high), (other_low, other_high) = one.band_mhz, other.band_mhz
    same_edges = max(abs(low - other_low), abs(high - other_high)) <= BAND_TOLERANCE * (high - low)
    return same_edges and abs(abs(one.geometry.foff_hz / other.geometry.foff_hz) - 1) < 0.1


def _overlap(earlier: Scan, later: Scan) -> bool:
    return earlier.gap_s(later) < -earlier.geometry.duration_s / 2


def _without_copies(scans: list[Scan]) -> tuple[list[Scan], list[Scan]]:
    """Archives often hold a scan both as .fil and as .h5."""
    unique: list[Scan] = []
    copies: list[Scan] = []
    for scan in scans:
        is_copy = unique and unique[-1].source == scan.source and _overlap(unique[-1], scan)
        (copies if is_copy and scan.geometry.start_mjd else unique).append(scan)
    return unique, copies


def _sessions(scans: list[Scan]) -> list[list[Scan]]:
    sessions = [scans[:1]]
    for earlier, later in itertools.pairwise(scans):
        if earlier.gap_s(later) > max(LONGEST_GAP_S, LONGEST_GAP_SCANS * earlier.geometry.duration_s):
            sessions.append([])
        sessions[-1].append(later)
    return sessions


def _may_be_on(scan: Scan, targets: set[str]) -> bool:
    return scan.source in targets if targets else not OFF_NAME.search(scan.source)


def _split(session: list[Scan], targets: set[str]) -> Iterator[Cadence]:
    spare: list[Scan] = []
    at = 0
    while at < len(session):
        target = session[at].source
        run = _alternating(session[at:]) if _may_be_on(session[at], targets) else []
        step = len(run)
        if step == CADENCE_SCANS - 1 and spare and spare[-1].source != target:
            run = [spare.pop(), *run]  # The cadence began with an OFF scan.
        if len(run) < CADENCE_SCANS:
            spare.append(session[at])
            at += 1
            continue
        yield from _incomplete(spare, targets)
        starts = range(0, len(run) - CADENCE_SCANS + 1, CADENCE_SCANS)
        for start, stop in itertools.pairwise([*starts, len(run)]):
            yield Cadence(tuple(run[start:stop]), tuple(scan.source == target for scan in run[start:stop]))
        spare, at = [], at + step
    yield from _incomplete(spare, targets)


def _alternating(scans: list[Scan]) -> list[Scan]:
    """The scans for as long as every other one is of the first one's source."""
    names = [scan.source for scan in scans]
    for index in range(1, len(scans)):
        if (names[index] == names[0]) != (index % 2 == 0) or _overlap(scans[index - 1], scans[index]):
            return scans[:index]
        begins_next = names[index : index + 5 : 2] == [names[index]] * 3 and names[index + 1] != names[0]
        if index % 2 and begins_next and (index != CADENCE_SCANS - 1 or names[index] != names[1]):
            return scans[:index]
    return scans


def _incomplete(scans: list[Scan], targets: set[str]) -> Iterator[Cadence]:
    if not scans:
        return
    names = [scan.source for scan in scans if _may_be_on(scan, targets)]
    target = max(names, key=names.count, default=None)
    is_on = tuple(scan.source == target for scan in scans)
    problem = f"{_counts(is_on)}, where a cadence has three of each in turn"
    if any(_overlap(*pair) for pair in itertools.pairwise(scans)):
        problem = "the scans overlap in time, or have no start time"
    elif all(is_on) and len(scans) >= CADENCE_SCANS:
        problem = "the scans all have one source name; give each cadence's files as a --group"
    yield Cadence(tuple(scans), is_on, problem)


def _counts(is_on: Sequence[bool]) -> str:
    return f"{sum(is_on)} ON and {len(is_on) - sum(is_on)} OFF"
