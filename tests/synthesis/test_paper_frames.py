import numpy as np
import pytest
import scipy.stats
import setigen

from radioray.synthesis import paper_frames
from radioray.synthesis.paper_frames import FCH1_MHZ, FOFF_HZ, TSAMP_S, FrameSet, gbt_noise_means


def setigen_frame(rng, lines):
    """Noise and signals the plain way. `lines` holds each signal's start, end, width in Hz and S/N in dB."""
    frame = setigen.Frame(
        fchans=1024, tchans=32, df=FOFF_HZ, dt=TSAMP_S, fch1=FCH1_MHZ * 1e6, ascending=True, seed=rng
    )
    noise = frame.add_noise_from_obs()
    for start, end, width_hz, snr_db in lines:
        frame.add_signal(
            setigen.constant_path(
                frame.get_frequency(int(start)), frame.get_drift_rate(int(start), int(end))
            ),
            setigen.constant_t_profile(frame.get_intensity(10 ** (snr_db / 10))),
            setigen.gaussian_f_profile(width_hz),
        )
    return noise, frame.data - noise


@pytest.mark.parametrize("signals", [1, 2])
def test_frames_have_setigens_signals_pixel_for_pixel_and_its_noise(signals, monkeypatch):
    frames = FrameSet(signals, "train", 3, gbt_noise_means())
    made = frames.make(np.arange(18))
    monkeypatch.setattr(paper_frames, "_add_line", lambda *_, **__: None)
    ours = frames.make(made["index"])["frame"]
    for index in made["index"]:
        ends = made["labels"][index].reshape(-1, 2).T
        lines = zip(*ends, made["width_hz"][index], (made["snr_db"][index], 25), strict=False)
        noise, lines = setigen_frame(frames.generators(index)[0], lines)
        np.testing.assert_allclose(made["frame"][index] - ours[index], lines, atol=1e-4 * noise.std())
        assert scipy.stats.ks_2samp(ours[index].ravel(), noise.ravel()).pvalue > 1e-4


def test_the_noise_is_white_and_chi_squared_far_into_its_tail():
    noise = FrameSet(1, "train", 0, np.array([8.0])).make(np.arange(0, 600, 6))["frame"]
    assert (noise > scipy.stats.chi2(8).isf(1e-4)).mean() == pytest.approx(1e-4, rel=0.2)
    assert abs(np.corrcoef(noise[:, 0::2].ravel(), noise[:, 1::2].ravel())[0, 1]) < 0.005
    assert abs(np.corrcoef(noise[..., 0::2].ravel(), noise[..., 1::2].ravel())[0, 1]) < 0.005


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
