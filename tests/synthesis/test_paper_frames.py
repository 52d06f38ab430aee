import numpy as np
import pytest
import setigen

from radioray.synthesis import paper_frames
from radioray.synthesis.paper_frames import FCH1_MHZ, FOFF_HZ, TSAMP_S, FrameSet, gbt_noise_means


def setigen_frame(rng, lines):
    """The plain way. `lines` holds each signal's start, end, width in Hz and S/N in dB."""
    frame = setigen.Frame(
        fchans=1024, tchans=32, df=FOFF_HZ, dt=TSAMP_S, fch1=FCH1_MHZ * 1e6, ascending=True, seed=rng
    )
    frame.add_noise_from_obs()
    for start, end, width_hz, snr_db in lines:
        frame.add_signal(
            setigen.constant_path(
                frame.get_frequency(int(start)), frame.get_drift_rate(int(start), int(end))
            ),
            setigen.constant_t_profile(frame.get_intensity(10 ** (snr_db / 10))),
            setigen.gaussian_f_profile(width_hz),
        )
    return frame.data


@pytest.mark.parametrize("signals", [1, 2])
def test_frames_are_setigens_pixel_for_pixel(signals):
    frames = FrameSet(signals, "train", 3, gbt_noise_means())
    made = frames.make(np.arange(24))
    for index in made["index"]:
        ends = made["labels"][index].reshape(-1, 2).T
        lines = zip(*ends, made["width_hz"][index], (made["snr_db"][index], 25), strict=False)
        expected = setigen_frame(frames.generators(index)[0], lines)
        np.testing.assert_allclose(made["frame"][index], expected, rtol=2e-5)


def test_a_frame_depends_only_on_its_set_seed_and_index():
    def frame(split, seed, indices):
        return FrameSet(1, split, seed, gbt_noise_means()).make(np.array(indices))["frame"][-1]

    np.testing.assert_array_equal(frame("train", 0, [7]), frame("train", 0, [9, 2, 7]))
    for other in (frame("test", 0, [7]), frame("train", 1, [7]), frame("train", 0, [8])):
        assert abs(np.corrcoef(other.ravel(), frame("train", 0, [7]).ravel())[0, 1]) < 0.05


def test_the_signals_span_the_papers_ranges():
    made = FrameSet(2, "test", 0, np.ones(1)).make(np.arange(300))
    start, end, steady_start, steady_end = made["labels"].T
    assert np.unique(made["snr_db"], return_counts=True)[1].tolist() == [50] * 6
    assert np.abs(end - start).mean() == pytest.approx(1024 / 3, rel=0.15)
    assert (steady_start == steady_end).all()
    assert 1 <= made["width_hz"].min() < 2
    assert 29 < made["width_hz"].max() <= 30


def test_noise_means_leave_out_interference_and_missing_frames():
    levels = np.r_[np.linspace(4, 5, 60), 500, np.nan, 0]
    means = paper_frames.frame_means(np.tile(np.repeat(levels, 1024), (32, 1)))
    assert paper_frames.without_outliers(means) == pytest.approx(levels[:60])
