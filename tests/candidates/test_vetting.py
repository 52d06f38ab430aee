"""Stepping through the report's candidates and labelling them, in a real browser."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from radioray.candidates import views
from radioray.candidates.cadences import cadence
from radioray.candidates.report import candidates
from radioray.candidates.report.page import write_report
from tests.candidates.made_runs import GEOMETRY, signal, swept, write_cadence
from tests.candidates.pages import opened
from tests.candidates.test_patterns import write_seven_beams

FORMULA = '=1+2,"x";@y'
# For each canvas of one view, where its brightest column is as a share of its width, and its mean green.
BRIGHTEST = """canvases => canvases.map(canvas => {
    const {data, width, height} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const green = new Array(width).fill(0);
    for (let cell = 0; cell < width * height; cell++) green[cell % width] += data[4 * cell + 1] / height;
    return [(green.indexOf(Math.max(...green)) + 0.5) / width, Math.max(...green)];
})"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Five candidates, whose ranks rise with their channels."""
    folder = tmp_path_factory.mktemp("vetting")
    signals = [signal(1000 + 1500 * index, 0.2, (100 - 15 * index, 0)) for index in range(5)]
    write_cadence(folder, signals, [FORMULA, "B", FORMULA, "C", FORMULA, "D"])
    cadence(run := swept(folder))
    return run


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def shows(page, rank):
    page.locator("figure:visible:has(.drawing) figcaption b", has_text=re.compile(rf"^{rank}\. ")).wait_for()
    return page.locator("#event-cards figure:visible").count() == 1


def labels(page):
    return page.locator("#events td:nth-child(2)").all_inner_texts()


def saved(page, path):
    with page.expect_download() as download:
        press(page, "s")
    download.value.save_as(path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def load(page, path):
    page.set_input_files("#file", path)
    page.locator("#message", has_text=path.name).wait_for()
    return page.locator("#message").inner_text()


def test_keys_step_and_label_and_a_reload_loses_nothing(browser, run):
    page, incidents = opened(browser, write_report(run))
    press(page, "ArrowLeft", "1", "ArrowRight", "2", "3", "k", "0", "n")
    page.keyboard.type("just 1 sunspot")
    press(page, "Enter", "Control+4")
    page.reload()
    assert shows(page, 4)
    assert labels(page) == ["interesting", "", "interference", "", ""]
    assert page.input_value("#note") == "just 1 sunspot"
    assert page.locator("#progress").inner_text() == "2 of 5 labelled"
    press(page, "u", "u")
    assert shows(page, 2)
    assert incidents == []


def test_the_table_chooses_an_event_and_sets_the_order(browser, run):
    page, _ = opened(browser, write_report(run))
    page.locator("#events").get_by_role("button", name="Frequency").click()
    page.locator("#events tbody tr").first.click()
    assert shows(page, 5)
    press(page, "j")
    assert shows(page, 4)


def test_saved_labels_name_their_candidates_hold_no_formula_and_load_again(browser, run, tmp_path):
    notes = ["-2+3", '\'=a, "é";+b']
    page, incidents = opened(browser, write_report(run))
    for note, key in zip(notes, "14", strict=True):
        page.fill("#note", note)
        press(page, "Enter", key)
    rows, events = saved(page, tmp_path / "labels.csv"), run.table("events").to_pylist()
    assert [row["label"] for row in rows] == ["interesting", "unsure"]
    assert [row["note"] for row in rows] == ["'-2+3", "''=a, \"é\";'+b"]
    for row, event in zip(rows, events, strict=False):
        assert all(float(row[name]) == event[name] for name in ("frequency_mhz", "drift_hz_s", "start_mjd"))
        assert json.loads(row["observations"]) == run.table("cadences")["scan_observation"][0].as_py()
        assert row["source_name"] == "'=1+2,\"x\";'@y"

    page, more = opened(browser, write_report(run, max_snr=events[0]["on_snr"] - 1))
    assert "Loaded 2 from labels.csv, of which this page shows 1" in load(page, tmp_path / "labels.csv")
    assert (labels(page), page.input_value("#note")) == (["unsure", "", "", ""], notes[1])
    assert saved(page, tmp_path / "again.csv") == rows
    (tmp_path / "other.csv").write_text("a;b\n1;2\n")
    assert "was not loaded" in load(page, tmp_path / "other.csv")
    assert incidents + more == []


def test_two_tabs_keep_each_other_s_labels(browser, run):
    page, _ = opened(browser, write_report(run))
    (other := page.context.new_page()).goto(page.url)
    press(page, "1")
    press(other, "j", "j", "2")
    page.locator("#progress", has_text="2 of 5").wait_for()
    assert labels(page) == ["interesting", "", "interference", "", ""]


def test_a_browser_whose_storage_is_full_says_so_and_still_saves(browser, run, tmp_path):
    page, _ = opened(browser, write_report(run), "Storage.prototype.setItem = () => { throw new Error(); }")
    press(page, "3")
    assert "does not keep the labels" in page.locator("#message").inner_text()
    assert [row["label"] for row in saved(page, tmp_path / "labels.csv")] == ["noise"]


def test_ids_are_distinct_and_survive_a_move_and_a_new_analysis(run, tmp_path):
    def ids(run):
        return re.findall(r'"id":"(\w+)"', Path(write_report(run)).read_text())

    for path in Path(run.url).parent.glob("*.h5"):
        shutil.copy(path, tmp_path / f"renamed_{path.name}")
    cadence(again := swept(tmp_path))
    assert ids(again) == ids(run)
    assert len(set(ids(run))) == 5


@pytest.mark.parametrize(("sources", "rising"), [("ABACAD", False), ("ABAC", True)])
def test_the_close_view_has_the_signal_and_the_wide_one_its_neighbour(browser, tmp_path, sources, rising):
    n_scans, beside_hz = len(sources), 1500
    signals = [signal(4000, 0, (60, 0) * (n_scans // 2)), signal(4000, 0, (300,) * n_scans, beside_hz)]
    write_cadence(tmp_path, signals, sources, rising=rising)
    cadence(run := swept(tmp_path))
    page, _ = opened(browser, write_report(run))
    assert shows(page, 1)
    assert page.locator(".name b").all_inner_texts() == ["ON", "OFF"] * (n_scans // 2)
    places, greens = np.transpose(page.locator(".close canvas").evaluate_all(BRIGHTEST))
    assert places[::2] == pytest.approx(0.5, abs=0.02)
    assert greens[::2].min() > 200 > 100 > greens[1::2].max()
    places, _ = np.transpose(page.locator(".wide canvas").evaluate_all(BRIGHTEST))
    ticks = page.locator(".axes > div:last-child span").evaluate_all(
        "ticks => ticks.map(tick => [+tick.textContent.replace('−', '-'), parseFloat(tick.style.left) / 100])"
    )
    khz, shares = np.transpose(ticks)
    assert 1e3 * np.interp(places[1::2], shares, khz) == pytest.approx(
        beside_hz, abs=10 * abs(GEOMETRY.foff_hz)
    )


def test_beams_of_one_field_are_named_by_their_numbers(browser, tmp_path):
    write_seven_beams(tmp_path, [signal(4000, 0.2, (0, 0, 0, 40, 0, 0, 0))])
    cadence(run := swept(tmp_path))
    page, _ = opened(browser, write_report(run))
    assert shows(page, 1)
    names = [text.partition("\n")[0] for text in page.locator(".name").all_text_contents()]
    assert names == [f"{'ON' if beam == 3 else 'OFF'}beam {beam}" for beam in range(7)]


def test_every_candidate_is_pictured_up_to_a_limit_that_the_page_states(browser, run, tmp_path, monkeypatch):
    events = run.table("events").take(np.zeros(70, int))
    many = type(run)(shutil.copytree(run.url, tmp_path / "run"))
    distinct = {"rank": range(1, 71), "frequency_mhz": 1000.0 + np.arange(70)}
    many.write_table("events", pa.table(events.to_pydict() | distinct))
    monkeypatch.setattr(candidates, "MOST_ROWS", 10)
    path = Path(write_report(many))
    page, incidents = opened(browser, path)
    press(page, *"2" * 70)
    assert shows(page, 70)
    assert labels(page) == ["interference"] * 70
    assert page.locator("#unpictured").count() == 0
    assert path.stat().st_size < 70 * 30_000 + 500_000
    assert incidents == []
    monkeypatch.setattr(candidates, "MOST_PANELS", 6 * 12)
    assert "Only the first 12 of 70 are pictured" in Path(write_report(many)).read_text()


def test_a_lost_scan_or_a_huge_track_costs_only_its_own_pictures(browser, tmp_path, monkeypatch):
    paths = write_cadence(tmp_path, [signal(2000, 0, (90, 0)), signal(5000, 2, (30, 0))])
    cadence(run := swept(tmp_path))
    paths[1].unlink()
    monkeypatch.setattr(views, "MOST_PIXELS", 16 * 4000)
    page, incidents = opened(browser, write_report(run))
    assert shows(page, 1)
    assert "too many pixels" in page.locator("figure:visible .warning").first.inner_text()
    press(page, "j")
    assert shows(page, 2)
    assert "no such file" in page.locator("figure:visible .warning").first.inner_text()
    drawn = page.locator(".close path").evaluate_all("paths => paths.map(path => path.hasAttribute('d'))")
    assert drawn == [True, False, True, True, True, True]
    assert incidents == []


def test_look_alikes_and_barycentric_values_are_shown_where_the_events_have_them(browser, run, tmp_path):
    events = run.table("events").slice(0, 1)
    more = {"look_alikes": ["<i>HIP1"], "barycentric_frequency_mhz": 1420.5, "barycentric_drift_hz_s": 0.25}
    more["family_hits"] = 7
    copy = type(run)(shutil.copytree(run.url, tmp_path / "run"))
    copy.write_table("events", pa.table(events.to_pydict() | {key: [value] for key, value in more.items()}))
    page, _ = opened(browser, write_report(copy))
    caption = page.locator("#event-cards figcaption").inner_text()
    assert "in a family of 7 hits" in caption
    assert "Look-alikes: <i>HIP1" in caption
    assert "barycentric 1420.500000 MHz, +0.250 Hz/s" in caption
