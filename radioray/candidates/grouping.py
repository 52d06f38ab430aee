"""Which observations are compared with each other, from their times, sources, bands and beams alone."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from radioray.candidates.beams import Beam, touching
from radioray.geometry import Geometry
from radioray.spectrogram import SECONDS_IN_DAY

# The usual cadence: three ON scans and three OFF scans, in turn. A longer sequence is cut into about so many.
CADENCE_SCANS = 6
# A source's next scan belongs with its last if it is at most this many scans later, as when one was lost.
FURTHEST_RETURN = 3
# A pause longer than both of these is no slew: it ends a cadence.
LONGEST_GAP_S, LONGEST_GAP_SCANS = 900.0, 3.0
# Bands are the same if their edges agree to this share of their width.
BAND_TOLERANCE = 0.05
# These keep the work in proportion to the scans: how many of the nearest bands a scan is compared with, and
# how many scans ahead a cadence is looked for.
OPEN_BANDS, SCANS_AHEAD = 64, 100 * CADENCE_SCANS
# How observers name a position beside the target; Parkes uses _R, for reference.
OFF_NAME = re.compile(r"(^|[\W_])off([\W_\d]|$)|_r$", re.IGNORECASE)


@dataclass(frozen=True)
class Scan:
    """One file: a stretch of time in one band and one beam."""

    observation: str
    geometry: Geometry
    beam: Beam = field(default_factory=Beam)
    site_deg: tuple[float, float] | None = None

    @property
    def source(self) -> str:
        return self.geometry.source_name.casefold()

    @property
    def band_mhz(self) -> tuple[float, float]:
        ends = self.geometry.frequency_mhz(-0.5), self.geometry.frequency_mhz(self.geometry.n_channels - 0.5)
        return min(ends), max(ends)

    def gap_s(self, later: "Scan") -> float:
        """Return the time from the end of this scan to the start of another."""
        between_starts_s = (later.geometry.start_mjd - self.geometry.start_mjd) * SECONDS_IN_DAY
        return between_starts_s - self.geometry.duration_s


@dataclass(frozen=True)
class Cadence:
    """Scans that are compared with each other: in order of time, or beams that were recorded together.

    Each of `targets` marks the scans of one ON source or beam, for which all the others are OFF. `problem`
    says why the scans can't be analysed, and is empty if they can.
    """

    scans: tuple[Scan, ...]
    targets: tuple[tuple[bool, ...], ...]
    problem: str = ""
    are_beams: bool = False

    @property
    def is_on(self) -> tuple[bool, ...]:
        return self.targets[0] if self.targets else (False,) * len(self.scans)

    @property
    def first_on(self) -> Scan:
        return self.scans[self.is_on.index(True) if self.targets else 0]

    def touching(self) -> np.ndarray:
        """Return bool[scan, scan]: the beams that can both see one source."""
        if self.are_beams:
            return touching([scan.beam for scan in self.scans])
        return np.zeros((len(self.scans),) * 2, bool)


def find_cadences(scans: Sequence[Scan], on_sources: Collection[str] = ()) -> list[Cadence]:
    """Put every scan in one cadence, sound or not. Only `on_sources` can be ON, if any are named."""
    named = {name.casefold() for name in on_sources}
    cadences = []
    for band in _bands(scans):
        moments, copies = _moments(band)
        cadences += [Cadence((copy,), (), "a second file of the same scan") for copy in copies]
        cadences += [_of_beams(beams, named) for beams in moments if len(beams) > 1]
        for session in _sessions([beams[0] for beams in moments if len(beams) == 1]):
            cadences += _split(session, named)
    return sorted(
        cadences, key=lambda c: (c.scans[0].geometry.start_mjd, c.scans[0].band_mhz, bool(c.problem))
    )


def named_cadence(scans: Sequence[Scan], on_sources: Collection[str] = ()) -> Cadence:
    """Make a cadence of a group that the user chose. Scans that all have one name are ON and OFF in turn."""
    ordered, named = _in_time(scans), {name.casefold() for name in on_sources}
    moments, copies = _moments(ordered)
    if len(_bands(ordered)) > 1:
        return Cadence(tuple(ordered), (), "its scans cover different bands")
    if len(moments) == 1 and len(ordered) > 1 and not copies:
        return _of_beams(ordered, named)
    cadence = _of_scans(ordered, named)
    if len(ordered) > 1 and len({scan.source for scan in ordered}) == 1 and cadence.targets and not copies:
        return Cadence(
            cadence.scans, (tuple(index % 2 == 0 for index in range(len(ordered))),), _overlaps(ordered)
        )
    return cadence


def _of_scans(scans: Sequence[Scan], named: set[str]) -> Cadence:
    """Make a cadence of scans in order of time, and choose its ON sources, the most observed first.

    They are those that were named; or else those that repeat, and all of them where none does or there are
    only two.
    """
    counts = Counter(scan.source for scan in scans if _may_be_on(scan, named))
    is_each = named or len({scan.source for scan in scans}) == 2 or max(counts.values(), default=0) == 1
    sources = [source for source, count in counts.most_common() if count > 1 or is_each]
    targets = tuple(tuple(scan.source == source for scan in scans) for source in sources)
    problem = _overlaps(scans)
    if not targets:
        problem = problem or "none of its scans is of an ON source"
    elif all(targets[0]):
        hint = "; if they are ON and OFF in turn, give each cadence's files as a --group" * (len(scans) > 1)
        problem = problem or f"no scan of another source, and no other beam, to compare with{hint}"
    return Cadence(tuple(scans), targets, problem)


def _of_beams(beams: Sequence[Scan], named: set[str]) -> Cadence:
    """Make a cadence of simultaneous beams, in which each is ON in its turn."""
    beams = sorted(beams, key=lambda scan: (scan.beam.number or 0, scan.observation))
    targets = tuple(tuple(other is scan for other in beams) for scan in beams if _may_be_on(scan, named))
    return Cadence(tuple(beams), targets, "" if targets else "none of its beams is on an ON source", True)


def _may_be_on(scan: Scan, named: set[str]) -> bool:
    return scan.source in named if named else not OFF_NAME.search(scan.source)


def _in_time(scans: Sequence[Scan]) -> list[Scan]:
    return sorted(scans, key=lambda scan: (scan.geometry.start_mjd, scan.observation))


def _bands(scans: Sequence[Scan]) -> list[list[Scan]]:
    """Group scans by band, each group in order of time."""
    bands: list[list[Scan]] = []
    for scan in sorted(scans, key=lambda scan: scan.band_mhz):
        band = next((band for band in reversed(bands[-OPEN_BANDS:]) if _same_band(band[0], scan)), None)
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


def _overlaps(scans: Sequence[Scan]) -> str:
    """Return the problem with scans that are not one after another, if they have it."""
    is_any = any(_overlap(*pair) for pair in itertools.pairwise(scans))
    return "the scans overlap in time, or have no start time" * is_any


def _moments(scans: list[Scan]) -> tuple[list[list[Scan]], list[Scan]]:
    """Group the beams that were recorded together, and set aside the copies.

    Archives often hold a scan both as .fil and as .h5.
    """
    moments: list[list[Scan]] = []
    copies: list[Scan] = []
    for scan in scans:
        beams = moments[-1] if moments and scan.geometry.start_mjd and _overlap(moments[-1][0], scan) else []
        same = [other for other in beams if not scan.beam.differs_from(other.beam)]
        if any(other.source == scan.source for other in same):
            copies.append(scan)
        elif beams and not same:
            beams.append(scan)
        else:
            moments.append([scan])
    return moments, copies


def _sessions(scans: list[Scan]) -> list[list[Scan]]:
    """Cut scans at each long pause."""
    sessions = [scans[:1]]
    for earlier, later in itertools.pairwise(scans):
        if earlier.gap_s(later) > max(LONGEST_GAP_S, LONGEST_GAP_SCANS * earlier.geometry.duration_s):
            sessions.append([])
        sessions[-1].append(later)
    return sessions


def _split(session: list[Scan], named: set[str]) -> Iterator[Cadence]:
    """Cut a session into the usual cadences, and whatever the scans between them make."""
    spare: list[Scan] = []
    at = 0
    while at < len(session):
        run = _alternating(session[at : at + SCANS_AHEAD]) if _may_be_on(session[at], named) else []
        step = len(run)
        if step == CADENCE_SCANS - 1 and spare and _is_lone(spare, session[at]):
            run = [spare.pop(), *run]  # The cadence began with an OFF scan.
        if len(run) < CADENCE_SCANS:
            spare.append(session[at])
            at += 1
            continue
        yield from (_of_scans(group, named) for group in [*_other_patterns(spare, named), *_cut(run)])
        spare, at = [], at + step
    yield from (_of_scans(group, named) for group in _other_patterns(spare, named))


def _is_lone(spare: list[Scan], following: Scan) -> bool:
    """Tell whether the last spare scan is free to open the cadence that follows it."""
    return spare[-1].source not in [following.source, *(scan.source for scan in spare[-3:-1])]


def _cut(scans: list[Scan]) -> list[list[Scan]]:
    """Cut a long sequence into cadences of the usual length. The last takes what is left over."""
    starts = range(0, max(len(scans) - CADENCE_SCANS, 0) + 1, CADENCE_SCANS)
    return [scans[start:stop] for start, stop in itertools.pairwise([*starts, len(scans)])]


def _alternating(scans: list[Scan]) -> list[Scan]:
    """Return the scans for as long as every other one is of the first one's source."""
    names = [scan.source for scan in scans]
    for index in range(1, len(scans)):
        if (names[index] == names[0]) != (index % 2 == 0) or _overlap(scans[index - 1], scans[index]):
            return scans[:index]
        begins_next = names[index : index + 5 : 2] == [names[index]] * 3 and names[index + 1] != names[0]
        if index % 2 and begins_next and (index != CADENCE_SCANS - 1 or names[index] != names[1]):
            return scans[:index]
    return scans


def _other_patterns(scans: list[Scan], named: set[str]) -> list[list[Scan]]:
    """Group scans that make no usual cadence, so that each group has two sources if there are two.

    A source that returns keeps its scans, those between them, and a lone one after. Lone scans pair up.
    """
    groups: list[list[Scan]] = []
    follows_stretch = False
    for stretch in _stretches(scans, named):
        is_open = groups and len({scan.source for scan in groups[-1]}) == 1
        if is_open or (follows_stretch and len(stretch) == 1 and _ends_on(groups[-1])):
            groups[-1] += stretch
        else:
            groups.append(stretch)
        follows_stretch = len(stretch) > 1
    if len(groups) > 1 and len({scan.source for scan in groups[-1]}) == 1:
        groups[-2:] = [groups[-2] + groups[-1]]
    return [part for group in groups for part in _cut_if_mixed(group)]


def _ends_on(group: list[Scan]) -> bool:
    """Tell whether a group ends on its most observed source, and so lacks its last OFF scan."""
    return group[-1].source == Counter(scan.source for scan in group).most_common(1)[0][0]


def _cut_if_mixed(group: list[Scan]) -> list[list[Scan]]:
    """Cut a long group, unless that would leave a part with nothing to compare."""
    parts = _cut(group)
    return parts if all(len({scan.source for scan in part}) > 1 for part in parts) else [group]


def _stretches(scans: list[Scan], named: set[str]) -> Iterator[list[Scan]]:
    """Cut scans wherever no ON source returns across the cut."""
    start = end = 0
    for index, scan in enumerate(scans):
        for later in range(index + 1, min(index + FURTHEST_RETURN + 1, len(scans))):
            if scans[later].source == scan.source and _may_be_on(scan, named):
                end = max(end, later)
        if index >= end:
            yield scans[start : index + 1]
            start = index + 1
