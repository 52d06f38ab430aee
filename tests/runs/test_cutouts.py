import csv
from pathlib import Path

import h5py
import numpy as np
import pytest

import radioray
from radioray.errors import UsageError
from radioray.formats.reader import open_observation
from tests.candidates.made_runs import GEOMETRY, signal, swept, write_cadence

RA_HOURS, DEC_DEG = 17.2109, -0.5125


def analysed(folder, **options):
    """Two candidates, of which the fainter is at the band's edge, and a signal that is in every scan."""
    signals = [signal(4000, -0.5, (60, 0)), signal(8100, 0.02, (30, 0)), signal(2000, 0.1, (50, 50))]
    paths = write_cadence(
        folder, signals, ["τ Ceti/../x", "B", "τ Ceti/../x", "C", "τ Ceti/../x", "D"], **options
    )
    for path in paths:
        with h5py.File(path, "r+") as file:
            file["data"].attrs.update(
                src_raj=RA_HOURS, src_dej=DEC_DEG, telescope_id=6, nfpc=GEOMETRY.n_channels // 2
            )
    radioray.cadence(run := swept(folder))
    return run, paths


def index(folder):
    with (folder / "cutouts.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("rising", [False, True])
def test_blimpy_opens_each_scan_of_each_candidate_with_its_pixels_and_axes(tmp_path, rising):
    from blimpy import Waterfall

    run, paths = analysed(tmp_path, rising=rising)
    result, rows = radioray.export(run, "cutouts", tmp_path / "out"), index(tmp_path / "out")
    assert (len(result.files), result.errors) == (2 * 6 + 1, [])
    assert [row["observation"] for row in rows] == list(map(str, paths)) * 2
    assert rows[0]["id"] in Path(radioray.write_report(run)).read_text()
    for row in rows:
        cutout = Waterfall(str(tmp_path / "out" / row["file"]))
        with open_observation(row["observation"]) as scan:
            pixels, geometry = scan.read(), scan.geometry()
        channels = np.arange(int(row["channel_start"]), int(row["channel_stop"]))
        np.testing.assert_array_equal(cutout.data[:, 0], pixels[:, channels])
        header = cutout.header
        mhz = header["fch1"] + header["foff"] * np.arange(header["nchans"])
        np.testing.assert_allclose(mhz, geometry.frequency_mhz(channels), rtol=0, atol=1e-9)
        assert (header["tstart"], header["telescope_id"]) == (geometry.start_mjd, 6)
        assert (header["src_raj"].hour, header["src_dej"].deg) == pytest.approx((RA_HOURS, DEC_DEG))
        if row["is_on"] == "true":
            track_mhz = float(row["frequency_mhz"]) + float(
                row["drift_hz_s"]
            ) / 1e6 * geometry.tsamp_s * np.arange(16)
            assert np.median(np.abs(mhz[cutout.data[:, 0].argmax(axis=1)] - track_mhz)) < 6e-6


def test_cuts_replace_earlier_cutouts_and_leave_other_exports(tmp_path):
    (run, paths), out = analysed(tmp_path), tmp_path / "out"
    radioray.export(run, "cutouts", out)
    radioray.export(run, "csv", out)
    assert len(index(out)) == 12
    paths[1].unlink()
    result = radioray.export(run, "cutouts", out, min_drift=0.1)
    assert {row["rank"] for row in index(out)} == {"1"}
    assert not list(out.glob("0002_*"))
    assert (out / "hits.csv").exists()
    assert (len(result.files), len(result.errors)) == (5 + 1, 1)
    assert "no candidate passes" in radioray.export(run, "cutouts", out, min_drift=3).skipped[0]


def test_cutouts_need_current_events(tmp_path):
    write_cadence(tmp_path, [], "A")
    with pytest.raises(UsageError, match="run cadence first"):
        radioray.export(swept(tmp_path), "cutouts", tmp_path / "out")
