import subprocess
import sys

import numpy as np
import pytest

import radioray
from radioray.synthesis.noise import gbt_geometry
from radioray.synthesis.signals import Tone
from tests.detection.trials import scene


@pytest.mark.parametrize("ascending", [True, False])
def test_a_setigen_frame_and_its_blimpy_waterfall_give_the_injected_tone(tmp_path, ascending):
    import blimpy
    import setigen

    frame = setigen.Frame(fchans=1024, tchans=32, df=1.4, dt=1.43, fch1=6e9, ascending=ascending, seed=1)
    frame.add_noise(10, noise_type="chi2")
    path = setigen.constant_path(frame.get_frequency(300), 2.0)
    frame.add_signal(path, frame.get_intensity(50), setigen.gaussian_f_profile(5))
    frame.save_fil(str(tmp_path / "frame.fil"))
    for given in (frame, blimpy.Waterfall(str(tmp_path / "frame.fil"))):
        (hit,) = radioray.detect(given).to_pylist()
        assert hit["frequency_mhz"] * 1e6 == pytest.approx(frame.get_frequency(300), abs=0.5)
        assert hit["drift_hz_s"] == pytest.approx(2.0, abs=0.02)
        assert radioray.flag(given).shape == (32, 1024)


def test_a_drifting_tone_is_not_flagged():
    geometry = gbt_geometry(2**15)
    mask = radioray.flag(
        scene(geometry, np.random.default_rng(0), [Tone(geometry.frequency_mhz(9000), 3)], snr=1e3)
    )
    assert (mask.dtype, mask.shape, mask.sum()) == (bool, (16, 2**15), 0)


@pytest.mark.parametrize(
    ("settings", "message"), [({"max_drift": -1}, "max_drift"), ({"maxdrift": 1}, "max_drift")]
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(radioray.UsageError, match=message):
        radioray.detect(radioray.Spectrogram(np.ones((4, 64)), 1400, 1, 1), **settings)


def test_detect_and_flag_import_neither_ray_nor_an_extra():
    code = (
        "import sys, numpy, radioray\n"
        "data = numpy.random.default_rng(0).gamma(100, size=(16, 2048)); data[:, 700] += 100\n"
        "frame = radioray.Spectrogram(data, fch1_mhz=8419.3, foff_hz=-2.79, tsamp_s=18.25)\n"
        "assert len(radioray.detect(frame)) == 1; radioray.flag(frame)\n"
        "print(sorted({'ray', 'setigen', 'rockpool', 'tensorflow', 'torch', 'blimpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
