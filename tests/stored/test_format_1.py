"""What radioray 0.1.0 stored still opens whole.

`format_1/` was written by that release: the run of a six-scan cadence and a broken file, with its events
and its copies of both shipped models, and one part of a data set. The scans themselves are not kept.
"""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import radioray
from radioray.formats.data_set import read_part
from radioray.runs.run import SWEPT_TABLES
from radioray.runs.status import run_status
from tests.sweeping.made_sweeps import scan, write_scan

STORED = Path(__file__).parent / "format_1"


@pytest.fixture
def run(tmp_path):
    return radioray.Run(shutil.copytree(STORED / "run", tmp_path / "run"))


@pytest.mark.parametrize("name", [*SWEPT_TABLES, "events", "cadences"])
def test_every_stored_row_and_column_is_read_and_newer_columns_are_null(run, name):
    stored, read = pq.read_table(f"{run.url}/{name}"), run.table(name)
    assert len(stored) > 0
    assert sorted(map(repr, read.select(stored.column_names).to_pylist())) == sorted(
        map(repr, stored.to_pylist())
    )
    if name in SWEPT_TABLES:
        assert read.schema == SWEPT_TABLES[name]
        assert all(read[new].null_count == len(read) for new in {*read.column_names} - {*stored.column_names})


def test_its_status_masks_exports_and_report_work(run, tmp_path):
    status = run_status(run.url)
    assert (status.n_done, len(status.errors), status.stale) == (6, 1, [])
    assert len(run.hits_of("/tmp/archive/scan_0.h5")) == 2
    assert run.mask("/tmp/archive/scan_0.h5")[5, 2000:4000].all()
    for format, count in (("dat", 6), ("csv", 5), ("parquet", 5)):
        assert len(radioray.export(run, format, tmp_path / "out").files) == count
    assert "candidate" in Path(radioray.write_report(run)).read_text()


def test_a_sweep_leaves_it_as_it_is(run, tmp_path):
    before = {file: file.read_bytes() for file in Path(run.url).rglob("*") if file.is_file()}
    with pytest.raises(radioray.UsageError, match=r"swept by radioray 0\.1\.0"):
        radioray.sweep(write_scan(tmp_path / "scan.fil"), run.url)
    assert {file: file.read_bytes() for file in Path(run.url).rglob("*") if file.is_file()} == before


def test_its_model_folders_detect_and_flag():
    frame, models = scan(2**15, [(1000, 0.5)]), STORED / "run/models"
    assert radioray.detect(frame, detector=models / "detector")["channel"].to_pylist() == [1000]
    mask = radioray.flag(frame, flagger=models / "flagger")
    assert (mask[5, 5000:16000].all(), mask[6:].any()) == (True, False)


def test_a_data_sets_part_is_read():
    part = read_part(str(STORED / "part-00000.parquet"))
    np.testing.assert_array_equal(part["frame"], np.arange(24, dtype="f4").reshape(2, 3, 4), strict=True)
    assert part["name"].tolist() == ["a", "b"]
