import json

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radioray.formats.reader import open_observation
from radioray.formats.writer import write_filterbank
from radioray.geometry import Geometry
from radioray.spectrogram import Spectrogram
from radioray.tiling import Window
from tests.formats.made_files import BITSHUFFLE, powers, sigproc_header, text, write_fil, write_h5

seeded = settings(max_examples=120, deadline=None, derandomize=True, database=None)
WRITERS = pytest.mark.parametrize("write", [write_fil, write_h5])


def read(path, window=None):
    with open_observation(path) as observation:
        return observation.read(window)


def ranges(size):
    return st.lists(st.integers(0, size), min_size=2, max_size=2, unique=True).map(sorted)


def assert_any_window_is_right(path, expected, data):
    with open_observation(path) as observation:
        for _ in range(3):
            (t0, t1), (c0, c1) = (data.draw(ranges(size)) for size in expected.shape)
            pixels = observation.read(Window(t0, t1, c0, c1))
            assert pixels.dtype == np.float32
            np.testing.assert_array_equal(pixels, expected[t0:t1, c0:c1].astype(np.float32))


@pytest.mark.parametrize(
    ("name", "total"), [("parkes_1bit", 1707422), ("parkes_2bit", 5150964), ("parkes_8bit_1", 436194585)]
)
def test_parkes_samples_have_their_known_sums(real_data, name, total):
    pixels = read(real_data / f"{name}.fil")
    assert pixels.shape == (4096, 832)
    assert pixels.sum(dtype=np.float64) == total


@pytest.mark.parametrize("name", ["voyager_carrier", "gbt_noise", "parkes_8bit_1"])
def test_real_files_and_their_conversions_read_as_blimpy_reads_them(real_data, tmp_path, name):
    from blimpy import Waterfall

    waterfall = Waterfall(str(real_data / f"{name}.fil"))
    waterfall.write_to_hdf5(str(tmp_path / "converted.h5"))
    for path in (real_data / f"{name}.fil", tmp_path / "converted.h5"):
        with open_observation(path) as observation:
            geometry = observation.geometry()
            np.testing.assert_array_equal(observation.read(), waterfall.data[:, 0])
        frequencies_mhz = geometry.frequency_mhz(np.arange(geometry.n_channels))
        np.testing.assert_allclose(frequencies_mhz, waterfall.get_freqs(), rtol=0, atol=1e-9)
        assert (geometry.tsamp_s, geometry.start_mjd) == (
            waterfall.header["tsamp"],
            waterfall.header["tstart"],
        )


@pytest.mark.parametrize("extension", [".fil", ".h5"])
def test_blimpy_reads_what_is_written(tmp_path, extension):
    from blimpy import Waterfall

    frame = Spectrogram(powers((5, 300)), 1420.0, 2.5, 3.0, 59000.25, "Tau Ceti")
    write_filterbank(frame, path := tmp_path / f"out{extension}")
    waterfall = Waterfall(str(path))
    np.testing.assert_array_equal(waterfall.data[:, 0], frame.data)
    assert (waterfall.header["foff"], waterfall.header["source_name"]) == (2.5e-6, "Tau Ceti")


SIGN_MARKS = [b"\xff", b"\1"]


@seeded
@given(
    bits=st.sampled_from([1, 2, 4, 8, 16]), signed=st.booleans(), n_bytes=st.integers(1, 40), data=st.data()
)
def test_any_window_of_integer_samples_is_right(tmp_path_factory, bits, signed, n_bytes, data):
    lowest = -(2 ** (bits - 1)) if signed else 0
    samples = np.random.default_rng(n_bytes).integers(lowest, lowest + 2**bits, (3, 1, 8 * n_bytes))
    stored = samples.astype(f"<{'i' if signed else 'u'}{max(bits // 8, 1)}")
    path = write_fil(
        tmp_path_factory.getbasetemp() / "bits.fil", stored, bits, signed=SIGN_MARKS[signed != (bits == 8)]
    )
    assert_any_window_is_right(path, samples[:, 0], data)


@pytest.mark.parametrize("mark", SIGN_MARKS)
@pytest.mark.parametrize(
    ("dtype", "bits", "level", "noise"),
    [
        *(("u1", 8, level, noise) for level, noise in [(128, 16), (64, 6), (190, 6), (12, 4), (128, 60)]),
        *(("i1", 8, level, noise) for level, noise in [(0, 16), (-64, 6), (64, 6), (25, 8), (0, 60)]),
        *[("<u2", 16, 32768, 300), ("<u2", 16, 9000, 300), ("<i2", 16, 0, 300), ("<i2", 16, -9000, 300)],
        *[("u1", 4, 7.5, 2), ("i1", 4, -0.5, 2), ("u1", 2, 1.5, 1), ("i1", 2, -0.5, 1)],
    ],
)
def test_the_samples_tell_whether_they_are_signed_whatever_the_header_says(
    tmp_path, mark, dtype, bits, level, noise
):
    lowest = -(2 ** (bits - 1)) if "i" in dtype else 0
    samples = np.random.default_rng(0).normal(level, noise, (16, 1, 4096))
    samples[:, :, [50, 900]] += [0.4 * 2**bits, 2**bits]
    samples[:, :, 2000:2100] = 0
    samples = samples.round().clip(lowest, lowest + 2**bits - 1).astype(dtype)
    with open_observation(write_fil(tmp_path / "a", samples, bits, signed=mark)) as observation:
        np.testing.assert_array_equal(observation.read(), samples[:, 0])


STORAGES = [
    BITSHUFFLE,
    dict(hdf5plugin.Bitshuffle(nelems=16)),
    dict(hdf5plugin.Bitshuffle(nelems=64, cname="zstd")),
    dict(hdf5plugin.Bitshuffle(cname="none")),
    dict(hdf5plugin.Blosc()),
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf"},
    {},
]


@settings(seeded, max_examples=300)
@given(
    storage=st.sampled_from(STORAGES),
    dtype=st.sampled_from(["<f4", "<f4", ">f4", "<f8", "<f2", "u1", "<i2", ">u4"]),
    chunks=st.tuples(st.integers(1, 5), st.just(1), st.integers(20, 1500)),
    data=st.data(),
)
def test_any_window_of_any_hdf5_layout_is_right(tmp_path_factory, storage, dtype, chunks, data):
    samples = (powers((5, 1, 1500)) / 3).astype(dtype)
    samples[:, :, 900:1300] *= data.draw(st.booleans())
    storage = storage | {"chunks": chunks} if storage or data.draw(st.booleans()) else None
    path = write_h5(tmp_path_factory.getbasetemp() / "layout.h5", samples, storage)
    assert_any_window_is_right(path, samples[:, 0], data)


@pytest.mark.parametrize("n_channels", [1 << 17, 131_075])
@pytest.mark.parametrize("kind", ["noise", "zeros", "lengths"])
def test_margins_at_either_end_of_a_bitshuffle_chunk_are_right(tmp_path, n_channels, kind):
    samples = powers((2, 1, 3 * n_channels)) * (kind != "zeros")
    if kind == "lengths":  # Bytes that look like the blocks' own length fields.
        samples = np.random.default_rng(0).integers(0, 2, samples.shape).astype(np.float32)
    path = write_h5(tmp_path / "a.h5", samples, BITSHUFFLE | {"chunks": (1, 1, n_channels)})
    for margin in (1, 3, 2048, 5000, 30_000):
        low, high = n_channels - margin, 2 * n_channels + margin
        np.testing.assert_array_equal(read(path, Window(0, 2, low, high)), samples[:, 0, low:high])


@pytest.mark.parametrize("storage", [BITSHUFFLE, {}])
def test_a_window_of_too_many_chunks_is_put_together_from_parts(tmp_path, monkeypatch, storage):
    monkeypatch.setattr("radioray.formats.hdf5.array.MOST_CHUNKS_AT_ONCE", 3)
    path = write_h5(tmp_path / "a.h5", samples := powers((7, 1, 100)), storage | {"chunks": (2, 1, 8)})
    np.testing.assert_array_equal(read(path, Window(1, 7, 5, 99)), samples[1:, 0, 5:99])


def test_chunks_that_were_never_written_read_as_blank(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=512) as file:
        data = file.create_dataset("data", (3, 1, 64), "f4", chunks=(1, 1, 64), **BITSHUFFLE)
        data.attrs.update(fch1=100.0, foff=1e-6, tsamp=1.0)
        data[1] = 7
    np.testing.assert_array_equal(read(path), np.repeat([[0], [7], [0]], 64, axis=1))


@WRITERS
@pytest.mark.parametrize("n_ifs", [2, 4])
@pytest.mark.parametrize("yy_gain", [1, 0.1, 5])
def test_polarizations_are_summed_whatever_their_gains(tmp_path, write, n_ifs, yy_gain):
    samples = powers((8, n_ifs, 3000))
    samples[:, 1] *= yy_gain
    samples[:, 2:] -= 204
    np.testing.assert_array_equal(read(write(tmp_path / "a", samples)), samples[:, 0] + samples[:, 1])


@WRITERS
@pytest.mark.parametrize("imbalance", [1, 0.6, 1.5])
def test_of_stokes_parameters_only_i_is_read_even_where_q_is_bright(tmp_path, write, imbalance):
    xx, yy = powers((8, 3000), 1), imbalance * powers((8, 3000), 2)
    xx[:, 100:200] *= 1000
    path = write(tmp_path / "a", np.stack([xx + yy, xx - yy, 0 * xx, 0 * xx], axis=1))
    np.testing.assert_array_equal(read(path), xx + yy)
    np.testing.assert_array_equal(read(path, Window(0, 8, 100, 200)), (xx + yy)[:, 100:200])


def test_polarizations_are_recognized_where_most_of_the_band_is_blank(tmp_path):
    samples = powers((4, 2, 100_000))
    samples[:, :, :60_000], samples[:, :, 60_000:90_000] = 0, np.nan
    np.testing.assert_array_equal(read(write_h5(tmp_path / "a", samples)), samples.sum(axis=1))


@WRITERS
@pytest.mark.parametrize("scale", [1e-200, 1e-10, 1e18, 1e200])
def test_float64_keeps_its_detail_at_any_scale(tmp_path, write, scale):
    samples = powers((4, 1, 256)).astype(np.float64)
    pixels = read(write(tmp_path / "a", samples * scale))
    np.testing.assert_allclose(pixels / pixels[0, 0], samples[:, 0] / samples[0, 0, 0], rtol=1e-6)


@pytest.mark.parametrize(
    "extra",
    [
        {"nfpc": 64, "refbeam": 3, "barycentric": 0, "refdm": 0.0, "period": 1.5, "rawdatafile": "é.raw"},
        {"observer": "A. N. Other", "scan": 4, "gain": 0.5, "flag": b"\1", "empty": ""},
        {"signed": 0},
    ],
)
def test_extra_sigproc_keywords_are_kept_and_change_nothing(tmp_path, extra):
    samples = powers((3, 1, 128))
    with open_observation(write_fil(tmp_path / "a.FIL", samples, **extra)) as observation:
        np.testing.assert_array_equal(observation.read(), samples[:, 0])
        assert observation.header.items() >= {k: 1 if v == b"\1" else v for k, v in extra.items()}.items()


@WRITERS
def test_optional_keywords_may_be_missing(tmp_path, write):
    path = write(tmp_path / "a", powers((3, 1, 128)), tstart=None, source_name=None, nifs=None, nfpc=0)
    with open_observation(path) as observation:
        assert observation.products == {"": Geometry(3, 128, 8400.0, pytest.approx(-2.79), 18.25)}


@pytest.mark.parametrize("n_channels", [4, 3270, 4096, 2**18 + 8])
def test_a_table_of_channel_frequencies_of_any_length_gives_the_axis(tmp_path, n_channels):
    table = b"".join(text("fchannel") + np.float64(1400 - i / 1024).tobytes() for i in range(n_channels))
    header = sigproc_header(nbits=8, FREQUENCY_START=table, FREQUENCY_END=b"", tsamp=1.0)
    samples = np.random.default_rng(0).integers(0, 256, (2, n_channels), np.uint8)
    (tmp_path / "a").write_bytes(header + samples.tobytes())
    with open_observation(tmp_path / "a") as observation:
        assert observation.geometry() == Geometry(2, n_channels, 1400.0, -1e6 / 1024, 1.0)
        np.testing.assert_array_equal(observation.read(), samples)


@pytest.mark.parametrize("nchans", [256, 128 * 3 + 2, 2**20])
def test_the_stale_nchans_of_a_scrunched_file_is_noted_and_passed_over(tmp_path, nchans):
    with open_observation(write_h5(tmp_path / "a", powers((3, 1, 128)), nchans=nchans)) as observation:
        assert observation.geometry().n_channels == 128
        assert f"nchans is still {nchans}" in observation.notes[0]


@pytest.mark.parametrize(
    "name", ["Ross é", "Ross é".encode(), np.bytes_("Ross é ".encode()), [b"Ross \xc3\xa9"]]
)
def test_attributes_of_any_type_give_a_plain_header(tmp_path, name):
    odd = {"nchans": np.int32(64), "tsamp": np.array([2.0]), "foff": np.float32(0.5), "az_start": np.nan}
    with open_observation(
        write_h5(tmp_path / "a", powers((2, 1, 64)), source_name=name, **odd)
    ) as observation:
        assert observation.geometry() == Geometry(2, 64, 8400.0, 5e5, 2.0, 60000.5, "Ross é")
        json.dumps(observation.header, allow_nan=False)


def test_a_file_that_ends_inside_a_row_is_read_up_to_there(tmp_path):
    path = write_fil(tmp_path / "a.fil", samples := powers((5, 1, 64)))
    path.write_bytes(path.read_bytes()[:-10])
    with open_observation(path) as observation:
        np.testing.assert_array_equal(observation.read(), samples[:4, 0])
        assert "middle of a row" in observation.notes[0]


def test_a_cut_out_spectrogram_has_its_own_axes(tmp_path):
    with open_observation(write_fil(tmp_path / "a", powers((5, 1, 64)), nfpc=32)) as observation:
        cut = observation.spectrogram(Window(2, 4, 10, 20))
    assert cut.fch1_mhz == pytest.approx(8400 - 27.9e-6, abs=1e-9)
    assert (cut.start_mjd, cut.nfpc) == (60000.5 + 36.5 / 86400, None)
