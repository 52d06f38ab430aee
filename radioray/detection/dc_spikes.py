"""Telling the spike in the middle of each coarse channel from a steady tone.

The search takes spikes out like any signal, so that a tone that drifts through one survives. A spike is then
known by its place: from the header, from the telescope's frequency grid, or from the band's roll-off.
"""

import numpy as np

from radioray.geometry import Geometry

GBT_COARSE_HZ = 2_929_687.5
KNOWN_LENGTHS = (1_048_576, 1_033_216, 999_424, 262_144)
# A roll-off is at least this deep, as a share of the level on either side.
MIN_DEPTH = 0.08
# The middle between two roll-offs is known to this share of their distance.
PLACE_ERROR = 0.004


def is_dc_spike(tracks: np.ndarray, levels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Which of the `FINDING` rows are spikes, given the rows that sample the bandpass."""
    spike = (np.abs(tracks["slope"]) * tracks["n_samples"] < 1.0) & (tracks["fwhm"] < 1.7)
    if spike.any():
        channels = tracks["centre"][spike]
        known = _on_index_grid(channels, geometry) | _on_frequency_grid(channels, geometry)
        spike[spike] = known | _between_roll_offs(channels, known, levels, geometry)
    return spike


def _near_multiple(offsets: np.ndarray, period: float, tolerance: float) -> np.ndarray:
    return np.abs((offsets + period / 2) % period - period / 2) <= tolerance


def _on_index_grid(channels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """At index length / 2 of a coarse channel, or one before it in a file that was flipped."""
    found = np.zeros(len(channels), bool)
    for length in [geometry.nfpc] if geometry.nfpc else KNOWN_LENGTHS:
        if geometry.nfpc or geometry.n_channels % length == 0:
            found |= _near_multiple(channels - (length - 1) / 2, length, 0.8)
    return found


def _on_frequency_grid(channels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """On a multiple of the coarse channels' width, which holds wherever a sub-band was cut."""
    length = geometry.nfpc or GBT_COARSE_HZ / abs(geometry.foff_hz)
    if length < 256 or abs(length - round(length)) > 1e-6 * length:
        return np.zeros(len(channels), bool)
    period_hz = length * abs(geometry.foff_hz)
    period_hz = GBT_COARSE_HZ if abs(period_hz / GBT_COARSE_HZ - 1) < 1e-6 else period_hz
    return _near_multiple(geometry.frequency_mhz(channels) * 1e6, period_hz, 1.3 * abs(geometry.foff_hz))


def _between_roll_offs(
    channels: np.ndarray, known: np.ndarray, levels: np.ndarray, geometry: Geometry
) -> np.ndarray:
    """For each middle of a coarse channel that has no known spike, the needle nearest to it."""
    found = np.zeros(len(channels), bool)
    places, inverse = np.unique(levels["centre"], return_inverse=True)
    if len(places) < 16:
        return found
    level = np.bincount(inverse, levels["snr"]) / np.bincount(inverse)
    order = np.argsort(channels)
    for middle, error in _middles(places, level, channels, geometry):
        near = order[slice(*np.searchsorted(channels, [middle - error, middle + error], sorter=order))]
        if len(near) and not known[near].any():
            found[near[np.abs(channels[near] - middle).argmin()]] = True
    return found | _repeating(channels, geometry)


def _repeating(channels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Needles a coarse channel apart throughout the file, where the header gives that length."""
    if not geometry.nfpc or geometry.n_channels < 2 * geometry.nfpc:
        return np.zeros(len(channels), bool)
    _, phase, counts = np.unique(np.rint(channels) % geometry.nfpc, return_inverse=True, return_counts=True)
    return counts[phase] >= max(0.75 * (geometry.n_channels // geometry.nfpc), 2)


def _middles(
    places: np.ndarray, level: np.ndarray, needles: np.ndarray, geometry: Geometry
) -> list[tuple[float, float]]:
    """Where the roll-offs put the middles of coarse channels, each with its error."""
    dips, rolled_ends = _dips(places, level)
    n = geometry.n_channels
    if not len(dips):
        whole = rolled_ends and (geometry.nfpc or n) == n
        return [((n - 1) / 2, 0.8)] if whole else []
    if geometry.nfpc:
        lengths = [float(geometry.nfpc)]
    elif len(dips) > 1:
        spacing = np.median(np.diff(dips))
        lengths = [(dips[-1] - dips[0]) / round((dips[-1] - dips[0]) / spacing)]
    else:
        # One roll-off: the coarse channel is at least as long as the band on either side of it.
        shortest = 0.97 * max(dips[0], n - dips[0])
        usual = [*KNOWN_LENGTHS, *(2**power for power in range(8, 24)), n / 2]
        lengths = [length for length in usual if length >= shortest]
        lengths += [b - a for a in needles[needles < dips[0]][-32:] for b in needles[needles > dips[0]][:32]
                    if b - a >= shortest and abs((a + b) / 2 - dips[0]) < PLACE_ERROR * (b - a)]  # fmt: skip
    return [
        (dips[0] + (k + 0.5) * length, max(PLACE_ERROR * length, (places[1] - places[0]) / 2))
        for length in lengths
        for k in range(-int(dips[0] / length) - 1, int((n - dips[0]) / length) + 1)
    ]


def _dips(places: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, bool]:
    """The channels of the bandpass's dips, and whether it also rolls off at both ends of the file."""
    from scipy.signal import find_peaks  # A third of a second to import, and seldom needed.

    depth = -np.log(np.maximum(level, 1e-30))
    _, peaks = find_peaks(depth, prominence=MIN_DEPTH, width=1)
    # A dip's two flanks place it far better than its flat floor does.
    dips = np.interp((peaks["left_ips"] + peaks["right_ips"]) / 2, np.arange(len(places)), places)
    return dips, bool(min(depth[0], depth[-1]) - np.median(depth) > MIN_DEPTH)
