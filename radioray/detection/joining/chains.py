"""Chain the pieces of one signal through the tiles of a long observation, strong and faint alike.

A Kalman filter of channel, slope and curvature says where the next piece should be. A piece adds half its
squared S/N to a chain's evidence, less the logarithm of the chances that noise had to supply it.
"""

import math

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.detection.search.tracks import Track

# A track or a peak of tile `part` in time. It is lit for `n` samples, and half-way is at `centre` with this
# slope and curvature, which have errors. `track` is its index among the tracks; -1 for a peak.
PIECE = np.dtype(
    [
        *((name, "f8") for name in ("middle", "centre", "head", "tail")),
        *((name, "f4") for name in ("n", "slope", "curve", "centre_error", "slope_error", "width", "snr")),
        ("part", "i4"),
        ("track", "i4"),
    ]
)
# A chain starts from a piece of at least this S/N.
ANCHOR_SNR = 4.2
# Unless it was measured, the curvature bends a piece by about this many line widths.
USUAL_SAG = 0.5
# From one tile to the next the curvature changes by this share of itself, and of that usual one.
CURVE_CHANGE = 0.15
# Noise peaks for each channel and shift, times what the choice among chains costs. Set on noise.
NOISE_PEAKS = 0.15
MOST_CHI2 = 20.0
# A chain ends after this many tiles with no piece.
MOST_MISSES = 6
# Two tracks touch if their ends are within this many samples, and their powers within this ratio.
TOUCHING_SAMPLES, TOUCHING_RATIO = 8, 30.0
# The tree keeps about this share of a long track's S/N.
TREE_SHARE = 0.87
# Two paths that cross have much of their pixels in common if their shifts differ by under this many widths.
SHADOW_WIDTHS = 8.0
FREE, SHADOWED = -1, -2


@kernel
def chain_pieces(
    pieces: np.ndarray, bounds: np.ndarray, part_samples: int, needed: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each piece's chain as the index of its strongest piece, or under 0; and its sigmas there.

    `pieces` are sorted by tile, then tracks before peaks, then by centre. Those of each kind and tile start
    at `bounds`. A chain of peaks alone is kept if its evidence is as rare as `needed` standard deviations.
    """
    chains, sigmas = np.full(len(pieces), FREE), np.zeros(len(pieces))
    anchors = np.flatnonzero((pieces["snr"] >= ANCHOR_SNR) | (pieces["track"] >= 0))
    members, state = np.empty(len(bounds), np.int64), np.empty((4, 3))
    for anchor in anchors[np.argsort(-pieces["snr"][anchors] - 1e3 * (pieces["track"][anchors] >= 0))]:
        if chains[anchor] != FREE:
            continue
        members[0], count, evidence = anchor, 1, pieces[anchor].snr ** 2 / 2
        _start(state, pieces[anchor])
        for direction in range(-1, 2, 2):
            last, misses = anchor, 0
            if direction > 0 and count > 1:
                _refilter(state, pieces, members[:count], part_samples)
            for part in range(
                pieces[anchor].part + direction, len(bounds) // 2 if direction > 0 else -1, direction
            ):
                found, gain = _next_piece(pieces, bounds, chains, state, last, part, part_samples)
                misses = 0 if found >= 0 else misses + 1
                if misses > MOST_MISSES:
                    break
                if found >= 0:
                    _advance(state, pieces[last], pieces[found], part_samples)
                    members[count], count, evidence, last = found, count + 1, evidence + gain, found
        sigmas[anchor] = math.sqrt(2 * evidence)
        if pieces[anchor].track >= 0 or (count > 1 and sigmas[anchor] > needed):
            for member in members[:count]:
                _shadow(pieces, bounds, chains, pieces[member])
                chains[member] = anchor
    return chains, sigmas


@kernel
def touching_pieces(pieces: np.ndarray) -> np.ndarray:
    """Return the first piece of each one's chain, linking those of one tile that touch end to start.

    `pieces` are tracks, sorted by their first samples.
    """
    chains, continued = np.arange(len(pieces)), np.zeros(len(pieces), np.bool_)
    by_tail = np.argsort(pieces["tail"])
    tails = pieces["tail"][by_tail]
    for i, piece in enumerate(pieces):
        reach, best, least = 32 + 8 * (piece.width + abs(piece.slope)), -1, 1.0
        for j in by_tail[
            np.searchsorted(tails, piece.head - reach) : np.searchsorted(tails, piece.head + reach)
        ]:
            earlier = pieces[j]
            gap = piece.middle - earlier.middle - (piece.n + earlier.n) / 2
            if j < i and not continued[j] and earlier.part == piece.part and -1 <= gap <= 2 + 0.1 * earlier.n:
                apart = _gap_between(earlier, piece)
                best, least = (j, apart) if apart < least else (best, least)
        if best >= 0:
            chains[i], continued[best] = chains[best], True
    return chains


@kernel
def _shadow(pieces: np.ndarray, bounds: np.ndarray, chains: np.ndarray, piece: Track) -> None:
    """Set aside the peaks that share a piece's pixels: the same signal at another width or slope."""
    low, high = bounds[2 * piece.part + 1], bounds[2 * piece.part + 2]
    reach = SHADOW_WIDTHS * (piece.width + 4)
    for i in range(low + np.searchsorted(pieces["centre"][low:high], piece.centre - reach), high):
        other = pieces[i]
        if other.centre > piece.centre + reach:
            break
        width, turn = piece.width + other.width, abs(other.slope - piece.slope) * other.n
        if (
            chains[i] == FREE
            and turn < SHADOW_WIDTHS * width
            and abs(other.centre - piece.centre) < width + turn / 2
        ):
            chains[i] = SHADOWED


@kernel
def _start(state: np.ndarray, piece: Track) -> None:
    """Set `state`, whose rows are the mean and then the covariance, from one piece."""
    state[:] = 0
    state[0, 0], state[0, 1], state[0, 2] = piece.centre, piece.slope, piece.curve
    state[1, 0], state[2, 1] = piece.centre_error**2, piece.slope_error**2
    state[3, 2] = (8 * USUAL_SAG * piece.width / piece.n**2) ** 2 + (piece.curve / 2) ** 2


@kernel
def _refilter(state: np.ndarray, pieces: np.ndarray, members: np.ndarray, part_samples: int) -> None:
    """Bring the state back to the anchor, through the pieces that were found before it."""
    _start(state, pieces[members[-1]])
    for i in range(len(members) - 1, 0, -1):
        _advance(state, pieces[members[i]], pieces[members[i - 1]], part_samples)


@kernel
def _predict(state: np.ndarray, samples: float, part_samples: int, out: np.ndarray) -> None:
    for row in range(4):
        place, slope, curve = state[row, 0], state[row, 1], state[row, 2]
        out[row, 0], out[row, 1], out[row, 2] = (
            place + (slope + curve * samples / 2) * samples,
            slope + curve * samples,
            curve,
        )
    for column in range(3):
        place, slope, curve = out[1, column], out[2, column], out[3, column]
        out[1, column], out[2, column] = (
            place + (slope + curve * samples / 2) * samples,
            slope + curve * samples,
        )
    change = (
        CURVE_CHANGE**2
        * (state[0, 2] ** 2 + (8 * USUAL_SAG / part_samples**2) ** 2)
        * abs(samples)
        / part_samples
    )
    out[1, 0] += change * samples**4 / 20
    out[2, 1] += change * samples**2 / 3
    out[3, 2] += change


@kernel
def _misfit(predicted: np.ndarray, piece: Track) -> tuple[float, float]:
    """Return a piece's χ² from the prediction, and the area of its error ellipse over π."""
    a, b, c = predicted[1, 0] + piece.centre_error**2, predicted[1, 1], predicted[2, 1] + piece.slope_error**2
    x, y, determinant = piece.centre - predicted[0, 0], piece.slope - predicted[0, 1], a * c - b * b
    return (c * x * x - 2 * b * x * y + a * y * y) / determinant, math.sqrt(determinant)


@kernel
def _advance(state: np.ndarray, last: Track, piece: Track, part_samples: int) -> None:
    """Move the state on to a piece and take it in. One that wandered off starts the filter afresh."""
    _predict(state, piece.middle - last.middle, part_samples, state)
    if not _misfit(state, piece)[0] < MOST_CHI2:
        _start(state, piece)
        return
    for k in range(2):
        measured, error = (piece.slope, piece.slope_error) if k else (np.float32(0), piece.centre_error)
        column, variance = state[1 + k].copy(), state[1 + k, k] + error**2
        miss = (measured if k else piece.centre) - state[0, k]
        for i in range(3):
            state[0, i] += column[i] * miss / variance
            for j in range(3):
                state[1 + i, j] -= column[i] * column[j] / variance


@kernel
def _next_piece(
    pieces: np.ndarray,
    bounds: np.ndarray,
    chains: np.ndarray,
    state: np.ndarray,
    last: int,
    part: int,
    part_samples: int,
) -> tuple[int, float]:
    """Return the free piece of a tile that adds most to a chain, and what it adds; -1 if none does."""
    best, most, previous, predicted = -1, 0.0, pieces[last], np.empty((4, 3))
    _predict(state, (part + 0.5) * part_samples - 0.5 - previous.middle, part_samples, predicted)
    place, reach = predicted[0, 0], math.sqrt(MOST_CHI2 * (predicted[1, 0] + previous.width**2))
    expected = previous.snr * math.sqrt(part_samples / previous.n)
    for is_peak in range(2):
        # A track may be lit in any part of the tile, and may have wandered.
        slack = reach if is_peak else reach + (abs(previous.slope) + 0.5) * part_samples + 64
        low, high = bounds[2 * part + is_peak], bounds[2 * part + is_peak + 1]
        for i in range(low + np.searchsorted(pieces["centre"][low:high], place - slack), high):
            piece = pieces[i]
            if piece.centre > place + slack:
                break
            if chains[i] != FREE:
                continue
            _predict(state, piece.middle - previous.middle, part_samples, predicted)
            chi2, area = _misfit(predicted, piece)
            chances = NOISE_PEAKS * 2 * math.pi * area * part_samples * piece.snr / piece.width**2
            gain = (piece.snr**2 - chi2) / 2 - math.log1p(chances)
            apart = _gap_between(previous, piece)
            if is_peak:
                gain -= max(0.6 * expected - piece.snr, 0.0) ** 2 / 2
            elif apart < 1:
                gain, chi2, area = 1e6 * (2 - apart), 0.0, 0.0
            else:
                gain = 1e3 - chi2
            is_vague = math.sqrt(predicted[1, 0]) > 40 * piece.width and area > 0
            if gain > most and chi2 < MOST_CHI2 and not is_vague:
                best, most = i, gain
    if best >= 0 and pieces[best].track >= 0:
        most = pieces[best].snr ** 2 / 2
    return best, most


@kernel
def _gap_between(one: Track, other: Track) -> float:
    """Return how far the end of one track is from the start of the next, over what one signal allows."""
    early, late = one, other
    if one.middle > other.middle:
        early, late = other, one
    gap = late.middle - early.middle - (late.n + early.n) / 2 + 1
    ratio = (late.snr / early.snr) ** 2 * early.n / late.n
    if (
        gap > TOUCHING_SAMPLES + 0.1 * min(early.n, late.n)
        or one.track < 0
        or not 1 / TOUCHING_RATIO**2 < ratio < TOUCHING_RATIO**2
    ):
        return np.inf
    leaving, arriving = early.slope + early.curve * early.n / 2, late.slope - late.curve * late.n / 2
    slack = 2 + early.width + late.width + 2 * (early.centre_error + late.centre_error)
    turn = abs(leaving - arriving)
    return (
        abs(late.head - early.tail - (leaving + arriving) / 2 * gap) + min(turn * early.n / 100, 0.3 * slack)
    ) / (slack + turn * gap)
