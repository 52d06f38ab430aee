"""Cut what the CNN sees of a track: its pixels de-drifted and scaled to its width, and a few numbers."""

import math
from typing import Any

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.tracks import Track, lit_sums

ROWS, COLUMNS = 16, 24
# In line widths from the track. Columns widen outward, to show its surroundings.
HALF_EDGES = np.array([0.4, 0.8, 1.3, 2, 3, 4, 5.5, 7.5, 10, 14, 19, 26])
EDGES = np.concatenate([-HALF_EDGES[::-1], [0], HALF_EDGES])
# The numbers, each scaled to about 1. Stored models depend on their order.
FEATURES = np.dtype(
    [
        (name, "f4")
        for name in (
            *("snr", "excess", "fwhm", "smear", "slope", "neighbour"),
            *("share_seen", "n_samples", "low_power", "median_power"),
        )
    ]
)
N_FEATURES = FEATURES.itemsize // 4
# A longer track is described as if it had this many samples, like the scenes that the CNN learns from.
MOST_SAMPLES = 64


def cut_stamps(
    values: np.ndarray, usable: np.ndarray, tracks: np.ndarray, courses: np.ndarray, brightest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return stamps [track, (S/N, share masked), row, column] of the lit samples, and [track, feature].

    `brightest` holds the S/N of the strongest signal so far near each channel. It gives each track its
    `neighbour`, and is brought up to date.
    """
    stamps, features = _cut_all(values, usable, tracks, courses, brightest)
    return stamps, features.view("f4").reshape(-1, N_FEATURES)


@kernel
def stamp_unit(track: Track) -> float:
    """Return the width of a track in channels, to which its stamp's columns are scaled."""
    return max(math.hypot(track.fwhm, 0.8 * track.smear), 1.5)


@kernel
def _cut_all(
    values: np.ndarray, usable: np.ndarray, tracks: np.ndarray, courses: np.ndarray, brightest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    stamps, features = np.zeros((len(tracks), 2, ROWS, COLUMNS), np.float32), np.zeros(len(tracks), FEATURES)
    for i, track in enumerate(tracks):
        lit, width = slice(track.first, track.stop), stamp_unit(track)
        centres = courses[i, 0, lit]
        _cut(values[lit], usable[lit], centres, width, stamps[i])
        low, high = max(int(centres.min() - 2 * width), 0), max(int(centres.max() + 2 * width) + 2, 1)
        track.neighbour = brightest[min(low, len(brightest) - 1) : high].max()
        _describe(lit_sums(values, usable, track, courses[i]), track, len(values), features[i])
        near = brightest[max(low - int(4 * width), 0) : high + int(4 * width)]
        near[:] = np.maximum(near, track.snr)
    return stamps, features


@kernel(allocates=False, fastmath=True)
def _cut(
    values: np.ndarray, usable: np.ndarray, centres: np.ndarray, width: float, stamp: np.ndarray
) -> None:
    n_samples, n_channels = values.shape
    for row in range(ROWS):
        first = row * n_samples // ROWS
        samples = range(first, max((row + 1) * n_samples // ROWS, first + 1))
        for column in range(COLUMNS):
            total, seen, covered = 0.0, 0, 0
            for sample in samples:
                start = math.floor(centres[sample] + width * EDGES[column] + 1)
                stop = max(math.floor(centres[sample] + width * EDGES[column + 1] + 1), start + 1)
                covered += stop - start
                for channel in range(np.uint64(max(start, 0)), np.uint64(max(min(stop, n_channels), 0))):
                    total += values[sample, channel]
                    seen += usable[sample, channel]
            half_snr = total / math.sqrt(max(seen, 1)) / 2
            # asinh, by way of the logarithm, which takes a third of the time.
            size = np.log(np.float32(abs(half_snr) + math.sqrt(half_snr * half_snr + 1)))
            stamp[0, row, column] = math.copysign(size, half_snr)
            stamp[1, row, column] = 1 - seen / covered


@kernel
def _describe(each: np.ndarray, track: Track, n_samples: int, features: Any) -> None:
    n_lit = each.shape[1]
    sums = np.zeros((2, min(n_lit, MOST_SAMPLES)))
    for sample in range(n_lit):
        for row in range(2):
            sums[row, sample * sums.shape[1] // n_lit] += each[row, sample]
    seen = sums[1] > 0.05 * sums[1].max()
    powers = np.sort(sums[0][seen] / sums[1][seen])
    typical = sums[0].sum() / sums[1].sum()
    features.snr = math.log(max(track.snr, 1.0)) / 3
    features.excess = math.asinh(track.excess) / 2
    features.fwhm = math.log(track.fwhm) / 2
    features.smear = math.log1p(track.smear) / 2
    features.slope = math.log1p(abs(track.shift) / n_lit) / 2
    features.neighbour = math.log1p(track.neighbour / max(track.snr, 1.0)) / 3
    features.share_seen = len(powers) / len(seen) * n_lit / n_samples
    features.n_samples = math.log(len(seen) / ROWS)
    features.low_power = math.tanh(powers[len(powers) // 5] / typical)
    features.median_power = math.tanh(powers[len(powers) // 2] / typical)
