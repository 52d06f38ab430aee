import fsspec
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from radioray.errors import InputError
from radioray.formats.psrfits.file import PSRFITS
from radioray.formats.reader import find_observations, open_observation
from radioray.sweeping.driver import sweep
from radioray.synthesis.noise import gbt_geometry
from radioray.tiling import Window

N_ROWS, ROW_SAMPLES, N_CHANNELS = 3, 8, 40


def write_psrfits(path, stored, bits, columns=(), primary=(), **keywords):
    """`stored` is [row, time, polarization, channel]. astropy writes the file."""
    n_rows, row_samples, n_polarizations, n_channels = stored.shape
    if bits < 8:
        stored = np.packbits(np.unpackbits(stored.view(np.uint8).reshape(-1, 1), axis=1)[:, -bits:].ravel())
    stored = stored.reshape(n_rows, -1)
    columns = {"DAT_FREQ": np.tile(1500 - 0.5 * np.arange(n_channels), (n_rows, 1)), **dict(columns)}
    columns["DATA"] = stored.view(np.uint8) if stored.itemsize == 1 else stored
    table = fits.table_to_hdu(Table({name: values for name, values in columns.items() if values is not None}))
    layout = {"NSBLK": row_samples, "NPOL": n_polarizations, "NCHAN": n_channels, "NBITS": bits}
    table.header.update(
        {"EXTNAME": "SUBINT", "TBIN": 0.001, "CHAN_BW": -0.5, "ZERO_OFF": "*"} | layout | keywords
    )
    first = {"FITSTYPE": "PSRFITS", "OBS_MODE": "SEARCH", "SRC_NAME": "Barnard's", "STT_IMJD": 60000}
    history = fits.table_to_hdu(Table({"DATE_PRO": ["today"]}))
    fits.HDUList([fits.PrimaryHDU(header=fits.Header(first | dict(primary))), history, table]).writeto(path)
    return path


def plain_file(path, **options):
    stored = np.random.default_rng(0).integers(0, 256, (N_ROWS, ROW_SAMPLES, 1, N_CHANNELS), np.uint8)
    return write_psrfits(path, stored, 8, **options)


def geometry_of(path):
    with open_observation(path) as observation:
        return observation.geometry()


@pytest.mark.parametrize(
    ("pol_type", "n_stored", "n_summed"),
    [("AA+BB", 1, 1), ("AABB", 2, 2), ("AABBCRCI", 4, 2), ("IQUV", 4, 1)],
)
@pytest.mark.parametrize(
    ("bits", "dtype"),
    [(1, "u1"), (2, "u1"), (4, "u1"), (4, "i1"), (8, "u1"), (8, "i1"), (16, "i2"), (16, "u2"), (32, "f4")],
)
def test_any_window_has_its_rows_scales_offsets_and_weights(
    tmp_path, bits, dtype, pol_type, n_stored, n_summed
):
    rng, lowest = np.random.default_rng(bits), -(2 ** (bits - 1)) * (dtype[0] == "i")
    stored = rng.integers(
        lowest, lowest + 2 ** min(bits, 16), (N_ROWS, ROW_SAMPLES, n_stored, N_CHANNELS)
    ).astype(dtype)
    scales, offsets = rng.uniform(1, 9, (2, N_ROWS, 1, n_stored, N_CHANNELS)).astype("f4")
    weights = rng.choice(np.float32([0, 0.5, 1, 1]), (N_ROWS, 1, N_CHANNELS))
    columns = {"DAT_WTS": weights, "DAT_OFFS": offsets, "DAT_SCL": scales}
    columns = {name: values.reshape(N_ROWS, -1) for name, values in columns.items()}
    keywords = {"POL_TYPE": pol_type, "SIGNINT": int(dtype[0] == "i"), "ZERO_OFF": 1.5}
    path = write_psrfits(tmp_path / "a", stored, bits, columns, **keywords)
    total = ((stored - 1.5) * scales + offsets)[:, :, :n_summed].sum(axis=2)
    expected = np.where(weights == 0, np.nan, total * weights).reshape(-1, N_CHANNELS)
    with open_observation(path) as observation:
        for window in (whole := Window(0, 24, 0, 40), Window(5, 17, 3, 22), Window(9, 10, 39, 40)):
            np.testing.assert_allclose(
                observation.read(window), expected[window.within(whole)], atol=2 ** min(bits, 16) * 1e-5
            )


def test_the_parkes_file_reads_as_astropy_unpacks_it_in_few_requests(real_data, monkeypatch):
    rows = fits.getdata(real_data / "parkes_4bit.sf", "SUBINT")
    packed = rows["DATA"].reshape(2, -1)
    stored = np.stack([packed >> 4, packed & 15], axis=-1).reshape(2, 2048, 4, 416)
    scales, offsets = (rows[name].reshape(2, 1, 4, 416) for name in ("DAT_SCL", "DAT_OFFS"))
    expected = ((stored - 7.5) * scales + offsets)[:, :, :2].sum(axis=2).reshape(4096, 416)
    store, requests = fsspec.filesystem("memory"), []
    store.put_file(real_data / "parkes_4bit.sf", url := "memory://psrfits/parkes")
    fetch = type(store).cat_file
    monkeypatch.setattr(type(store), "cat_file", lambda *a, **k: requests.append(a) or fetch(*a, **k))
    with open_observation(url) as observation:
        np.testing.assert_allclose(observation.read(), expected, rtol=1e-5)
        geometry, position = observation.geometry(), PSRFITS.position_deg(observation.header)
    assert 0 < len(requests) < 20
    assert (geometry.fch1_mhz, geometry.foff_hz, geometry.tsamp_s) == (4028, -8e6, 0.000512)
    assert geometry.start_mjd == pytest.approx(58543 + 28543.3605 / 86400, abs=1e-10)
    assert (geometry.source_name, position) == ("J0534+2200", pytest.approx((83.63292, 22.01444)))


@pytest.mark.parametrize("step_mhz", [2.79e-6, -2.79e-6, 0.5, -0.5])
def test_the_band_runs_as_dat_freq_says_even_where_float32_is_too_coarse_for_a_channel(tmp_path, step_mhz):
    centres_mhz = 1420.4 + step_mhz * np.arange(2048)
    columns = {"DAT_FREQ": centres_mhz[None].astype("f4")}
    path = write_psrfits(tmp_path / "a", np.zeros((1, 2, 1, 2048), "u1"), 8, columns, CHAN_BW=abs(step_mhz))
    found_mhz = geometry_of(path).frequency_mhz(np.arange(2048))
    assert np.abs(found_mhz - centres_mhz).max() < abs(step_mhz) / 2


def test_a_later_file_of_a_scan_starts_later_and_may_end_in_the_middle_of_a_row(tmp_path):
    by_count = plain_file(tmp_path / "a", NSUBOFFS=100, NSTOT=20)
    by_time = plain_file(tmp_path / "b", columns={"OFFS_SUB": 0.008 * np.array([100.5, 101.5, 110.5])})
    for path in (by_count, by_time):
        assert geometry_of(path).start_mjd == pytest.approx(60000 + 0.8 / 86400, abs=1e-10)
    assert (geometry_of(by_count).n_samples, geometry_of(by_count).source_name) == (20, "Barnard's")
    with open_observation(by_time) as observation:
        assert observation.notes[0].startswith("rows are missing: 0.064 s")


def test_both_models_work_on_it(tmp_path):
    rng, axes = np.random.default_rng(0), gbt_geometry(16, 4096)
    powers = rng.chisquare(102, (16, 2, 4096)) / 102
    powers[np.arange(16), 1, 1000 + np.arange(16)] += 1
    powers[5, :, 2000:3000] += 5
    scales = rng.uniform(0.03, 0.06, (4, 1, 2, 4096))
    stored = np.rint(powers.reshape(4, 4, 2, 4096) / scales).astype("u1")
    weights = np.ones((4, 4096)) * (np.arange(4096) // 100 != 5)
    columns = {
        "DAT_SCL": scales.reshape(4, -1),
        "DAT_WTS": weights,
        "DAT_FREQ": [axes.frequency_mhz(np.arange(4096))] * 4,
    }
    path = write_psrfits(tmp_path / "a.fits", stored, 8, columns, POL_TYPE="AABB", TBIN=axes.tsamp_s)
    fits.PrimaryHDU(np.zeros((2, 2))).writeto(tmp_path / "image.fits")
    assert find_observations(tmp_path) == [str(path)]
    run = sweep(path, tmp_path / "run", cpus=1)
    assert run.hits["channel"].to_pylist() == [pytest.approx(1000, abs=1)]
    assert run.hits["drift_hz_s"].to_pylist() == [pytest.approx(axes.unit_drift_hz_s, abs=0.02)]
    assert run.mask(path)[5, 2100:2900].all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"primary": {"OBS_MODE": "PSR"}}, "fold-mode"),
        ({"primary": {"OBS_MODE": "", "FITSTYPE": ""}}, "not PSRFITS"),
        ({"EXTNAME": "OTHER"}, "no SUBINT"),
        ({"NBITS": 3}, "NBITS is 3"),
        ({"NCHAN": 2**30}, "NCHAN"),
        ({"NSBLK": "*"}, "no NSBLK"),
        ({"NPOL": 3}, "NPOL is 3"),
        ({"TBIN": 0}, "tsamp"),
        ({"columns": {"DAT_FREQ": None}}, "no column DAT_FREQ"),
        ({"columns": {"DAT_FREQ": [np.geomspace(100, 200, 40)] * 3}}, "not evenly spaced"),
        ({"columns": {"DAT_SCL": np.ones((3, 7))}}, "DAT_SCL holds 7"),
    ],
)
def test_a_file_that_can_t_be_searched_says_why(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        geometry_of(plain_file(tmp_path / "a", **options))


def test_a_file_cut_anywhere_gives_its_whole_rows_or_says_that_it_is_cut_short(tmp_path):
    content, outcomes = plain_file(path := tmp_path / "a").read_bytes(), set()
    for size in range(20, len(content), 97):
        path.write_bytes(content[:size])
        try:
            with open_observation(path) as observation:
                outcomes.add((len(observation.read()), "cut short" in str(observation.notes)))
        except InputError as error:
            outcomes.add((0, "cut short" in str(error)))
    assert outcomes == {(0, True), (8, True), (16, True), (24, False)}


def test_a_damaged_header_is_refused_in_the_reader_s_own_words(tmp_path):
    content, rng, causes = plain_file(path := tmp_path / "a").read_bytes(), np.random.default_rng(0), set()
    written = np.flatnonzero(np.frombuffer(content[:-2880], "u1") > 32)
    for at in rng.choice(written, 600):
        path.write_bytes(content[:at] + [b"\0\0", b"-9", b"99", b"E9"][at % 4] + content[at + 2 :])
        try:
            with open_observation(path) as observation:
                observation.read()
        except InputError as error:
            causes.add(type(error.__cause__))
    assert causes == {ValueError}
