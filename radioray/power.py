"""From stored samples, [time, IF, channel] of any type, to float32 total power."""

import math
from dataclasses import dataclass

import numpy as np

# Outside this range of levels, float32 has no room left for a bright signal or for the noise's detail.
FLOAT32_LEVELS = (1e-25, 1e25)
# No digitiser counts higher. Larger float32 powers can be whole just for want of digits.
LARGEST_COUNT = 2**16


@dataclass(frozen=True)
class PowerRule:
    """Total power is `scale` times the sum of the first `n_ifs` IFs. One rule holds for a whole file."""

    n_ifs: int = 1
    scale: float = 1.0

    @classmethod
    def from_sample(cls, sample: np.ndarray) -> "PowerRule":
        """`sample` is [IF, pixel], with neighbouring channels side by side."""
        sample = sample[:2, usable(sample)].astype(np.float64)
        if sample.shape[1] < 2:
            return cls()
        level = float(np.median(np.abs(sample[0])))
        if level <= FLOAT32_LEVELS[0]:  # In a frame without noise, most pixels are a line's far wings.
            level = float(np.abs(sample[0]).max())
        fits = FLOAT32_LEVELS[0] < level < FLOAT32_LEVELS[1] or level == 0
        scale = 1.0 if fits else math.ldexp(1.0, min(-math.frexp(level)[1], 1000))
        return cls(2 if len(sample) == 2 and _is_second_power(sample * scale) else 1, scale)

    def apply(self, samples: np.ndarray) -> np.ndarray:
        """[time, channel]; a view of `samples` where they are already that."""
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
    """Which pixels of [IF, pixel] are neither missing nor blanked."""
    return np.isfinite(sample[:2]).all(axis=0) & sample[:2].any(axis=0)


def _is_second_power(sample: np.ndarray) -> bool:
    """Tells YY from Stokes Q: YY stands as far above its noise as XX does, whatever its gain."""
    first, second = (_level_over_noise(values) for values in sample)
    if first < 0.25:  # With the levels taken out there is no telling; polarizations are the usual case.
        return True
    return second > first / 2


def _level_over_noise(values: np.ndarray) -> float:
    # A trimmed mean, since the median step of 1- and 2-bit data can be zero.
    steps = np.sort(np.abs(np.diff(values)))
    noise = steps[: math.ceil(0.9 * len(steps))].mean()
    return float(np.median(values) / noise) if noise > 0 else 0.0
