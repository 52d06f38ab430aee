"""Signals that wander, lie on other things, or are fainter in the OFF scans than those can show."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from radioray.candidates.cadences import cadence
from radioray.candidates.line_filter import Line, filtered
from radioray.cli.candidate_summaries import print_cadence
from radioray.runs.markers import name_hash
from radioray.synthesis.cadences import IS_ON, orbit, plant, random_wander
from tests.candidates.made_runs import (
    GEOMETRY,
    by_channel,
    events_of,
    signal,
    swept,
    verdicts,
    write_cadence,
    write_scans,
)
from tests.candidates.random_scenes import PATHS, lane_of, random_scene


def verdicts_by_lane(folder, seed, snrs):
    """Return the verdicts in each lane of a random scene, but for those on its background."""
    scans = random_scene(seed, lambda lane: np.where(IS_ON, *snrs)).scans
    write_scans(folder, scans)
    lanes = {path: [] for path in PATHS}
    for event in cadence(swept(folder)).events.to_pylist():
        lanes[PATHS[lane_of(event, scans[0].geometry)]].append(event["verdict"])
    return lanes


@pytest.mark.parametrize("seed", range(100, 108))
def test_a_bright_signal_in_the_on_scans_only_is_one_candidate_however_bright(tmp_path, seed):
    for snr in (100, 1000, 30000):
        lanes = verdicts_by_lane(tmp_path / f"{snr}", seed, (snr, 0))
        assert {path: found.count("candidate") for path, found in lanes.items()} == dict.fromkeys(PATHS, 1)


@pytest.mark.parametrize("seed", range(100, 108))
def test_a_signal_in_every_scan_is_never_a_candidate(tmp_path, seed):
    for snrs in ((12, 12), (100, 40), (3000, 3000)):
        lanes = verdicts_by_lane(tmp_path / f"{snrs[0]}", seed, snrs)
        assert [path for path, found in lanes.items() if "candidate" in found] == []


def wandering(channel, drift_hz_s, snrs, wander_hz):
    return dataclasses.replace(signal(channel, drift_hz_s, snrs), wander_hz=wander_hz)


def test_an_event_says_what_kind_of_path_it_took_and_max_curvature_limits_that(tmp_path):
    signals = [
        signal(1000, -0.1, (60, 0)),
        signal(3500, -0.9, (60, 0), curvature_hz_s2=1e-3),
        wandering(6000, 0, (60, 0), orbit(60, 900, 1)),
    ]
    write_cadence(tmp_path, signals)
    events = by_channel(cadence(run := swept(tmp_path)).events.to_pylist())
    assert [(event["verdict"], event["path"]) for event in events] == [
        ("candidate", path) for path in ("plain", "curved", "wandering")
    ]
    assert events[1]["curvature_hz_s2"] == pytest.approx(1e-3, rel=0.1)
    assert verdicts(cadence(run, max_curvature=1e-4).events.to_pylist()).count("candidate") == 1


def test_a_wandering_transmitter_under_the_threshold_in_the_off_scans_is_rejected(tmp_path):
    rng = np.random.default_rng(1)
    write_cadence(
        tmp_path, [wandering(1000 * n, 0.1, (60, 8), random_wander(20, 300, rng)) for n in (2, 4, 6)]
    )
    events = cadence(swept(tmp_path, min_snr=15)).events.to_pylist()
    assert [(event["verdict"], sum(event["scan_has_hit"])) for event in events] == [("seen_in_off", 3)] * 3


def test_bursts_in_different_on_scans_are_not_strung_into_a_wandering_signal(tmp_path):
    rng = np.random.default_rng(2)
    bursts = [
        signal(rng.uniform(1000, 7000), rng.choice([0, rng.normal(0, 0.3)]), 40 * (np.arange(6) == n % 6))
        for n in range(60)
    ]
    assert "candidate" not in verdicts(events_of(tmp_path, bursts))


def test_a_signal_that_hops_between_two_hits_in_each_scan_is_one_event(tmp_path):
    hopping = wandering(3000, 0.1, (100, 0), lambda t: 50.0 * (t // (4 * GEOMETRY.tsamp_s) % 2))
    write_cadence(tmp_path, [hopping])
    run = swept(tmp_path)
    assert len(run.hits) >= 6
    assert verdicts(cadence(run).events.to_pylist()) == ["candidate"]


def humps_in_offs(scan, _seconds, hz):
    channels = GEOMETRY.channel_at(hz / 1e6) % 2000 - 1000
    return 1 + 0.4 * ~IS_ON[scan] * np.exp(-((channels / 40) ** 2))


def test_a_hump_under_the_track_vetoes_nothing_and_hides_no_interference(tmp_path):
    signals = [signal(1000 + 2000 * n, 0.02, (60, 8 * (n % 2))) for n in range(4)]
    write_cadence(tmp_path, signals, background=humps_in_offs)
    events = by_channel(cadence(swept(tmp_path, min_snr=15)).events.to_pylist())
    assert verdicts(events) == ["candidate", "seen_in_off"] * 2


@pytest.mark.parametrize(("height", "most_bias"), [(0, 0.3), (0.5, 0.6), (5, 0.6), (100, 1.2)])
def test_the_filter_measures_a_line_on_a_broad_one_and_knows_its_noise(height, most_bias):
    rng, line, channels = np.random.default_rng(0), Line(1.0, 3.0), np.arange(-100, 101)
    baseline, powers, sigmas = height * np.exp(-((channels / 11) ** 2)), [], []
    for _ in range(200):
        values = baseline + 4 * line.template(100) + rng.normal(size=(16, 201)) * (1 + 0.1 * baseline)
        response = filtered(values, np.ones(values.shape, bool), line, 0.1, 0)
        weight = response.weight[:, 100].sum()
        powers.append(response.signal[:, 100].sum() / weight)
        sigmas.append(weight**-0.5)
    errors = (np.array(powers) - 4) / sigmas
    assert abs(errors.mean()) < most_bias
    assert 0.6 < errors.std() < 1.15


def noisy_offs(scan, _seconds, _hz):
    return 1.0 if IS_ON[scan] else 3.0


def test_off_scans_too_short_and_noisy_to_show_a_signal_leave_it_unverified(tmp_path, capsys):
    # A quarter of the samples and three times the noise: a sixth of the S/N.
    signals = [signal(2000, 0.1, (12, 0)), signal(4000, 0.1, (12, 6)), signal(6000, 0.1, (120, 0))]
    write_cadence(tmp_path, signals, n_samples=[32, 8] * 3, background=noisy_offs)
    result = cadence(swept(tmp_path))
    events = by_channel(result.events.to_pylist())
    assert verdicts(events) == ["unverified", "unverified", "candidate"]
    assert events[2]["scan_expected_snr"] == pytest.approx([120, 20] * 3, rel=0.2)
    assert events[2]["off_expected_snr"] == pytest.approx(20 * 3**0.5, rel=0.2)
    print_cadence(result)
    candidates, unverified = capsys.readouterr().out.split("The best unverified")
    assert f"{events[2]['frequency_mhz']:.6f}" in candidates
    assert f"{events[0]['frequency_mhz']:.6f}" in unverified


@pytest.mark.parametrize(
    ("n_samples", "background"), [([16, 16], None), ([32, 8], noisy_offs), ([8, 72], None)]
)
def test_a_source_30_db_fainter_in_power_in_the_off_scans_is_in_a_sidelobe(tmp_path, n_samples, background):
    def fainter_by(decibels, channel):
        return signal(
            channel, 0.1, (1e5, 1e5 * 10 ** (-decibels / 10) * (n_samples[1] / n_samples[0]) ** 0.5)
        )

    signals = [fainter_by(30.5, 2000), fainter_by(27, 6000)]
    events = by_channel(events_of(tmp_path, signals, n_samples=n_samples * 3, background=background))
    assert [(event["verdict"], event["in_sidelobe"]) for event in events] == [
        ("candidate", True),
        ("seen_in_off", False),
    ]


def test_off_scans_recorded_at_a_lower_gain_make_no_sidelobe_of_interference(tmp_path):
    scans = plant([signal(4000, 0.1, (3000, 40))], GEOMETRY, "ABACAD", np.random.default_rng(0)).scans
    write_scans(
        tmp_path,
        [
            dataclasses.replace(s, data=s.data * (1 if on else 1e-4))
            for s, on in zip(scans, IS_ON, strict=True)
        ],
    )
    assert verdicts(cadence(swept(tmp_path)).events.to_pylist()) == ["seen_in_off"]


def test_the_faint_lines_of_a_comb_that_is_seen_in_the_off_scans_are_no_candidates(tmp_path):
    comb = [
        signal(300 + 400 * n, -0.3, (snr, snr / 20), width_hz=15)
        for n, snr in enumerate(np.geomspace(12, 600, 16))
    ]
    events = events_of(tmp_path, [*comb, signal(2100, -0.3, (20, 0))])
    assert [event["width_hz"] < 8 for event in events if event["verdict"] == "candidate"] == [True]
    assert "unverified" in verdicts(events)


def test_hits_with_only_a_rough_frequency_drift_and_snr_are_enough(tmp_path):
    rng = np.random.default_rng(3)
    signals = [
        signal(1000, -0.2, (40, 0)),
        wandering(3000, 0.1, (40, 0), random_wander(15, 300, rng)),
        signal(5000, 0.2, (40, 5)),
        signal(7000, 0.1, (40, 6), width_hz=40),
    ]
    paths = write_cadence(tmp_path, signals)
    run = swept(tmp_path, min_snr=12)
    for path in paths:
        hits = run.hits_of(path)
        rough = {
            "width_hz": abs(GEOMETRY.foff_hz),
            "drift_error_hz_s": np.nan,
            "curvature_hz_s2": None,
            "time_start": None,
        }
        rows = [row | rough | {"drift_hz_s": round(row["drift_hz_s"], 2)} for row in hits.to_pylist()]
        pq.write_table(
            pa.Table.from_pylist(rows, hits.schema),
            tmp_path / f"run/hits/{name_hash(str(path))}.parquet",
        )
    assert verdicts(by_channel(cadence(run).events.to_pylist())) == ["candidate"] * 2 + ["seen_in_off"] * 2
