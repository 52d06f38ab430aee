from dataclasses import replace

import numpy as np
import pytest

from radioray.errors import InputError
from radioray.geometry import Geometry
from radioray.runs.pixels import geometry_of, open_swept
from radioray.sweeping.driver import sweep
from radioray.tiling import Window
from tests.candidates.made_runs import signal, swept, write_cadence


def test_a_hit_s_pixels_hold_its_whole_track_on_true_axes(tmp_path):
    planted = signal(300, -2.0, (200, 0))
    write_cadence(tmp_path, [planted], "A")
    run = swept(tmp_path)
    for hit in (run.hits, run.hits.to_pylist()[0], run.hits.to_pandas().iloc[0]):
        frame = run.pixels(hit)
        expected = planted.tone.channels(frame.geometry, np.arange(16))
        assert frame.data.shape[1] < 400
        assert np.abs(frame.data.argmax(axis=1) - expected).max() < 7  # Half of the smear.


def test_a_mask_has_exactly_the_pixels_of_the_flags_table(real_data, tmp_path):
    path = str(real_data / "parkes_8bit_1.fil")
    run = sweep(path, tmp_path / "run", detector="none", cpus=1)
    expected = np.zeros((4096, 832), bool)
    for row in run.flags.to_pylist():
        expected[row["time_start"] : row["time_stop"], row["channel_start"] : row["channel_stop"]] = True
    assert expected.any()
    np.testing.assert_array_equal(run.mask(path), expected)
    np.testing.assert_array_equal(run.mask(path, window=Window(5, 900, 700, 800)), expected[5:900, 700:800])


def test_another_observation_under_a_swept_name_is_refused(tmp_path):
    (path,) = write_cadence(tmp_path, [], "A")
    (row,) = swept(tmp_path).observations.to_pylist()
    write_cadence(tmp_path, [], "A", day=1)[0].replace(path)
    with pytest.raises(InputError, match="has changed"), open_swept(str(path), geometry_of(row)):
        pass


def test_visibilities_open_as_runs_of_format_1_recorded_them_but_not_at_another_time(real_data):
    path = str(real_data / "sza_three_sources.uvh5")
    recorded = Geometry(23, 480, 34906.75, 31250000.0, 1.9456000328063965, 55411.88094328713, "SZA")
    with open_swept(path, recorded) as observation:
        assert observation.geometry("15-15:rr").source_name == "3C273"
    with pytest.raises(InputError, match="has changed"), open_swept(path, replace(recorded, start_mjd=55412)):
        pass
