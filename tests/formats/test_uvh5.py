import h5py
import numpy as np
import pytest

from radioray.errors import InputError, UsageError
from radioray.formats.hdf5 import array
from radioray.formats.reader import open_observation
from radioray.formats.visibilities import index, reader
from radioray.tiling import Window
from tests.formats.made_files import BITSHUFFLE, write_uvh5

HERA_FILES = ["zen.2458101.46106.xx.HH.OCR_53x_54x_only.uvh5", "zen.2459122.30030.sum.bda.downsampled.uvh5"]
BASELINES = [(1, 1), (1, 2), (2, 1), (10, 3), (7, 7)]


def ragged_file(path, dtype=np.complex64, spare_axis=False, storage=None, shuffled=True):
    rng = np.random.default_rng(0)
    rows = np.array([(*pair, t) for index, pair in enumerate(BASELINES) for t in range(8 + 3 * index)])
    parts = rng.integers(-999, 999, (len(rows), 24, 2, 2), dtype=np.int32)
    values, flags = parts[..., 0] + 1j * parts[..., 1], rng.random(parts.shape[:3]) < 0.2
    stored = parts.view(dtype)[..., 0] if np.dtype(dtype).names else values.astype(dtype)
    order = rng.permutation(len(rows)) if shuffled else np.arange(len(rows))
    axes = (order, None) if spare_axis else order
    write_uvh5(path, stored[axes], flags[axes], rows[order], (-5, -8), storage)
    return {
        f"{a}-{b}:{name}": np.where(flags, np.nan, values)[(rows[:, :2] == (a, b)).all(axis=1), :, index]
        for a, b in BASELINES
        for index, name in enumerate(["xx", "yx"])
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", HERA_FILES)
def test_hera_files_read_as_pyuvdata_reads_them(real_data, name):
    from astropy.utils import iers
    from pyuvdata import UVData

    with iers.conf.set_temp("auto_download", False):
        oracle = UVData.from_file(real_data / name, run_check=False, fix_old_proj=False, fix_autos=False)
    code = oracle.polarization_array[0]
    with open_observation(real_data / name) as observation:
        assert len(observation.products) == oracle.Nbls
        for pair in oracle.get_antpairs():
            product = f"{pair[0]}-{pair[1]}:{ {-5: 'xx', -6: 'yy'}[code] }"
            order, geometry = np.argsort(oracle.get_times(*pair)), observation.geometry(product)
            pixels, flags = observation.read_with_flags(product=product)
            np.testing.assert_array_equal(pixels, oracle.get_data(*pair, code)[order].astype(np.complex64))
            np.testing.assert_array_equal(flags, oracle.get_flags(*pair, code)[order])
            frequencies_hz = geometry.frequency_mhz(np.arange(geometry.n_channels)) * 1e6
            np.testing.assert_allclose(frequencies_hz, oracle.freq_array)


@pytest.mark.parametrize("batch_pixels", [(1, 1), (2000, 2000), index.BATCH_PIXELS])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": np.complex128, "spare_axis": True, "storage": {"chunks": (7, 1, 5, 1)}},
        {"dtype": [("r", "<i4"), ("i", "<i4")], "storage": BITSHUFFLE | {"chunks": (6, 24, 2)}},
    ],
)
def test_ragged_baselines_in_any_row_order_come_out_in_time(tmp_path, monkeypatch, options, batch_pixels):
    monkeypatch.setattr(index, "BATCH_PIXELS", batch_pixels)
    monkeypatch.setattr(reader, "SPAN_PIXELS", 500)
    expected = ragged_file(tmp_path / "a", **options)
    with open_observation(tmp_path / "a") as observation:
        assert sorted(name for batch in observation.batches for name in batch) == sorted(expected)
        for product, pixels in expected.items():
            np.testing.assert_array_equal(observation.read(product=product), pixels)
            np.testing.assert_array_equal(observation.read(Window(2, 7, 3, 20), product), pixels[2:7, 3:20])


def test_chunks_that_baselines_share_are_decoded_once(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "BATCH_PIXELS", (1000, 1 << 20))
    expected, rows_read = ragged_file(tmp_path / "a", storage={"chunks": (16, 8, 1)}), []
    read = array.Hdf5Array.read
    monkeypatch.setattr(
        array.Hdf5Array,
        "read",
        lambda self, box: rows_read.append(box[0].stop - box[0].start) or read(self, box),
    )
    with open_observation(tmp_path / "a") as observation:
        for product in observation.products:
            observation.read(product=product)
    assert sum(rows_read) == sum(map(len, expected.values()))  # Two polarizations; the data and the flags.


@pytest.mark.parametrize(
    ("name", "value"), [("time_array", [1.0]), ("freq_array", np.full(24, np.nan)), ("ant_1_array", None)]
)
def test_a_broken_header_is_refused_by_its_key(tmp_path, name, value):
    ragged_file(tmp_path / "a")
    with h5py.File(tmp_path / "a", "r+") as file:
        del file["Header"][name]
        if value is not None:
            file["Header"][name] = value
    with pytest.raises(InputError, match=name), open_observation(tmp_path / "a"):
        pass


def test_an_unknown_product_is_answered_with_a_real_one(tmp_path):
    ragged_file(tmp_path / "a", shuffled=False)
    with open_observation(tmp_path / "a") as observation, pytest.raises(UsageError, match="'1-1:xx'"):
        observation.read()


def small_file(path, shape=(6, 8, 1), **header):
    """One baseline of distinct pixels, with some of its header replaced."""
    pixels = np.arange(np.prod(shape), dtype=np.complex64).reshape(shape)
    write_uvh5(path, pixels, pixels.real % 5 == 0, [(0, 1, t) for t in range(shape[0])])
    with h5py.File(path, "r+") as file:
        for name, value in header.items():
            file["Header"].pop(name, None)
            file["Header"][name] = value
    return np.where(pixels.real % 5 == 0, np.nan, pixels)


def first_geometry(path):
    with open_observation(path) as observation:
        return next(iter(observation.products.values()))


def days(*seconds):
    return 2459000.5 + np.array(seconds) / 86400


@pytest.mark.parametrize(
    ("header", "starts"),
    [
        ({}, ()),
        ({"integration_time": 0.04}, ()),
        ({"phase_center_id_array": [0, 0, 1, 1, 1, 0]}, (2, 5)),
        ({"scan_number_array": [1, 1, 1, 2, 2, 2]}, (3,)),
        ({"time_array": days(0, 10, 500, 510, 900, 910)}, (2, 4)),
        ({"time_array": days(0, 10, 20, 50, 80, 110), "integration_time": [10, 10, 10, 30, 30, 30]}, (3,)),
        ({"time_array": days(0, 0, 10, 10, 20, 20), "phase_center_id_array": [0, 1] * 3}, (3,)),
    ],
)
def test_a_scan_begins_at_a_new_source_scan_number_or_integration_time_or_after_a_gap(
    tmp_path, header, starts
):
    small_file(tmp_path / "a", **header)
    assert first_geometry(tmp_path / "a").scan_starts == starts


@pytest.mark.parametrize(
    ("centres_mhz", "numbers", "starts"),
    [
        ([1, 2, 3, 4, 5, 6, 7, 8], [0] * 8, ()),
        ([1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 0, 4, 4, 2, 2, 2], (3, 5)),
        ([1, 2, 3, 4, 90, 87, 84, 81], [0] * 8, (4,)),
        ([1, 2, 11, 12, 21, 22, 31, 32], [0] * 8, (2, 4, 6)),
        (np.geomspace(100, 130, 8), [0] * 8, ()),
    ],
)
def test_windows_are_found_and_each_channel_has_its_true_frequency(tmp_path, centres_mhz, numbers, starts):
    small_file(tmp_path / "a", freq_array=np.multiply(centres_mhz, 1e6), flex_spw_id_array=numbers)
    geometry, channels = first_geometry(tmp_path / "a"), np.arange(8)
    assert geometry.window_starts == starts
    np.testing.assert_allclose(geometry.frequency_mhz(channels), centres_mhz)
    np.testing.assert_allclose(geometry.channel_at(geometry.frequency_mhz(channels + 0.3)), channels + 0.3)
    with open_observation(tmp_path / "a") as observation:
        part = observation.spectrogram(Window(0, 6, 3, 8), "0-1:xx").geometry
    assert part.window_starts == tuple(start - 3 for start in starts if start > 3)
    np.testing.assert_allclose(part.frequency_mhz(np.arange(5)), centres_mhz[3:])


def test_the_windows_of_an_old_file_lie_side_by_side(tmp_path):
    pixels = small_file(tmp_path / "a", (6, 3, 4, 1), freq_array=1e8 + 1e5 * np.arange(12).reshape(3, 4))
    assert first_geometry(tmp_path / "a").window_starts == (4, 8)
    with open_observation(tmp_path / "a") as observation:
        np.testing.assert_array_equal(
            observation.read(Window(0, 6, 2, 9), "0-1:xx"), pixels.reshape(6, 12)[:, 2:9]
        )


@pytest.mark.parametrize("batch_pixels", [(1, 1), index.BATCH_PIXELS])
def test_the_windows_of_a_flex_pol_file_make_a_product_for_each_polarization(
    tmp_path, monkeypatch, batch_pixels
):
    monkeypatch.setattr(index, "BATCH_PIXELS", batch_pixels)
    windows = {"spw_array": [7, 3, 5, 1], "flex_spw_id_array": np.repeat([7, 3, 5, 1], 2)}
    polarizations = {"polarization_array": [0], "flex_spw_polarization_array": [-5, -6, -5, -6]}
    pixels = small_file(
        tmp_path / "a", freq_array=np.array([1, 2, 1, 2, 8, 9, 8, 9]) * 1e6, **windows, **polarizations
    )
    with open_observation(tmp_path / "a") as observation:
        assert observation.batches == [["0-1:xx", "0-1:yy"]]
        np.testing.assert_array_equal(observation.read(product="0-1:yy"), pixels[:, [2, 3, 6, 7], 0])
        np.testing.assert_array_equal(observation.read(Window(1, 3, 1, 3), "0-1:xx"), pixels[1:3, [1, 4], 0])
        assert observation.geometry("0-1:yy").channels_mhz == (1, 2, 8, 9)


def test_hera_s_transposed_file_has_four_polarizations_of_1536_channels(real_data):
    path = real_data / "zen.2459114.60020.sum.downsample_transpose.uvh5"
    with h5py.File(path) as file, open_observation(path) as observation:
        stored, codes = file["Data/visdata"][2:4, 0], file["Header/polarization_array"][()].tolist()
        assert len(observation.products) == 6 * 4
        expected = (stored["r"] + 1j * stored["i"])[:, codes.index(-7)].astype(np.complex64)
        np.testing.assert_array_equal(observation.read(product="24-26:xy"), expected)


def test_the_source_is_the_phase_centre_with_the_most_samples_and_never_the_telescope(real_data, tmp_path):
    geometry = first_geometry(real_data / "sza_three_sources.uvh5")
    assert (geometry.source_name, len(geometry.window_starts)) == ("3C273", 31)
    assert {2, 22} <= set(geometry.scan_starts)
    small_file(tmp_path / "a", telescope_name="HERA")
    small_file(
        tmp_path / "b", **{"phase_center_catalog/Vela": '{"cat_id": 4}', "phase_center_id_array": [4] * 6}
    )
    assert [first_geometry(tmp_path / name).source_name for name in "ab"] == ["", "Vela"]
