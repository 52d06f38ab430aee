import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import radioray
from radioray.runs.cuts import Cuts
from tests.sweeping.made_sweeps import write_scan

HITS = pa.table(
    {
        "snr": [8, 20, 900],
        "drift_hz_s": [0, -0.5, 3],
        "width_hz": [3, 3, 80],
        "frequency_mhz": [1400, 1420, 1575],
    }
)


@pytest.mark.parametrize(
    ("cuts", "kept"),
    [
        ({}, [0, 1, 2]),
        ({"min_snr": 20}, [1, 2]),
        ({"max_snr": 100, "min_drift": 0.1}, [1]),
        ({"max_drift": 0}, [0]),
        ({"min_width": 10}, [2]),
        ({"band": ["1390:1410", (1500, 1600)]}, [0, 2]),
        ({"band": "1390:1600", "exclude": "1570:1580"}, [0, 1]),
    ],
)
def test_cuts_keep_the_same_rows_of_hits_and_of_events(cuts, kept):
    for table in (HITS, HITS.rename_columns({"snr": "on_snr"})):
        assert Cuts(**cuts).keeps(table).nonzero()[0].tolist() == kept
    assert bool(Cuts(**cuts)) == bool(cuts)


def test_an_export_is_cut_and_a_cut_that_can_keep_nothing_is_refused(tmp_path):
    run = radioray.sweep(
        write_scan(tmp_path / "scan.fil", tones=[(1000, 0.0), (3000, 0.5)]), tmp_path / "run"
    )
    hits, _, observations = radioray.export(run, "parquet", tmp_path / "out", min_drift=0.1).files
    assert (pq.read_table(hits)["channel"].to_pylist(), len(pq.read_table(observations))) == ([3000], 1)
    with pytest.raises(radioray.UsageError, match="min_snr must not exceed"):
        radioray.export(run, "csv", tmp_path / "out", min_snr=9, max_snr=8)
