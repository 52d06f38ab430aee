"""No row is wrong, doubled or lost, however an input is reached and whatever happens to a run's files."""

import json
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import radioray
from radioray import InputError, Run, UsageError
from radioray.runs.exports import parquet
from radioray.runs.status import run_status
from radioray.sweeping import work
from tests.candidates.made_runs import signal, write_cadence
from tests.sweeping.made_sweeps import assert_same_tables, staged_files, write_archive, write_scan


class Killed(BaseException):
    pass


def channels(run):
    """As a reader of the Parquet files sees them."""
    return sorted(pq.read_table(f"{run}/hits")["channel"].to_pylist())


def n_swept(run):
    return run_status(str(run)).latest.n_done


@pytest.fixture
def project(tmp_path):
    """Two scans and their run, in one folder."""
    for channel in (1000, 2000):
        write_scan(tmp_path / f"project/scans/{channel}.fil", tones=[(channel, 0.5)])
    radioray.sweep(tmp_path / "project/scans", tmp_path / "project/run")
    return tmp_path / "project"


def test_a_new_link_to_a_folder_or_a_file_is_no_new_input(project):
    (project / "link").symlink_to(project / "scans")
    (project / "latest.fil").symlink_to(project / "scans/2000.fil")
    for name in ("link", "latest.fil"):
        run = radioray.sweep(project / name, project / "run")
        assert (channels(run.url), n_swept(run.url)) == ([1000, 2000], 0)
    assert run.hits_of(project / "latest.fil")["channel"].to_pylist() == [2000]
    write_scan(project / "scans/2000.fil", tones=[(3000, 0.5)])
    assert channels(radioray.sweep(project / "link", project / "run").url) == [1000, 3000]


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_project_that_is_moved_or_copied_with_its_run_resumes(project, tmp_path, carry):
    carry(project, new := tmp_path / "deeper/elsewhere")
    added = write_scan(new / "scans/3000.fil", tones=[(3000, 0.5)])
    run = radioray.sweep(new / "scans", new / "run")
    assert (channels(run.url), n_swept(run.url)) == ([1000, 2000, 3000], 1)
    assert run.mask(added).shape == run.mask(new / "scans/1000.fil").shape


def test_a_run_that_is_moved_alone_and_scans_that_are_moved_alone_double_nothing(project, tmp_path):
    shutil.move(project / "run", out := tmp_path / "run")
    assert n_swept(radioray.sweep(project / "scans", out).url) == 0
    shutil.move(project / "scans", project / "archive")
    run = radioray.sweep(project / "archive", out)
    assert channels(out) == [1000, 2000]
    assert {Path(name).parent.name for name in run.observations["observation"].to_pylist()} == {"archive"}


def test_files_that_only_share_a_name_and_a_size_stay_two_inputs(project, tmp_path):
    write_scan(tmp_path / "other/scans/1000.fil", tones=[(1500, 0.5)], seed=1)
    shutil.move(project / "run", tmp_path / "other/run")
    assert channels(radioray.sweep(tmp_path / "other/scans", tmp_path / "other/run").url) == [
        1000,
        1500,
        2000,
    ]


def test_cadence_and_report_work_in_a_moved_project(tmp_path):
    write_cadence(tmp_path / "old/scans", [signal(3000, 0.3, (40, 0))])
    events = radioray.cadence(radioray.sweep(tmp_path / "old/scans", tmp_path / "old/run")).events
    shutil.move(tmp_path / "old", tmp_path / "new")
    page = Path(radioray.write_report(tmp_path / "new/run")).read_text()
    assert "no such file" not in page
    assert "changed since" not in page
    again = radioray.cadence(tmp_path / "new/run").events
    assert again["verdict"].to_pylist() == events["verdict"].to_pylist() == ["candidate"]


def replacing(monkeypatch, step, action):
    """Have `action` happen just before the next call of a step."""
    original = getattr(work, step)

    def interrupted(*arguments, **options):
        monkeypatch.setattr(work, step, original)
        action()
        return original(*arguments, **options)

    monkeypatch.setattr(work, step, interrupted)


@pytest.mark.parametrize("shard_channels", [None, 2**16])
def test_a_file_replaced_during_its_sweep_gives_rows_of_one_version(tmp_path, monkeypatch, shard_channels):
    path = write_scan(tmp_path / "scan.fil", 2**17, [(1000, 0.5), (70_000, 0.5)])
    replacing(monkeypatch, "search_shard", lambda: write_scan(path, 2**17, [(2000, 0.5), (80_000, 0.5)]))
    with pytest.warns(UserWarning, match="changed while"):
        radioray.sweep(path, tmp_path / "run", shard_channels=shard_channels)
    assert channels(tmp_path / "run") == []
    assert channels(radioray.sweep(path, tmp_path / "run", shard_channels=shard_channels).url) == [
        2000,
        80_000,
    ]


def test_old_rows_that_overwrite_a_newer_sweeps_do_not_stay(tmp_path, monkeypatch):
    path = write_scan(tmp_path / "scan.fil", 2**17)
    publish = work.RunWriter.publish

    def overtaken(*arguments):
        monkeypatch.setattr(work.RunWriter, "publish", publish)
        radioray.sweep(write_scan(path, 2**17, [(2000, 0.5)]), tmp_path / "run")
        publish(*arguments)

    monkeypatch.setattr(work.RunWriter, "publish", overtaken)
    with pytest.warns(UserWarning, match="changed while"):
        radioray.sweep(path, tmp_path / "run")
    assert channels(radioray.sweep(path, tmp_path / "run").url) == [2000]


def test_a_run_without_its_markers_loses_no_row(project):
    shutil.rmtree(project / "run/done")
    os.remove(project / "scans/1000.fil")
    assert run_status(str(project / "run")).n_done == 2
    with pytest.warns(UserWarning, match="rows from an earlier sweep are kept"):
        radioray.sweep([project / "scans/1000.fil", project / "scans/2000.fil"], project / "run")
    assert channels(project / "run") == [1000, 2000]


def test_a_damaged_or_missing_table_is_named_and_a_sweep_mends_it(project):
    run, file = Run(project / "run"), max((project / "run/hits").glob("[!.]*.parquet"), key=os.path.getsize)
    name = pq.read_table(file)["observation"][0].as_py()
    os.truncate(file, 100)
    with pytest.raises(InputError, match=f"{file} is damaged: delete it"):
        _ = run.hits
    file.unlink()
    for read in (lambda: run.hits, lambda: run.hits_of(name)):
        with pytest.raises(InputError, match=f"the hits of {name} are missing"):
            read()
    assert (channels(radioray.sweep(project / "scans", run.url).url), n_swept(run.url)) == ([1000, 2000], 1)


def test_a_damaged_staged_shard_is_searched_again(tmp_path, monkeypatch):
    inputs = write_archive(tmp_path / "in", 1, 2**17)

    def die():
        raise Killed

    replacing(monkeypatch, "commit", die)
    with pytest.raises(Killed):
        radioray.sweep(inputs, tmp_path / "run", shard_channels=1)
    for file, damage in zip(staged_files(tmp_path / "run"), (b"", b"x" * 99), strict=True):
        file.write_bytes(damage)
    run = radioray.sweep(inputs, tmp_path / "run", shard_channels=1)
    assert_same_tables(run, radioray.sweep(inputs, tmp_path / "undisturbed"))


def test_a_sweep_says_which_events_and_exports_it_has_outdated(tmp_path):
    write_cadence(tmp_path / "scans", [signal(3000, 0.3, (40, 0))])
    run = radioray.sweep(tmp_path / "scans", tmp_path / "run")
    radioray.cadence(run)
    radioray.export(run, "csv", tmp_path / "csv")
    assert run_status(run.url).stale == []
    with pytest.warns(UserWarning, match=f"out of date: the events.*the csv export in {tmp_path}/csv"):
        radioray.sweep(write_scan(tmp_path / "new.fil"), run.url)
    with pytest.warns(UserWarning, match="run cadence again"):
        run.table("events")
    assert "the events" in radioray.export(run, "csv", tmp_path / "csv").skipped[0]
    assert not (tmp_path / "csv/events.csv").exists()


def test_two_runs_do_not_share_an_export_folder(project):
    radioray.export(project / "run", "dat", project / "out")
    other = radioray.sweep(write_scan(project / "new.fil"), project / "other")
    with pytest.raises(UsageError, match="export of another run"):
        radioray.export(other, "dat", project / "out")


def test_a_resume_refuses_the_results_of_another_version(project):
    record = project / "run/run.json"
    record.write_text(
        json.dumps(json.loads(record.read_text()) | {"results_version": 1, "radioray_version": "0.1"})
    )
    with pytest.raises(UsageError, match=r"swept by radioray 0\.1, whose results differ"):
        radioray.sweep(project / "scans", project / "run")


@pytest.mark.parametrize("sorted_rows", [4, 2**20])
def test_a_parquet_export_is_one_file_a_table_with_the_hits_by_frequency(tmp_path, monkeypatch, sorted_rows):
    monkeypatch.setattr(parquet, "SORTED_ROWS", sorted_rows)
    monkeypatch.setattr(parquet, "SAMPLED_ROWS", 2)
    run = radioray.sweep(write_archive(tmp_path / "in", 3, 2**16), tmp_path / "run")
    files = radioray.export(run, "parquet", tmp_path / "out").files
    assert [Path(file).name for file in files] == ["hits.parquet", "flags.parquet", "observations.parquet"]
    by_frequency = [("frequency_mhz", "ascending"), ("observation", "ascending")]
    assert len(run.hits) == 12
    assert pq.read_table(files[0]).equals(run.hits.sort_by(by_frequency))
    assert len(pq.read_table(files[1])) == len(run.flags)
