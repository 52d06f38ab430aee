"""Signals that are brief, curved, wandering, on a carrier or in unaveraged spectra are found as they are."""

from dataclasses import replace

import numpy as np
import pytest

import radioray
from radioray.detection.findings import hit_channels
from radioray.formats.reader import open_observation
from radioray.synthesis import artefacts
from radioray.synthesis.emitters import Emitter
from radioray.synthesis.noise import gbt_geometry, gbt_noise, noise_std
from radioray.synthesis.signals import Tone, add_tone
from radioray.synthesis.voltages import record_voltages
from tests.detection.trials import assert_found_once, frame_of, recorded, spaced_tones, tracks_on

SPACING = 1024


@pytest.fixture
def rng():
    return np.random.default_rng(12)


def lines(rng, n_samples, slopes, snr, envelopes=None, offsets=0.0, **more):
    """Emitters `SPACING` channels apart."""
    samples = np.arange(n_samples + 1) - n_samples / 2
    envelopes = np.broadcast_to(1.0 if envelopes is None else envelopes, (len(slopes), n_samples))
    offsets = np.broadcast_to(offsets, (len(slopes), n_samples + 1))
    return [
        Emitter(
            SPACING * (i + 0.5) + rng.random() + slope * samples + offsets[i],
            more.get("fwhm", 0.0),
            snr,
            envelopes[i],
            more.get("profile", "physical"),
        )
        for i, slope in enumerate(slopes)
    ]


def snr_slack(snr):
    """The sidelobes of the very brightest tones raise the local noise."""
    return 0.15 if snr < 1e6 else 0.5


def search(emitters, rng, **settings):
    """Return each emitter's one hit, and where the hits put their tracks."""
    geometry = gbt_geometry(SPACING * len(emitters), len(emitters[0].envelope))
    hits = radioray.detect(frame_of(recorded(emitters, geometry, rng), geometry), **settings)
    assert tracks_on(hits, emitters, geometry).tolist() == np.eye(len(emitters), dtype=bool).tolist()
    return {name: hits[name].to_numpy() for name in hits.column_names}, hit_channels(hits, geometry)


@pytest.mark.parametrize("snr", [16, 300, 1e7])
@pytest.mark.parametrize(
    ("n_samples", "n_lit", "steepest"), [(16, 2, 1), (16, 3, 15), (120, 6, 1), (300, 20, 1)]
)
def test_a_flash_is_found_by_its_snr_while_lit(rng, snr, n_samples, n_lit, steepest):
    starts = rng.integers(n_samples - n_lit + 1, size=8)
    since = np.arange(n_samples) - starts[:, None]
    slopes = rng.uniform(-1, 1, 8) * steepest
    hits, _ = search(
        lines(rng, n_samples, slopes, snr, (since >= 0) & (since < n_lit)), rng, max_drift=steepest / 6
    )
    slack = 0 if snr > 20 else n_lit // 5
    np.testing.assert_allclose(hits["time_start"], starts, atol=slack)
    np.testing.assert_allclose(hits["time_stop"], starts + n_lit, atol=slack)
    assert np.median(hits["snr"]) == pytest.approx(snr, rel=snr_slack(snr))
    assert set(hits["kind"]) == {"intermittent"}
    if snr > 20:
        found = hits["drift_hz_s"] / gbt_geometry(1).unit_drift_hz_s
        np.testing.assert_allclose(found, slopes, atol=0.3 * steepest / n_lit)


def test_a_fast_flash_that_is_not_smeared_is_no_chain_of_hot_pixels(rng):
    lit = (np.arange(16) >= 5) & (np.arange(16) < 9)
    hits, _ = search(lines(rng, 16, rng.uniform(5, 25, 8), 100, lit, profile="gaussian"), rng)
    assert (set(hits["time_start"]), set(hits["time_stop"])) == ({5}, {9})


@pytest.mark.parametrize("snr", [20, 1e4])
def test_a_source_that_crosses_the_beam_is_lit_around_its_transit(rng, snr):
    beam = 0.5 ** ((np.arange(100) - 60) / 4) ** 2
    hits, _ = search(lines(rng, 100, rng.uniform(-1, 1, 8), snr, beam), rng, max_drift=0.2)
    assert np.all((hits["time_start"] > 40) & (hits["time_start"] < 58))
    assert np.all((hits["time_stop"] > 63) & (hits["time_stop"] < 80))


@pytest.mark.parametrize(
    ("n_samples", "sag", "snr"), [(16, 50, 60), (16, 50, 1e6), (16, 4, 20), (200, 50, 30)]
)
def test_a_track_that_turns_back_has_its_curvature_and_its_mean_drift(rng, n_samples, sag, snr):
    slopes, signs = np.array([0, 0, 0.1, -0.1, 0.5, -0.5, 0.9, -0.9]), np.tile([1, -1], 4)
    x = (np.arange(n_samples + 1) - n_samples / 2) / ((n_samples - 1) / 2)
    emitters = lines(rng, n_samples, slopes, snr, offsets=sag * np.outer(signs, x**2))
    hits, channels = search(emitters, rng, max_drift=0.2)
    geometry = gbt_geometry(1)
    curvature = 8 * sag * signs / (n_samples - 1) ** 2 * geometry.unit_drift_hz_s / geometry.tsamp_s
    np.testing.assert_allclose(hits["curvature_hz_s2"], curvature, rtol=0.05 + 0.8 / sag)
    np.testing.assert_allclose(channels, [emitter.centres for emitter in emitters], atol=2)
    assert set(hits["kind"]) == {"drifting"}
    assert np.median(hits["snr"]) == pytest.approx(snr, rel=snr_slack(snr))


@pytest.mark.parametrize("snr", [10, 100, 1e5])
def test_a_straight_tone_has_no_curvature_and_is_always_lit(rng, snr):
    hits, _ = search(lines(rng, 16, rng.uniform(-1, 1, 32) * rng.choice([0, 0.2, 20], 32), snr + 2), rng)
    assert not hits["curvature_hz_s2"].any()
    assert (set(hits["time_start"]), set(hits["time_stop"])) == ({0}, {16})


@pytest.mark.parametrize(("n_samples", "snr"), [(16, 60), (16, 1e5), (128, 80)])
def test_a_tone_that_swings_to_and_fro_is_one_hit_with_its_whole_snr(rng, n_samples, snr):
    phases = 2 * np.pi * (1.5 * np.arange(n_samples + 1) / n_samples + rng.random((8, 1)))
    hits, _ = search(
        lines(rng, n_samples, rng.uniform(-1, 1, 8), snr, offsets=8 * np.sin(phases)), rng, max_drift=0.4
    )
    assert np.median(hits["snr"]) == pytest.approx(snr, rel=0.2)


@pytest.mark.parametrize("level", [0.3, 3, 100])
@pytest.mark.parametrize("width", [30, 100, 200, 500, 1000, 5000])
def test_a_tone_on_a_carrier_is_found_by_its_snr_against_the_local_noise(rng, width, level):
    geometry = gbt_geometry(2**16)
    centres = 8192 * (np.arange(8) + 0.5) + rng.uniform(0, 500, 8)
    gain = np.prod([artefacts.carrier_gain(2**16, centre, width, level) for centre in centres], axis=0)
    drifts = rng.uniform(-1, 1, 8) * min(width, 300) / 4000
    tones = [Tone(geometry.frequency_mhz(c) - d * 137e-6, d) for c, d in zip(centres, drifts, strict=True)]
    pixels = gbt_noise(geometry, rng) * gain
    for tone in tones:
        add_tone(pixels, geometry, tone, noise_std(204) * gain, snr=20)
    hits = radioray.detect(frame_of(pixels, geometry))
    hits = hits.filter(np.array(hits["kind"]) != "broad")
    assert_found_once(hits, tones, geometry)
    assert np.median(hits["snr"]) == pytest.approx(20, rel=0.3)


@pytest.mark.parametrize("width", [60, 400])
def test_a_tone_on_a_carrier_that_drifts_is_found(rng, width):
    geometry = gbt_geometry(2**15)
    tones = spaced_tones(geometry, rng, np.full(8, 0.5), spacing=4096)
    gain = np.ones((16, 2**15), np.float32)
    for tone in tones:
        gain *= [
            artefacts.carrier_gain(2**15, c + width / 5, width, 2)
            for c in tone.channels(geometry, np.arange(16))
        ]
    pixels = gbt_noise(geometry, rng) * gain
    for tone in tones:
        add_tone(pixels, geometry, tone, 3 * noise_std(204), snr=20)
    hits = radioray.detect(frame_of(pixels, geometry))
    assert_found_once(hits.filter(np.array(hits["kind"]) != "broad"), tones, geometry)


def test_the_noise_on_a_carrier_is_measured_where_the_data_have_no_true_zero(rng):
    geometry = gbt_geometry(2**15)
    gain = artefacts.carrier_gain(2**15, 9000, 800, 3) * artefacts.carrier_gain(2**15, 20000, 2500, 2)
    tones = [Tone(geometry.frequency_mhz(channel), 0.1) for channel in (9000, 20000)]
    pixels = gbt_noise(geometry, rng) * gain
    for tone in tones:
        add_tone(pixels, geometry, tone, noise_std(204) * gain, snr=20)
    hits = radioray.detect(frame_of(pixels - 1, geometry))
    hits = hits.filter(np.array(hits["kind"]) != "broad")
    assert_found_once(hits, tones, geometry)
    np.testing.assert_allclose(hits["snr"], 20, rtol=0.2)


@pytest.mark.parametrize("fwhm", [0, 2])
@pytest.mark.parametrize(("n_samples", "snr"), [(64, 25), (400, 20), (64, 300)])
def test_a_continuous_tone_in_unaveraged_spectra_is_not_intermittent_and_has_its_snr(
    rng, n_samples, snr, fwhm
):
    emitters = lines(rng, n_samples, rng.uniform(-0.3, 0.3, 8), snr, fwhm=fwhm)
    geometry = replace(gbt_geometry(8 * SPACING, n_samples), foff_hz=1.0, tsamp_s=1.0)
    hits = radioray.detect(
        frame_of(record_voltages(emitters, (n_samples, 8 * SPACING), 1, rng), geometry), max_drift=0.5
    )
    assert tracks_on(hits, emitters, geometry).sum(1).tolist() == [1] * 8
    assert "intermittent" not in hits["kind"].to_pylist()
    assert np.median(hits["snr"]) == pytest.approx(snr, rel=0.2)


@pytest.mark.parametrize(("name", "channels"), [("carrier", [127]), ("sideband", [207, 304])])
def test_voyager_is_found_in_unaveraged_spectra(real_data, name, channels):
    with open_observation(str(real_data / f"voyager_unaveraged_{name}.fil")) as observation:
        frame = observation.spectrogram()
    hits = radioray.detect(frame).sort_by([("snr", "descending")])[: len(channels)].sort_by("channel")
    np.testing.assert_allclose(hits["channel"], channels, atol=6)
    # The sidebands come and go with the telemetry.
    assert set(hits["kind"].to_pylist()) == {"drifting" if name == "carrier" else "intermittent"}


def test_blips_of_one_sample_do_not_chain_into_hits(rng):
    geometry = gbt_geometry(2**16)
    tones = spaced_tones(geometry, rng, rng.uniform(-4, 4, 8), spacing=8192)
    pixels = gbt_noise(geometry, rng)
    for tone in tones:
        add_tone(pixels, geometry, tone, noise_std(204), snr=40)
    for sample, start, width in rng.integers([0, 0, 10], [16, 2**16, 80], (400, 3)):
        pixels[sample, start : start + width] += rng.uniform(0.5, 5)
    hits = radioray.detect(frame_of(pixels, geometry))
    assert_found_once(hits, tones, geometry)


def test_a_file_of_one_sample_says_that_it_was_not_searched(rng):
    geometry = gbt_geometry(4096, 1)
    with pytest.warns(UserWarning, match="not searched: in a single sample"):
        assert len(radioray.detect(frame_of(gbt_noise(geometry, rng), geometry))) == 0
