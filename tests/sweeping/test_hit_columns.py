"""A hit's id, family, position and beam."""

import h5py
import pytest

import radioray
from tests.sweeping.made_sweeps import write_scan

COMB, LONE = [(channel, 0.3) for channel in range(500, 2500, 100)], (1250, -1.1)


def hits_of(inputs, out):
    return radioray.sweep(inputs, out, flagger="none", cpus=1).hits.to_pandas()


def test_ids_are_unique_and_outlast_a_move_and_a_conversion(tmp_path):
    paths = [write_scan(tmp_path / name, tones=[*COMB, LONE]) for name in ("a.h5", "b.h5", "moved/a.fil")]
    both, moved = hits_of(paths[:2], tmp_path / "both"), hits_of(paths[2], tmp_path / "again")
    assert both.id.is_unique
    assert both[both.observation == paths[0]].id.tolist() == moved.id.tolist()
    assert sorted(both.family.value_counts()) == [1, 1, len(COMB), len(COMB)]
    assert set(both.family) == set(both.id[both.groupby("family").snr.idxmax()])


def test_position_and_beam_are_the_headers_or_null(tmp_path):
    for name, header in (("a.h5", (5.5, -30.25, 3)), ("b.h5", (0.0, 0.0, -1))):
        with h5py.File(write_scan(tmp_path / "scans" / name), "r+") as file:
            file["data"].attrs.update(zip(("src_raj", "src_dej", "ibeam"), header, strict=True))
    columns = hits_of(tmp_path / "scans", tmp_path / "run")[["ra_deg", "dec_deg", "beam"]]
    assert columns.iloc[0].tolist() == pytest.approx([82.5, -30.25, 3])
    assert columns.iloc[1].isna().all()
