"""The part of the sky that changes too fast for a background of blocks: fringes, and sources in transit.

In a strip of channels, each source is one spectrum times one series in time, so the sky has a low rank. So
has some interference. A component is taken for sky only on two kinds of evidence: its spectrum is spread
over the strip, and its series can be predicted from its own past. What breaks that prediction is left in.
"""

import numpy as np

from radioray.flagging.blocks import block_grid, less_background
from radioray.flagging.robust import MIDDLE, block_middle, middle, quantile, running_middle

_FEWEST_SAMPLES, _FEWEST_CHANNELS = 16, 8
_PROBED_CHANNELS = 24
_PROBE_CLIP = 3.0  # median residuals
# Power at one fringe rate over that at the usual one: in most channels, or each at its own. Noise reaches
# two thirds of these.
_SHARED_PEAK, _OWN_PEAK = 2.8, 12.0
# A transit is brief, and shows as residuals that keep their sign or phase from one sample to the next.
_TRANSIT_REACH, _TRANSIT_SIGMA = 4, 3.5

_STRIP_CHANNELS = 64  # over which a source's fringe rate hardly changes
_SAMPLED_ROWS = 32
_RANK = 6
_ORDER = 6  # samples from which the next is predicted
_ROUNDS = 3  # for a sky of higher rank
_PASSES = (2, 6)  # with hardly a pixel missing, and with more than the share below
_MANY_GAPS = 0.002
_FIRST_TRUSTED = 0.03  # of the strongest component's power; a tenth of that in each further pass
_OUTLIER_MEDIANS = 4.0
_LEAST_SPREAD = 0.25  # the share of a strip that a sky's spectrum fills
_MOST_UNPREDICTED = 0.35  # the share of a sky's power
_BREAK_MEDIANS = 5.0
_MOST_OVER_PEAK = 1.2
_SWITCH_SHARE = 0.3  # of its peak; no source comes into the beam so suddenly

_RAMP_ROWS = 8
_LEAST_RAMP = 0.02  # radians a channel; the background across channels follows less
_RAMP_SIGMA = 5.0


def follow_sky(pixels: np.ndarray) -> None:
    """Take the moving sky out of `pixels[product, time, channel]`, in place. Each channel keeps its mean."""
    if pixels.shape[2] < _FEWEST_CHANNELS:
        return
    ramps = _phase_ramps(pixels) if np.iscomplexobj(pixels) else np.zeros(len(pixels))
    if pixels.shape[1] >= _FEWEST_SAMPLES and (is_moving := _is_moving(pixels)).any():
        pixels[is_moving] = _without_sky(pixels[is_moving])
    if len(turned := np.flatnonzero(ramps)):
        phases = ramps[turned, None, None] * np.arange(pixels.shape[2])
        pixels[turned] *= np.exp(-1j * phases).astype(np.complex64)


def _phase_ramps(pixels: np.ndarray) -> np.ndarray:
    """Return the phase by which each product's sky turns from channel to channel; 0 if slow or unclear."""
    rows = pixels[:, :: pixels.shape[1] // _RAMP_ROWS + 1]
    turns = rows[..., 1:] * rows[..., :-1].conj()
    sizes = np.abs(turns)
    total = np.where(sizes > 0, turns / sizes, 0).sum(axis=(1, 2))
    error = np.sqrt(np.count_nonzero(sizes > 0, axis=(1, 2)) / 2) / np.abs(total)
    ramps = np.angle(total)
    return np.where((error < 1 / _RAMP_SIGMA) & (np.abs(ramps) > np.maximum(_LEAST_RAMP, error)), ramps, 0)


def _is_moving(pixels: np.ndarray) -> np.ndarray:
    """Tell which products have a change that most channels share and the blocks' levels don't follow."""
    residuals = _probed_residuals(pixels)
    sizes = np.abs(residuals)
    has_transit = _has_transit(np.where(sizes > 0, residuals / sizes, 0))
    units = np.where(sizes > 0, residuals / np.maximum(sizes, _PROBE_CLIP * quantile(sizes)), 0)
    powers = np.abs(np.fft.fft(units)) ** 2
    # A rate changes with frequency, so each channel lends its power to the rates beside its own.
    powers = np.maximum(powers, np.maximum(np.roll(powers, 1, -1), np.roll(powers, -1, -1)))
    powers = np.where(powers > 0, powers, np.nan)
    shared, own = middle(powers, MIDDLE, axis=1)[:, 0], powers.max(axis=2) / quantile(powers)[..., 0]
    has_fringes = (shared > _SHARED_PEAK * quantile(shared)).any(axis=1) | (quantile(own)[:, 0] > _OWN_PEAK)
    return has_fringes | has_transit


def _has_transit(phases: np.ndarray) -> np.ndarray:
    """Tell in which products the residuals' `phases[product, channel, time]` hold for a while."""
    agreement = (phases[..., 1:] * phases[..., :-1].conj()).real.sum(axis=1) / phases.shape[1] ** 0.5
    spread = (2 * _TRANSIT_REACH + 1) ** -0.5 / (1 + np.iscomplexobj(phases)) ** 0.5
    lasting = running_middle(agreement, _TRANSIT_REACH, 1, (0, 1))[:, _TRANSIT_REACH:-_TRANSIT_REACH]
    # What a slow sky leaves in the residuals all the time is no transit.
    usual = np.fmax(quantile(lasting), 0)
    return (lasting - 2 * usual > _TRANSIT_SIGMA * spread).any(axis=1)


def _probed_residuals(pixels: np.ndarray) -> np.ndarray:
    """Return a few channels less their blocks' levels, as [product, channel, time]."""
    probed = np.ascontiguousarray(pixels[..., :: pixels.shape[2] // _PROBED_CHANNELS + 1].swapaxes(0, 1))
    parts, grid = probed.view(np.float32), block_grid(len(probed))
    residuals = less_background(parts[None], block_middle(parts, grid.edges, MIDDLE)[None], grid)[0]
    return np.ascontiguousarray(residuals.view(pixels.dtype).transpose(1, 2, 0))


def _without_sky(pixels: np.ndarray) -> np.ndarray:
    n_products, n_samples, n_channels = pixels.shape
    width = min(_STRIP_CHANNELS, n_channels)
    starts = np.linspace(0, n_channels - width, -(-n_channels // width)).astype(int)
    strips = np.concatenate([pixels[..., start : start + width] for start in starts])
    waiting = np.arange(len(strips))
    for _ in range(_ROUNDS):
        sky, is_full = _sky(strips[waiting])
        strips[waiting] -= sky
        if not len(waiting := waiting[is_full]):
            break
    for start, strip in zip(starts, strips.reshape(-1, n_products, n_samples, width), strict=True):
        pixels[..., start : start + width] = strip
    return pixels


def _sky(strips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the changing sky in `strips[strip, time, channel]`, and where it used nearly all its rank."""
    rows = np.ascontiguousarray(strips[:, :: strips.shape[1] // _SAMPLED_ROWS + 1])
    centred = strips - np.ascontiguousarray(middle(rows.view(np.float32), MIDDLE, axis=1)).view(strips.dtype)
    is_known, is_row_known = _usable(np.abs(centred))
    series, spectra = _components(np.where(is_known, centred, 0), is_known, is_row_known)
    filled_channels = 1 / (np.abs(spectra) ** 4).sum(axis=2)
    is_spread = filled_channels > _LEAST_SPREAD * is_known.any(axis=1).sum(axis=1, keepdims=True)
    n_strips, n_samples, rank = series.shape
    series = series.swapaxes(1, 2).reshape(-1, n_samples)
    series = _predictable_part(series, is_row_known.repeat(rank, axis=0)).reshape(n_strips, rank, n_samples)
    series *= is_spread[..., None]
    return series.swapaxes(1, 2) @ spectra, series.any(axis=2).sum(axis=1) >= max(rank - 1, 2)


def _usable(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tell which pixels, and which rows, are neither missing nor far above those beside them."""
    usual = middle(sizes[..., ::3], (0.5, 0.8), axis=2)
    around = running_middle(usual[..., 0], 3, 1, (0.5, 0.8))
    is_row_known = usual[..., 0] < _OUTLIER_MEDIANS / 2 * around
    return (sizes < _OUTLIER_MEDIANS * np.fmax(usual, around[..., None])) & is_row_known[
        ..., None
    ], is_row_known


def _components(
    filled: np.ndarray, is_known: np.ndarray, is_row_known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the strongest series [strip, time, rank] and their unit spectra [strip, rank, channel].

    This is subspace iteration, in which the pixels that are not known follow the model.
    """
    n_samples, width = filled.shape[1:]
    rank = min(_RANK, n_samples // 4, width // 4)
    series = filled @ np.random.default_rng(0).standard_normal((width, rank), np.float32)
    weights = (is_row_known / np.maximum(is_row_known.sum(axis=1, keepdims=True), 1)).astype(filled.dtype)
    gaps = np.nonzero(~is_known & is_row_known[..., None] & is_known.any(axis=1, keepdims=True))
    for done in range(_PASSES[len(gaps[0]) > _MANY_GAPS * filled.size]):
        mean = weights[:, None] @ filled
        series = (series - weights[:, None] @ series) * is_row_known[..., None]
        basis = np.linalg.qr((_adjoint(series) @ filled).swapaxes(1, 2))[0].swapaxes(1, 2)
        series = (filled @ _adjoint(basis) - mean @ _adjoint(basis)) * is_row_known[..., None]
        powers, turn = np.linalg.eigh(_adjoint(series) @ series)
        series, spectra = series @ turn, _adjoint(turn) @ basis
        # The weaker components are at first the gaps' own errors, and would keep them as they are.
        trusted = series * (powers > _FIRST_TRUSTED / 10**done * powers[:, -1:])[:, None]
        filled[gaps] = (mean + trusted @ spectra)[gaps]
    return series, spectra


def _predictable_part(series: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Return `series[series, time]` with predictions in place of its breaks; 0 if it can't be predicted."""
    order = min(_ORDER, series.shape[1] // 4)
    windows = np.lib.stride_tricks.sliding_window_view(series, order + 1, axis=1)
    is_whole = np.lib.stride_tricks.sliding_window_view(is_known, order + 1, axis=1).all(axis=2)
    # A sky runs backwards as its conjugate runs forwards, so one predictor serves both ways.
    both = np.concatenate([windows, windows[..., ::-1].conj()], axis=1).astype(np.result_type(series, float))
    is_used = np.tile(is_whole, 2)
    taps, errors = _fit_predictor(both, is_used)
    is_break = _breaks(errors, is_used, order)
    is_used &= np.tile(~np.lib.stride_tricks.sliding_window_view(is_break, order + 1, axis=1).any(axis=2), 2)
    taps, errors = _fit_predictor(both, is_used)
    power = (np.abs(both[..., -1]) ** 2 * is_used).sum(axis=1)
    is_sky = (errors**2 * is_used).sum(axis=1) < _MOST_UNPREDICTED * power
    peaks = np.abs(series * ~is_break).max(axis=1)
    is_sky &= ~_is_switched(errors * is_used, peaks, order)
    return _with_predictions(series * is_sky[:, None], (is_break | ~is_known) & is_sky[:, None], taps, peaks)


def _with_predictions(
    series: np.ndarray, is_gap: np.ndarray, taps: np.ndarray, peaks: np.ndarray
) -> np.ndarray:
    """Fill the gaps of `series[series, time]` from their past, or at the start from their future."""
    gaps, order = np.flatnonzero(is_gap.any(axis=0)), taps.shape[1]
    for sample in [*gaps[gaps >= order], *gaps[gaps < order][::-1]]:
        if sample >= order:
            predicted = (series[:, sample - order : sample] * taps).sum(axis=1)
        else:
            predicted = (series[:, sample + order : sample : -1] * taps.conj()).sum(axis=1)
        # Over a long gap, a prediction can grow without limit.
        predicted *= np.fmin(_MOST_OVER_PEAK * peaks / np.abs(predicted), 1)
        series[:, sample] = np.where(is_gap[:, sample], predicted, series[:, sample])
    return series


def _fit_predictor(windows: np.ndarray, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the taps that best give each window's last value from the others, and the errors' sizes."""
    products = _adjoint(windows * is_used[..., None]) @ windows
    ridge = (1e-10 * np.abs(products).max(axis=(1, 2), keepdims=True) + 1e-30) * np.eye(windows.shape[2] - 1)
    taps = np.linalg.solve(products[:, :-1, :-1] + ridge, products[:, :-1, -1:])
    return taps[..., 0], np.abs(windows[..., -1] - (windows[..., :-1] @ taps)[..., 0])


def _breaks(errors: np.ndarray, is_used: np.ndarray, order: int) -> np.ndarray:
    """Mark the samples that neither their past nor their future predicts."""
    forward, backward = np.split(np.where(is_used, errors, np.nan).astype(np.float32), 2, axis=1)
    ends = np.full((len(errors), order), np.nan, np.float32)
    smaller = np.fmin(np.hstack([ends, forward]), np.hstack([backward, ends]))
    usual = np.fmax(running_middle(smaller, 6, 1, (0.4, 0.6)), quantile(forward))
    return smaller > _BREAK_MEDIANS * usual


def _is_switched(errors: np.ndarray, peaks: np.ndarray, order: int) -> np.ndarray:
    """Tell which series have a step, across which neither the past nor the future predicts."""
    forward, backward = np.split(errors, 2, axis=1)
    steps = np.minimum(forward[:, : 1 - order or None], backward[:, order - 1 :]).max(axis=1)
    return steps > np.maximum(_SWITCH_SHARE * peaks, _BREAK_MEDIANS * quantile(forward)[:, 0])


def _adjoint(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().swapaxes(-1, -2)
