"""Dispersed pulses, which are sky: their delay grows as the inverse square of the frequency."""

import numpy as np

from radioray.compiled.kernel import kernel
from radioray.flagging.robust import middle

DISPERSION_S_MHZ2 = 4148.808  # the delay at 1 MHz for a dispersion measure of 1 pc/cm³
LARGEST_DM = 1e4

_LEAST_SWEEP = 4.0  # samples across the band; a pulse that sweeps less can't be told from a burst
_FEWEST_CHANNELS = 10
_MOST_POINTS = 400  # flagged pixels that vote for a dispersion measure
_BUSY_SHARE = 0.3  # a channel that is flagged more often holds a transmitter
_BURST_SHARE = 0.6  # and a sample, a burst
_LEAST_FLAGGED_SHARE = 0.05  # a pulse that is flagged in fewer channels loses little
_SAMPLED_ROWS = 32
_CLIP_SIGMA = 3.0  # so that a few bright channels can't pass for a pulse
_PULSE_SIGMA, _WING_SIGMA = 7.0, 2.0
_LEAST_MEAN_SIGMA = 0.7  # over the channels crossed; the readout leaves a fainter pulse alone
_RIM_SAMPLES = 2


def dispersed_pulses(
    pixels: np.ndarray, is_flagged: np.ndarray, frequencies_mhz: np.ndarray, tsamp_s: float
) -> np.ndarray | None:
    """Mark the pixels of [time, channel] powers that lie on dispersed pulses; None if no flag does."""
    if frequencies_mhz.min() <= 0:
        return None
    delays = DISPERSION_S_MHZ2 * (frequencies_mhz**-2.0 - frequencies_mhz.max() ** -2.0) / tsamp_s
    if LARGEST_DM * delays.max() < _LEAST_SWEEP or len(pixels) < 2 * _LEAST_SWEEP:
        return None
    samples, channels = np.divmod(np.flatnonzero(is_flagged), pixels.shape[1])
    is_busy = np.bincount(channels, minlength=pixels.shape[1]) > _BUSY_SHARE * len(pixels)
    is_burst = np.bincount(samples, minlength=len(pixels)) > _BURST_SHARE * pixels.shape[1]
    votes = ~is_busy[channels] & ~is_burst[samples]
    samples, channels = samples[votes], channels[votes]
    if len(np.unique(channels)) < _FEWEST_CHANNELS:
        return None
    delays = delays * _likeliest_dm(samples, channels, delays, len(pixels))
    if delays.max() < _LEAST_SWEEP or not _has_track(samples, channels, delays, len(pixels)):
        return None
    is_free = ~is_busy & ~is_burst[:, None] & np.isfinite(pixels)
    with np.errstate(all="ignore"):
        return _on_pulses(_clipped_sigmas(pixels, is_free), delays) & is_free


def _likeliest_dm(samples: np.ndarray, channels: np.ndarray, delays: np.ndarray, n_samples: int) -> float:
    """Return the dispersion measure that lines up the most pairs of flagged stretches."""
    places = np.sort(channels * (n_samples + 1) + samples)
    stops = np.flatnonzero(np.diff(places, append=-1) != 1)
    centres = (places[np.r_[0, stops[:-1] + 1]] + places[stops]) / 2
    channels, centres = np.divmod(centres[:: len(centres) // _MOST_POINTS + 1], n_samples + 1)
    curve = delays[channels.astype(np.intp)] / delays.max()
    # A sweep longer than the tile crosses only a part of the band, so it can be tried in coarser steps.
    longest = min(LARGEST_DM * delays.max(), 4 * n_samples * len(delays) / _FEWEST_CHANNELS)
    steep = n_samples * np.exp(np.arange(0, np.log(max(longest / n_samples, 1)), 8 / n_samples))
    sweeps = np.concatenate([np.arange(0, min(longest, n_samples), 3.0), steep])
    best = sweeps[np.argmax(_pairs_in_line(centres, curve, sweeps))]
    near = best + np.linspace(-1, 1, 25) * max(3, 8 * best / n_samples)
    pairs = _pairs_in_line(centres, curve, near)
    return float(near[pairs == pairs.max()].mean() / delays.max())


def _has_track(samples: np.ndarray, channels: np.ndarray, delays: np.ndarray, n_samples: int) -> bool:
    """Tell whether, at some arrival time, a good share of the channels that the tile holds are flagged."""
    leads = np.rint(delays.max() - delays).astype(np.intp)
    flagged = np.bincount(samples + leads[channels])
    arrivals, leads = np.flatnonzero(flagged), np.sort(leads)
    crossed = np.searchsorted(leads, arrivals, "right") - np.searchsorted(
        leads, arrivals - n_samples, "right"
    )
    return bool(np.any(flagged[arrivals] > _LEAST_FLAGGED_SHARE * crossed + _FEWEST_CHANNELS / 2))


def _clipped_sigmas(pixels: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """Return each pixel's clipped excess in units of its channel's noise, and 0 where it can't be used."""
    rows = pixels[:: len(pixels) // _SAMPLED_ROWS + 1].astype(np.float32)
    level = middle(rows, (0.25, 0.75))
    noise = middle(np.abs(rows - level), (0.1, 0.9)) / 0.73  # that mean of |z|, for Gaussian noise
    sigmas = np.clip((pixels - level) / noise, -_CLIP_SIGMA, _CLIP_SIGMA)
    return np.where(is_free & np.isfinite(sigmas), sigmas, 0)


def _on_pulses(sigmas: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """Dedisperse, and mark the pixels of each arrival time at which most channels are bright."""
    arrivals = np.arange(len(sigmas))[:, None] + np.rint(delays.max() - delays).astype(np.intp)
    counts = np.bincount(arrivals.ravel(), (sigmas != 0).ravel())
    totals = np.bincount(arrivals.ravel(), sigmas.ravel()) / np.sqrt(np.maximum(counts, 1))
    is_peak = (totals > _PULSE_SIGMA) & (totals > _LEAST_MEAN_SIGMA * np.sqrt(counts))
    is_peak &= counts >= _FEWEST_CHANNELS
    stretches = np.cumsum(totals <= _WING_SIGMA)
    is_pulse = np.isin(stretches, stretches[is_peak]) & (totals > _WING_SIGMA)
    # Within a channel, a pulse is smeared by as much as it is delayed from one channel to the next.
    rims = _RIM_SAMPLES + np.rint(np.abs(np.gradient(delays)) / 2).astype(np.intp)
    before = np.concatenate([[0], np.cumsum(is_pulse)])
    return before.take(arrivals + rims + 1, mode="clip") > before.take(arrivals - rims, mode="clip")


@kernel
def _pairs_in_line(centres: np.ndarray, curve: np.ndarray, sweeps: np.ndarray) -> np.ndarray:
    """Count, for each sweep, the pairs of points that arrive in the same or in adjacent samples."""
    longest = np.abs(sweeps).max()
    votes, pairs = np.zeros(int(centres.max() + 2 * longest) + 4, np.int32), np.zeros(len(sweeps), np.int64)
    arrivals = np.empty(len(centres), np.int64)
    for trial in range(len(sweeps)):
        for point in range(len(centres)):
            at = arrivals[point] = int(centres[point] - sweeps[trial] * curve[point] + longest) + 1
            pairs[trial] += votes[at - 1] + 2 * votes[at] + votes[at + 1]
            votes[at] += 1
        for arrival in arrivals:
            votes[arrival] = 0
    return pairs // 2
