import dataclasses
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from radioray.candidates.cadences import cadence
from radioray.candidates.plots import flag_occupancy, plot_hits
from radioray.candidates.report.page import write_report
from radioray.candidates.waterfalls import plot_event, plot_hit
from radioray.errors import UsageError
from radioray.runs.markers import name_hash
from radioray.storage.parquet import parquet_bytes
from tests.candidates.made_runs import GEOMETRY, signal, swept, write_cadence
from tests.candidates.pages import opened

MARKUP = "</script><img src=x onerror=alert(1)>$\\x$"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    signals = [signal(4000, 0.3, (30, 0)), signal(2000, 0, (500, 500)), signal(6000, -1, (90, 90))]
    write_cadence(folder, signals, [MARKUP, "B"] * 3)
    (folder / "<b>broken.h5").write_text("no")
    with pytest.warns(UserWarning, match="failed"):
        cadence(run := swept(folder, flagger="lsm"))
    return run


def test_the_report_opens_offline_sorts_and_keeps_text_as_text(browser, run):
    page, incidents = opened(browser, write_report(run))
    first = page.locator("#event-cards figure").first.inner_text()
    assert "candidate" in first
    assert f"1. {MARKUP}" in first
    assert "<b>broken.h5: is not a SIGPROC" in page.locator("#failed").inner_text()
    widths = page.evaluate("Array.from(document.images, image => image.naturalWidth)")
    assert len(widths) == 1 + 3 + 1  # All hits, each signal once, and flags.
    assert min(widths) > 500
    for descending in (False, True):
        page.locator("#hits").get_by_role("button", name="S/N").click()
        snrs = [float(text) for text in page.locator("#hits td:nth-child(3)").all_inner_texts()]
        assert snrs == pytest.approx(sorted(run.hits["snr"].to_pylist(), reverse=descending), abs=0.06)
    assert incidents == []


def test_cuts_apply_to_hits_and_events_and_are_stated(browser, run):
    page, incidents = opened(browser, write_report(run, min_drift=0.1, max_snr=120))
    cuts = page.locator("#cuts").inner_text()
    assert "S/N at most 120; |drift| in Hz/s at least 0.1. They leave out 6 hits and 2 events" in cuts
    assert page.locator("#hits tbody tr").count() == 3 + 6
    assert page.locator("#events td:nth-child(3)").all_inner_texts() == ["candidate"]
    page, more = opened(browser, write_report(run, band="1:2"))
    assert "no hit that passes the cuts" in page.locator("body").inner_text()
    assert incidents + more == []
    with pytest.raises(UsageError, match="min_snr"):
        write_report(run, min_snr=-1)


def test_an_event_s_plot_has_its_signal_on_the_track_in_the_on_scans_only(run):
    figure = plot_event(run, run.table("events").slice(0, 1))
    on_track = [
        np.median(y[np.abs(x) < 2]) for x, y in (axes.lines[0].get_data() for axes in figure.axes[1::2])
    ]
    assert min(on_track[::2]) > 12
    assert max(on_track[1::2]) < 4


def test_an_unverified_signal_is_pictured_with_how_deep_the_off_scans_looked(browser, tmp_path):
    write_cadence(tmp_path, [signal(4000, 0.1, (11, 0))], n_samples=[64, 2] * 3)
    (event,) = cadence(run := swept(tmp_path)).events.to_pylist()
    page, incidents = opened(browser, write_report(run))
    card = page.locator("#event-cards figure.unverified").inner_text()
    assert f"where it would reach {event['off_expected_snr']:.1f}" in card
    assert "could not have shown it" in page.locator("#unverified").inner_text()
    assert incidents == []


def test_tables_without_the_newer_columns_are_still_reported(tmp_path):
    write_cadence(tmp_path, [signal(4000, 0.3, (30, 0))])
    result = cadence(run := swept(tmp_path))
    newer = ["beam", "path", "off_expected_snr", "in_sidelobe", "n_on", "n_off", "scan_expected_snr"]
    run.write_table("events", result.events.drop_columns([*newer, "scan_curvature_hz_s2"]))
    run.write_table("cadences", result.cadences.drop_columns(["targets", "are_beams"]))
    page = Path(write_report(run)).read_text()
    assert '<figure class="candidate">' in page
    assert "No picture" not in page
    assert plot_event(run, run.table("events")).axes


def test_a_hit_s_plot_follows_its_curve_while_it_is_lit(tmp_path):
    planted = signal(4000, -0.5, (0, 0), curvature_hz_s2=4e-3)
    (path,) = write_cadence(tmp_path, [dataclasses.replace(planted, snrs=(100,))], "A")
    # The chord of samples 4 to 13, extended back to sample 0.
    times_s = np.array([4, 13]) * GEOMETRY.tsamp_s
    drift, hz = np.polyfit(times_s, -0.5 * times_s + 2e-3 * times_s**2, 1)
    hit = {
        "observation": str(path),
        "frequency_mhz": planted.tone.frequency_mhz + hz / 1e6,
        "drift_hz_s": drift,
    }
    figure = plot_hit(hit | {"width_hz": 3.0, "curvature_hz_s2": 4e-3, "time_start": 4, "time_stop": 14})
    offsets_hz, sigmas = figure.axes[1].lines[0].get_data()
    assert abs(offsets_hz[sigmas.argmax()]) < 1
    assert sigmas.max() > 60
    assert np.flatnonzero(np.isfinite(figure.axes[0].lines[0].get_xdata())).tolist() == list(range(4, 14))


def test_many_hits_lost_inputs_and_stale_events_still_make_a_small_true_page(tmp_path):
    paths = write_cadence(tmp_path, [signal(4000, 0.3, (30, 0))])
    cadence(swept(tmp_path))
    write_cadence(tmp_path, [], "E", day=1)
    run = swept(tmp_path)
    many = run.hits_of(paths[0]).take(np.zeros(200_000, int))
    (tmp_path / f"run/hits/{name_hash(str(paths[0]))}.parquet").write_bytes(parquet_bytes(many))
    for path in paths:
        path.unlink()
    write_report(run)
    page = (tmp_path / "run/report.html").read_text()
    assert len(page) < 1_000_000
    assert "strongest 1,000 of 200,002" in page
    assert "no such file" in page
    assert "changed since its cadences were analysed" in page


def test_a_run_in_which_everything_failed_does_not_claim_an_empty_sky(tmp_path):
    with pytest.warns(UserWarning, match="failed"):
        write_report(swept(tmp_path))
    assert "says nothing about the sky" in (tmp_path / "run/report.html").read_text()


def test_occupancy_is_the_flagged_share_at_each_frequency():
    row = {
        "observation": "a",
        "status": "done",
        "n_samples": 10,
        "n_channels": 400,
        "n_pixels": 4000,
        "nfpc": None,
    }
    row |= {"fch1_mhz": 1000.0, "foff_hz": -1e6, "tsamp_s": 1.0, "start_mjd": 0.0, "source_name": ""}
    flags = pa.table(
        {
            "observation": ["a"],
            "time_start": [2],
            "time_stop": [5],
            "channel_start": [0],
            "channel_stop": [100],
        }
    )
    edges_mhz, share = flag_occupancy([row], [flags])
    np.testing.assert_allclose(share, 0.3 * (edges_mhz[1:] > 900.6), atol=1e-9)


def test_a_plot_shows_itself_in_a_notebook_even_with_no_hits(run):
    assert plot_hits(run.hits.slice(0, 0))._repr_png_().startswith(b"\x89PNG")
