import csv
import dataclasses
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from radioray.candidates.cadences import cadence
from radioray.candidates.limits.measure import inject
from radioray.candidates.report.page import write_report
from radioray.errors import InputError, UsageError
from radioray.formats.reader import open_observation
from radioray.formats.writer import write_filterbank
from radioray.runs.exports.csv import write_csv
from radioray.runs.exports.files import export
from radioray.runs.exports.uvflag import write_uvflag
from radioray.runs.pixels import flag_mask
from radioray.sweeping.driver import sweep
from tests.candidates.made_runs import signal, swept, write_cadence
from tests.formats.test_uvh5 import HERA_FILES

QUICK = {"detector": "dedoppler", "flagger": "none", "cpus": 1}


def test_turboseti_s_pipeline_finds_the_event_in_exported_files(tmp_path):
    from turbo_seti.find_event.find_event_pipeline import find_event_pipeline

    planted = signal(6000, 0.3, (30, 0))
    paths = write_cadence(tmp_path, [planted, signal(1000, -0.2, (50, 50))], ["A:\n1", "B"] * 3)
    (tmp_path / "dat.lst").write_text("\n".join(export(swept(tmp_path), "dat", tmp_path).files))
    found = find_event_pipeline(str(tmp_path / "dat.lst"), filter_threshold=3, saving=False).iloc[0]
    assert (found["FileID"], found["Source"]) == (paths[0].name, "A_ 1")
    assert found["Freq"] == pytest.approx(planted.tone.frequency_mhz, abs=3e-6)
    assert (found["DriftRate"], found["ChanIndx"]) == pytest.approx((0.3, 6000), rel=0.03)


def test_voyager_s_dat_file_agrees_with_turboseti_s_own(real_data, tmp_path):
    from turbo_seti.find_event.find_event import read_dat

    (path,) = export(
        sweep(real_data / "voyager_carrier.fil", tmp_path / "run", **QUICK), "dat", tmp_path
    ).files
    ours, theirs = (
        read_dat(str(p)).nlargest(1, "SNR").iloc[0] for p in (path, real_data / "voyager_turboseti.dat")
    )
    for key in ("Source", "MJD", "RA", "DELTAT", "DELTAF", "max_drift_rate", "obs_length"):
        assert ours[key] == theirs[key]
    assert ours["DEC"] == "12d10m58.800s"
    assert ours["Freq"] == pytest.approx(theirs["Freq"], abs=6e-6)


def test_same_names_stay_apart_and_a_failed_input_gets_no_dat_file(tmp_path):
    with open_observation(write_cadence(tmp_path, [], "A")[0]) as observation:
        scan = observation.spectrogram()
    for name in ("x/a.h5", "x/a.fil", "y/a.h5", "y/b.h5"):
        write_filterbank(scan, tmp_path / "in" / name)
    write_filterbank(dataclasses.replace(scan, foff_hz=1e6), tmp_path / "in/coarse.h5")
    (tmp_path / "in/empty.fil").touch()
    with pytest.warns(UserWarning, match="failed"):
        result = export(sweep(tmp_path / "in", tmp_path / "run", **QUICK), "dat", tmp_path / "out")
    names = [path.removeprefix(f"{tmp_path}/out/") for path in result.files]
    assert names == ["x/a.fil.dat", "x/a.h5.dat", "y/a.dat", "b.dat"]
    assert len(result.skipped) == 2


def test_an_export_replaces_its_own_files_and_no_others(tmp_path):
    (path,) = write_cadence(tmp_path, [], "A")
    run = swept(tmp_path)
    assert export(run, "dat", tmp_path / "out") == export(run, "dat", tmp_path / "out")
    path.with_suffix(".dat").write_text("a week of turboSETI")
    with pytest.raises(UsageError, match="not from an export"):
        export(run, "dat", tmp_path)
    assert path.with_suffix(".dat").read_text() == "a week of turboSETI"
    for format, out in (("xlsx", tmp_path), ("uvflag", tmp_path), ("csv", path)):
        with pytest.raises(UsageError):
            export(run, format, out)


def test_csv_holds_every_table_exactly(tmp_path):
    write_cadence(tmp_path, [signal(4000, -0.3, (30, 0))], ["=1+1", "B"] * 3)
    cadence(run := swept(tmp_path))
    assert len(export(run, "csv", tmp_path / "out").files) == 5
    for name in ("hits", "events"):
        with open(tmp_path / f"out/{name}.csv", newline="") as file:
            rows = list(csv.DictReader(file))
        assert sorted(float(row["drift_hz_s"]) for row in rows) == sorted(
            run.table(name)["drift_hz_s"].to_pylist()
        )
        assert {row["source_name"] for row in rows} == {"'=1+1"}


def test_no_text_becomes_a_formula_whichever_separator_splits_it(tmp_path):
    texts = ["=A1", "+1", "-1+2", "@SUM(1)", " =A1", "\t=A1", "a;=A1", "a\n=A1", 'a","=A1', "plain - text"]
    write_csv([pa.table({"number": [-1.5] * len(texts), "text": texts})], path := tmp_path / "a.csv")
    for separator in ",;\t":
        with path.open(newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        assert not [
            cell for cell in cells if cell.lstrip()[:1] in set("=+-@") and not cell.startswith("-1.5")
        ]
    assert '-1.5,"plain - text"' in path.read_text()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", HERA_FILES)
def test_pyuvdata_applies_exported_flags_where_the_run_has_them(real_data, tmp_path, name):
    from astropy.utils import iers
    from pyuvdata import UVData, UVFlag
    from pyuvdata.utils import apply_uvflag

    shutil.copy(real_data / name, path := tmp_path / name)
    run = sweep(path, tmp_path / "run", detector="none", cpus=1)
    (exported,) = export(run, "uvflag", tmp_path / "out").files
    with iers.conf.set_temp("auto_download", False):
        before = UVData.from_file(path)
        after = apply_uvflag(before, UVFlag(exported), inplace=False)
    assert after.flag_array.sum() > before.flag_array.sum()
    polarization = {-5: "xx", -6: "yy"}[before.polarization_array[0]]
    for pair in before.get_antpairs()[:12]:
        order, mask = (
            np.argsort(before.get_times(*pair)),
            run.mask(str(path), f"{pair[0]}-{pair[1]}:{polarization}"),
        )
        earlier, now = (data.get_flags(*pair, squeeze="none")[order, :, 0] for data in (before, after))
        np.testing.assert_array_equal(now, earlier | mask)


def flex_pol_file(real_data, path, order=slice(None)):
    """HERA's four polarizations, as four windows."""
    from astropy.utils import iers
    from pyuvdata import UVData

    with iers.conf.set_temp("auto_download", False):
        data = UVData.from_file(real_data / "zen.2459122.25108.sum.uvh5", run_check=False)
        data.reorder_freqs(channel_order=np.arange(data.Nfreqs)[order], run_check=False)
        data.convert_to_flex_pol()
        data.write_uvh5(path, run_check=False)
        return UVData.from_file(path, run_check=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_flex_pol_file_s_flags_are_exported_to_their_polarizations(real_data, tmp_path, order):
    from pyuvdata import UVFlag

    layout = flex_pol_file(real_data, path := tmp_path / "a.uvh5", order)
    run = sweep(path, tmp_path / "run", cpus=1)
    uvflag = UVFlag(export(run, "uvflag", tmp_path / "out").files[0], run_check=False)
    assert uvflag.flag_array.shape == layout.flag_array.shape
    assert uvflag.flag_array.any()
    for index, code in enumerate(uvflag.polarization_array):
        name = {-5: "xx", -6: "yy", -7: "xy", -8: "yx"}[code]
        for pair in layout.get_antpairs():
            mask = run.mask(path, f"{pair[0]}-{pair[1]}:{name}")[:, order]
            exported = uvflag.flag_array[layout.antpair2ind(pair), :, index]
            np.testing.assert_array_equal(exported[:, np.argsort(uvflag.freq_array)], mask)


@pytest.mark.filterwarnings("ignore")
def test_a_flex_pol_file_in_a_run_of_format_1_keeps_its_mask_and_fails_to_export(real_data, tmp_path):
    flex_pol_file(real_data, path := tmp_path / "a.uvh5")
    (row,) = sweep(path, tmp_path / "run", cpus=1).observations.to_pylist()
    row["n_channels"] = 4 * 1536
    edges = {"time_start": 1, "time_stop": 2, "channel_start": 6000, "channel_stop": 6100}
    flags = pa.Table.from_pylist([{"observation": str(path), "product": "102-144:0", **edges}])
    assert flag_mask(row, flags, "102-144:0").sum(axis=1).tolist() == [0, 100]
    with pytest.raises(InputError, match="no place for the flags of 102-144:0"):
        write_uvflag(row, flags, tmp_path / "out")


@pytest.mark.parametrize("change", [{"product": "53-53:0"}, {"channel_stop": 1025}])
def test_an_export_fails_if_a_flag_has_no_place_in_it(real_data, tmp_path, change):
    run = sweep(real_data / HERA_FILES[0], tmp_path / "run", cpus=1)
    (file,) = (tmp_path / "run/flags").glob("*[!s].parquet")
    pq.write_table(pa.Table.from_pylist([run.flags.to_pylist()[0] | change], run.flags.schema), file)
    result = export(run, "uvflag", tmp_path / "out")
    assert not result.files
    assert "has no place for the flags of 53-53" in result.errors[0]


def test_cadence_report_export_and_inject_work_on_s3(s3, tmp_path):
    store = fsspec.filesystem("s3")
    for path in write_cadence(tmp_path, [signal(4000, 0.3, (30, 0))]):
        store.pipe_file(f"{s3}/in/{path.name}", path.read_bytes())
    run = sweep(f"{s3}/in", f"{s3}/run", **QUICK)
    assert cadence(run.url).events["verdict"].to_pylist() == ["candidate"]
    assert b"No picture" not in store.cat_file(write_report(run.url))
    remote, local = (export(run.url, "dat", out).files for out in (f"{s3}/dat", tmp_path / "dat"))
    assert [store.cat_file(url) for url in remote] == [Path(path).read_bytes() for path in local]
    assert len(inject(f"{s3}/in", f"{s3}/inject", signals=8, **QUICK).injections) == 8
    assert store.exists(f"{s3}/inject/completeness.png")
