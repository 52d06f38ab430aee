"""What is flagged whatever the readout says, and what is kept because it is sky."""

import numpy as np
import pytest

import radioray
from radioray.flagging.compact.flagger import CompactFlagger
from radioray.flagging.plain.pulses import DISPERSION_S_MHZ2
from radioray.models import stored_model
from radioray.storage.model_folder import StoredModel
from radioray.synthesis.noise import GBT_COARSE_HZ, apply_filterbank, radiometer_noise

LEVELS_SIGMA = (3, 10, 30, 100, 1e3, 1e5, 1e8, 1e20, 1e37)


def flag(pixels, **axes):
    return radioray.flag(radioray.Spectrogram(pixels, 1400.0, 1e5, 5.0, **axes))


def complex_noise(shape, rng):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def source(shape, rng, brightness):
    """A fringe whose rate grows with frequency."""
    samples, channels = np.indices(shape)
    rate, delay = rng.uniform(-0.3, 0.3, 2)
    return brightness * np.exp(
        2j * np.pi * (rate * samples * (1 + channels / 1e4) + delay * channels + rng.random())
    )


BACKGROUNDS = {
    "cross": lambda shape, rng: complex_noise(shape, rng) + 3,
    "fringe": lambda shape, rng: complex_noise(shape, rng) + source(shape, rng, 6),
    "auto": lambda shape, rng: 300 + rng.normal(size=shape) + 20 * np.sin(np.arange(shape[1]) / 80),
    "amplitude": lambda shape, rng: np.abs(complex_noise(shape, rng) + 2),
}


def random_region(shape, rng):
    """From one pixel to a third of the band for all the time, or all the band for a third of the time."""
    samples, channels = (
        rng.choice([1, max(shape[0] // 3, 1), shape[0]]),
        rng.choice([1, 4, 12, 30, shape[1] // 3]),
    )
    if shape[0] >= 30 and rng.random() < 0.2:
        samples, channels = rng.choice([1, 7, shape[0] // 3]), shape[1]
    margin = min(20, shape[1] - channels) // 2
    first, lowest = (
        rng.integers(shape[0] - samples + 1),
        rng.integers(margin, shape[1] - channels - margin + 1),
    )
    mask = np.zeros(shape, bool)
    mask[first : first + samples, lowest : lowest + channels] = True
    return mask


@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize(("n_samples", "n_draws"), [(1, 6), (2, 6), (5, 4), (40, 6), (150, 2), (2100, 1)])
def test_brighter_is_never_less_flagged(background, n_samples, n_draws):
    rng = np.random.default_rng([n_samples, len(background)])
    shape = n_samples, 96 if n_samples > 1000 else 240
    for _ in range(n_draws):
        quiet, truth = BACKGROUNDS[background](shape, rng), random_region(shape, rng)
        pattern = complex_noise(shape, rng) if rng.random() < 0.5 else np.exp(2j * np.pi * rng.random())
        added = truth * (pattern if np.iscomplexobj(quiet) else np.abs(pattern))
        masks = [flag(quiet + level * added) for level in LEVELS_SIGMA]
        recalls = np.array([mask[truth].mean() for mask in masks])
        # A few pixels lie at the threshold, and the noise decides them.
        assert (recalls > np.maximum.accumulate(recalls) - 0.05).all()
        assert recalls[LEVELS_SIGMA.index(1e3) :].min() > 0.99
        assert masks[-1][~truth].mean() < 0.02


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_a_readout_that_flags_nothing_cannot_undo_the_plain_tests(background):
    model, rng = stored_model("lsm"), np.random.default_rng(1)
    deaf = {name: np.float32([-1e3]) for name in model.tensors if name.endswith("b_out")}
    flagger = CompactFlagger(StoredModel(model.kind, model.config, model.tensors | deaf))
    truth = np.zeros((100, 400), bool)
    truth[:, 30], truth[20:90, 100:190], truth[:, 300:325], truth[7], truth[50, 250] = [True] * 5
    mask = flagger.scores(BACKGROUNDS[background](truth.shape, rng) + 80 * truth) > 0.5
    assert mask[truth].mean() > 0.99
    assert mask[~truth].mean() < 1e-3


def faint_marks(shape):
    truth = np.zeros(shape, bool)
    truth[:, 70], truth[shape[0] // 5], truth[10:13, 150:170] = True, True, True
    return truth


@pytest.mark.parametrize("brightness", [2, 15, 200])
@pytest.mark.parametrize("n_sources", [1, 3])
def test_fringes_are_followed(n_sources, brightness):
    rng, shape = np.random.default_rng([n_sources, brightness]), (100, 300)
    pixels = complex_noise(shape, rng) + sum(source(shape, rng, brightness) for _ in range(n_sources))
    pixels[rng.random(shape) < 0.03] = np.nan
    known, truth = np.isfinite(pixels), faint_marks(shape)
    assert flag(pixels)[known].mean() < 3e-3
    mask = flag(pixels + 12 * truth)
    assert mask[truth].mean() > 0.9
    assert mask[known & ~truth].mean() < 0.01


@pytest.mark.parametrize("brightness", [6, 40, 500])
@pytest.mark.parametrize("samples", [5, 14])
def test_a_transit_is_sky_and_a_switched_transmitter_is_not(samples, brightness):
    rng, offsets = np.random.default_rng(samples), np.arange(160)[:, None] - 90 + np.zeros(200)
    beam, is_on = np.exp(-0.5 * (offsets / samples) ** 2), np.abs(offsets) < samples
    for noise, unit in (
        (complex_noise(beam.shape, rng), np.exp(0.7j)),
        (2000 + rng.normal(size=beam.shape), 1),
    ):
        assert flag(noise + brightness * unit * beam).mean() < 0.01
        assert flag(noise + brightness * unit * is_on)[is_on].mean() > 0.95


def test_a_phase_that_jumps_about_does_not_hide_interference():
    rng, truth = np.random.default_rng(2), faint_marks((60, 200))
    phases = np.exp(2j * np.pi * rng.random(truth.shape))
    mask = flag((100 + 8 * truth + complex_noise(truth.shape, rng)) * phases)
    assert mask[truth].mean() > 0.95
    assert mask[~truth].mean() < 3e-3


@pytest.mark.parametrize("region", [np.s_[40:41], np.s_[30:55], np.s_[70:], np.s_[20:35, 70:180]])
@pytest.mark.parametrize("gain", [0, 0.02])
def test_dropouts_and_zeros_in_visibilities_are_flagged(region, gain):
    pixels, truth = complex_noise((100, 256), np.random.default_rng(3)), np.zeros((100, 256), bool)
    pixels[region] *= gain
    truth[region] = True
    mask = flag(pixels)
    assert mask[truth].mean() > 0.99
    assert mask[~truth].mean() < 3e-3


def test_scans_and_windows_are_flagged_each_on_its_own():
    rng, scan_starts, window_starts = np.random.default_rng(4), (1, 30, 34, 70), (40, 55, 130)
    scans, windows = (
        np.searchsorted(scan_starts, np.arange(90), "right"),
        np.searchsorted(window_starts, np.arange(200), "right"),
    )
    sky, noise = np.array([50, 2, 80j, 2, -9])[scans, None], np.array([3, 1, 1, 2, 1])[scans, None]
    pixels = (sky + noise * complex_noise((90, 200), rng)) * np.array([1, 7j, 0.5, -3])[windows]
    pixels[:, 100] += 300
    mask = flag(pixels, scan_starts=scan_starts, window_starts=window_starts)
    assert mask[:, 100].all()
    assert np.delete(mask, 100, axis=1).mean() < 3e-3


@pytest.mark.parametrize(
    ("dm", "width", "peak_sigma", "foff_mhz"),
    [(50, 1, 8, -1), (400, 2, 6, -1), (900, 6, 40, 1), (2500, 3, 1e3, -1)],
)
def test_a_dispersed_pulse_keeps_its_signal_and_a_burst_beside_it_is_flagged(dm, width, peak_sigma, foff_mhz):
    frequencies_mhz = 1350 + foff_mhz * (np.arange(300) - 150)
    delays = DISPERSION_S_MHZ2 * dm * (frequencies_mhz**-2.0 - 1500**-2.0) / 2e-3
    pulse = np.exp(-0.5 * ((np.arange(1700)[:, None] - 300 - delays) / width) ** 2)
    pixels = 100 + np.random.default_rng(dm).normal(size=pulse.shape) + peak_sigma * pulse
    pixels[[200, 420]] += 10
    pixels[:, 77] += 20
    mask = radioray.flag(radioray.Spectrogram(pixels, frequencies_mhz[0], foff_mhz * 1e6, 2e-3))
    assert (pulse * ~mask).sum() > 0.95 * pulse.sum()
    assert mask[[200, 420]].mean() > 0.95
    assert mask[:, 77].mean() > 0.95


def test_a_sweep_upwards_is_no_pulse():
    truth = np.abs(np.arange(500)[:, None] - 100 - np.arange(300)) < 2
    pixels = 100 + np.random.default_rng(5).normal(size=truth.shape) + 10 * truth
    assert radioray.flag(radioray.Spectrogram(pixels, 1200.0, 1e6, 2e-3))[truth].mean() > 0.95


@pytest.mark.parametrize("is_flipped", [False, True])
def test_the_gbts_roll_off_and_dc_spikes_are_not_flagged(is_flipped):
    pixels = radiometer_noise((279, 4096), 12_288, np.random.default_rng(6))
    apply_filterbank(pixels, 1024)
    pixels[100, 512] *= 2
    order = slice(None, None, -1 if is_flipped else 1)
    mask = radioray.flag(radioray.Spectrogram(pixels[:, order], 1500.0, -GBT_COARSE_HZ / 1024, 1.074))[
        :, order
    ]
    assert mask.mean() < 1e-4
    assert mask[100, 512]
