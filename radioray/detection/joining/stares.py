"""Make one track of a signal that was found in pieces: in several tiles in time, or end to end in one."""

import math

import numpy as np

from radioray.detection.findings import FINDING, middle_sample
from radioray.detection.joining.chains import PIECE, TREE_SHARE, chain_pieces, touching_pieces
from radioray.detection.search.curves import BEND_EVIDENCE
from radioray.detection.search.records import join
from radioray.detection.search.template import FWHM_PER_SMEAR, MIN_FWHM
from radioray.detection.search.tracks import DRIFT_EVIDENCE

# A piece is placed to its width × the first of these / its S/N, and at best to the second share of its
# width. The tree's own rounding is the third.
PLACE_ERROR, LEAST_ERROR, TREE_ERROR = 1.0, 0.1, 0.25
# A faint signal is dark in the first or last tiles only if missing it there is this unlikely, as a logarithm.
DARK_EVIDENCE = 7.0
# That allows for a tile in which the tree kept only this share of its S/N.
LEAST_TREE_SHARE = 0.7


def join_parts(
    tracks: np.ndarray, peaks: np.ndarray, n_samples: int, part_samples: int, floor: float, needed: float
) -> np.ndarray:
    """Return one `FINDING` for each chain of tracks and peaks.

    `floor` is the S/N from which peaks were kept, and `needed` the threshold, in standard deviations.
    """
    pieces = join([_of_tracks(tracks, part_samples), _of_peaks(peaks, n_samples, part_samples)])
    kinds = 2 * pieces["part"] + (pieces["track"] < 0)
    order = np.lexsort((pieces["snr"], pieces["centre"], kinds))
    pieces, n_parts = pieces.take(order), math.ceil(n_samples / part_samples)
    bounds = np.searchsorted(kinds[order], np.arange(2 * n_parts + 1))
    chains, sigmas = chain_pieces(pieces, bounds, part_samples, needed)
    chained = np.flatnonzero(chains >= 0)
    chained = chained[np.argsort(chains[chained], kind="stable")]
    anchors, starts = np.unique(chains[chained], return_index=True)
    joined = np.zeros(len(anchors), FINDING)
    for i, members in enumerate(np.split(chained, starts)[1:]):
        chain = pieces.take(members)
        own = tracks.take(chain["track"][chain["track"] >= 0])
        joined[i] = own[0] if len(chain) == 1 else _whole(chain, own, sigmas[anchors[i]] - needed)
        _light_ends(joined[i], chain, n_samples, part_samples, floor)
    return joined


def join_fragments(tracks: np.ndarray, part_samples: int) -> np.ndarray:
    """Join tracks of one tile in time where one ends as the next begins: a tone that was lost at a turn."""
    is_partial = tracks["stop"] - tracks["first"] < part_samples
    if np.count_nonzero(is_partial) < 2:
        return tracks
    partial = tracks.compress(is_partial)
    partial = partial.take(np.lexsort((partial["tail"], partial["first"])))
    pieces = _of_tracks(partial, part_samples)
    chains = touching_pieces(pieces)
    for chain in np.flatnonzero(np.bincount(chains) > 1):
        members = np.flatnonzero(chains == chain)
        whole = _whole(pieces.take(members), partial.take(members), -np.inf)
        whole["head"], whole["tail"] = partial["head"][members[0]], partial["tail"][members[-1]]
        whole["tile_sample"], whole["intermittent"] = partial["tile_sample"][chain], 0
        partial[chain] = whole
    return join([tracks.compress(~is_partial), partial.compress(chains == np.arange(len(chains)))])


def _of_tracks(tracks: np.ndarray, part_samples: int) -> np.ndarray:
    pieces = np.zeros(len(tracks), PIECE)
    for name in ("head", "tail", "slope", "curve", "snr"):
        pieces[name] = tracks[name]
    n, width = tracks["stop"] - tracks["first"], np.hypot(tracks["fwhm"], FWHM_PER_SMEAR * tracks["smear"])
    pieces["middle"], pieces["n"], pieces["width"] = middle_sample(tracks), n, width
    pieces["centre"] = tracks["centre"] - tracks["curve"] * (n - 1) ** 2 / 8
    pieces["part"], pieces["track"] = tracks["tile_sample"] // part_samples, np.arange(len(tracks))
    return _with_errors(pieces, np.hypot(LEAST_ERROR * width + 0.1, tracks["wander"]))


def _of_peaks(peaks: np.ndarray, n_samples: int, part_samples: int) -> np.ndarray:
    pieces = np.zeros(len(peaks), PIECE)
    for name in ("centre", "slope", "width", "snr"):
        pieces[name] = peaks[name]
    n = np.minimum(part_samples, n_samples - peaks["tile_sample"])
    pieces["middle"], pieces["n"] = peaks["tile_sample"] + (n - 1) / 2, n
    # A fitted peak is marked by -1, and one straight from the tree by -2.
    pieces["part"], pieces["track"] = peaks["tile_sample"] // part_samples, peaks["fitted"] - 2
    return _with_errors(pieces, np.where(peaks["fitted"], LEAST_ERROR, TREE_ERROR) * peaks["width"])


def _with_errors(pieces: np.ndarray, least: np.ndarray) -> np.ndarray:
    pieces["centre_error"] = np.hypot(PLACE_ERROR * pieces["width"] / np.maximum(pieces["snr"], 1), least)
    pieces["slope_error"] = math.sqrt(12) * pieces["centre_error"] / pieces["n"]
    return pieces


def _whole(chain: np.ndarray, tracks: np.ndarray, excess: float) -> np.ndarray:
    """Return the `FINDING` of a chain of several pieces, of which `tracks` passed the threshold alone."""
    whole, reach = np.zeros((), FINDING), (chain["n"] - 1) / 2
    whole["first"], whole["stop"] = (chain["middle"] - reach).min(), (chain["middle"] + reach).max() + 1
    _fit_curve(whole, chain, is_steady=len(tracks) > 0 and not tracks["slope"].any())
    # Each piece took the best of the noise in its place and its slope.
    snrs = chain["snr"] / np.where(chain["track"] == -2, TREE_SHARE, 1.0)
    whole["snr"] = math.sqrt(np.sum(snrs**2) - 2 * (len(chain) - 1))
    if not len(tracks):
        whole["smear"], whole["score"] = abs(whole["slope"]), 1 - 0.5 * math.exp(-excess)
        unsmeared = np.median(chain["width"]) ** 2 - (FWHM_PER_SMEAR * whole["smear"]) ** 2
        whole["fwhm"] = math.sqrt(max(unsmeared, MIN_FWHM**2))
        return whole
    for name in ("fwhm", "smear", "intermittent", "flicker"):
        whole[name] = np.average(tracks[name], weights=tracks["snr"])
    whole["score"], whole["suspect"] = tracks["score"].max(), tracks["suspect"].min()
    # The CNN saw single pieces. That they line up is evidence of its own.
    if excess > 0 and not whole["suspect"]:
        whole["score"] = max(whole["score"], 1 - 0.5 * math.exp(-excess))
    # A track that is missing from a tile between two others was off, if it is bright.
    if chain["n"].sum() < 0.75 * (whole["stop"] - whole["first"]) and len(tracks) == len(chain):
        whole["intermittent"] = max(whole["intermittent"], float(np.median(tracks["snr"]) > 10))
    return whole


def _fit_curve(whole: np.ndarray, chain: np.ndarray, is_steady: bool) -> None:
    """Fit the plainest of a constant, a line and a parabola to three points on each piece."""
    half = (whole["stop"] - whole["first"] - 1) / 2
    along = np.outer(chain["n"], [-0.35, 0, 0.35])
    places = (
        chain["centre"][:, None] + (chain["slope"][:, None] + chain["curve"][:, None] * along / 2) * along
    )
    x = (chain["middle"][:, None] + along - whole["first"] - half).ravel() / half
    weights = np.repeat(1 / (math.sqrt(3) * chain["centre_error"].astype(float)), 3)
    terms = np.column_stack([np.ones_like(x), x, x**2 - 1])
    fits = [np.linalg.lstsq(terms[:, :n] * weights[:, None], places.ravel() * weights)[0] for n in (1, 2, 3)]
    misses = [places.ravel() - terms[:, : len(fit)] @ fit for fit in fits]
    still, straight, curved = (np.sum((miss * weights) ** 2) for miss in misses)
    if straight - curved > BEND_EVIDENCE * max(curved / len(x), 1) * 0.5:
        degree = 2
    else:
        degree = int(still - straight > DRIFT_EVIDENCE * (1 if is_steady else 0.5))
    whole["centre"], rise, bend = np.pad(fits[degree], (0, 2 - degree))
    whole["slope"], whole["curve"] = rise / half, 2 * bend / half**2
    whole["wander"] = math.sqrt(np.mean(misses[degree] ** 2))
    whole["slope_error"] = math.hypot(np.sum((x * weights) ** 2) ** -0.5, whole["wander"]) / half


def _light_ends(
    whole: np.ndarray, chain: np.ndarray, n_samples: int, part_samples: int, floor: float
) -> None:
    """Extend a faint signal over the tiles in which it could well have been missed, and add to its S/N."""
    each = whole["snr"] * math.sqrt(part_samples / chain["n"].sum())
    surprise = (
        -math.log(math.erfc((LEAST_TREE_SHARE * each - floor) / math.sqrt(2)) / 2 + 1e-300) / part_samples
    )
    first = 0 if whole["first"] * surprise < DARK_EVIDENCE > surprise * part_samples else whole["first"]
    stop = (
        n_samples
        if (n_samples - whole["stop"]) * surprise < DARK_EVIDENCE > surprise * part_samples
        else whole["stop"]
    )
    moved, half, new_half = (
        (first + stop - whole["first"] - whole["stop"]) / 2,
        (whole["stop"] - whole["first"] - 1) / 2,
        (stop - first - 1) / 2,
    )
    whole["centre"] += whole["slope"] * moved + whole["curve"] / 2 * (moved**2 + new_half**2 - half**2)
    whole["slope"] += whole["curve"] * moved
    whole["first"], whole["stop"] = first, stop
    if surprise * part_samples < DARK_EVIDENCE:
        missed = (stop - first - chain["n"].sum()) / part_samples
        whole["snr"] = math.sqrt(whole["snr"] ** 2 + missed * min(each, floor - 1) ** 2)
