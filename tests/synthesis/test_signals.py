import numpy as np
import pytest

from radioray.synthesis.noise import gbt_geometry
from radioray.synthesis.signals import Tone, add_tone, trace_tone

GEOMETRY = gbt_geometry(1024)


def test_a_trace_is_the_spectrum_of_a_chirp():
    n, per_sample, start, slope = 256, 400, 100.3, 2.6
    geometry = gbt_geometry(n, 4)
    spectra = np.arange(4 * per_sample * n) / n
    phase = start * spectra + slope * (spectra**2 / (2 * per_sample) - spectra / 2)
    power = np.abs(np.fft.fft(np.exp(2j * np.pi * phase).reshape(4, per_sample, n)) / n) ** 2
    pixels = np.zeros((4, n))
    trace_tone(Tone(geometry.frequency_mhz(start), slope * geometry.unit_drift_hz_s), geometry).add_to(pixels)
    np.testing.assert_allclose(pixels, power.mean(1), atol=1e-3)


@pytest.mark.parametrize(("drift_hz_s", "width_hz"), [(0, 0), (2, 30)])
def test_snr_is_that_of_the_matched_filter(drift_hz_s, width_hz):
    pixels = np.zeros((16, 1024))
    tone = Tone(GEOMETRY.frequency_mhz(500.4), drift_hz_s, width_hz)
    add_tone(pixels, GEOMETRY, tone, 0.1, snr=25)
    assert np.linalg.norm(pixels) / 0.1 == pytest.approx(25)


def test_strength_is_the_snr_of_a_tone_at_rest_in_one_channel():
    pixels = np.zeros((16, 1024))
    assert add_tone(pixels, GEOMETRY, Tone(GEOMETRY.frequency_mhz(500)), 1, strength=40) == pytest.approx(40)
