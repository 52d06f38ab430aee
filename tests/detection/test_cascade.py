"""The default detector finds what was injected, once, and nothing else."""

from dataclasses import replace

import numpy as np
import pytest

import radioray
from radioray.detection.layout import TILE_CHANNELS
from radioray.formats.reader import open_observation
from radioray.synthesis import artefacts
from radioray.synthesis.emitters import FAMILIES, Emitter
from radioray.synthesis.noise import gbt_geometry, gbt_noise, noise_std, radiometer_noise
from radioray.synthesis.signals import Tone, add_tone
from tests.detection import trials
from tests.detection.trials import assert_found_once, frame_of, matches, scene, spaced_tones


@pytest.fixture
def rng():
    return np.random.default_rng(404)


def read(path):
    with open_observation(str(path)) as observation:
        return observation.spectrogram()


@pytest.mark.parametrize(
    ("name", "frequency_mhz"), [("carrier", 8419.297028), ("lower_a", 8419.274693), ("lower_b", 8419.274374)]
)
def test_voyager_is_the_strongest_hit(real_data, name, frequency_mhz):
    hits = radioray.detect(read(real_data / f"voyager_{name}.fil"))
    strongest = hits.sort_by("snr").to_pylist()[-1]
    assert strongest["frequency_mhz"] == pytest.approx(frequency_mhz, abs=2 * 2.8e-6)
    assert strongest["drift_hz_s"] == pytest.approx(-0.378, abs=0.02)
    assert strongest["kind"] == "drifting"


def test_real_noise_gives_no_hit_until_a_tone_is_added(real_data):
    frame = read(real_data / "gbt_noise.fil")
    assert len(radioray.detect(frame, max_drift=32)) == 0
    tone = Tone(frame.geometry.frequency_mhz(500), 2.0)
    add_tone(frame.data, frame.geometry, tone, frame.data.std(), snr=15)
    assert_found_once(radioray.detect(frame, max_drift=32), [tone], frame.geometry)


@pytest.mark.parametrize("dof", [2, 8, 204])
def test_noise_with_long_tails_gives_no_hit(rng, dof):
    assert len(radioray.detect(frame_of(radiometer_noise((16, 2**20), dof, rng), gbt_geometry(2**20)))) == 0


def test_noise_whose_channels_are_correlated_gives_no_hit(rng):
    voltages = rng.normal(size=(16, 4, 2**17)) * np.hanning(2**17)
    pixels = (np.abs(np.fft.rfft(voltages)[..., 1:]) ** 2).sum(1)
    assert len(radioray.detect(frame_of(pixels, gbt_geometry(2**16)))) == 0


def test_clear_tones_among_roll_offs_and_spikes_are_found_with_their_kind(rng):
    geometry = gbt_geometry(2**20, nfpc=2**18)
    drifts = rng.uniform(0.02, 3.9, 400) * rng.choice([-1, 0, 1], 400)
    tones = spaced_tones(geometry, rng, drifts, spacing=2**20 // 400)
    hits = radioray.detect(scene(geometry, rng, tones, snr=rng.uniform(15, 200, 400)))
    assert_found_once(hits, tones, geometry)
    assert np.mean(np.array(hits["kind"]) == np.where(drifts == 0, "steady", "drifting")) >= 0.99


def test_half_of_the_ladder_is_found_at_strength_26(rng):
    found, other = trials.ladder(26, 1024, rng)
    assert found >= 0.5
    assert other <= 1


def test_a_faint_drifter_survives_crossing_a_bright_tone(rng):
    drifters, steady, other = trials.crowd(100, rng)
    assert (drifters >= 0.95, steady, other) == (True, 1, 0)


@pytest.mark.parametrize("snr", [12, 1e3, 1e6])
@pytest.mark.parametrize("width_hz", [0, 20])
def test_one_signal_is_one_hit_at_any_brightness(rng, snr, width_hz):
    geometry = gbt_geometry(2**17)
    tones = spaced_tones(geometry, rng, rng.uniform(-4, 4, 32) * rng.choice([0, 0.02, 1], 32), width_hz, 4096)
    assert_found_once(radioray.detect(scene(geometry, rng, tones, snr=snr)), tones, geometry)


@pytest.mark.parametrize("drift_hz_s", [0, 0.3, 3.9])
@pytest.mark.parametrize("width_hz", [12, 100])
def test_snr_and_width_are_those_injected(rng, drift_hz_s, width_hz):
    snr, width = trials.estimates(40, drift_hz_s, width_hz, 32, rng)
    assert snr == pytest.approx(1, abs=0.1)
    assert width == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(("snr_db", "n_signals", "channels"), [(10, 1, 0.65), (20, 1, 0.1), (10, 2, 1)])
def test_the_cnn_papers_signals_are_placed_to_a_fraction_of_a_channel(rng, snr_db, n_signals, channels):
    errors = [trials.paper_errors(snr_db, n_signals, rng) for _ in range(60)]
    assert np.median(errors, 0).max() <= channels


def test_tones_on_the_edge_between_two_tiles_are_one_hit_each(rng):
    geometry = gbt_geometry(8 * TILE_CHANNELS)
    drifts = [0, 0, 0.3, -0.3, 3.9, -3.9, 0]
    middles = TILE_CHANNELS * np.arange(1, 8) - [0.5, 0, 0.5, 0, 0.5, 100, 1]
    tones = [
        Tone(geometry.frequency_mhz(c) - d * 7.5 * geometry.tsamp_s / 1e6, d)
        for c, d in zip(middles, drifts, strict=True)
    ]
    assert_found_once(radioray.detect(scene(geometry, rng, tones, snr=15)), tones, geometry)


def test_a_tone_beyond_the_drift_range_gives_no_hit(rng):
    geometry = gbt_geometry(4096)
    tones = spaced_tones(geometry, rng, [0.4, 2.0])
    assert_found_once(radioray.detect(scene(geometry, rng, tones, snr=500), max_drift=1), tones[:1], geometry)


def test_min_snr_replaces_the_threshold(rng):
    geometry = gbt_geometry(2**16)
    tones = spaced_tones(geometry, rng, np.full(32, 0.1))
    frame = scene(geometry, rng, tones, snr=np.tile([6.5, 30], 16))
    assert_found_once(radioray.detect(frame, min_snr=20), tones[1::2], geometry)
    assert matches(radioray.detect(frame, min_snr=5), tones[::2], geometry).any(1).sum() >= 12


def emitted(emitters, rng):
    geometry = gbt_geometry(4096)
    pixels = gbt_noise(geometry, rng)
    for emitter in emitters:
        emitter.trace(4096).scaled(noise_std(204)).add_to(pixels)
    return radioray.detect(frame_of(pixels, geometry))


LINE = Emitter(2000.3 + 1.7 * np.arange(17), 0.0, 200.0, np.ones(16))


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"envelope": np.arange(16) % 4 // 2}, "intermittent"),
        ({"fwhm": 50.0}, "broad"),
        ({"fwhm": 3.0}, "drifting"),
    ],
)
def test_kinds_are_told_apart(rng, changes, kind):
    assert emitted([replace(LINE, **changes)], rng)["kind"].to_pylist() == [kind]


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"keyed"}))
def test_each_strong_line_of_a_family_is_one_hit(rng, family):
    groups = [FAMILIES[family](rng, LINE) for _ in range(20)]
    assert sum(len(emitted(group, rng)) == len(group) for group in groups) >= 17


def test_a_strong_signal_of_a_shape_that_the_cnn_never_saw_is_kept(rng):
    assert all(len(emitted(FAMILIES["keyed"](rng, LINE), rng)) for _ in range(50))


@pytest.mark.parametrize("add", [artefacts.add_hot_pixels, artefacts.add_bursts])
def test_the_cnn_drops_most_of_the_artefacts_that_fit_as_tracks(rng, add):
    geometry, counts = gbt_geometry(2**15), np.zeros(2)
    for _ in range(60):
        pixels = gbt_noise(geometry, rng)
        add(pixels, noise_std(204), rng)
        counts += [
            len(radioray.detect(frame_of(pixels, geometry), detector=d)) for d in ("cascade", "dedoppler")
        ]
    assert counts[0] < counts[1] / 2
