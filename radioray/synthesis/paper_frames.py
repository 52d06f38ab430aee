"""Frames of Brzycki et al., "Narrow-band Signal Localization for SETI on Noisy Synthetic Spectrogram Data".

They have setigen's noise means, noise law and line profile. The speed comes from building no `Frame`, which
would sigma-clip its pixels, from evaluating the profile only near the line, and from a quicker draw of noise.
"""

import warnings
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

import numpy as np

from radioray.spectrogram import Spectrogram

# blimpy, which setigen imports, would warn every user that it still uses pkg_resources.
with warnings.catch_warnings(action="ignore", category=UserWarning):
    import setigen

N_SAMPLES, N_CHANNELS = 32, 1024
FCH1_MHZ, FOFF_HZ, TSAMP_S = 6095.214842353016, 1.3969838619232178, 1.4316557653333333
DEGREES_OF_FREEDOM = 8
LEVELS_DB = np.array([0, 5, 10, 15, 20, 25])
STEADY_DB = 25
WIDTHS_HZ = 1.0, 30.0
# Seven deviations of the widest profile, past which the brightest signal is below float32's resolution.
REACH_CHANNELS = 64

Split = Literal["train", "test"]


@dataclass(frozen=True)
class Line:
    """A signal at channel `start` in the first sample, which would reach `end` 32 samples later."""

    start: int
    end: int
    width_hz: float
    snr_db: int


@dataclass(frozen=True, eq=False)
class FrameSet:
    """An endless series of frames with one or two signals. A frame depends on these fields and its index."""

    signals: int
    split: Split
    seed: int
    noise_means: np.ndarray

    def make(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """Make `frame` [n, time, channel], and `labels`: the start and end channel of each signal in turn."""
        frames = np.empty((len(indices), N_SAMPLES, N_CHANNELS), np.float32)
        lines = [self._paint(frame, int(index)) for frame, index in zip(frames, indices, strict=True)]
        return {
            "index": np.asarray(indices, np.int64),
            "snr_db": level_db(indices),
            "width_hz": np.array([[line.width_hz for line in row] for row in lines]),
            "labels": np.array(
                [[(line.start, line.end) for line in row] for row in lines], np.float32
            ).reshape(len(indices), -1),
            "frame": frames,
        }

    def generators(self, index: int) -> list[np.random.Generator]:
        """Seed one generator for a frame's noise and one for its signals."""
        return np.random.default_rng([self.seed, self.signals, self.split == "test", index]).spawn(2)

    def _paint(self, frame: np.ndarray, index: int) -> list[Line]:
        noise_rng, signal_rng = self.generators(index)
        mean = noise_rng.choice(self.noise_means)
        frame[:] = _chi_squared(noise_rng, frame.shape) * np.float32(mean / DEGREES_OF_FREEDOM)
        lines = _draw_lines(signal_rng, int(level_db(index)))[: self.signals]
        for line in lines:
            _add_line(frame, line, noise_std=mean * np.sqrt(2 / DEGREES_OF_FREEDOM))
        return lines


def level_db(index: np.ndarray | int) -> np.ndarray:
    """Return the S/N of a frame's drifting signal. The levels take turns, so every set is balanced."""
    return LEVELS_DB[np.asarray(index) % len(LEVELS_DB)]


def frame_spectrogram(frame: np.ndarray) -> Spectrogram:
    return Spectrogram(frame, FCH1_MHZ, FOFF_HZ, TSAMP_S)


def gbt_noise_means() -> np.ndarray:
    """Load the paper's own noise means: those of 126,419 frames of Sgr B2, which setigen ships."""
    with (files("setigen") / "assets" / "sample_noise_params.npy").open("rb") as table:
        return np.load(table)[:, 0].copy()


def frame_means(pixels: np.ndarray) -> np.ndarray:
    """Average each 1024-channel frame of [time, channel] pixels; a narrower band is one frame."""
    n_frames = max(pixels.shape[1] // N_CHANNELS, 1)
    spectrum = pixels[:, : n_frames * N_CHANNELS].mean(axis=0, dtype=np.float64)
    return spectrum.reshape(n_frames, -1).mean(axis=1)


def without_outliers(means: np.ndarray) -> np.ndarray:
    """Clip at 5σ as the paper does, to drop the frames that hold a DC spike or bright interference."""
    means = means[np.isfinite(means) & (means > 0)]
    while means.size and not (kept := np.abs(means - np.median(means)) <= 5 * means.std()).all():
        means = means[kept]
    return means


def _chi_squared(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Draw χ² with k degrees of freedom, which is exactly −2 ln of a product of k/2 uniform numbers."""
    bits = rng.bit_generator.random_raw(np.prod(shape) * DEGREES_OF_FREEDOM // 4).view(np.int32)
    uniform = (np.abs(bits.astype(np.float32)) + 0.5) * np.float32(2**-31)
    return -2 * np.log(uniform.reshape(-1, *shape).prod(axis=0))


def _draw_lines(rng: np.random.Generator, snr_db: int) -> list[Line]:
    start, end, steady = rng.integers(N_CHANNELS, size=3).tolist()
    width_hz, steady_width_hz = rng.uniform(*WIDTHS_HZ, size=2).tolist()
    return [Line(start, end, width_hz, snr_db), Line(steady, steady, steady_width_hz, STEADY_DB)]


def _add_line(frame: np.ndarray, line: Line, noise_std: float) -> None:
    samples = np.arange(N_SAMPLES)[:, None]
    centres = line.start + (line.end - line.start) * samples / N_SAMPLES
    first = np.clip(centres.astype(int) - REACH_CHANNELS, 0, N_CHANNELS - 2 * REACH_CHANNELS)
    channels = first + np.arange(2 * REACH_CHANNELS)
    profile = setigen.gaussian_f_profile(line.width_hz)(channels * FOFF_HZ, centres * FOFF_HZ)
    frame[samples, channels] += 10 ** (line.snr_db / 10) * noise_std / np.sqrt(N_SAMPLES) * profile
