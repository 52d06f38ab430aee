"""Tell the spike in the middle of each coarse channel from a steady tone.

The search takes spikes out like any signal, so that a tone that drifts through one survives. A needle is
then a spike only on evidence: its place by the header or the roll-off, or its repeating through the file.
"""

import numpy as np

from radioray.detection.findings import MOSTLY_LIT
from radioray.geometry import Geometry

GBT_COARSE_HZ = 2_929_687.5
KNOWN_LENGTHS = (1_048_576, 1_033_216, 999_424, 262_144)
# A needle is at most this wide, and moves by less than a channel.
NEEDLE_FWHM = 1.7
# Needles closer than this are a comb of tones, unless the header says otherwise.
SHORTEST_LENGTH = 256
# A needle that scatters this much like noise of its own power is a gain, and no tone.
NOISE_LIKE = 0.6
# A roll-off is at least this deep, in the logarithm of the level.
MIN_DEPTH = 0.08
# A hump fills at least this share of its coarse channel. Narrower ones are carriers, or the wings of a tone.
PLATEAU = 0.6
# The middle between two roll-offs is known to this share of their distance.
PLACE_ERROR = 0.004
# Coarse channels are believed in when this share of them show a spike.
MOST = 0.7


def is_dc_spike(tracks: np.ndarray, bandpass: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Mark the `FINDING` rows that are spikes, given the `BANDPASS` rows."""
    n_lit = tracks["stop"] - tracks["first"]
    travel = np.abs(tracks["slope"]) * n_lit + np.abs(tracks["curve"]) * n_lit**2 / 8 + tracks["wander"]
    spike = (travel < 1.0) & (tracks["fwhm"] < NEEDLE_FWHM) & (n_lit >= MOSTLY_LIT * geometry.n_samples)
    if spike.any():
        channels, noise_like = tracks["centre"][spike], tracks["flicker"][spike] > NOISE_LIKE
        known = _on_index_grid(channels, geometry) | _on_frequency_grid(channels, noise_like, geometry)
        known |= _repeating(channels, noise_like, geometry)
        spike[spike] = known | _between_roll_offs(channels, known, bandpass, geometry)
    return spike


def _near_multiple(offsets: np.ndarray, period: float, tolerance: float) -> np.ndarray:
    return np.abs((offsets + period / 2) % period - period / 2) <= tolerance


def _on_index_grid(channels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Mark needles at index length / 2 of a coarse channel, or one before it in a file that was flipped."""
    found = np.zeros(len(channels), bool)
    for length in [geometry.nfpc] if geometry.nfpc else KNOWN_LENGTHS:
        on_grid = _near_multiple(channels - (length - 1) / 2, length, 0.8)
        n_coarse, rest = divmod(geometry.n_channels, length)
        # A length that the header does not give must account for the file, and for most of its spikes.
        if geometry.nfpc or (rest == 0 and on_grid.sum() >= MOST * n_coarse):
            found |= on_grid
    return found


def _on_frequency_grid(channels: np.ndarray, noise_like: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Mark needles on multiples of the coarse channels' width, which holds wherever a sub-band was cut.

    Transmitters favour round frequencies too, so a needle must be noise-like, or most multiples have one.
    """
    length = geometry.nfpc or GBT_COARSE_HZ / abs(geometry.foff_hz)
    if length < SHORTEST_LENGTH or abs(length - round(length)) > 1e-6 * length:
        return np.zeros(len(channels), bool)
    period_hz = length * abs(geometry.foff_hz)
    period_hz = GBT_COARSE_HZ if abs(period_hz / GBT_COARSE_HZ - 1) < 1e-6 else period_hz
    on_grid = _near_multiple(geometry.frequency_mhz(channels) * 1e6, period_hz, 1.3 * abs(geometry.foff_hz))
    return on_grid & (noise_like | (on_grid.sum() >= max(MOST * (geometry.n_channels // length), 2)))


def _between_roll_offs(
    channels: np.ndarray, known: np.ndarray, bandpass: np.ndarray, geometry: Geometry
) -> np.ndarray:
    """Mark the needle nearest to each middle of a coarse channel that has no known spike."""
    found = np.zeros(len(channels), bool)
    # The places are inexact, so only a needle that fills exactly one channel will do.
    needles = np.flatnonzero(np.abs(channels - np.rint(channels)) < 0.3)
    needles = needles[np.argsort(channels[needles])]
    explained = geometry.nfpc and known.sum() >= max(geometry.n_channels / geometry.nfpc, 1)
    if explained or known.all() or len(bandpass) < 16:
        return found
    middles = _middles(np.sort(bandpass, order="channel"), channels[needles], geometry)
    filled = []
    for middle, error in middles:
        near = needles[slice(*np.searchsorted(channels[needles], [middle - error, middle + error]))]
        if 0 <= middle < geometry.n_channels:
            filled.append(len(near) > 0)
        if len(near) and not known[near].any():
            found[near[np.abs(channels[near] - middle).argmin()]] = True
    # Otherwise the humps are a ripple, and a needle on one is a tone.
    return found & (sum(filled) >= MOST * len(filled))


def _repeating(channels: np.ndarray, noise_like: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Mark needles that are a coarse channel apart throughout the file.

    Where the header gives no length, the needles must fill one channel each and be three or more, or
    noise-like. They lie in the middles of equal parts of the file, or else a usual length apart.
    """
    found, places, n = np.zeros(len(channels), bool), np.rint(channels).astype(np.int64), geometry.n_channels
    exact = np.abs(channels - places) < (0.5 if geometry.nfpc else 0.15)
    usual = [geometry.nfpc] if geometry.nfpc else [*KNOWN_LENGTHS, *(2**power for power in range(8, 24))]
    parts = [] if geometry.nfpc else [n // k for k in range(2, int(exact.sum() / MOST) + 1) if n % k == 0]
    for length in {*usual, *parts}:
        if exact.sum() < max(MOST * (n // length), 2) or length < (geometry.nfpc or SHORTEST_LENGTH):
            continue
        phases = places % length
        in_step = exact & (phases == np.bincount(phases[exact]).argmax())
        in_step &= (length in usual) | (np.abs(phases - (length - 1) / 2) < 1)
        least = 2 if geometry.nfpc or noise_like[in_step].all() else 3
        # The teeth of a closer comb repeat at this length too.
        is_comb = not geometry.nfpc and exact.sum() > 3 * in_step.sum() and not noise_like[in_step].all()
        if in_step.sum() >= max(MOST * (n // length), least) and not is_comb:
            found |= in_step
    return found


def _middles(bandpass: np.ndarray, needles: np.ndarray, geometry: Geometry) -> list[tuple[float, float]]:
    """List where the roll-offs put the middles of coarse channels, each with its error."""
    places, level = bandpass["channel"], bandpass["level"]
    dips, _ = _humps(places, -level)
    middles, widths = _humps(places, level)
    length: float | None = geometry.nfpc
    if length is None and len(dips):
        length = (
            2 * np.abs(dips[:, None] - middles).min(0).mean()
            if len(middles)
            else _length(dips[0], needles, geometry)
        )
    if len(widths) and widths.max() < PLATEAU * min(length or np.inf, geometry.n_channels):
        return []
    if length and len(dips):
        # A dip is sharper than a plateau, and the first and last ones also place the cut coarse channels.
        middles = np.concatenate([dips - length / 2, dips[-1:] + length / 2])
        widths = np.full(len(middles), length)
    return list(zip(middles, np.maximum(PLACE_ERROR * widths, places[1] - places[0]), strict=True))


def _length(dip: float, needles: np.ndarray, geometry: Geometry) -> float | None:
    """Return the usual length of coarse channel that, by a single roll-off, has a needle in every middle."""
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
    """Return the middles and widths of the stretches that stand `MIN_DEPTH` above both their sides."""
    from scipy.signal import find_peaks  # A second to import, and seldom needed.

    _, peaks = find_peaks(heights, prominence=MIN_DEPTH, width=2)
    # The two flanks place a hump far better than its flat top does.
    left, right = (
        np.interp(peaks[side], np.arange(len(places)), places) for side in ("left_ips", "right_ips")
    )
    return (left + right) / 2, right - left
