"""Evidence that polarizations and baselines share: what is too faint for one shows in their sum.

A product adds only what it did not flag, and no more than noise might, so that one baseline can't speak for
the others. Each sum is then flagged like any spectrogram of powers. Its axes are [part, row, channel], where
a part is one scan of one spectral window.
"""

from collections.abc import Iterator

import numpy as np

from radioray.compiled.kernel import KEEP_NAN, kernel
from radioray.flagging.blocks import block_grid
from radioray.flagging.plain.outliers import Backgrounds, distances
from radioray.flagging.robust import MEDIAN, middle, quantile, running_middle

FEWEST_SUMMED = 4  # a sum of fewer shows little that they don't, and costs as much as one more
_FEWEST_SAMPLES = 8  # for a background in time
_CLIP_POWER = np.float32(6)  # of a pixel, in units of the noise's
_CLIP_PATCH_POWER, _PATCH_REACH = 0.4, 4  # of the mean excess in a block and so many channels to each side
_CLIP_STEPS, _LINE_REACH = 3.0, 4  # of a line over the channels around it, in the spectrum's usual steps
_BUSY_SHARE = 0.25  # a channel that is flagged more often has no background to trust
_LEVEL = 100.0  # of the summed power, in units of its noise, so that it looks like any other powers
_LEAST_SIGMA = -1.0  # a pixel of the summed power below this is a dip, and interference only adds
_BAND_QUANTILE = 0.25, 0.7  # a quantile across the band, and about how many σ below 0 noise puts it
_SUM_DOUBT = 1.5  # a flag on a sum costs a pixel of every product, so its logit is lowered by this
_AGREEMENT_LOGIT = 1.5  # what it is worth that half of the products are flagged at a pixel
_ZERO, _ONE = np.float32(0), np.float32(1)


class Sums:
    """The power that products have beyond their noise's, for what passes; their spectra, for what stays.

    A long scan has one spectrum, and a short one a spectrum for each sample. Autocorrelations have a sum of
    their own, since their bandpasses would drown the others.
    """

    def __init__(self, n_parts: int, n_products: int, n_samples: int, n_channels: int) -> None:
        self._n_products, self._is_long = n_products, n_samples >= _FEWEST_SAMPLES
        n_powers, n_spectra = (n_samples, 1) if self._is_long else (0, n_samples)
        self._excess, self._variance = np.zeros((2, n_parts, n_powers, n_channels), np.float32)
        self._spectra, self._counts = np.zeros((2, 2, n_parts, n_spectra, n_channels), np.float32)
        self._n_summed = [0, 0]

    def add(
        self, indices: np.ndarray, planes: np.ndarray, backgrounds: Backgrounds, is_flagged: np.ndarray
    ) -> None:
        """Add products of one kind, given their indices in all parts together and their own flags."""
        parts, kind = indices // self._n_products, len(planes) - 1
        with np.errstate(all="ignore"):
            if self._is_long:
                powers = self._add_powers(parts, planes, backgrounds, is_flagged)
                spectra = np.sqrt(
                    middle((backgrounds.own**2).sum(axis=0))[0] + powers * backgrounds.noise**2
                )[:, None]
            else:
                amplitudes = np.sqrt((planes**2).sum(axis=0)) if kind else planes[0]
                spectra = np.where(is_flagged, np.nan, amplitudes.swapaxes(0, 1))
            _add_spectra(_with_lines_clipped(spectra), parts, self._spectra[kind], self._counts[kind])
        self._n_summed[kind] += len(parts)

    def spectrograms(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """List each sum, which is NaN where nothing is left, and where it may flag."""
        for spectra, counts, n_summed in zip(self._spectra, self._counts, self._n_summed, strict=True):
            if n_summed >= FEWEST_SUMMED * len(spectra):
                may_flag = counts >= max(
                    FEWEST_SUMMED, self._is_long * n_summed / len(spectra) * (1 - _BUSY_SHARE)
                )
                yield np.where(counts > 0, spectra, np.nan), may_flag
        if self._is_long:
            with np.errstate(all="ignore"):
                sigmas = self._excess / np.sqrt(self._variance)
            # A sample that is noisier all across the band had a shorter exposure.
            sampled = sigmas[..., :: sigmas.shape[2] // 128 + 1]
            sigmas -= np.fmax(quantile(sampled, _BAND_QUANTILE[0]) + _BAND_QUANTILE[1], 0)
            yield _LEVEL + sigmas, sigmas > _LEAST_SIGMA

    def _add_powers(
        self, parts: np.ndarray, planes: np.ndarray, backgrounds: Backgrounds, is_flagged: np.ndarray
    ) -> np.ndarray:
        """Add each pixel's power over its channel's usual one. Return that, NaN in a busy channel."""
        powers, grid = distances(planes, backgrounds.strict, backgrounds.noise), block_grid(planes.shape[1])
        totals, counts = _block_sums(powers, is_flagged, grid.block)
        is_free = counts.sum(axis=0) > (1 - _BUSY_SHARE) * counts.sum(axis=0).max(axis=1, keepdims=True)
        usual = np.where(is_free, middle(totals / counts, (0.1, 0.9))[0], np.nan)
        # A single channel's usual power is too unsure to take off, unless it differs by more than its error.
        band, error = quantile(usual), 2 / planes.shape[1] ** 0.5
        expected = np.clip(band, usual - error, usual + error)
        patches = running_middle(totals / counts - expected, _PATCH_REACH, 2, (0, 1))
        expected = expected + np.fmax(patches - _CLIP_PATCH_POWER, 0)
        variance = np.float32(2 / len(planes))
        _add_excess(powers, expected, grid.block, parts, variance, self._excess, self._variance)
        return usual


def add_sum(logits: np.ndarray, sum_logits: np.ndarray, may_flag: np.ndarray) -> None:
    """Raise `logits[part, product, time, channel]` to those of a sum."""
    np.maximum(logits, np.where(may_flag, sum_logits - _SUM_DOUBT, -np.inf)[:, None], out=logits)


def add_agreement(logits: np.ndarray, is_flagged: np.ndarray, is_lost: np.ndarray) -> None:
    """Raise `logits[part, product, time, channel]` where half or more of a part's products are flagged."""
    votes, absent = (mask.view(np.uint8).sum(1, np.int32) for mask in (is_flagged & ~is_lost, is_lost))
    parts, samples, channels = np.nonzero((votes >= (logits.shape[1] - absent) / 2) & (votes > 0))
    logits[parts, :, samples, channels] += _AGREEMENT_LOGIT


def _with_lines_clipped(spectra: np.ndarray) -> np.ndarray:
    """Scale each of `spectra[product, row, channel]` to its usual step, and cut its lines down."""
    steps = np.abs(np.diff(spectra)).reshape(len(spectra), -1)
    spectra = spectra / quantile(np.where(steps > 0, steps, np.nan))[..., None]
    smooth = running_middle(spectra, _LINE_REACH, 1, MEDIAN)
    return np.clip(spectra, smooth - _CLIP_STEPS, smooth + _CLIP_STEPS)


@kernel(allocates=False, fastmath=KEEP_NAN)
def _add_spectra(spectra: np.ndarray, parts: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> None:
    """Add each product's spectra to its part's sums. A gap is bridged, or it would be a step in the sum."""
    for product in range(len(parts)):
        for row in range(spectra.shape[1]):
            line, total, count = spectra[product, row], sums[parts[product], row], counts[parts[product], row]
            last = -1
            for channel in range(len(line)):
                if line[channel] < np.inf:
                    slope = (line[channel] - line[last]) / (channel - last) if last >= 0 else 0.0
                    for bridged in range(last + 1, channel + 1):
                        total[bridged] += line[channel] - slope * (channel - bridged)
                    count[channel], last = count[channel] + 1, channel
            for channel in range(last + 1, len(line) if last >= 0 else 0):
                total[channel] += line[last]


@kernel(fastmath=KEEP_NAN)
def _block_sums(
    powers: np.ndarray, is_flagged: np.ndarray, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sum and count `powers[time, product, channel]` in each block, once clipped, and NaN if flagged."""
    shape = blocks[-1] + 1, powers.shape[1], powers.shape[2]
    totals, counts = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for row in range(len(powers)):
        for product in range(powers.shape[1]):
            line, is_out = powers[row, product], is_flagged[product, row]
            total, count = totals[blocks[row], product], counts[blocks[row], product]
            for lane in range(len(line)):
                power = _CLIP_POWER if abs(line[lane]) > _CLIP_POWER else abs(line[lane])
                line[lane] = power = np.float32(np.nan) if is_out[lane] else power
                total[lane] += power if power == power else _ZERO
                count[lane] += _ONE if power == power else _ZERO
    return totals, counts


@kernel(allocates=False, fastmath=KEEP_NAN)
def _add_excess(
    powers: np.ndarray,
    expected: np.ndarray,
    blocks: np.ndarray,
    parts: np.ndarray,
    variance: np.float32,
    sums: np.ndarray,
    variances: np.ndarray,
) -> None:
    for row in range(len(powers)):
        for product in range(len(parts)):
            line, usual = powers[row, product], expected[blocks[row], product]
            total, spread = sums[parts[product], row], variances[parts[product], row]
            for lane in range(len(line)):
                excess = line[lane] - usual[lane]
                total[lane] += excess if excess == excess else _ZERO
                spread[lane] += variance if excess == excess else _ZERO
