import dataclasses

import numpy as np
import pyarrow.parquet as pq
import pytest

from radioray.candidates.cadences import cadence
from radioray.errors import InputError, UsageError
from radioray.formats.reader import open_observation
from radioray.formats.writer import write_filterbank
from tests.candidates.made_runs import by_channel, events_of, signal, swept, verdicts, write_cadence


@pytest.mark.parametrize(
    ("drift", "curvature", "rising"), [(0.3, 0, False), (-0.05, 7e-5, True), (3.5, -7e-5, False)]
)
def test_one_signal_in_three_on_scans_is_one_candidate(tmp_path, drift, curvature, rising):
    planted = signal(4000, drift, (30, 0), curvature_hz_s2=curvature)
    (event,) = events_of(tmp_path, [planted], rising=rising)
    assert (event["verdict"], event["source_name"], event["rank"]) == ("candidate", "A", 1)
    assert event["frequency_mhz"] == pytest.approx(planted.tone.frequency_mhz, abs=4e-6)
    assert event["drift_hz_s"] == pytest.approx(drift, abs=0.03)
    assert event["curvature_hz_s2"] == pytest.approx(curvature, abs=2e-5)
    assert event["scan_snr"] == pytest.approx([30, 0] * 3, abs=4)
    assert len(pq.read_table(tmp_path / "run/events")) == 1


@pytest.mark.parametrize("off_drift", [0.0, 0.2])
def test_an_unrelated_off_tone_600_hz_away_vetoes_nothing(tmp_path, off_drift):
    signals = [signal(4000, 0.2, (25, 0)), signal(4000, off_drift, (0, 80), offset_hz=600)]
    assert verdicts(events_of(tmp_path, signals)) == ["candidate"]


def test_a_bright_tone_that_crosses_the_track_in_an_off_scan_vetoes_nothing(tmp_path):
    signals = [signal(4000, 0.1, (25, 0)), signal(4000, 0, (3000, 3000), offset_hz=48)]
    assert verdicts(events_of(tmp_path, signals)) == ["candidate", "seen_in_off"]


@pytest.mark.parametrize("off_snrs", [(4, 4, 4), (0, 6, 0)])
def test_interference_under_the_threshold_in_the_off_scans_is_rejected(tmp_path, off_snrs):
    snrs = [snr for off in off_snrs for snr in (30, off)]
    write_cadence(tmp_path, [signal(4000, -0.4, snrs, curvature_hz_s2=6e-5)])
    (event,) = cadence(swept(tmp_path, min_snr=10)).events.to_pylist()
    assert (event["verdict"], event["scan_has_hit"]) == ("seen_in_off", [True, False] * 3)


def test_a_signal_with_a_hit_only_in_the_last_on_scan_is_found_in_the_pixels_of_the_others(tmp_path):
    planted = signal(4000, 0.5, (7, 0, 7, 0, 20, 0), curvature_hz_s2=-6e-5)
    write_cadence(tmp_path, [planted])
    (event,) = cadence(swept(tmp_path, min_snr=12)).events.to_pylist()
    assert (event["verdict"], sum(event["scan_has_hit"])) == ("candidate", 1)
    assert event["frequency_mhz"] == pytest.approx(planted.tone.frequency_mhz, abs=6e-6)


def test_every_other_signal_is_kept_with_the_reason_why_it_is_no_candidate(tmp_path):
    wandering = dataclasses.replace(signal(6000, 0.6, (40, 40)), offsets_hz=(0, 14, -8, -15, 9, 12))
    signals = [
        signal(700, 2.0, (40, 0)),
        signal(3000, 0.0, (40, 0, 0, 0, 0, 0)),
        signal(4000, -0.2, (0, 0, 40, 0, 40, 0)),
        signal(5000, 0.0, (90, 90), width_hz=20),
        wandering,
    ]
    events = by_channel(events_of(tmp_path, signals))
    assert verdicts(events) == ["leaves_band", *["missing_from_on"] * 2, *["seen_in_off"] * 2]


def test_parallel_sidebands_are_one_event_each(tmp_path):
    signals = [signal(4000, -0.38, (snr, 0), offset_hz=hz) for hz, snr in ((-50, 30), (0, 200), (50, 30))]
    events = events_of(tmp_path, signals)
    assert verdicts(events) == ["candidate"] * 3
    assert [event["on_snr"] / np.sqrt(3) for event in events] == pytest.approx([200, 30, 30], rel=0.15)


def test_a_frequency_that_recurs_toward_another_star_ranks_below_a_fainter_one(tmp_path):
    write_cadence(tmp_path, [signal(2000, 0.2, (90, 0), offset_hz=100)], "EFEFEF", day=1)
    events = events_of(tmp_path, [signal(2000, 0.2, (90, 0)), signal(6000, -0.3, (15, 0))])
    assert [(event["other_sources"], round(event["drift_hz_s"], 1)) for event in events] == [
        (0, -0.3),
        (1, 0.2),
        (1, 0.2),
    ]


def test_scans_with_one_name_are_reported_and_can_be_named_as_a_group(tmp_path):
    write_cadence(tmp_path, [signal(4000, 0.3, (30, 0))], "AAAA")
    result = cadence(run := swept(tmp_path))
    assert len(result.events) == len(pq.read_table(tmp_path / "run/events")) == 0
    assert result.cadences.select(["status", "source_name"]).to_pylist() == [
        {"status": "incomplete", "source_name": "A"}
    ]
    assert verdicts(cadence(run, groups=[f"{tmp_path}/*.h5"]).events.to_pylist()) == ["candidate"]
    with pytest.raises(UsageError, match="the run has A"):
        cadence(run, on="Vega")
    with pytest.raises(UsageError, match="not in the run"):
        cadence(run, groups=["elsewhere.h5"])


def test_a_scan_that_is_gone_fails_its_own_cadence_only(tmp_path):
    lost = write_cadence(tmp_path, [signal(2000, 0.3, (30, 0))])[1]
    write_cadence(tmp_path, [signal(4000, 0.3, (30, 0))], "EFEFEF", day=1)
    run = swept(tmp_path)
    lost.unlink()
    result = cadence(run)
    assert result.cadences["status"].to_pylist() == ["failed", "done"]
    assert result.cadences["problem"][0].as_py() == f"{lost}: no such file"
    assert result.events["source_name"].to_pylist() == ["E"]


def test_events_are_not_lost_by_trying_again_once_the_scans_are_deleted(tmp_path):
    paths = write_cadence(tmp_path, [signal(2000, 0.3, (30, 0))])
    events = cadence(run := swept(tmp_path), max_curvature=0).events
    paths[1].unlink()
    with pytest.raises(InputError, match="are kept"):
        cadence(run)
    assert verdicts(run.table("events").to_pylist()) == verdicts(events.to_pylist()) == ["candidate"]


def test_three_commands_take_six_files_to_a_report_and_ray_gives_the_same_events(tmp_path, network):
    write_cadence(tmp_path / "scans", [signal(4000, 0.3, (30, 0)), signal(2000, 0, (500, 500))])
    network.radioray("sweep", tmp_path / "scans", "--out", run := tmp_path / "run")
    assert "1 candidate" in network.radioray("cadence", run).stdout
    assert str(run / "report.html") in network.radioray("report", run).stdout
    here = pq.read_table(run / "events")
    network.radioray("cadence", run, "--address", "local", "--cpus", 1)
    assert pq.read_table(run / "events").equals(here)


def test_faint_interference_that_its_drift_does_not_smear_is_rejected_too(tmp_path):
    planted = signal(5000, 2.0, (0, 0))
    for index, path in enumerate(paths := write_cadence(tmp_path, [])):
        with open_observation(path) as observation, open_observation(paths[0]) as first:
            scan = observation.spectrogram()
            tone = planted.tone_in(index, (scan.start_mjd - first.geometry().start_mjd) * 86400)
        channels = np.rint(tone.channels(scan.geometry, np.arange(16))).astype(int)
        scan.data[np.arange(16), channels] += scan.data.std() * (5 if index % 2 else 40) / 4
        write_filterbank(scan, path)
    assert verdicts(cadence(swept(tmp_path)).events.to_pylist()) == ["seen_in_off"]
