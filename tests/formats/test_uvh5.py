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
