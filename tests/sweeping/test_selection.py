"""Sweeping a part of the band."""

import functools

import numpy as np
import pytest

import radioray
from radioray.formats.reader import Observation
from radioray.synthesis.noise import gbt_geometry
from tests.formats.made_sets import write_ms
from tests.sweeping.made_sweeps import scan, write_scan

TILE = 2**16
GEOMETRY = gbt_geometry(8 * TILE)
# The third starts in the first tile, and drifts into the second.
TONES = [(3000, 0.5), (40_000, 0.0), (TILE - 20, -2.0), (TILE + 9000, 0.5), (7 * TILE, 0.5)]


def band(first, stop):
    """Return the MHz that hold the centres of these channels."""
    return sorted(GEOMETRY.frequency_mhz(np.array([first, stop]) - 0.5))


def test_a_selection_gives_the_whole_sweeps_rows_there_and_reads_little_else(tmp_path, monkeypatch):
    path = write_scan(tmp_path / "a.fil", GEOMETRY.n_channels, TONES)
    sweep = functools.partial(radioray.sweep, path, flagger="none", cpus=1)
    whole = sweep(tmp_path / "whole")
    windows, read = [], Observation.read
    monkeypatch.setattr(Observation, "read", lambda *given: windows.append(given[1]) or read(*given))
    run = sweep(tmp_path / "part", band=band(0, TILE), exclude=band(30_000, 50_000))
    assert sorted(run.hits["channel"].to_pylist()) == [3000, TILE - 20]
    assert run.hits["snr"].to_pylist() == [
        row["snr"] for row in whole.hits.to_pylist() if row["id"] in run.hits["id"].to_pylist()
    ]
    assert max(window.channel_stop for window in windows) < 3 * TILE
    assert run.observations["searched_bandwidth_mhz"][0].as_py() == pytest.approx(
        (TILE - 20_000) * abs(GEOMETRY.foff_hz) / 1e6, rel=0.01
    )


def test_flags_are_cut_at_the_selections_edges(tmp_path):
    path = write_scan(tmp_path / "a.fil", 4096)
    whole = radioray.sweep(path, tmp_path / "whole", cpus=1).mask(path)
    geometry = gbt_geometry(4096)
    left_out = sorted(geometry.frequency_mhz(np.array([699.5, 899.5])))
    assert whole[:, 700:900].any()
    whole[:, 700:900] = False
    np.testing.assert_array_equal(
        radioray.sweep(path, tmp_path / "part", exclude=left_out, cpus=1).mask(path), whole
    )
    np.testing.assert_array_equal(radioray.flag(scan(4096, [(1000, 0.5)]), exclude=left_out), whole)


@pytest.mark.parametrize("write", [write_scan, write_ms])
def test_an_input_outside_the_selection_says_so(tmp_path, write):
    write(path := tmp_path / ("a.ms" if write is write_ms else "a.h5"))
    run = radioray.sweep(path, tmp_path / "run", band="1:2", cpus=1)
    (row,) = run.observations.to_pylist()
    assert (row["status"], row["searched_bandwidth_mhz"], len(run.hits), len(run.flags)) == ("done", 0, 0, 0)
    assert "leave none of its channels" in row["notes"]
