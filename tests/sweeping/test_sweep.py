"""Sweeps in this process. Those on Ray are in tests/cluster."""

import json
import os
import shutil

import duckdb
import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import radioray
from radioray import Spectrogram, UsageError
from radioray.formats.reader import open_observation
from radioray.formats.writer import write_filterbank
from radioray.runs.rectangles import rectangles_to_mask
from radioray.sweeping import plan, shards
from radioray.synthesis.noise import GBT_FOFF_HZ
from radioray.tables import FLAGS, HITS
from radioray.tiling import Window
from tests.sweeping.made_sweeps import assert_same_tables, scan, staged_files, write_archive, write_scan

TILE = 2**16
# The first three cross the edge between two shards, or start on it.
TONES = [(TILE + 100, 3.0), (2 * TILE, 0.0), (3 * TILE - 30, -1.0), (5000, 0.2), (3 * TILE + 20000, -3.5)]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A scan of four tiles and a bit, in both formats, and its run in one shard."""
    folder, frame = tmp_path_factory.mktemp("wide"), scan(4 * TILE + 777, TONES)
    for name in ("scan.fil", "scan.h5"):
        write_filterbank(frame, folder / name)
    return folder, frame, radioray.sweep(folder / "scan.fil", folder / "run")


def test_each_tone_is_one_hit_even_across_a_shards_edge(wide):
    _, frame, run = wide
    hits = run.hits.sort_by("channel").to_pydict()
    channels, drifts = zip(*sorted(TONES), strict=True)
    assert hits["channel"] == pytest.approx(channels, abs=3)
    assert hits["drift_hz_s"] == pytest.approx(drifts, abs=0.03)
    assert hits["source_name"] == [frame.source_name] * len(TONES)


@pytest.mark.parametrize(
    ("name", "shard_channels"), [("scan.h5", None), ("scan.h5", 1), ("scan.fil", 100_000)]
)
def test_tables_depend_on_neither_format_nor_sharding(wide, tmp_path, name, shard_channels):
    folder, _, expected = wide
    assert_same_tables(radioray.sweep(folder / name, tmp_path, shard_channels=shard_channels), expected)
    assert staged_files(tmp_path) == []


def test_a_sweep_gives_what_detect_and_flag_give(wide):
    _, frame, run = wide
    detected = radioray.detect(frame).sort_by("frequency_mhz")
    assert run.hits.select(detected.column_names).equals(detected)
    mask = radioray.flag(frame)
    assert (rectangles_to_mask(run.flags, Window.whole(frame.geometry)) == mask).all()
    assert run.observations["flagged_fraction"].to_pylist() == [pytest.approx(mask.mean())]


def test_a_hit_tells_how_much_of_its_track_is_flagged(wide):
    # The burst covers one of the 16 samples, in the band's second to fourth eighths.
    hits = wide[2].hits.sort_by("channel")
    assert hits["rfi_fraction"].to_pylist() == pytest.approx([0, 1 / 16, 1 / 16, 0, 0], abs=0.005)


def test_a_long_file_cut_in_time_gives_the_same_tables(tmp_path, monkeypatch):
    path = write_scan(tmp_path / "long.fil", 2048, [(700, 0.002), (1500, 0.0)], n_samples=2500)
    whole = radioray.sweep(path, tmp_path / "whole", max_drift=0.01)
    monkeypatch.setattr(shards, "BLOCK_PIXELS", 1)
    monkeypatch.setattr(shards, "BLOCKS_PER_SHARD", 1)
    cut = radioray.sweep(path, tmp_path / "cut", max_drift=0.01)
    assert cut.flags.equals(whole.flags)
    assert cut.hits.drop("rfi_fraction").equals(whole.hits.drop("rfi_fraction"))
    assert cut.hits["rfi_fraction"].to_pylist() == pytest.approx(whole.hits["rfi_fraction"].to_pylist())
    assert len(cut.hits) == 2


def test_small_files_left_unopened_by_the_plan_give_the_same_tables(tmp_path, monkeypatch):
    inputs = write_archive(tmp_path / "in", 2, 2 * TILE)
    expected = radioray.sweep(inputs, tmp_path / "planned")
    monkeypatch.setattr(plan, "MANY_INPUTS", 0)
    assert_same_tables(radioray.sweep(inputs, tmp_path / "unplanned", shard_channels=1), expected)


def test_many_headers_are_read_on_the_workers(network, tmp_path):
    inputs = write_archive(tmp_path / "in", 3, 2 * TILE)
    code = """
        import sys, radioray
        from radioray.sweeping import plan, workers
        workers.DRIVER_HEADERS, plan.open_observation = 1, None  # This process can open no file.
        radioray.sweep(sys.argv[1], sys.argv[2], cpus=2, shard_channels=1)
        """
    network.python(code, tmp_path / "in", tmp_path / "run")
    assert_same_tables(tmp_path / "run", radioray.sweep(inputs, tmp_path / "here"))


@pytest.mark.parametrize("cpus", [2, 110, 2000])
@pytest.mark.parametrize("minutes", [10, 600])
def test_tasks_are_long_enough_for_one_driver_and_short_enough_for_every_core(cpus, minutes):
    task_s = plan.task_cost(cpus * minutes * 60 * plan.COST_PER_S, cpus) / plan.COST_PER_S
    assert cpus * plan.DRIVER_TASK_S < task_s / 2
    assert task_s <= minutes * 60 / plan.TASKS_PER_CPU


def test_broken_inputs_are_recorded_and_the_rest_complete(tmp_path):
    good, corrupt = (
        write_scan(tmp_path / "good.fil"),
        write_scan(tmp_path / "corrupt.h5", 2**20 + TILE, n_samples=2),
    )
    with h5py.File(corrupt, "r+") as file:
        file["data"].id.write_direct_chunk((0, 0, 2**20), b"not a chunk" * 10)
    (tmp_path / "empty.fil").touch()
    inputs = [tmp_path / "empty.fil", corrupt, good, tmp_path / "absent.h5", tmp_path / "*.none"]

    with pytest.warns(UserWarning, match="4 of the inputs failed"):
        run = radioray.sweep(inputs, tmp_path / "run", shard_channels=2**19)

    rows = {os.path.basename(row["observation"]): row for row in run.observations.to_pylist()}
    assert rows.pop("good.fil")["status"] == "done"
    causes = {"empty.fil": "empty", "corrupt.h5": "chunk", "absent.h5": "no such file", "*.none": "matches"}
    for name, cause in causes.items():
        assert rows[name]["status"] == "failed"
        assert cause in rows[name]["error"].removeprefix(f"{tmp_path}/{name}: ")
    assert set(run.hits["observation"].to_pylist() + run.flags["observation"].to_pylist()) == {good}


def test_files_of_one_name_are_kept_apart_and_one_named_twice_is_swept_once(tmp_path):
    names = ["a/scan.fil", "b [é]/scan.fil"]
    paths = [write_scan(tmp_path / name, tones=[(1000 * n, 0.5)]) for n, name in enumerate(names, 1)]
    run = radioray.sweep([*paths, tmp_path / "a"], tmp_path / "run [1]")
    assert run.observations["observation"].to_pylist() == paths
    assert [run.hits_of(path)["channel"].to_pylist() for path in paths] == [[1000], [2000]]


def test_a_name_that_is_not_utf8_is_swept(tmp_path):
    os.rename(write_scan(tmp_path / "in" / "scan.fil"), os.fsencode(tmp_path) + b"/in/caf\xe9.fil")
    assert radioray.sweep(tmp_path / "in", tmp_path / "run").observations["n_hits"].to_pylist() == [1]


def test_tables_without_rows_open_in_pyarrow_pandas_and_duckdb(tmp_path):
    radioray.sweep(write_scan(tmp_path / "scan.fil", tones=[]), tmp_path / "run", flagger="none")
    for name, schema in (("hits", HITS), ("flags", FLAGS)):
        folder = tmp_path / "run" / name
        assert pq.read_table(folder).equals(schema.empty_table())
        assert list(pd.read_parquet(folder).columns) == schema.names
        assert duckdb.sql(f"select count(observation) from '{folder}/*.parquet'").fetchall() == [(0,)]


def test_an_observation_records_its_header_and_the_share_searched(tmp_path):
    frame = scan(8192)
    frame.data[:, 6144:] = np.nan
    write_filterbank(frame, path := tmp_path / "scan.fil")
    (row,) = radioray.sweep(path, tmp_path / "run").observations.to_pylist()
    assert row["searched_fraction"] == pytest.approx(0.75, abs=0.01)
    assert (row["n_samples"], row["n_channels"], row["size_bytes"]) == (16, 8192, path.stat().st_size)
    assert json.loads(row["header"])["foff"] == pytest.approx(GBT_FOFF_HZ / 1e6)


def test_the_run_says_when_channels_are_too_wide_to_search(tmp_path):
    pixels = np.random.default_rng(0).gamma(100, size=(64, 64))
    write_filterbank(Spectrogram(pixels, 1400, 366e3, 3.5e-4), path := tmp_path / "wide.fil")
    (row,) = radioray.sweep(path, tmp_path / "run").observations.to_pylist()
    assert (row["status"], row["searched_fraction"]) == ("done", 0)
    assert "detector was skipped" in row["notes"]


def test_every_product_of_a_uvh5_file_gets_its_own_flags_and_a_few_shared_ones(real_data, tmp_path):
    path = real_data / "zen.2459122.30030.sum.bda.downsampled.uvh5"
    run = radioray.sweep(path, tmp_path)
    flags = run.flags.to_pandas()
    assert len(flags)
    with open_observation(path) as observation:
        for product in observation.products:
            frame = observation.spectrogram(product=product)
            mask = np.zeros(frame.data.shape, bool)
            for box in flags[flags["product"] == product].itertuples():
                mask[box.time_start : box.time_stop, box.channel_start : box.channel_stop] = True
            alone = radioray.flag(frame)
            assert mask[alone].all()
            assert mask[~alone].mean() < 0.05
    assert "detector was skipped" in run.observations["notes"][0].as_py()


def test_options_override_a_config_file(tmp_path):
    (config := tmp_path / "settings.yaml").write_text("max_drift: 0.1\nflagger: none\nshard_channels: 9\n")
    run = radioray.sweep(write_scan(tmp_path / "scan.fil"), tmp_path / "run", config=config, max_drift=2)
    assert (run.settings.max_drift, run.settings.flagger) == (2, "none")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_drift": -1}, "max_drift"),
        ({"max_drift": float("nan")}, "max_drift"),
        ({"max_drif": 1}, "did you mean 'max_drift'"),
        ({"cpus": 0}, "cpus"),
        ({"device": "gpu"}, "cuda"),
        ({"detector": "cascde"}, "cascde"),
        ({"detector": "lsm"}, "lsm"),
        ({"flagger": "dedoppler"}, "not a flagger"),
        ({"address": "http://127.0.0.1:8265"}, "radioray submit"),
        ({"config": "absent.yaml"}, "absent.yaml"),
    ],
)
def test_a_wrong_call_leaves_nothing(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        radioray.sweep(write_scan(tmp_path / "scan.fil"), tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("out", ["", "scan.fil", "scan.fil/run", "other"])
def test_an_out_that_holds_something_else_is_left_alone(tmp_path, out):
    path = write_scan(tmp_path / "scan.fil")
    (tmp_path / "other").mkdir()
    shutil.copy(path, tmp_path / "other" / "run.json")
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    with pytest.raises(UsageError, match=str(tmp_path)):
        radioray.sweep(path, tmp_path / out)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")} == before
