"""Say which tracks the CNN may drop. That takes evidence, for a shape new to it may be the discovery."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.classify.stamps import COLUMNS, EDGES, ROWS
from radioray.detection.noise.normalize import Normalized
from radioray.detection.search.template import half_extent, line_width
from radioray.detection.search.tracks import HUMP_FWHM

# From this S/N up, a track that is not suspect is a hit whatever the CNN says.
STRONG_SNR = 20.0
# A burst is at least this many channels wide, and is lit for at most this share of the time.
BURST_FWHM, BURST_SHARE = 24.0, 1 / 3
# The stamp's columns that hold the line, and those of its two flanks, 2 to 5.5 line widths away.
_MIDDLE = COLUMNS // 2
_LINE, _FLANKS = (
    slice(_MIDDLE - 2, _MIDDLE + 2),
    (slice(_MIDDLE - 7, _MIDDLE - 4), slice(_MIDDLE + 4, _MIDDLE + 7)),
)
# A track may be what is left of a stronger signal if it lies in that one's skirts for this share of its time.
SKIRT_SHARE = 0.5
# Unless it is a line in this many rows of the stamp, and the other is at most this many times stronger.
LINE_ROWS, MAX_COMPANY = ROWS - 3, 10.0
# Or unless it leaves the skirts at all, and the other is at most this many times stronger.
EQUAL_COMPANY = 3.0
# A track is taken for a chain of blips if the tile's own, within this ratio of its width, would make so many.
ALIKE_WIDTHS, LIKELY_CHAINS = 2.0, 0.05
# A hump may be a step in the bandpass if the level changes across it by this share of its height.
STEP_SHARE = 0.5


def is_burst(tracks: np.ndarray, n_samples: int) -> np.ndarray:
    """Mark the tracks that are brief, and either wide or a faint part of something stronger."""
    is_part = (tracks["in_skirts"] == 1) & (tracks["snr"] < STRONG_SNR)
    return ((tracks["fwhm"] > BURST_FWHM) | is_part) & (
        tracks["stop"] - tracks["first"] < BURST_SHARE * n_samples
    )


def is_suspect(tracks: np.ndarray, stamps: np.ndarray, field: Normalized) -> np.ndarray:
    """Mark the tracks that show signs of being part of a burst, an edge, or a stronger signal's remains."""
    # Undo the stamp's compression, and the root of each column's width.
    heights = np.sinh(stamps[:, 0]) / np.sqrt(np.maximum(np.diff(EDGES), 2 / 3))
    line, (left, right) = heights[..., _LINE].max(2), (heights[..., flank] for flank in _FLANKS)
    share_lit = (tracks["stop"] - tracks["first"]) / len(field.values)
    is_on_burst = (tracks["pedestal"] > 0) & (share_lit < BURST_SHARE)
    is_edge = line.mean(1) < 1.5 * np.maximum(left.mean(1).min(1), right.mean(1).min(1))
    stands_out = np.count_nonzero(line > 1.5 + 2 * np.maximum(heights.min(2), 0), axis=1) >= LINE_ROWS
    is_peer = stands_out & (share_lit > 0.5) & (tracks["neighbour"] < MAX_COMPANY * tracks["snr"])
    is_peer |= (tracks["in_skirts"] < 1) & (tracks["neighbour"] < EQUAL_COMPANY * tracks["snr"])
    is_remnant = (tracks["in_skirts"] >= SKIRT_SHARE) & ~is_peer
    return is_on_burst | is_edge | is_remnant | _is_on_step(tracks, field)


def _is_on_step(tracks: np.ndarray, field: Normalized) -> np.ndarray:
    places = tracks["centre"] + np.outer([-3, 0, 3], tracks["fwhm"])
    left, middle, right = np.clip(places, 0, len(field.level) - 1).astype(int)
    step = np.abs(field.level[right] - field.level[left]) / field.sigma[middle]
    height = tracks["snr"] / np.sqrt(0.75 * tracks["fwhm"] * len(field.values))
    return (
        (tracks["fwhm"] > HUMP_FWHM)
        & (np.abs(tracks["shift"]) < tracks["fwhm"])
        & (step > STEP_SHARE * height)
    )


@kernel
def count_chance_chains(tracks: np.ndarray, n_samples: int, n_channels: int) -> None:
    """Set each track's `chance_chains`, from the lone blips of about its width among the others."""
    for track in tracks:
        n_lit, width, n_alike, n_meanwhile = (
            track.stop - track.first,
            line_width(track.fwhm, track.smear),
            0,
            0,
        )
        for other in tracks[: len(tracks) if track.blips else 0]:
            if other.stop - other.first == 1 and 1 / ALIKE_WIDTHS < other.fwhm / width < ALIKE_WIDTHS:
                n_alike, n_meanwhile = n_alike + 1, n_meanwhile + (track.first <= other.first < track.stop)
        # Those of a burst crowd into a few samples.
        density = max(n_alike / n_samples, n_meanwhile / n_lit) / n_channels
        # The second blip may lie anywhere that the track could reach, and the others must lie on its line.
        chance = n_alike * density * (2 * abs(track.shift) + 2 * width + 3) * (n_lit - 1)
        track.chance_chains = chance * (density * (width + 0.5) * n_lit) ** max(track.blips - 2, 0)


@kernel
def find_skirts(tracks: np.ndarray, courses: np.ndarray) -> None:
    """Set each track's `in_skirts`. The tracks are in the order in which they were taken out."""
    for i, track in enumerate(tracks):
        width = line_width(track.fwhm, track.smear)
        height = track.snr / math.sqrt((track.stop - track.first) * width)
        inside = np.zeros(courses.shape[2], np.bool_)
        for j in range(i if track.neighbour else 0):
            other = tracks[j]
            # A narrow line on a hump that was levelled is no part of it, unless the hump is a burst.
            lasts = other.stop - other.first >= BURST_SHARE * courses.shape[2]
            if other.fwhm > HUMP_FWHM and other.fwhm > 5 * width and lasts and not track.wander:
                continue
            power = other.snr * math.sqrt(line_width(other.fwhm, other.smear) / (other.stop - other.first))
            wings = math.sqrt(power * other.fwhm / height) if other.snr > track.snr else 0.0
            reach = max(half_extent(other.fwhm, other.smear) + width + 1, wings + other.smear / 2)
            travel = abs(track.shift) + abs(other.shift) + 2 * (abs(track.bend) + abs(other.bend))
            if abs(track.centre - other.centre) < reach + travel + 3 * (track.wander + other.wander):
                for sample in range(max(track.first, other.first), min(track.stop, other.stop)):
                    inside[sample] |= abs(courses[i, 0, sample] - courses[j, 0, sample]) < reach
        track.in_skirts = inside.sum() / (track.stop - track.first)


def overrule(tracks: np.ndarray) -> None:
    """Give the `FINDING` rows that are strong and not suspect a score of at least one half."""
    is_sure = (tracks["snr"] > STRONG_SNR) & (tracks["suspect"] == 0)
    tracks["score"] = np.maximum(tracks["score"], 0.5 * is_sure)
