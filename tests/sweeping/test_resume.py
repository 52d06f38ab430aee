import dataclasses
import errno
import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import radioray
from radioray import UsageError
from radioray.models import stored_model
from radioray.runs.status import run_status
from radioray.storage import stores
from radioray.storage.model_folder import save_model
from radioray.sweeping import work
from tests.sweeping.made_sweeps import assert_same_tables, staged_files, write_archive, write_scan

SHARDED = {"shard_channels": 2**16, "max_drift": 1}


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Two files of two shards each, and their undisturbed run."""
    folder = tmp_path_factory.mktemp("archive")
    inputs = write_archive(folder / "in", 2, 2**17)
    return inputs, radioray.sweep(inputs, folder / "run", **SHARDED)


@pytest.fixture
def searched(monkeypatch):
    """Lists the (file name, shard) of every shard that is searched."""
    calls, search_shard = [], work.search_shard

    def recorded(observation, layout, shard, loaded):
        calls.append((os.path.basename(observation.url), shard))
        return search_shard(observation, layout, shard, loaded)

    monkeypatch.setattr(work, "search_shard", recorded)
    return calls


def fail_from_change(patch, first, error):
    """From the `first` change to the run on, nothing more can be changed."""
    changes = itertools.count()

    def failing(change):
        def wrapped(url, *arguments):
            if not url.endswith("progress.json") and next(changes) >= first:
                raise error
            return change(url, *arguments)

        return wrapped

    for name in ("write_atomic", "write_once", "remove"):
        patch.setattr(stores, name, failing(getattr(stores, name)))


def test_a_sweep_that_dies_at_any_write_resumes_to_the_same_tables(archive, tmp_path, monkeypatch, searched):
    inputs, expected = archive
    for moment in itertools.count():
        out = tmp_path / str(moment)
        searched.clear()
        with monkeypatch.context() as patch:
            fail_from_change(patch, moment, Killed())
            try:
                radioray.sweep(inputs, out, **SHARDED)
                break
            except Killed:
                pass
        assert_same_tables(radioray.sweep(inputs, out, **SHARDED), expected)
        assert len(searched) <= 4 + 1
        assert staged_files(out) == []
    assert moment > 20


def test_a_full_disk_stops_the_sweep_and_fails_no_input(archive, tmp_path, monkeypatch):
    inputs, expected = archive
    with monkeypatch.context() as patch:
        fail_from_change(patch, 14, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
        with pytest.raises(radioray.InputError, match="No space left"):
            radioray.sweep(inputs, tmp_path, **SHARDED)
    status = run_status(str(tmp_path))
    assert (status.latest.state, status.errors) == ("stopped", [])
    assert_same_tables(radioray.sweep(inputs, tmp_path, **SHARDED), expected)


def test_resuming_with_other_shards_mixes_none_of_them(archive, tmp_path, monkeypatch):
    inputs, expected = archive
    with monkeypatch.context() as patch:
        patch.setattr(work, "commit", lambda *_: (_ for _ in ()).throw(Killed()))
        with pytest.raises(Killed):
            radioray.sweep(inputs, tmp_path, **SHARDED)
    assert staged_files(tmp_path)
    assert_same_tables(radioray.sweep(inputs, tmp_path, max_drift=1), expected)
    assert staged_files(tmp_path) == []


def test_only_new_changed_and_failed_inputs_are_swept_again(tmp_path, searched):
    kept, changed, emptied = (write_scan(tmp_path / "in" / name) for name in ("a.fil", "b.fil", "c.fil"))
    (tmp_path / "in" / "d.fil").touch()
    with pytest.warns(UserWarning, match="d.fil"):
        radioray.sweep(tmp_path / "in", tmp_path / "run")
    write_scan(changed, tones=[(2000, 0.5)])
    write_scan(emptied, tones=[])
    mended, new = (write_scan(tmp_path / "in" / name) for name in ("d.fil", "e.fil"))
    searched.clear()

    run = radioray.sweep(tmp_path / "in", tmp_path / "run")

    assert [name for name, _ in searched] == ["b.fil", "c.fil", "d.fil", "e.fil"]
    hits = [(hit["observation"], hit["channel"]) for hit in run.hits.to_pylist()]
    assert hits == [(kept, 1000), (changed, 2000), (mended, 1000), (new, 1000)]
    assert run.observations["status"].to_pylist() == ["done"] * 5


@pytest.mark.parametrize("size", [40, 100_000, 131_072])
def test_an_input_that_is_cut_short_keeps_its_rows(tmp_path, size):
    path = write_scan(tmp_path / "scan.fil")
    shutil.copy2(path, tmp_path / "backup")
    hits = radioray.sweep(path, tmp_path / "run").hits
    os.truncate(path, size)
    with pytest.warns(UserWarning, match="cut short.*rows from an earlier sweep are kept"):
        assert radioray.sweep(path, tmp_path / "run").hits.equals(hits)
    shutil.copy2(tmp_path / "backup", path)
    assert radioray.sweep(path, tmp_path / "run").hits.equals(hits)
    assert len(hits) == 1


def test_an_input_that_is_gone_keeps_its_rows(tmp_path):
    path = write_scan(tmp_path / "scan.fil")
    radioray.sweep(path, tmp_path / "run")
    os.remove(path)
    with pytest.warns(UserWarning, match="rows from an earlier sweep are kept"):
        run = radioray.sweep(path, tmp_path / "run")
    assert (len(run.hits), run.observations["status"].to_pylist()) == (1, ["done"])


@pytest.mark.parametrize("name", ["in/*.fil", "in"])
def test_a_pattern_or_folder_that_fills_is_no_longer_a_failure(tmp_path, name):
    (tmp_path / "in").mkdir()
    with pytest.warns(UserWarning, match="failed"):
        radioray.sweep(tmp_path / name, tmp_path / "run")
    path = write_scan(tmp_path / "in" / "scan.fil")
    run = radioray.sweep(tmp_path / name, tmp_path / "run")
    assert run.observations["observation"].to_pylist() == [path]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_drift": 2}, "max_drift was 1.0, and is now 2.0"),
        ({"min_snr": 20}, "min_snr was unset, and is now 20"),
        ({"detector": "dedoppler"}, "detector was cascade.*, and is now dedoppler"),
        ({"flagger": "none"}, "flagger was lsm.*, and is now none"),
    ],
)
def test_changed_settings_are_refused_by_name(archive, change, message):
    inputs, run = archive
    with pytest.raises(UsageError, match=message):
        radioray.sweep(inputs, run.url, **SHARDED | change)


def test_a_model_counts_by_its_weights_and_not_by_its_folder(tmp_path):
    path, model = write_scan(tmp_path / "scan.fil"), stored_model("lsm")
    for folder in ("model", "moved"):
        save_model(model, str(tmp_path / folder))
        radioray.sweep(path, tmp_path / "run", flagger=tmp_path / folder)
    retrained = {name: tensor * tensor.dtype.type(2) for name, tensor in model.tensors.items()}
    save_model(dataclasses.replace(model, tensors=retrained), str(tmp_path / "model"))
    with pytest.raises(UsageError, match=f"flagger was .* with weights {model.sha256[:8]}"):
        radioray.sweep(path, tmp_path / "run", flagger=tmp_path / "model")


def test_a_reader_sees_whole_observations_while_a_sweep_runs(tmp_path):
    inputs = write_archive(tmp_path / "in", 12, 2**17)
    radioray.sweep(inputs[0], tmp_path / "run", **SHARDED)
    ended, counts = threading.Event(), set()

    def read():
        while not ended.is_set():
            done = pq.read_table(tmp_path / "run" / "observations")["observation"].to_pylist()
            hits = pq.read_table(tmp_path / "run" / "hits")["observation"].to_pylist()
            counts.update(hits.count(name) for name in {*done, *hits})

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            radioray.sweep(inputs, tmp_path / "run", **SHARDED)
        finally:
            ended.set()
        reader.result()
    assert counts == {8}


def test_two_sweeps_at_once_leave_one_runs_tables(archive, network, tmp_path):
    inputs, expected = archive
    command = ["radioray", "sweep", *inputs, "--out", tmp_path, "--max-drift=1", "--shard-channels=1"]
    sweeps = [network.start(*command) for _ in range(2)]
    assert [sweep.wait() for sweep in sweeps] == [0, 0]
    assert_same_tables(tmp_path, expected)
    assert staged_files(tmp_path) == []


@pytest.mark.parametrize("step", ["search_shard", "commit"])
def test_a_sweep_overtaken_by_another_ends_with_the_same_tables(archive, tmp_path, monkeypatch, step):
    inputs, expected = archive
    original = getattr(work, step)

    def overtaken(*arguments, **options):
        monkeypatch.setattr(work, step, original)
        radioray.sweep(inputs, tmp_path, **SHARDED)
        return original(*arguments, **options)

    monkeypatch.setattr(work, step, overtaken)
    assert_same_tables(radioray.sweep(inputs, tmp_path, **SHARDED), expected)
    assert staged_files(tmp_path) == []
