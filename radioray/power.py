"""From stored samples, [time, IF, channel] of any type, to float32 total power."""

import math
from dataclasses import dataclass

import numpy as np

# Outside this range of levels, float32 has no room left for a bright signal or for the noise's detail.
FLOAT32_LEVELS = (1e-25, 1e25)
# No digitiser counts higher. Larger float32 powers can be whole just for want of digits.
LARGEST_COUNT = 2**16
# Pixels are compared with the mean of this many neighbours, which takes out the bandpass.
NEIGHBOURS = 32
# The skew of the noise counts as evidence from this many standard errors. Pixels this far out are not noise.
SIGNIFICANT = 4
# XX and YY stand equally far above their noise, whatever their gains, to within this share.
SAME_WITHIN = 0.1


@dataclass(frozen=True)
class PowerRule:
    """Total power is `scale` times the sum of the first `n_ifs` IFs. One rule holds for a whole file."""

    n_ifs: int = 1
    scale: float = 1.0

    @classmethod
    def from_sample(cls, sample: np.ndarray) -> "PowerRule":
        """Choose the rule from a `sample` of [IF, pixel], with neighbouring channels side by side."""
        sample = sample[:, usable(sample)].astype(np.float64)
        if sample.shape[1] < 2:
            return cls()
        level = float(np.median(np.abs(sample[0])))
        if level <= FLOAT32_LEVELS[0]:  # In a frame without noise, most pixels are a line's far wings.
            level = float(np.abs(sample[0]).max())
        fits = FLOAT32_LEVELS[0] < level < FLOAT32_LEVELS[1] or level == 0
        scale = 1.0 if fits else math.ldexp(1.0, min(-math.frexp(level)[1], 1000))
        return cls(2 if len(sample) > 1 and _is_second_power(sample * scale) else 1, scale)

    def apply(self, samples: np.ndarray) -> np.ndarray:
        """Return the power as [time, channel]; a view of `samples` where they are already that."""
        with np.errstate(all="ignore"):
            if self.scale != 1:
                samples = samples[:, : self.n_ifs].astype(np.float64) * self.scale
            if self.n_ifs == 2:
                return np.add(samples[:, 0], samples[:, 1], dtype=np.float32)
            return samples[:, 0].astype(np.float32, copy=False)


def are_counts(sample: np.ndarray) -> bool:
    """Tell whether pixels are a digitiser's whole numbers. Those that are not finite don't matter."""
    is_measured = (sample != np.rint(sample)) | (np.abs(sample) > LARGEST_COUNT)
    return not (is_measured & np.isfinite(sample)).any()


def usable(sample: np.ndarray) -> np.ndarray:
    """Tell which pixels of [IF, pixel] are neither missing nor blanked."""
    return np.isfinite(sample[:2]).all(axis=0) & sample[:2].any(axis=0)


def _is_second_power(sample: np.ndarray) -> bool:
    """Tell YY from Stokes Q, which lies at zero, or at the offset that stands for zero in unsigned data."""
    sample = np.nan_to_num(sample, nan=0, posinf=0, neginf=0)
    levels, noises = np.array([_level_and_noise(values) for values in sample]).T
    first, second = np.divide(levels, noises, out=np.zeros(len(levels)), where=noises > 0)[:2]
    has_level = first >= 0.25
    if has_level and second <= first / 2:
        return False
    zero = _stored_zero(sample, levels) if has_level else levels[1]
    if abs(levels[1] - zero) > max(noises[1], abs(levels[0] - zero) / 4):
        return True
    if abs(evidence := _skew_of_a_power(sample[0], sample[1])) > SIGNIFICANT:
        return evidence > 0
    # Where the two can't be told apart, polarizations are the usual case.
    is_level_alike = abs(levels[1] - levels[0]) <= noises[1] / 2
    return not has_level or is_level_alike or math.isclose(first, second, rel_tol=SAME_WITHIN)


def _stored_zero(sample: np.ndarray, levels: np.ndarray) -> float:
    """Return the value that stands for zero: the level of the last two of four IFs, or half of full scale."""
    if len(sample) == 4:
        return float(levels[2:].mean())
    return 2.0 ** (math.frexp(sample[1].max())[1] - 1) if are_counts(sample) else 0.0


def _skew_of_a_power(first: np.ndarray, second: np.ndarray) -> float:
    """Weigh YY against Q, in standard errors: YY strays far when it is itself high, and Q when I is."""
    groups = len(first) // NEIGHBOURS
    pairs = np.stack([first, second])[:, : groups * NEIGHBOURS].reshape(2, groups, NEIGHBOURS)
    pairs = pairs[:, pairs.std(axis=2).all(axis=0)]
    scores = ((pairs - pairs.mean(axis=2, keepdims=True)) / pairs.std(axis=2, keepdims=True)).reshape(2, -1)
    first, second = scores[:, (np.abs(scores) < SIGNIFICANT).all(axis=0)]
    terms = (second**2 - 1) * (second - first)
    return float(terms.sum() / np.linalg.norm(terms)) if terms.any() else 0.0


def _level_and_noise(values: np.ndarray) -> tuple[float, float]:
    """Measure both by trimmed means, since the medians of 1- and 2-bit data say little."""
    ordered, steps = np.sort(values), np.sort(np.abs(np.diff(values)))
    trimmed = len(values) // 4
    return ordered[trimmed : len(values) - trimmed].mean(), steps[: math.ceil(0.9 * len(steps))].mean()
