"""Telling the spike in the middle of each coarse channel from a steady tone.

The search takes spikes out like any signal, so that a tone that drifts through one survives. A spike is then
known by its place: from the header, from the telescope's frequency grid, or from the band's roll-off.
"""

import numpy as np

from radioray.geometry import Geometry

GBT_COARSE_HZ = 2_929_687.5
KNOWN_LENGTHS = (1_048_576, 1_033_216, 999_424, 262_144)
# A roll-off is at least this deep, in the logarithm of the level.
MIN_DEPTH = 0.08
# The middle between two roll-offs is known to this share of their distance.
PLACE_ERROR = 0.004
# Coarse channels are believed in when this share of them show a spike.
MOST = 0.7


def is_dc_spike(tracks: np.ndarray, levels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Which of the `FINDING` rows are spikes, given the rows that sample the bandpass."""
    spike = (np.abs(tracks["slope"]) * tracks["n_samples"] < 1.0) & (tracks["fwhm"] < 1.7)
    if spike.any():
        channels = tracks["centre"][spike]
        known = _on_index_grid(channels, geometry) | _on_frequency_grid(channels, geometry)
        spike[spike] = (
            known | _repeating(channels, geometry) | _between_roll_offs(channels, known, levels, geometry)
        )
    return spike


def _near_multiple(offsets: np.ndarray, period: float, tolerance: float) -> np.ndarray:
    return np.abs((offsets + period / 2) % period - period / 2) <= tolerance


def _on_index_grid(channels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """At index length / 2 of a coarse channel, or one before it in a file that was flipped."""
    found = np.zeros(len(channels), bool)
    for length in [geometry.nfpc] if geometry.nfpc else KNOWN_LENGTHS:
        on_grid = _near_multiple(channels - (length - 1) / 2, length, 0.8)
        n_coarse, rest = divmod(geometry.n_channels, length)
        # A length that the header does not give must account for the file, and for most of its spikes.
        if geometry.nfpc or (rest == 0 and on_grid.sum() >= MOST * n_coarse):
            found |= on_grid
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
    # The places are inexact, so only a needle that fills exactly one channel will do.
    needles = np.flatnonzero(np.abs(channels - np.rint(channels)) < 0.3)
    needles = needles[np.argsort(channels[needles])]
    explained = geometry.nfpc and known.sum() >= max(geometry.n_channels / geometry.nfpc, 1)
    if explained or known.all() or len(levels) < 16:
        return found
    middles = _middles(np.sort(levels, order="centre"), channels[needles], geometry)
    filled = []
    for middle, error in middles:
        near = needles[slice(*np.searchsorted(channels[needles], [middle - error, middle + error]))]
        if 0 <= middle < geometry.n_channels:
            filled.append(len(near) > 0)
        if len(near) and not known[near].any():
            found[near[np.abs(channels[near] - middle).argmin()]] = True
    # Otherwise the humps are a ripple, and a needle on one is a tone.
    return found & (sum(filled) >= MOST * len(filled))


def _repeating(channels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Needles a coarse channel apart throughout the file, where the header gives that length."""
    if not geometry.nfpc or geometry.n_channels < 2 * geometry.nfpc:
        return np.zeros(len(channels), bool)
    _, phase, counts = np.unique(np.rint(channels) % geometry.nfpc, return_inverse=True, return_counts=True)
    return counts[phase] >= max(MOST * (geometry.n_channels // geometry.nfpc), 2)


def _middles(levels: np.ndarray, needles: np.ndarray, geometry: Geometry) -> list[tuple[float, float]]:
    """Where the roll-offs put the middles of coarse channels, each with its error."""
    places, level = levels["centre"], levels["snr"]
    dips, _ = _humps(places, -level)
    middles, widths = _humps(places, level)
    length: float | None = geometry.nfpc
    if length is None and len(dips):
        length = (
            2 * np.abs(dips[:, None] - middles).min(0).mean()
            if len(middles)
            else _length(dips[0], needles, geometry)
        )
    if length and len(dips):
        # A dip is sharper than a plateau, and the first and last ones also place the cut coarse channels.
        middles = np.concatenate([dips - length / 2, dips[-1:] + length / 2])
        widths = np.full(len(middles), length)
    return list(zip(middles, np.maximum(PLACE_ERROR * widths, places[1] - places[0]), strict=True))


def _length(dip: float, needles: np.ndarray, geometry: Geometry) -> float | None:
    """With a single roll-off: the usual length of coarse channel that puts a needle in every middle."""
    longest_side = max(dip, geometry.n_channels - dip)
    for length in sorted({*KNOWN_LENGTHS, *(2**power for power in range(8, 24))}):
        middles = [
            middle for middle in (dip - length / 2, dip + length / 2) if 0 <= middle < geometry.n_channels
        ]
        filled = [np.any(np.abs(needles - middle) < PLACE_ERROR * length / 2) for middle in middles]
        if length > longest_side and filled and all(filled):
            return length
    return None


def _humps(places: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middles and widths of the stretches that stand `MIN_DEPTH` above both their sides."""
    from scipy.signal import find_peaks  # A second to import, and seldom needed.

    _, peaks = find_peaks(heights, prominence=MIN_DEPTH, width=2)
    # The two flanks place a hump far better than its flat top does.
    left, right = (
        np.interp(peaks[side], np.arange(len(places)), places) for side in ("left_ips", "right_ips")
    )
    return (left + right) / 2, right - left
