"""Search one tile: propose, fit, take the best signals out, and look again where they were."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.fit import fit_proposals
from radioray.detection.search.propose import KNEE, Pyramid, propose, widened
from radioray.detection.search.records import join
from radioray.detection.search.removal import remove_track
from radioray.detection.search.shapes import is_taken, shape_fits
from radioray.detection.search.template import half_extent, line_width
from radioray.detection.search.threshold import gaussian_sigmas
from radioray.detection.search.tracks import Limits

# The tree keeps 80 to 95% of a track's S/N, so these lie well under the usual threshold.
PROPOSAL_SIGMAS, FIT_SIGMAS, USUAL_SIGMAS = 4.7, 5.2, 7.0
# Paths through part of the time are far more numerous, and have a higher threshold to pass.
BRIEF_SIGMAS = 5.4
# A proposal this far above the floor is not noise, and those that it overlaps wait for it.
STRONG = 1.5
# Proposals are ranked by S/N / width^this. At 0 a comb would be one broad signal; at 0.5, a faint broad
# signal would be many narrow ones.
NARROW_FIRST = 0.35


@dataclass(frozen=True)
class Kernels:
    """The two steps that have a twin for the GPU."""

    propose: Callable[..., np.ndarray] = propose
    fit: Callable[..., np.ndarray] = fit_proposals


def find_tracks(
    values: np.ndarray, usable: np.ndarray, limits: Limits, kernels: Kernels
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each round's tracks, no two overlapping, with their courses; then take them out of the pixels."""
    pyramid = Pyramid.covering(len(values), limits.max_shift, limits.max_fwhm)
    floor, fit_floor = _floors(len(values), limits)
    floors = pyramid.floors(floor, BRIEF_SIGMAS, limits.skew, math.sqrt(1 + limits.correlation))
    ranges = np.array([[0, values.shape[1]]])
    tried, levelled = np.empty(0), np.zeros(values.shape[1], np.uint8)
    while len(ranges):
        proposals = kernels.propose(values, pyramid, ranges, floors)
        chosen, waiting = _choose(proposals, tried, len(values), floor + STRONG)
        if not len(chosen):
            return
        fits = kernels.fit(values, usable, chosen, fit_floor, limits.max_fwhm)
        tracks, courses = shape_fits(
            values, usable, chosen, fits.view("f8").reshape(len(fits), 3, -1), fit_floor, limits
        )
        taken, beaten, tried = _take(tracks, courses, chosen, tried)
        if len(taken):
            tracks, courses = tracks.take(taken), courses[taken]
            yield tracks, courses
        changed = _remove(values, usable, tracks[: len(taken)], courses, limits, levelled)
        ranges = _ranges(changed, join([waiting, chosen.take(beaten)]))


def _floors(n_samples: int, limits: Limits) -> tuple[float, float]:
    """Return the S/N under which a proposal, and then a fit, is dropped."""
    # Long tails raise every threshold, that of a wide track the least.
    tails = PROPOSAL_SIGMAS - gaussian_sigmas(PROPOSAL_SIGMAS, limits.skew / math.sqrt(4 * n_samples))
    scale = min(limits.min_snr / USUAL_SIGMAS, 1.0) * math.sqrt(1 + limits.correlation)
    return (PROPOSAL_SIGMAS + tails) * scale, (FIT_SIGMAS + tails) * scale


@kernel
def _keys(proposals: np.ndarray) -> np.ndarray:
    """Return numbers that are equal only for proposals of the same track through the same pixels."""
    return proposals["snr"] + math.pi * proposals["centre"]


@kernel
def _span(centre: float, shift: float, half_width: float) -> tuple[int, int]:
    reach = abs(shift) / 2 + half_width
    return math.floor(centre - reach), math.ceil(centre + reach) + 1


@kernel
def _proposal_spans(proposals: np.ndarray) -> np.ndarray:
    spans = np.empty((len(proposals), 2), np.int64)
    for i, proposal in enumerate(proposals):
        spans[i] = _span(proposal.centre, proposal.shift, 2 * proposal.cell)
    return spans


@kernel
def _unopposed(spans: np.ndarray, rank: np.ndarray, claims: np.ndarray) -> np.ndarray:
    """Mark the spans that overlap no higher-ranked one that claims its channels."""
    free = np.zeros(len(spans), np.bool_)
    if len(spans):
        origin = spans.min()
        claimed = np.zeros(spans.max() - origin, np.bool_)
        for i in np.argsort(-rank):
            channels = claimed[spans[i, 0] - origin : spans[i, 1] - origin]
            free[i] = not channels.any()
            if claims[i]:
                channels[:] = True
    return free


@kernel
def _choose(
    proposals: np.ndarray, tried: np.ndarray, n_samples: int, strong: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the new proposals to fit now, and those that wait for a better one to be taken out."""
    keys = _keys(proposals)
    proposals = proposals[np.searchsorted(tried, keys) == np.searchsorted(tried, keys, side="right")]
    rank, claims = np.empty(len(proposals)), np.empty(len(proposals), np.bool_)
    for i, proposal in enumerate(proposals):
        n = proposal.stop - proposal.first
        mean_cell = proposal.snr / math.sqrt(n)
        snr = max(mean_cell, mean_cell**2 / KNEE) * math.sqrt(n) / proposal.cell**NARROW_FIRST
        # Whole paths go first, or each pulse of a pulsed signal would be taken for a hot pixel.
        rank[i], claims[i] = snr if n == n_samples else -1 / snr, proposal.snr > strong or n < n_samples
    free = _unopposed(_proposal_spans(proposals), rank, claims)
    return proposals[free], proposals[~free]


@kernel
def _take(
    tracks: np.ndarray, courses: np.ndarray, chosen: np.ndarray, tried: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of the tracks to take out, those of tracks that overlap a better one, and `tried`.

    Proposals that came to nothing are added to `tried`.
    """
    passes = np.empty(len(tracks), np.bool_)
    for i, track in enumerate(tracks):
        passes[i] = is_taken(track)
    passing = np.flatnonzero(passes)
    spans, rank = np.empty((len(passing), 2), np.int64), np.empty(len(passing))
    for i, index in enumerate(passing):
        track = tracks[index]
        path = courses[index, 0, track.first : track.stop]
        low, high = path.min(), path.max()
        spans[i] = _span((low + high) / 2, high - low, half_extent(track.fwhm, track.smear))
        rank[i] = track.snr / line_width(track.fwhm, track.smear) ** NARROW_FIRST
    free = _unopposed(spans, rank, np.ones(len(passing), np.bool_))
    return passing[free], passing[~free], np.sort(np.concatenate((tried, _keys(chosen)[~passes])))


@kernel
def _remove(
    values: np.ndarray,
    usable: np.ndarray,
    tracks: np.ndarray,
    courses: np.ndarray,
    limits: Limits,
    levelled: np.ndarray,
) -> np.ndarray:
    """Take tracks out of the pixels, and return the channels that each changed."""
    changed = np.empty((len(tracks), 2), np.int64)
    for i, track in enumerate(tracks):
        changed[i] = remove_track(values, usable, track, courses[i], limits, levelled)
    return changed


@kernel
def _ranges(changed: np.ndarray, again: np.ndarray) -> np.ndarray:
    """Return the sorted, separate ranges of channels through which to propose again."""
    spans = [(low, high) for low, high in changed if high > low]
    spans += [_span(proposal.centre, 0.0, 2 * proposal.cell) for proposal in again]
    spans.sort()
    return widened(np.array(spans) if spans else changed[:0], 0, 0)
