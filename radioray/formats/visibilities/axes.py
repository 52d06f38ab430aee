"""The axes of visibilities: where spectral windows begin in frequency, and scans in time."""

from dataclasses import dataclass, field

import numpy as np

# Steps in frequency, or integration times, that differ by less than this share are the same.
SAME_WITHIN = 0.1
# Channels that all lie within this share of a channel of an even grid are described by that grid.
EVEN_WITHIN = 0.01
# A step in time of this many times the usual one has lost at least one sample.
GAP_STEPS = 1.5


@dataclass(frozen=True)
class FrequencyAxis:
    """The fields of `Geometry` that describe its channels."""

    n_channels: int
    fch1_mhz: float
    foff_hz: float
    window_starts: tuple[int, ...]
    channels_mhz: tuple[float, ...] = field(hash=False)


def frequency_axis(centres_hz: np.ndarray, windows: np.ndarray, first_width_hz: float) -> FrequencyAxis:
    """Describe channels from their centres, and the number of the spectral window that each is in."""
    steps_hz = np.diff(centres_hz)
    starts = np.flatnonzero((np.diff(windows) != 0) | _are_jumps(steps_hz)) + 1
    first_steps_hz = np.diff(np.split(centres_hz, starts)[0])
    foff_hz = (
        float(np.sort(first_steps_hz)[len(first_steps_hz) // 2]) if len(first_steps_hz) else first_width_hz
    )
    grid_hz = centres_hz[0] + foff_hz * np.arange(len(centres_hz))
    is_even = np.abs(centres_hz - grid_hz).max() <= EVEN_WITHIN * abs(foff_hz)
    listed_mhz = () if is_even else tuple((centres_hz / 1e6).tolist())
    return FrequencyAxis(
        len(centres_hz), float(centres_hz[0]) / 1e6, foff_hz, tuple(starts.tolist()), listed_mhz
    )


def scan_starts(times_s: np.ndarray, integrations_s: np.ndarray, labels: np.ndarray) -> tuple[int, ...]:
    """List the samples that follow a gap, a change of integration time, or a change in `labels`.

    `labels` is [kind, sample], and holds the numbers of sources and scans. A correlator may rest between
    integrations, so a gap is judged against the usual step.
    """
    steps = np.abs(np.diff(times_s)) / np.maximum(integrations_s[1:], integrations_s[:-1])
    usual = max(np.sort(steps)[(len(steps) - 1) // 2], 1) if len(steps) else 1
    changed = ~_are_alike(integrations_s[1:], integrations_s[:-1]) | np.diff(labels).any(axis=0)
    return tuple((np.flatnonzero(changed | (steps > GAP_STEPS * usual)) + 1).tolist())


def _are_jumps(steps_hz: np.ndarray) -> np.ndarray:
    """Tell which steps between channels are like neither of their neighbours, nor the usual step."""
    if not len(steps_hz):
        return np.zeros(0, bool)
    usual_hz = steps_hz[np.argsort(np.abs(steps_hz))[(len(steps_hz) - 1) // 2]]
    padded = np.pad(steps_hz, 1, constant_values=usual_hz)
    return ~(
        _are_alike(steps_hz, padded[:-2]) | _are_alike(steps_hz, padded[2:]) | _are_alike(steps_hz, usual_hz)
    )


def _are_alike(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.abs(values - others) <= SAME_WITHIN * np.abs(others)
