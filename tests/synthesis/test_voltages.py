import numpy as np
import pytest

from radioray.synthesis.emitters import Emitter
from radioray.synthesis.voltages import record_voltages

N_SAMPLES = 1500


@pytest.mark.parametrize(("fwhm", "slope", "n_spectra"), [(0, 0, 1), (0, 0.03, 2), (4, 0, 1)])
def test_a_carrier_has_the_power_of_its_trace_on_average(fwhm, slope, n_spectra):
    emitter = Emitter(40.3 + slope * np.arange(N_SAMPLES + 1), fwhm, 300.0, np.ones(N_SAMPLES))
    pixels = record_voltages([emitter], (N_SAMPLES, 128), n_spectra, np.random.default_rng(0))
    trace = emitter.trace(128)
    values = (np.take_along_axis(pixels, trace.channels, 1) - 1) * n_spectra**0.5
    assert np.sum(values * trace.power) / trace.snr == pytest.approx(300, rel=0.1)


def test_a_carrier_beats_with_the_noise():
    emitter = Emitter(np.full(N_SAMPLES + 1, 40.0), 0.0, 12 * N_SAMPLES**0.5, np.ones(N_SAMPLES))
    pixels = record_voltages([emitter], (N_SAMPLES, 128), 1, np.random.default_rng(1))
    assert pixels[:, 40].std() == pytest.approx(np.sqrt(1 + 2 * 12), rel=0.08)
    assert pixels[:, 80:].std() == pytest.approx(1, rel=0.03)
