import dataclasses

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from radioray.candidates.limits.flux import eirp_w, flux_w_m2
from radioray.candidates.limits.measure import inject
from radioray.errors import UsageError
from radioray.formats.writer import write_filterbank
from radioray.spectrogram import Spectrogram
from radioray.synthesis.noise import gbt_geometry, gbt_noise
from tests.candidates.made_runs import write_cadence

QUICK = {"detector": "dedoppler", "cpus": 1}


def noise_file(path, geometry, change=lambda pixels: pixels):
    pixels = change(gbt_noise(geometry, np.random.default_rng(0)) * 1e9)
    write_filterbank(Spectrogram(pixels, *dataclasses.astuple(geometry)[2:8]), path)
    return path


def test_completeness_rises_through_the_threshold_and_the_input_is_untouched(tmp_path):
    path = noise_file(tmp_path / "a.h5", gbt_geometry(1 << 17, nfpc=1 << 16))
    before = path.read_bytes(), path.stat().st_mtime_ns
    result = inject(path, tmp_path / "out", signals=400, snr_low=4, **QUICK)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    tones = pq.read_table(tmp_path / "out/injections").to_pandas()
    assert len(tones) == 400
    assert tones[tones.snr < 5].recovered.mean() < 0.15
    assert tones[tones.snr > 12].recovered.mean() > 0.97
    assert (tones.found_snr / tones.snr)[tones.snr > 12].median() == pytest.approx(1, abs=0.1)
    assert tones.drift_hz_s.abs().max() > 3.8
    bins = pq.read_table(tmp_path / "out/completeness").to_pandas()
    assert set(bins.by) == {"strength", "snr", "drift_hz_s", "frequency_mhz"}
    assert bins[bins.by == "snr"].n_injected.sum() == 400
    full = bins[bins.n_recovered == bins.n_injected]
    np.testing.assert_allclose(full.completeness_low, full.n_injected / (full.n_injected + 1))
    assert (tmp_path / "out/completeness.png").read_bytes().startswith(b"\x89PNG")
    assert not result.errors


def test_tones_in_a_blanked_band_count_as_missed(tmp_path):
    geometry = gbt_geometry(1 << 16)
    path = noise_file(tmp_path / "a.fil", geometry, lambda pixels: pixels * (np.arange(1 << 16) >= 20_000))
    tones = inject(path, tmp_path / "out", signals=60, snr_low=20, **QUICK).injections.to_pandas()
    channels = geometry.channel_at(tones.frequency_mhz)
    assert set(tones.recovered[channels < 19_500]) == {False}
    assert set(tones.recovered[channels > 20_500]) == {True}


def test_a_signal_that_was_there_before_is_no_recovery(tmp_path):
    def with_comb(pixels):
        pixels[:, 4::8] *= 10
        return pixels

    path = noise_file(tmp_path / "a.fil", gbt_geometry(1024), with_comb)
    result = inject(path, tmp_path / "out", signals=10, snr_high=1, max_drift=0, **QUICK)
    assert result.injections["recovered"].to_pylist() == [False] * 10


def test_tones_are_followed_through_a_file_that_is_searched_in_parts(tmp_path):
    path = noise_file(tmp_path / "a.fil", gbt_geometry(2048, 1100))
    tones = inject(
        path, tmp_path / "out", signals=2, snr_low=40, max_drift=0.02, **QUICK
    ).injections.to_pydict()
    assert tones["found_snr"] == pytest.approx(tones["snr"], rel=0.2)


def test_an_out_that_holds_anything_else_and_wrong_options_are_refused(tmp_path):
    path = noise_file(tmp_path / "a.fil", gbt_geometry(1024))
    inject(path, tmp_path / "out", signals=4, **QUICK)
    for out, changes in (
        (tmp_path, {}),
        (path, {}),
        (tmp_path / "out", {"seed": 1}),
        (tmp_path / "new", {"snr_low": 9, "snr_high": 5}),
        (tmp_path / "new", {"detector": "none"}),
    ):
        with pytest.raises(UsageError):
            inject(path, out, **QUICK | {"signals": 4} | changes)
    assert not (tmp_path / "new").exists()


def test_ray_gives_the_same_table_and_a_broken_input_exits_1(tmp_path, network):
    path = noise_file(tmp_path / "a.h5", gbt_geometry(8192))
    here = inject(path, tmp_path / "here", signals=24, **QUICK).injections
    options = "--signals", 24, "--detector", "dedoppler", "--address", "local", "--cpus", 1
    done = network.radioray(
        "inject", path, tmp_path / "gone.h5", "--out", tmp_path / "ray", *options, status=1
    )
    assert "gone.h5: no such file" in done.stderr
    assert pq.read_table(tmp_path / "ray/injections").equals(here)


def test_flux_and_eirp_agree_with_a_published_survey():
    # Price et al. (2020) rule out 2 × 10¹² W at the GBT: S/N 10, SEFD 10 Jy, five minutes, within 50 pc.
    geometry = dataclasses.replace(gbt_geometry(1024), tsamp_s=300 / 16)
    assert eirp_w(flux_w_m2(10, 10, 2, geometry), 50) == pytest.approx(2e12, rel=0.05)


def test_tones_of_one_power_are_lost_at_high_drift(tmp_path):
    path = noise_file(tmp_path / "a.h5", gbt_geometry(1 << 17))
    result = inject(path, tmp_path / "out", signals=800, sefd=10, distance=50, exclude="0:8421.2", **QUICK)
    halves = [row for row in result.limits.to_pylist() if row["completeness"] == 0.5]
    slow, *_, fast, whole = halves
    assert slow["strength"] < whole["strength"] < fast["strength"]
    # At 2 to 4 Hz/s a tone is smeared over 13 to 26 channels, and keeps a fourth or fifth of its S/N.
    assert fast["strength"] == pytest.approx(7.3 * 20**0.5, rel=0.2)
    assert fast["eirp_w"] / fast["strength"] == pytest.approx(2.07e11, rel=0.01)
    assert min(result.injections["frequency_mhz"].to_pylist()) > 8421.199


@pytest.mark.parametrize("is_deaf", [False, True])
def test_in_a_cadence_only_a_candidate_is_a_recovery(tmp_path, is_deaf):
    paths = write_cadence(tmp_path / "scans", [])
    for path in paths[1::2] if is_deaf else ():
        with h5py.File(path, "r+") as file:
            file["data"][:, :, 64:] = np.nan
    options = {"signals": 12, "strength_low": 100, "max_drift": 0.5}
    tones = inject(tmp_path / "scans", tmp_path / "out", **options, **QUICK).injections.to_pydict()
    assert set(tones["n_scans"]) == {6}
    assert all(tones["found_snr"])
    assert set(tones["verdict"]) == {"unverified" if is_deaf else "candidate"}
    assert set(tones["recovered"]) == {not is_deaf}
