"""Judges a cadence's tracks a band at a time: the unit of work, in one process or on a cluster."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from radioray.candidates.evidence import REACH_SIGMAS, Patch, channels_to_read
from radioray.candidates.fragments import LightCurve, is_piece_of
from radioray.candidates.grouping import Cadence
from radioray.candidates.linking import (
    Tracks,
    first_lines,
    fitted_paths,
    link_hits,
    of_hits,
    with_explained_hits,
)
from radioray.candidates.look_alikes import held_back
from radioray.candidates.paths import PathModels, Paths, PathShapes
from radioray.candidates.scan_hits import FWHM_PER_SIGMA, ScanHits
from radioray.candidates.verdicts import (
    IN_EVERY_ON_ONLY,
    IN_OFF,
    LEAST_ON_SNR,
    WANDER_ERROR,
    Judgement,
    Signal,
    are_settled,
    judge,
)
from radioray.formats.reader import Observation
from radioray.geometry import Geometry
from radioray.tiling import Window

# A band of tracks is a few seconds of work at most.
BAND_TRACKS = 512
# A track's pixels are read with those of the tracks that follow it, up to this many.
READ_AHEAD_PIXELS = 1 << 22
# Hits this far from a track, plus the furthest that any drifts in a scan, may reach into its pixels.
NEIGHBOUR_CHANNELS = 4096
# A signal's pieces are looked for within these channels of it, and so many times its straying.
PIECE_CHANNELS, PIECE_STRAYINGS = 64, 4.0

# Opens a scan, given its name and the geometry with which it was swept.
OpenScan = Callable[[str, Geometry], AbstractContextManager[Observation]]


@dataclass(frozen=True, eq=False)
class Band:
    """Tracks that are neighbours in frequency, with the hits around them: all that judging them takes.

    `turn` says which of the cadence's targets is ON. The `hit_` arrays are [track, scan, ...], and NaN
    where a track has no hit.
    """

    number: int
    cadence: Cadence
    turn: int
    scans: list[ScanHits]
    shapes: PathShapes
    paths: Paths
    hit_arcs: np.ndarray
    hit_snrs: np.ndarray
    hit_widths_hz: np.ndarray

    @property
    def is_on(self) -> np.ndarray:
        return np.array(self.cadence.targets[self.turn])

    @cached_property
    def is_settled(self) -> np.ndarray:
        is_beside = self.touching[self.is_on].any(axis=0)
        return are_settled(self.hit_snrs, self.scans, self.is_on, is_beside)

    @cached_property
    def touching(self) -> np.ndarray:
        return self.cadence.touching()

    @property
    def n_patches(self) -> int:
        """Return its work in patches of pixels. Even with none to read, it costs as much as one."""
        return 1 + int(np.count_nonzero(~self.is_settled)) * len(self.scans)

    @cached_property
    def width_hz(self) -> np.ndarray:
        return np.nanmedian(self.hit_widths_hz[:, self.is_on], axis=1)

    def signal(self, row: int) -> Signal:
        """Return one track. What a parabola misses of its path widens its line."""
        widths_hz = np.hypot(self.width_hz[row], FWHM_PER_SIGMA * self.shapes.ripple_hz[row])
        is_plain = self.shapes.is_plain[row]
        return Signal(self.paths[[row]], is_plain, widths_hz, self.hit_snrs[row], self.hit_widths_hz[row])


def split_into_bands(
    number: int, cadence: Cadence, scans: Sequence[ScanHits], max_curvature: float | None
) -> Iterator[Band]:
    """Link a cadence's hits for each of its targets in turn, and yield the tracks in order of frequency."""
    models = PathModels.of(scans, cadence, max_curvature)
    fastest_hz_s = max(np.abs(scan.measured[:, 1]).max(initial=0) for scan in scans)
    columns = list(zip(*((scan.measured, scan.snr, scan.width_hz) for scan in scans), strict=True))
    for turn, is_on in enumerate(np.array(cadence.targets)):
        tracks = link_hits(scans, is_on, models)
        explained = with_explained_hits(scans, tracks)
        if cadence.are_beams:
            tracks = tracks[_is_brightest_beam(of_hits(tracks, columns[1]), cadence, is_on)]
        for part in _in_bands(tracks, scans):
            paths, values = fitted_paths(part, scans, models), [of_hits(part, each) for each in columns]
            if cadence.are_beams:  # Every beam sees the very curve that the ON beam's hit has.
                paths.arcs[..., 2] = values[0][:, is_on, 2]
            near = [_hits_near(scan, index, paths, fastest_hz_s) for index, scan in enumerate(explained)]
            yield Band(number, cadence, turn, near, models.shapes(part.model), paths, *values)


def _is_brightest_beam(hit_snrs: np.ndarray, cadence: Cadence, is_on: np.ndarray) -> np.ndarray:
    """Mark the tracks that are brightest in the ON beam. The others are judged in another beam's turn."""
    return is_on[
        np.argmax(
            np.where(np.isfinite(hit_snrs) & np.any(cadence.targets, axis=0), hit_snrs, -np.inf), axis=1
        )
    ]


def _in_bands(tracks: Tracks, scans: Sequence[ScanHits]) -> Iterator[Tracks]:
    """Sort tracks by frequency, and cut them into even parts."""
    lines, at_s = first_lines(tracks, scans)
    order = np.lexsort((at_s, lines[:, 0]))
    edges = np.linspace(0, len(tracks), -(-len(tracks) // BAND_TRACKS) + 1).astype(int)
    return (tracks[order[first:stop]] for first, stop in itertools.pairwise(edges))


def judge_tracks(band: Band, open_scan: OpenScan) -> dict[int, Judgement]:
    """Judge the band's tracks, by row.

    A signal is one event, so a track is left out if it is a piece of another, or is interference that an
    earlier target's turn has listed.
    """
    nothing = np.full(len(band.scans), np.nan)
    judgements = {
        row: Judgement(IN_OFF, band.is_on, band.paths.arcs[row], band.hit_snrs[row], nothing)
        for row in np.flatnonzero(band.is_settled).tolist()
    }
    signals = {row: band.signal(row) for row in np.flatnonzero(~band.is_settled).tolist()}
    pieces: list[tuple[int, int]] = []
    with ExitStack() as stack:
        readers = [
            _patches(scan, index, list(signals.values()), open_scan, stack)
            for index, scan in enumerate(band.scans)
        ]
        for (row, signal), *found in zip(signals.items(), *readers, strict=True):
            patches = {index: patch for index, patch in enumerate(found) if patch}
            judgements[row] = judge(signal, band.is_on, patches, band.touching)
            pieces += [(piece, row) for piece in _pieces_of(band, row, judgements[row], patches)]
    in_order = [judgements[row] for row in range(len(judgements))]
    final = held_back(in_order, band.hit_arcs, band.hit_widths_hz, band.scans)
    # A signal that passed every test is never given up as a piece of one that failed.
    is_kept = [each.verdict in IN_EVERY_ON_ONLY for each in final]
    dropped = {piece for piece, whole in pieces if is_kept[whole] or not is_kept[piece]}
    earlier = np.array(band.cadence.targets)[: band.turn].any(axis=0) & (not band.cadence.are_beams)
    is_listed = np.isfinite(band.hit_snrs[:, earlier]).any(axis=1) & [
        each.verdict == IN_OFF for each in final
    ]
    return {row: each for row, each in enumerate(final) if row not in dropped and not is_listed[row]}


def _hits_near(scan: ScanHits, index: int, paths: Paths, fastest_hz_s: float) -> ScanHits:
    """Select the hits of a scan that may reach into the pixels of any of the paths."""
    middles_hz, variances = paths.arcs[:, index, 0], paths.covariance[:, index, 0, index, 0]
    spread_hz = REACH_SIGMAS * WANDER_ERROR * np.sqrt(variances.clip(0))
    reach_hz = spread_hz + NEIGHBOUR_CHANNELS * scan.channel_hz + fastest_hz_s * scan.duration_s
    ends = np.searchsorted(
        scan.measured[:, 0], [(middles_hz - reach_hz).min(), (middles_hz + reach_hz).max()]
    )
    return scan.part(slice(*ends))


def _patches(
    scan: ScanHits, index: int, signals: list[Signal], open_scan: OpenScan, stack: ExitStack
) -> Iterator[Patch | None]:
    """Yield a scan's pixels around each signal in turn, or None where it is out of the band."""
    ranges = np.zeros((len(signals), 2), int)
    for row, signal in enumerate(signals):
        covariance, line = signal.loose_covariance(scan, index), signal.line(scan, index)
        ranges[row] = channels_to_read(scan, signal.arc(index), covariance, line)
    wanted = ranges[:, 1] > ranges[:, 0]
    observation = (
        stack.enter_context(open_scan(scan.scan.observation, scan.scan.geometry)) if wanted.any() else None
    )
    pixels, first = np.empty((0, 0)), 0
    for row, (start, stop) in enumerate(ranges.tolist()):
        if not (observation and wanted[row]):
            yield None
            continue
        if start < first or stop > first + pixels.shape[1]:
            pixels, first = _read_ahead(observation, ranges[row:][wanted[row:]])
        yield Patch.of(scan, pixels[:, start - first : stop - first], start)


def _read_ahead(observation: Observation, ranges: np.ndarray) -> tuple[np.ndarray, int]:
    """Read the first range of channels, and as many of the next as fit. Return them and where they start."""
    n_samples = observation.products[""].n_samples
    starts, stops = np.minimum.accumulate(ranges[:, 0]), np.maximum.accumulate(ranges[:, 1])
    last = max(int(np.searchsorted(stops - starts, READ_AHEAD_PIXELS // n_samples)) - 1, 0)
    return observation.read(Window(0, n_samples, int(starts[last]), int(stops[last]))), int(starts[last])


def _pieces_of(band: Band, row: int, judgement: Judgement, patches: dict[int, Patch]) -> Iterator[int]:
    """Yield the lesser tracks whose hits are all pieces of this one's signal."""
    has_hit = np.isfinite(band.hit_snrs)
    arcs = np.where(has_hit[row, :, None], band.hit_arcs[row], judgement.arcs)
    channel_hz, duration_s = np.array([(scan.channel_hz, scan.duration_s) for scan in band.scans]).T
    reach_hz = PIECE_CHANNELS * channel_hz + PIECE_STRAYINGS * band.shapes.straying_hz[row]
    sweep_hz = (np.abs(band.hit_arcs[..., 1]) + np.abs(arcs[:, 1])) * duration_s / 2
    is_near = np.abs(band.hit_arcs[..., 0] - arcs[:, 0]) < reach_hz + sweep_hz
    is_near &= np.isin(np.arange(len(arcs)), list(patches)) & (judgement.snrs >= LEAST_ON_SNR)
    others = np.flatnonzero((is_near | ~has_hit).all(axis=1) & ~has_hit[:, ~band.is_on].any(axis=1))
    standing = {each: (has_hit[each].sum(), np.nansum(band.hit_snrs[each]), each) for each in [row, *others]}
    for other in (each for each in others.tolist() if standing[each] < standing[row]):
        if all(
            is_piece_of(
                LightCurve.of(
                    patches[index], arcs[index], np.fmax(band.hit_widths_hz[row, index], band.width_hz[row])
                ),
                LightCurve.of(patches[index], band.hit_arcs[other, index], band.hit_widths_hz[other, index]),
            )
            for index in np.flatnonzero(has_hit[other]).tolist()
        ):
            yield other
