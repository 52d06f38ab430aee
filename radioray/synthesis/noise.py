"""Make receiver noise, with the bandpass and the spikes that a polyphase filterbank gives it."""

import numpy as np

from radioray.geometry import Geometry

GBT_FOFF_HZ = -3e9 / 2**30
GBT_TSAMP_S = 51 / -GBT_FOFF_HZ
GBT_COARSE_HZ = 2_929_687.5
DC_SPIKE_GAIN = 20.0


def gbt_geometry(n_channels: int, n_samples: int = 16, nfpc: int | None = None) -> Geometry:
    """Return the axes of the GBT's high-resolution product, from the edge of a coarse channel in X band."""
    fch1_mhz = 2874.5 * GBT_COARSE_HZ / 1e6
    return Geometry(n_samples, n_channels, fch1_mhz, GBT_FOFF_HZ, GBT_TSAMP_S, 60000.0, "synthetic", nfpc)


def degrees_of_freedom(geometry: Geometry) -> int:
    """Count a sample's degrees of freedom: two complex polarizations in each spectrum that it sums."""
    return 4 * max(1, round(abs(geometry.foff_hz) * geometry.tsamp_s))


def radiometer_noise(shape: tuple[int, int], dof: float, rng: np.random.Generator) -> np.ndarray:
    """Draw float32 chi-squared noise of mean 1 and standard deviation `noise_std(dof)`."""
    return rng.standard_gamma(dof / 2, shape, dtype=np.float32) * np.float32(2 / dof)


def noise_std(dof: float) -> float:
    """Return the standard deviation of chi-squared noise of mean 1."""
    return (2 / dof) ** 0.5


def roll_off(n_channels: int, nfpc: int) -> np.ndarray:
    """Return the gain of each channel: 1 in the middle of a coarse channel, and half of that at its edges."""
    from_edge = 0.5 - np.abs((np.arange(n_channels) + 0.5) % nfpc / nfpc - 0.5)
    return (1 - 0.5 * np.exp(-((from_edge / 0.06) ** 2))).astype(np.float32)


def apply_filterbank(pixels: np.ndarray, nfpc: int) -> None:
    """Give flat pixels, signals and all, each coarse channel's roll-off and DC spike."""
    pixels *= roll_off(pixels.shape[1], nfpc)
    pixels[:, nfpc // 2 :: nfpc] *= DC_SPIKE_GAIN


def gbt_noise(geometry: Geometry, rng: np.random.Generator) -> np.ndarray:
    """Draw noise of mean 1 with the geometry's statistics, through a filterbank if it has `nfpc`."""
    pixels = radiometer_noise((geometry.n_samples, geometry.n_channels), degrees_of_freedom(geometry), rng)
    if geometry.nfpc:
        apply_filterbank(pixels, geometry.nfpc)
    return pixels
