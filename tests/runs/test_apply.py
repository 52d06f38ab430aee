import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import radioray
from radioray.cli.main import app
from radioray.errors import UsageError
from radioray.formats.measurement_set import flag_layers
from radioray.runs.apply import apply
from radioray.runs.markers import name_hash
from radioray.tables import FLAGS
from tests.formats.made_files import powers, write_fil
from tests.formats.made_sets import WINDOWS, cells, flat, opened, plane, snapshot, write_ms, write_multi_ms


def swept(path, out, channels=None):
    """With `channels`, the run's flags are replaced by those channels of one product."""
    run = radioray.sweep(path, out, cpus=1)
    if channels:
        row = dict(zip(FLAGS.names, [str(path), "0-1:xx:0", 0, 24, *channels, 1], strict=False))
        pq.write_table(pa.Table.from_pylist([row], FLAGS), out / f"flags/{name_hash(str(path))}.parquet")
    return run


def applied(run, undo=False):
    result = apply(run, undo)
    assert not result.errors
    return sum(result.changed.values())


@pytest.mark.parametrize("storage", ["tiled", "standard", "direct", "multi"])
def test_apply_adds_exactly_the_run_s_flags_and_undo_restores_the_old(tmp_path, monkeypatch, storage):
    monkeypatch.setattr(flag_layers, "BLOCK_PIXELS", 3000)
    places = write_ms(
        path := tmp_path / "a.ms", WINDOWS[:1] if storage == "direct" else WINDOWS, storage=storage
    )
    if storage == "multi":
        path, windows = write_multi_ms(path, tmp_path / "a.mms"), flat(path, "DATA_DESC_ID")
        moved_to = np.argsort(np.argsort(windows, kind="stable"))
        places = {product: (moved_to[rows], index) for product, (rows, index) in places.items()}
    old, others = cells(path), [flat(path, name) for name in ("DATA", "FLAG_ROW")]
    run = swept(path, tmp_path / "run")
    n_added, new = applied(run), cells(path)
    for product, place in places.items():
        np.testing.assert_array_equal(plane(new, place), plane(old, place) | run.mask(path, product))
    assert 0 < n_added == sum(map(np.sum, new)) - sum(map(np.sum, old))
    assert (applied(run), applied(run, undo=True), applied(run, undo=True)) == (0, n_added, 0)
    np.testing.assert_equal(cells(path), old)
    np.testing.assert_equal([flat(path, name) for name in ("DATA", "FLAG_ROW")], others)


# With so many rows, casacore's index outgrows its place, and a change of flags lengthens the file.
LONG = {"storage": "direct", "n_samples": 7000, "windows": [(WINDOWS[0][0][:24], {9: "xx"})]}


@pytest.mark.parametrize("options", [{"storage": "tiled"}, {"storage": "standard"}, LONG])
def test_a_resumed_sweep_redoes_nothing_after_apply_or_undo(tmp_path, options):
    write_ms(path := tmp_path / "a.ms", **options)
    run = swept(path, tmp_path / "run")
    before = snapshot(tmp_path / "run/flags"), snapshot(tmp_path / "run/done")
    size = (path / "table.f0").stat().st_size
    for undo in (False, True):
        assert applied(run, undo)
        swept(path, tmp_path / "run")
        assert (snapshot(tmp_path / "run/flags"), snapshot(tmp_path / "run/done")) == before
    assert ((path / "table.f0").stat().st_size > size) == (options is LONG)


@pytest.mark.parametrize("order", list(itertools.permutations([0, 1])))
def test_two_runs_are_undone_in_either_order(tmp_path, order):
    write_ms(path := tmp_path / "a.ms")
    runs, old = [swept(path, tmp_path / "a", (0, 30)), swept(path, tmp_path / "b", (20, 50))], flat(path)
    alone = []
    for run in runs:
        applied(run)
        alone.append(flat(path))
        applied(run, undo=True)
    assert all(map(applied, runs))
    np.testing.assert_array_equal(flat(path), alone[0] | alone[1])
    for number, left in zip(order, (alone[order[1]], old), strict=True):
        applied(runs[number], undo=True)
        np.testing.assert_array_equal(flat(path), left)


@pytest.mark.parametrize("storage", ["tiled", "standard"])
@pytest.mark.parametrize("applied_first", [False, True])
def test_a_set_that_changed_since_its_sweep_is_refused(tmp_path, storage, applied_first):
    write_ms(path := tmp_path / "a.ms", storage=storage)
    run = swept(path, tmp_path / "run")
    if applied_first:
        assert applied(run) == applied(run, undo=True)
    with opened(path, writable=True) as table:
        table.putcell("DATA", 5, 2 * table.getcell("DATA", 5))
    old = flat(path)
    assert apply(run).errors == [f"{path}: has changed since it was swept; sweep it again"]
    np.testing.assert_array_equal(flat(path), old)
    assert applied(swept(path, tmp_path / "run"))


def test_undo_keeps_the_flags_that_another_program_added_since(tmp_path):
    places = write_ms(path := tmp_path / "a.ms")
    expected, row = cells(path), int(places["1-2:xx:0"][0][3])
    applied(run := swept(path, tmp_path / "run", (0, 30)))
    expected[row][:] = True
    with opened(path, writable=True) as table:
        table.putcell("FLAG", row, expected[row])
    applied(run, undo=True)
    np.testing.assert_equal(cells(path), expected)


def test_undo_refuses_a_set_whose_rows_stand_for_something_else(tmp_path):
    write_ms(path := tmp_path / "a.ms")
    applied(run := swept(path, tmp_path / "run"))
    with opened(path, writable=True) as table:
        table.putcol("TIME", table.getcol("TIME")[::-1])
    assert "its rows have changed" in apply(run, undo=True).errors[0]


def test_the_old_flags_outlive_a_run_that_moved_or_was_deleted(tmp_path):
    write_ms(path := tmp_path / "a.ms")
    old = flat(path)
    assert applied(swept(path, tmp_path / "run"))
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert applied(moved, undo=True)
    np.testing.assert_array_equal(flat(path), old)
    assert applied(moved)
    shutil.rmtree(moved)
    path = path.rename(tmp_path / "b.ms")
    assert applied(path, undo=True)
    np.testing.assert_array_equal(flat(path), old)


@pytest.mark.parametrize("storage", ["tiled", "standard"])
def test_a_kill_at_any_line_loses_nothing_and_no_header_is_ever_rewritten(tmp_path, storage):
    write_ms(path := tmp_path / "a.ms", n_samples=10, storage=storage)
    run, before = swept(path, tmp_path / "run"), snapshot(path)
    command = [sys.executable, "-m", "tests.formats.killed_apply", path, run.url]
    n_kills = subprocess.run(
        command, stdout=subprocess.PIPE, check=True, env=os.environ | {"TMPDIR": str(tmp_path)}
    ).stdout
    assert int(n_kills) > 40
    after = snapshot(path)
    touched = {name.name for name in before if name.is_file() and before[name] != after[name]}
    assert all(name.endswith(("_TSM1", "_TSM2", ".f0i", ".lock")) for name in touched)


def test_a_set_that_another_writer_holds_is_left_alone(tmp_path):
    write_ms(path := tmp_path / "a.ms")
    run = swept(path, tmp_path / "run")
    code = f"from {flag_layers.__name__} import *\nwith open_flags({str(path)!r}): input('held\\n')"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        assert other.stdout.readline() == b"held\n"
        assert "is locked by another program" in apply(run).errors[0]
        other.communicate(b"\n")
    assert applied(run)


def test_the_command_does_the_sets_that_it_can_and_reports_the_others(tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_ms(folder / "a.ms", WINDOWS[:1])
    write_ms(folder / "b.ms", WINDOWS[:1], storage="incremental")
    write_fil(folder / "c.fil", powers((16, 1, 64)), foff=-1.0)
    run = radioray.sweep(folder, tmp_path / "run", detector="none", cpus=1)
    result = CliRunner().invoke(app, ["apply", run.url])
    assert result.exit_code == 1
    for line in (
        "flags added",
        "b.ms: its FLAG is stored by IncrementalStMan",
        "c.fil: is not a Measurement Set",
    ):
        assert line in result.output
    for mistake in (
        radioray.sweep(folder / "c.fil", tmp_path / "other", detector="none", cpus=1),
        folder / "a.ms",
    ):
        with pytest.raises(UsageError):
            radioray.apply(mistake)
