import numpy as np
import pytest

from radioray.errors import UsageError
from radioray.spectrogram import Spectrogram, as_spectrogram
from tests.formats.made_files import powers, write_fil, write_h5


def peak_mhz(frame):
    return frame.geometry.frequency_mhz(frame.data[0].argmax())


@pytest.mark.parametrize("ascending", [True, False])
def test_a_setigen_frame_and_its_waterfall_keep_a_tone_where_it_was_put(ascending):
    import setigen

    frame = setigen.Frame(fchans=256, tchans=4, fch1=6e9, ascending=ascending, mjd=59000.5)
    frame.add_signal(frame.get_frequency(40), 1, setigen.gaussian_f_profile(3))
    for view in map(as_spectrogram, (frame, frame.get_waterfall())):
        assert peak_mhz(view) == pytest.approx(frame.get_frequency(40) / 1e6, abs=1e-7)
        assert (view.tsamp_s, view.start_mjd) == pytest.approx((frame.dt, 59000.5), abs=1e-7)
    assert as_spectrogram(frame).data is frame.data


@pytest.mark.parametrize("write", [write_fil, write_h5])
@pytest.mark.parametrize("foff", [1e-3, -1e-3])
@pytest.mark.parametrize("whole", [True, False])
def test_a_waterfall_of_part_of_a_file_has_that_part_s_axes(tmp_path, write, foff, whole):
    import h5py
    from blimpy import Waterfall

    samples = powers((6, 1, 256))
    samples[:, 0, 100] = 1e4
    path = write(tmp_path / f"a.{'fil' if write is write_fil else 'h5'}", samples, foff=foff)
    if write is write_h5:
        with h5py.File(path, "r+") as file:
            file.attrs.update(CLASS="FILTERBANK", VERSION="1.0")
    tone_mhz = 8400 + 100 * foff
    part = {} if whole else {"f_start": tone_mhz - 0.02, "f_stop": tone_mhz + 0.03, "t_start": 2}
    view = as_spectrogram(Waterfall(str(path), **part))
    assert peak_mhz(view) == pytest.approx(tone_mhz, abs=1e-6)
    assert view.start_mjd == pytest.approx(60000.5 + (not whole) * 36.5 / 86400, abs=1e-8)


def test_a_waterfall_without_data_says_so(tmp_path):
    from blimpy import Waterfall

    with pytest.raises(UsageError, match="no data loaded"):
        as_spectrogram(Waterfall(str(write_fil(tmp_path / "a.fil", powers((2, 1, 8)))), load_data=False))


@pytest.mark.parametrize("changes", [{"data": np.ones(4)}, {"foff_hz": 0}, {"tsamp_s": np.nan}])
def test_impossible_axes_are_refused(changes):
    with pytest.raises(UsageError):
        Spectrogram(**{"data": np.ones((2, 4)), "fch1_mhz": 1, "foff_hz": 1, "tsamp_s": 1} | changes)
