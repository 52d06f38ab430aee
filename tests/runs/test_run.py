import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import radioray
from radioray import Run, UsageError
from radioray.models import stored_model
from radioray.runs import progress
from tests.sweeping.made_sweeps import scan, write_scan


@pytest.fixture
def run(tmp_path):
    return radioray.sweep(write_scan(tmp_path / "scan.fil", 2**15), tmp_path / "run")


def test_a_run_records_its_version_and_keeps_its_models(run):
    assert run.record["radioray_version"] == radioray.__version__
    assert run.record["models"]["flagger"]["sha256"] == stored_model("lsm").sha256
    assert run.model("flagger").sha256 == stored_model("lsm").sha256


def test_a_run_gives_masks_and_pixels(run, tmp_path):
    frame = scan(2**15, [(1000, 0.5)])
    mask = run.mask(str(tmp_path / "scan.fil"))
    assert mask.any()
    assert (mask == radioray.flag(frame)).all()
    assert run.pixels(run.hits).data.max() == frame.data.max()
    with pytest.raises(UsageError, match="is not in the run"):
        run.flags_of("other.fil")


def test_a_further_table_is_replaced_whole(run):
    assert not run.has_table("events")
    for rows in ([1, 2], [3]):
        run.write_table("events", pa.table({"number": rows}))
    assert pq.read_table(f"{run.url}/events")["number"].to_pylist() == [3]


def test_a_folder_of_another_kind_or_format_is_refused(run, tmp_path):
    with pytest.raises(UsageError, match="is not a run"):
        Run(tmp_path).hits  # noqa: B018
    (tmp_path / "run" / "run.json").write_text(json.dumps(run.record | {"format_version": 99}))
    with pytest.raises(UsageError, match="run format 99"):
        Run(run.url).hits  # noqa: B018


def test_a_sweep_that_fell_silent_counts_as_stopped(tmp_path):
    latest = progress.Progress("running", pixels=600, work_done=1, work_total=4)
    latest.working_since = latest.updated - 30
    progress.write_progress(str(tmp_path), latest)
    assert progress.read_progress(str(tmp_path)).state == "running"
    assert (latest.rate_px_s, latest.left_s) == pytest.approx((20, 90))
    latest.updated -= 2 * progress.SILENCE_S
    progress.write_progress(str(tmp_path), latest)
    assert progress.read_progress(str(tmp_path)).state == "stopped"
