"""The shipped flagger on channels too wide to pool."""

import subprocess
import sys

import numpy as np
import pytest

import radioray
from radioray.errors import UsageError
from radioray.flagging.compact.flagger import CompactFlagger
from radioray.flagging.metrics import Tally
from radioray.formats.reader import open_observation
from radioray.models import stored_model
from radioray.storage.model_folder import StoredModel
from radioray.synthesis import hera
from radioray.synthesis.noise import radiometer_noise, roll_off

PARKES_QUIET = slice(0, 380)
PARKES_INTERFERENCE = [788, 777, 771, 780, 779, 789, 778, 544]


def flag(pixels, foff_hz=1e5, **settings):
    return radioray.flag(radioray.Spectrogram(pixels, 150.0, foff_hz, 1.0), **settings)


def gaussian(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def visibilities(shape):
    return gaussian(shape) + 1j * gaussian(shape, seed=1)


@pytest.fixture
def scene():
    """Powers with a station, a burst and a patch that dips, all at 8 σ; and their mask."""
    truth = np.zeros((200, 300), np.int8)
    truth[:, 70:72], truth[120], truth[30:40, 200:210] = 1, 1, -1
    return 100 + gaussian(truth.shape) + 8 * truth, truth != 0


def assert_finds(mask, truth, where=slice(None)):
    tally = Tally.of(mask[where], truth[where])
    assert tally.recall > 0.97
    assert tally.false_flag_rate < 1e-3


def test_unseen_hera_simulations_are_flagged_well():
    baselines = [baseline for index in (0, 3) for baseline in hera.simulate(99, index, n_baselines=4)]
    for tier, least_f1 in (("benchmark", 0.98), ("faint", 0.80)):
        for form in (np.asarray, np.abs):
            tally = sum(Tally.of(flag(form(b.visibilities(tier))), b.kinds) for b in baselines)
            assert tally.f1 > least_f1
            assert tally.recall_by_kind(hera.KINDS)["impulse"] > 0.9


def test_the_parkes_interference_is_flagged_and_its_quiet_channels_are_not(real_data):
    with open_observation(real_data / "parkes_8bit_1.fil") as observation:
        frame = observation.spectrogram()
    mask = radioray.flag(frame)
    assert mask[:, PARKES_INTERFERENCE].mean(axis=0).min() > 0.03
    assert mask[:, PARKES_INTERFERENCE][frame.data[:, PARKES_INTERFERENCE] == 255].mean() > 0.85
    assert mask[:, PARKES_QUIET].mean() < 1e-3


@pytest.mark.parametrize("name", ["parkes_1bit.fil", "parkes_2bit.fil"])
def test_real_coarse_samples_are_not_taken_for_interference(real_data, name):
    with open_observation(real_data / name) as observation:
        assert radioray.flag(observation.spectrogram())[:, PARKES_QUIET].mean() < 3e-3


NOISES = {
    "gaussian": lambda shape: 50 + gaussian(shape),
    "zero mean": gaussian,
    "complex": visibilities,
    "rayleigh": lambda shape: np.abs(visibilities(shape)),
    "exponential": lambda shape: np.abs(visibilities(shape)) ** 2,
    "1 bit": lambda shape: gaussian(shape) > 0,
    "2 bits": lambda shape: np.clip(np.floor(gaussian(shape) + 2), 0, 3),
    "8 bits, under a step": lambda shape: np.rint(20 + 0.25 * gaussian(shape)).astype(np.uint8),
    "constant": np.ones,
    "zero": np.zeros,
}


@pytest.mark.parametrize(
    "shape", [(512, 512), (16, 8000), (2, 40_000), (1, 40_000), (20_000, 4), (20_000, 1)]
)
@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_not_flagged(noise, shape):
    assert flag(NOISES[noise](shape)).mean() < 1e-3


@pytest.mark.parametrize("noise", sorted(set(NOISES) - {"complex"}))
def test_noise_in_narrow_channels_is_not_flagged(noise):
    assert flag(NOISES[noise]((16, 2**18)), foff_hz=2.8).mean() < 1e-3


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 1), (3, 3), (513, 1), (5, 1025), (545, 17)])
def test_any_shape_gets_a_mask(shape):
    mask = flag(50 + gaussian(shape))
    assert mask.shape == shape
    assert mask.mean() < 0.02


def test_a_bright_burst_is_flagged_in_a_few_channels():
    pixels = 50 + gaussian((300, 4))
    pixels[100] += 20
    assert np.flatnonzero(flag(pixels).all(axis=1)).tolist() == [100]


def test_a_smooth_sky_and_bandpasses_are_not_flagged():
    samples, channels = np.ogrid[:279, :2048]
    rng = np.random.default_rng(2)
    band = np.exp(-(((channels - 900) / 700) ** 4)) * (1 + 0.1 * np.sin(channels / 9))
    fringes = 30 * np.exp(2j * np.pi * (samples / 150 + channels / 90)) * (1 + 0.5 * np.cos(samples / 60))
    noise = radiometer_noise((279, 2048), 12_000, rng)
    assert flag((fringes + visibilities(noise.shape)) * band).mean() < 1e-3
    assert flag(noise * band * (1 + 0.2 * np.sin(samples / 70))).mean() < 1e-3
    assert flag(noise * roll_off(2048, 1024)).mean() < 1e-3
    assert flag(noise * np.tile([0.5, 0.9, 1, 1, 1.3, 1, 1, 0.9], 256)).mean() < 1e-3
    assert flag(noise * rng.normal(1, 0.05, 2048)).mean() < 1e-3
    assert flag(noise * rng.normal(1, 0.05, (279, 1))).mean() < 5e-3


@pytest.mark.parametrize("scale", [1e-12, 1, 1e16])
def test_interference_is_found_at_any_scale(scene, scale):
    pixels, truth = scene
    assert_finds(flag(pixels * np.float32(scale)), truth)
    assert_finds(flag((pixels + 1j * gaussian(pixels.shape, 1)) * np.float32(scale)), truth)


def test_the_channels_order_makes_no_difference(scene):
    pixels, _ = scene
    assert np.mean(flag(pixels) != flag(pixels[:, ::-1], foff_hz=-1e5)[:, ::-1]) < 2e-4


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_missing_pixels_stay_flagged_and_disturb_nothing(scene, value):
    pixels, truth = scene
    missing = np.random.default_rng(3).random(pixels.shape) < 0.05
    missing[60:90], missing[:, 100:140], missing[:, 68] = True, True, True
    mask = flag(np.where(missing, value, pixels))
    assert mask[missing].all()
    assert_finds(mask, truth, ~missing)


def test_a_wholly_flagged_baseline_stays_so():
    assert flag(np.full((40, 50), np.nan, np.complex64)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_zeroed_bands_and_dropped_rows_are_not_flagged_and_disturb_nothing(scene, dtype):
    pixels, truth = scene
    zeroed = np.zeros(pixels.shape, bool)
    zeroed[[5, 60, 61, 62]], zeroed[:, 100:140], zeroed[:, 250] = True, True, True
    mask = flag(np.where(zeroed, 0, 2 * pixels).astype(dtype))
    assert not mask[zeroed].any()
    assert_finds(mask, truth, ~zeroed)


def test_the_brightest_pixel_is_flagged_alone():
    pixels = 1 + gaussian((64, 128)) / 100
    pixels[20, 30] = np.finfo(np.float32).max
    assert np.argwhere(flag(pixels)).tolist() == [[20, 30]]


def test_interference_is_found_across_the_edges_of_tiles():
    truth = np.zeros((1030, 1100), bool)
    truth[:, 1023:1025], truth[511:513], truth[1020:1028, 500:505] = True, True, True
    assert_finds(flag(100 + gaussian(truth.shape) + 8 * truth), truth)


def test_visibilities_in_narrow_channels_are_not_pooled():
    pixels = visibilities((64, 3000))
    pixels[:, 2500] += 10
    assert np.flatnonzero(flag(pixels, foff_hz=700.0).mean(axis=0) > 0.5).tolist() == [2500]


def test_a_torch_device_gives_the_same_flags(scene):
    pixels, _ = scene
    assert np.mean(flag(pixels, device="cpu:0") != flag(pixels)) < 2e-4


def test_flagging_imports_neither_torch_nor_rockpool():
    code = (
        "import sys, numpy, radioray; radioray.flag(radioray.Spectrogram(numpy.eye(9), 1.0, 1e5, 1.0));"
        "sys.exit(bool({'torch', 'rockpool'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("tensors", "config"),
    [
        ({"power.w_pixel": np.zeros((24, 8), np.float32)}, {}),
        ({"reservoir.w_rec": np.ones((16, 16), np.float32)}, {}),
        ({"pooled.b_out": np.array([np.nan], np.float32)}, {}),
        ({}, {"threshold": 1}),
        ({}, {"features_version": 0}),
        ({}, {"features_version": 1}),
    ],
)
def test_a_model_that_does_not_fit_is_refused(tensors, config):
    model = stored_model("lsm")
    with pytest.raises(UsageError, match="model"):
        CompactFlagger(StoredModel(model.kind, model.config | config, model.tensors | tensors))


def test_a_model_of_the_first_features_runs_with_no_weight_on_the_later_ones(scene):
    model = stored_model("lsm")
    first = {name: tensor[:, :28] for name, tensor in model.tensors.items() if name.endswith("w_context")}
    zeroed = {name: np.pad(tensor, ((0, 0), (0, 3))) for name, tensor in first.items()}
    old = CompactFlagger(
        StoredModel(model.kind, model.config | {"features_version": 1}, model.tensors | first)
    )
    same = CompactFlagger(StoredModel(model.kind, model.config, model.tensors | zeroed))
    np.testing.assert_array_equal(old.scores(scene[0]), same.scores(scene[0]))


@pytest.mark.parametrize(
    "noise", [lambda shape: 50 + gaussian(shape), lambda shape: visibilities(shape) / 2**0.5]
)
def test_lone_pixels_at_seven_sigma_are_flagged(noise):
    truth = np.random.default_rng(4).random((256, 512)) < 1e-3
    assert flag(noise(truth.shape) + 7 * truth)[truth].mean() > 0.9
