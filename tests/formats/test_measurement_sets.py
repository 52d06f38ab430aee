import os
import shutil
import sys
import tarfile

import fsspec
import numpy as np
import pytest

from radioray.errors import InputError
from radioray.formats.reader import find_observations, open_observation
from radioray.formats.visibilities import index
from radioray.runs.input_versions import current_versions
from radioray.sweeping.driver import sweep
from radioray.tiling import Window
from tests.formats.made_files import powers, write_fil
from tests.formats.made_sets import (
    LINE_CHANNEL,
    WINDOWS,
    cells,
    opened,
    plane,
    snapshot,
    write_ms,
    write_multi_ms,
)


def read_all(path, **options):
    with open_observation(path, **options) as observation:
        return {product: observation.read(product=product) for product in observation.products}


@pytest.mark.parametrize("name", ["vla", "mwa", "lwa"])
def test_real_sets_read_as_casacore_reads_them_and_sweep(real_data, tmp_path, name):
    with tarfile.open(real_data / f"{name}.ms.tar.gz") as archive:
        archive.extractall(tmp_path / "in", filter="data")
    (path,) = find_observations(tmp_path / "in")
    with opened(path) as table:
        stored = {
            name: table.getcol(name) for name in ("DATA", "FLAG", "FLAG_ROW", "ANTENNA1", "ANTENNA2", "TIME")
        }
    with opened(f"{path}/POLARIZATION") as feeds, opened(f"{path}/SPECTRAL_WINDOW") as windows:
        codes, centres_hz = feeds.getcell("CORR_TYPE", 0).tolist(), windows.getcell("CHAN_FREQ", 0)
    names = {5: "rr", 6: "rl", 7: "lr", 8: "ll", 9: "xx", 10: "xy", 11: "yx", 12: "yy"}
    order = np.argsort(stored["TIME"], kind="stable")
    pairs = np.array([f"{a}-{b}" for a, b in zip(stored["ANTENNA1"], stored["ANTENNA2"], strict=True)])
    with open_observation(path) as observation:
        assert len(observation.products) == len(set(pairs)) * len(codes)
        for pair in set(pairs):
            rows = order[pairs[order] == pair]
            for position, code in enumerate(codes):
                pixels, flags = observation.read_with_flags(product=f"{pair}:{names[code]}")
                assert np.array_equal(pixels, stored["DATA"][rows, :, position], equal_nan=True)
                assert (flags == stored["FLAG"][rows, :, position] | stored["FLAG_ROW"][rows, None]).all()
        geometry = observation.geometry(f"{pair}:{names[code]}")
    np.testing.assert_allclose(
        geometry.frequency_mhz(np.arange(len(centres_hz))) * 1e6, centres_hz, rtol=1e-9
    )
    assert sweep(path, tmp_path / "run", cpus=1).observations["status"].to_pylist() == ["done"]


@pytest.mark.parametrize("batch_pixels", [(1, 1), (7000, 7000), index.BATCH_PIXELS])
@pytest.mark.parametrize("storage", ["tiled", "standard"])
def test_windows_of_different_shapes_in_any_row_order_come_out_in_time(
    tmp_path, monkeypatch, storage, batch_pixels
):
    monkeypatch.setattr(index, "BATCH_PIXELS", batch_pixels)
    places = write_ms(path := tmp_path / "a.ms", storage=storage)
    data, flags, row_flags = (cells(path, name) for name in ("DATA", "FLAG", "FLAG_ROW"))
    with open_observation(path) as observation:
        assert sorted(name for batch in observation.batches for name in batch) == sorted(places)
        assert all(len({name[-1] for name in batch}) == 1 for batch in observation.batches)
        for product, place in places.items():
            is_flagged = plane(flags, place) | np.array(row_flags)[place[0], None]
            expected = np.where(is_flagged, np.nan, plane(data, place))
            np.testing.assert_array_equal(observation.read(product=product), expected)
            np.testing.assert_array_equal(observation.read(Window(2, 9, 3, 30), product), expected[2:9, 3:30])
        geometry = observation.geometry("0-2:ll:1")
    assert (geometry.scan_starts, geometry.source_name, geometry.tsamp_s) == ((8, 16), "3C 286", 8)
    assert geometry.start_mjd == pytest.approx(60000 - 4 / 86400, abs=1e-9)
    np.testing.assert_allclose(geometry.frequency_mhz(np.arange(37)) * 1e6, WINDOWS[1][0])


def test_a_sweep_in_shards_flags_the_line_and_writes_nothing_to_the_set(tmp_path):
    places = write_ms(path := tmp_path / "a.ms")
    flags, row_flags = cells(path), cells(path, "FLAG_ROW")
    (path / "table.lock").unlink()  # casacore would make it again, and would expand the name.
    path = shutil.copytree(path, tmp_path / "in/$HOME ~ [1].ms")
    before = snapshot(tmp_path / "in")
    run = sweep(tmp_path / "in", tmp_path / "run", cpus=1)
    for product, place in places.items():
        earlier = plane(flags, place) | np.array(row_flags)[place[0], None]
        assert (run.mask(path, product) | earlier)[1::4, LINE_CHANNEL].all()
    assert snapshot(tmp_path / "in") == before


def test_another_column_is_read_by_name_and_a_missing_one_lists_those_there_are(tmp_path):
    places = write_ms(path := tmp_path / "a.ms", WINDOWS[:1], column="CORRECTED_DATA")
    with pytest.raises(InputError, match="no column DATA; --data-column can be CORRECTED_DATA"):
        read_all(path)
    run = sweep(path, tmp_path / "run", data_column="CORRECTED_DATA", cpus=1)
    assert run.mask(path, next(iter(places)))[1::4, LINE_CHANNEL].any()


def test_a_set_is_one_input_however_it_is_named(tmp_path):
    write_ms(first := tmp_path / "a.ms", WINDOWS[:1], n_samples=2)
    second = shutil.copytree(first, tmp_path / "night/no_extension")
    shutil.copytree(first / "FIELD", tmp_path / "a.ms.flagversions/flags.original")
    other = write_fil(tmp_path / "night/z.fil", powers((2, 1, 8)))
    everything = [str(first), str(second), str(other)]
    assert (
        find_observations(tmp_path) == find_observations([f"{first}/", tmp_path / "n*", first]) == everything
    )
    assert find_observations(tmp_path / "night/**") == everything[1:]
    assert find_observations(tmp_path / "**/*.ms") == everything[:1]


def test_a_set_on_an_object_store_is_one_input_that_says_what_to_do(tmp_path):
    write_ms(tmp_path / "a.ms", WINDOWS[:1], n_samples=2)
    folder = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(tmp_path / "a.ms"), f"{folder}/in/a.ms", recursive=True)
    for name in ("in", "in/a.ms", "in/**", "in/*.ms"):
        (url,) = find_observations(f"{folder}/{name}")
        with pytest.raises(InputError, match=r"a\.ms: is a Measurement Set, .* copy it to"):
            read_all(url)


@pytest.mark.parametrize("storage", ["tiled", "standard"])
def test_the_stamp_follows_the_data_and_not_the_locks(tmp_path, storage):
    write_ms(path := tmp_path / "a.ms", storage=storage)
    (first,) = current_versions([str(path)])
    with opened(path, writable=True) as table:
        table.lock()
        table.flush()
    assert current_versions([str(path)]) == [first]
    with opened(path, writable=True) as table:
        table.putcell("DATA", 5, 2 * table.getcell("DATA", 5))
    assert current_versions([str(path)])[0].version != first.version
    assert first.size_bytes > sum(cell.nbytes for cell in cells(path, "DATA"))


def test_a_multi_ms_reads_as_its_parts(tmp_path):
    write_ms(whole := tmp_path / "whole.ms")
    expected, found = read_all(whole), read_all(write_multi_ms(whole, tmp_path / "a.mms"))
    assert find_observations(tmp_path / "**/*.*ms") == [str(tmp_path / "a.mms"), str(whole)]
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "keep", "cause"),
    [
        ("table.dat", None, "has no table.dat"),
        ("table.dat", 0.5, "corrupt or cut short"),
        ("table.f0", 0.5, "corrupt or cut short"),
        ("table.f*_TSM1", 0.5, "corrupt or cut short"),
        ("table.f*_TSM2", None, "corrupt or cut short: .*_TSM2"),
        ("SPECTRAL_WINDOW/table.dat", None, "has no SPECTRAL_WINDOW"),
        ("POLARIZATION/table.f0", 0, "corrupt or cut short"),
    ],
)
def test_a_damaged_set_fails_with_one_line(tmp_path, name, keep, cause):
    write_ms(path := tmp_path / "a.ms")
    for file in path.glob(name):
        file.unlink() if keep is None else os.truncate(file, int(keep * file.stat().st_size))
    assert find_observations(tmp_path) == [str(path)]
    with pytest.raises(InputError, match=f"^{path}: .*{cause}") as failure:
        read_all(path)
    assert "\n" not in str(failure.value)
    assert "radioray-" not in str(failure.value)


def test_damage_that_aborts_casacore_fails_only_its_own_set(tmp_path):
    write_ms(path := tmp_path / "a.ms", WINDOWS[:1], n_samples=2)
    description = (path / "SPECTRAL_WINDOW/table.dat").read_bytes()
    at = description.index(b"ArrayColumnDesc") - 1
    (path / "SPECTRAL_WINDOW/table.dat").write_bytes(description[:at] + bytes(512) + description[at + 512 :])
    with pytest.raises(InputError, match=r"corrupt or cut short: casacore crashes on SPECTRAL_WINDOW$"):
        read_all(path)


def test_a_selection_from_another_set_is_refused(tmp_path):
    write_ms(tmp_path / "a.ms", WINDOWS[:1], n_samples=2)
    with opened(tmp_path / "a.ms") as table:
        table.query("ANTENNA1 == 0", name=str(tmp_path / "b.ms")).close()
    with pytest.raises(InputError, match="only points to the rows of other"):
        read_all(tmp_path / "b.ms")


def test_without_casacore_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    write_ms(tmp_path / "a.ms", WINDOWS[:1], n_samples=2)
    monkeypatch.setitem(sys.modules, "casacore.tables", None)
    with pytest.raises(InputError, match=r"pip install 'radioray\[ms\]'"):
        read_all(tmp_path / "a.ms")
