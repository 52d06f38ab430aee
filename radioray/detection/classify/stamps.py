"""What the CNN sees of a track: its pixels de-drifted and scaled to its width, and a few numbers."""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.template import line_centres, row_sums

ROWS, COLUMNS = 16, 24
# In line widths from the track. Columns widen outward, to show its surroundings.
_HALF_EDGES = np.array([0.4, 0.8, 1.3, 2, 3, 4, 5.5, 7.5, 10, 14, 19, 26])
_EDGES = np.concatenate([-_HALF_EDGES[::-1], [0], _HALF_EDGES])
N_FEATURES = 10


@kernel
def cut_stamps(
    values: np.ndarray, usable: np.ndarray, tracks: np.ndarray, brightest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Stamps [track, (S/N, share masked), row, column] and features [track, feature].

    `brightest` holds the S/N of the strongest signal so far near each channel. It gives each track its
    `neighbour`, and is brought up to date.
    """
    stamps = np.zeros((len(tracks), 2, ROWS, COLUMNS), np.float32)
    features = np.zeros((len(tracks), N_FEATURES), np.float32)
    for i, track in enumerate(tracks):
        centres = line_centres(len(values), track.centre, track.shift)
        width = max(math.hypot(track.fwhm, 0.8 * track.smear), 1.5)
        _cut(values, usable, centres, width, stamps[i])
        low, high = max(int(centres.min() - 2 * width), 0), max(int(centres.max() + 2 * width) + 2, 1)
        track.neighbour = brightest[min(low, len(brightest) - 1) : high].max()
        _describe(row_sums(values, usable, centres, track.fwhm, track.smear), track, features[i])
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
                start = math.floor(centres[sample] + width * _EDGES[column] + 1)
                stop = max(math.floor(centres[sample] + width * _EDGES[column + 1] + 1), start + 1)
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
def _describe(sums: np.ndarray, track: np.void, features: np.ndarray) -> None:
    seen = sums[1] > 0.3 * sums[1].max()
    amplitudes = np.sort(sums[0][seen] / sums[1][seen])
    typical = sums[0].sum() / sums[1].sum()
    features[0] = math.log(track["snr"]) / 3
    features[1] = math.asinh(track["excess"]) / 2
    features[2] = math.log(track["fwhm"]) / 2
    features[3] = math.log1p(track["smear"]) / 2
    features[4] = math.log1p(abs(track["shift"]) / len(seen)) / 2
    features[5] = math.log1p(track["neighbour"] / track["snr"]) / 3
    features[6] = seen.mean()
    features[7] = math.log(min(len(seen), 64) / ROWS)
    features[8] = math.tanh(amplitudes[len(amplitudes) // 5] / typical)
    features[9] = math.tanh(amplitudes[len(amplitudes) // 2] / typical)
