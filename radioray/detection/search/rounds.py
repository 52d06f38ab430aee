"""The search of one tile: propose, fit, take the best signals out, and look again where they were."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.fit import fit_proposals
from radioray.detection.search.propose import KNEE, Pyramid, propose, widened
from radioray.detection.search.records import join
from radioray.detection.search.removal import remove_spikes, remove_track
from radioray.detection.search.template import half_extent
from radioray.detection.search.threshold import gaussian_sigmas
from radioray.detection.search.tracks import Limits, judge_fits

# The tree keeps 80 to 95% of a track's S/N, so these lie well under the threshold of about 7.
PROPOSAL_SIGMAS, FIT_SIGMAS = 4.7, 5.2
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
) -> Iterator[np.ndarray]:
    """Yield the tracks of each round, no two of them overlapping, and then take them out of the pixels."""
    pyramid = Pyramid.covering(len(values), limits.max_shift, limits.max_fwhm)
    floor, fit_floor = _floors(len(values), limits)
    ranges = np.array([[0, values.shape[1]]])
    tried = np.empty(0)
    while len(ranges):
        proposals = kernels.propose(values, pyramid, ranges, floor)
        chosen, waiting = _choose(proposals, tried, len(values), floor + STRONG)
        if not len(chosen):
            return
        tracks = judge_fits(
            values, usable, kernels.fit(values, usable, chosen, fit_floor, limits.max_fwhm), limits
        )
        taken, beaten = _take(tracks)
        if len(taken):
            yield taken
        tried = _with_failures(tried, chosen, tracks)
        again = join([waiting, chosen[beaten]])
        changed = _remove(values, usable, taken, chosen, tracks, floor + STRONG)
        ranges = _ranges(changed, again)


def _floors(n_samples: int, limits: Limits) -> tuple[float, float]:
    """The S/N under which a proposal, and then a fit, is dropped."""
    lowered = 0.0 if math.isnan(limits.min_snr) else max(1 - limits.min_snr / 7, 0.0)
    # Long tails raise every threshold, that of a wide track the least.
    tails = PROPOSAL_SIGMAS - gaussian_sigmas(PROPOSAL_SIGMAS, limits.skew / math.sqrt(4 * n_samples))
    scale = (1 - lowered) * math.sqrt(1 + limits.correlation)
    return (PROPOSAL_SIGMAS + tails) * scale, (FIT_SIGMAS + tails) * scale


@kernel
def _keys(proposals: np.ndarray) -> np.ndarray:
    """Equal for two proposals only if they are the same track through the same pixels."""
    return proposals["snr"] + math.pi * proposals["centre"]


@kernel
def _with_failures(tried: np.ndarray, chosen: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    return np.sort(np.concatenate((tried, _keys(chosen)[tracks["excess"] < 0])))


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
    """Which spans overlap no higher-ranked one that claims its channels."""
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
    """The new proposals to fit now, and those that wait for a better one to be taken out."""
    keys = _keys(proposals)
    proposals = proposals[np.searchsorted(tried, keys) == np.searchsorted(tried, keys, side="right")]
    mean_cell = proposals.snr / math.sqrt(n_samples)
    rank = np.maximum(mean_cell, mean_cell**2 / KNEE) / proposals.cell**NARROW_FIRST
    free = _unopposed(_proposal_spans(proposals), rank, proposals.snr > strong)
    return proposals[free], proposals[~free]


@kernel
def _take(tracks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tracks that pass their threshold and overlap no better one, and the indices of those that do."""
    passing = np.flatnonzero((tracks["excess"] >= 0) & (tracks["spiky"] == 0))
    spans, rank = np.empty((len(passing), 2), np.int64), np.empty(len(passing))
    for i, track in enumerate(tracks[passing]):
        spans[i] = _span(track.centre, track.shift, half_extent(track.fwhm, track.smear))
        rank[i] = track.snr / math.hypot(track.fwhm, 0.68 * track.smear) ** NARROW_FIRST
    free = _unopposed(spans, rank, np.ones(len(passing), np.bool_))
    return tracks[passing[free]], passing[~free]


@kernel
def _remove(
    values: np.ndarray,
    usable: np.ndarray,
    taken: np.ndarray,
    chosen: np.ndarray,
    tracks: np.ndarray,
    strong: float,
) -> np.ndarray:
    """Take out the `taken` tracks, and spikes that made or marred others; give the channels changed."""
    changed = [remove_track(values, usable, track) for track in taken]
    for i, track in enumerate(tracks):
        if track.spiky:
            changed.append(remove_spikes(values, usable, track.centre, track.shift, track.fwhm, track.smear))
        if track.excess < 0 and chosen[i].snr > strong:
            changed.append(
                remove_spikes(values, usable, chosen[i].centre, chosen[i].shift, 3 * chosen[i].cell, 0.0)
            )
    return np.array(changed) if changed else np.empty((0, 2), np.int64)


@kernel
def _ranges(changed: np.ndarray, again: np.ndarray) -> np.ndarray:
    """The sorted, separate ranges of channels through which to propose again."""
    spans = [(low, high) for low, high in changed if high > low]
    spans += [_span(proposal.centre, 0.0, 2 * proposal.cell) for proposal in again]
    spans.sort()
    return widened(np.array(spans) if spans else changed[:0], 0, 0)
