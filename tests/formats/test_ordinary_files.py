"""One observation saved in every ordinary way gives the same hits through a sweep."""

import numpy as np
import pytest

from radioray.sweeping.driver import sweep
from radioray.synthesis.noise import degrees_of_freedom, gbt_geometry, noise_std, radiometer_noise
from radioray.synthesis.signals import Tone, add_tone
from tests.formats.made_files import BITSHUFFLE, write_fil, write_h5

GEOMETRY = gbt_geometry(8192)
TONES = [
    Tone(GEOMETRY.frequency_mhz(channel), drift, 8)
    for channel, drift in ((6000, 0), (4000, -2.1), (1500, 0.4))
]
AXES = {"fch1": GEOMETRY.fch1_mhz, "foff": GEOMETRY.foff_hz / 1e6, "tsamp": GEOMETRY.tsamp_s}
RISING = AXES | {"fch1": GEOMETRY.frequency_mhz(8191), "foff": -AXES["foff"]}


def polarization(seed):
    dof = degrees_of_freedom(GEOMETRY) / 2
    pixels = radiometer_noise((16, 8192), dof, np.random.default_rng(seed))
    for tone in TONES:
        add_tone(pixels, GEOMETRY, tone, noise_std(dof), snr=20)
    return pixels


def quantized(pixels, bits, signed=False):
    step = {2: 1.0, 4: 0.5, 8: 0.1, 16: 0.002}[bits] * pixels.std()
    counts = np.floor((pixels - pixels.mean()) / step).clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return (counts + (not signed) * 2 ** (bits - 1)).astype(f"{'i' if signed else 'u'}{max(bits // 8, 1)}")


XX, YY = polarization(1), polarization(2)
TOTAL, CROSS = (XX + YY)[:, None], polarization(3) - polarization(4)
FORMS = {
    "clean.fil": lambda path: write_fil(path, TOTAL, **AXES),
    "rising.fil": lambda path: write_fil(path, TOTAL[..., ::-1], **RISING),
    "a b [é]/clean.FIL": lambda path: write_fil(path, TOTAL, **AXES, refbeam=0, nfpc=0, observer="x"),
    "no_extension": lambda path: write_h5(path, TOTAL, BITSHUFFLE | {"chunks": (3, 1, 1000)}, **AXES),
    "tiny.h5": lambda path: write_h5(path, TOTAL.astype("f8") * 1e-10, {"compression": "gzip"}, **AXES),
    "huge.h5": lambda path: write_h5(path, TOTAL.astype("f8") * 1e18, source_name=b"bytes", **AXES),
    "beyond_float32.h5": lambda path: write_h5(path, TOTAL.astype("f8") * 1e60, **AXES),
    "xx_yy.fil": lambda path: write_fil(path, np.stack([XX, YY], 1), **AXES),
    "xx_yy_cross.h5": lambda path: write_h5(path, np.stack([XX, YY, CROSS, CROSS], 1), nifs=4, **AXES),
    "stokes.fil": lambda path: write_fil(path, np.stack([XX + YY, XX - YY, CROSS, CROSS], 1), **AXES),
} | {
    f"{bits}_{signed}.fil": lambda path, bits=bits, signed=signed: write_fil(
        path, quantized(TOTAL, bits, signed), bits, signed=bytes([signed]), **AXES
    )
    for bits in (2, 4, 8, 16)
    for signed in (False, True)
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    (folder / "a b [é]").mkdir()
    for name, write in FORMS.items():
        write(folder / name)
    return folder, sweep(
        [folder, folder / "clean.fil"], tmp_path_factory.mktemp("run"), detector="dedoppler", cpus=1
    )


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_injected_tones_and_no_more(run, name):
    folder, run = run
    hits = run.hits_of(folder / name).sort_by("frequency_mhz").to_pydict()
    assert hits["frequency_mhz"] == pytest.approx([tone.frequency_mhz for tone in TONES], abs=6e-6)
    assert hits["drift_hz_s"] == pytest.approx([tone.drift_hz_s for tone in TONES], abs=0.03)
    if not name.startswith(("2_", "4_")):  # Those clip the tones.
        assert hits["snr"] == pytest.approx([20 * 2**0.5] * 3, rel=0.12)
