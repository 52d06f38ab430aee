"""CPU time of reading, and of cadence, report, export and inject on large runs.

python -m benchmarks.candidates_speed [--signals 4000] [--hits 1000000]
"""

import argparse
import dataclasses
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa

from radioray.candidates.cadences import cadence
from radioray.candidates.limits.measure import inject
from radioray.candidates.report.page import write_report
from radioray.formats.reader import open_observation
from radioray.formats.writer import write_filterbank
from radioray.runs.exports.files import export
from radioray.runs.markers import name_hash
from radioray.spectrogram import Spectrogram
from radioray.storage.parquet import parquet_bytes
from radioray.sweeping.driver import sweep
from radioray.synthesis.cadences import CROWD, crowded_cadence
from radioray.synthesis.noise import gbt_geometry, gbt_noise
from radioray.tiling import Window

COARSE = 1 << 20


@contextmanager
def timed(name, count, unit):
    started = time.process_time()
    yield
    seconds = time.process_time() - started
    print(f"{name:<44} {seconds:7.3f} s  {count / seconds:12,.0f} {unit}/s", flush=True)


def time_reading(folder):
    geometry = gbt_geometry(3 * COARSE, nfpc=COARSE)
    frame = Spectrogram(gbt_noise(geometry, np.random.default_rng(0)), *dataclasses.astuple(geometry)[2:])
    window = Window(0, 16, COARSE - 1536, 2 * COARSE + 1536)
    for path in (folder / "wide.fil", folder / "wide.h5"):
        write_filterbank(frame, path)
        with open_observation(path) as observation:
            observation.read(window)
            with timed(
                f"read a coarse channel and margins, {path.suffix}", 10 * window.n_pixels / 1e6, "Mpx"
            ):
                for _ in range(10):
                    observation.read(window)
    with h5py.File(path) as file, timed("the same through h5py", 10 * window.n_pixels / 1e6, "Mpx"):
        for _ in range(10):
            file["data"][:, 0, window.channel_start : window.channel_stop]
    return path


def swept_cadence(folder, n_signals, detector):
    times = max(n_signals // sum(CROWD.values()), 1)
    planted = crowded_cadence(0, 32768 * times, {role: count * times for role, count in CROWD.items()})
    for index, scan in enumerate(planted.scans):
        write_filterbank(scan, folder / f"scans/{index}.h5")
    return sweep(folder / "scans", folder / "run", detector=detector, cpus=1)


def multiply_hits(run, n_hits):
    rng, names = np.random.default_rng(0), run.observations["observation"].to_pylist()
    for name in names:
        hits = run.hits_of(name)
        hits = hits.take(rng.integers(len(hits), size=n_hits // len(names)))
        for column, spread in (("frequency_mhz", 0.01), ("drift_hz_s", 0.02), ("snr", 0.5)):
            moved = hits[column].to_numpy() + rng.normal(0, spread, len(hits))
            hits = hits.set_column(hits.column_names.index(column), column, pa.array(moved))
        Path(run.url, "hits", f"{name_hash(name)}.parquet").write_bytes(parquet_bytes(hits))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signals", type=int, default=4000)
    parser.add_argument("--hits", type=int, default=1_000_000)
    parser.add_argument("--detector", default="cascade")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        wide = time_reading(folder := Path(name))
        run = swept_cadence(folder, arguments.signals, arguments.detector)
        with timed("inject, 2000 tones in 3 coarse channels", 2000, "tones"):
            inject(wide, folder / "inject", detector=arguments.detector, cpus=1)
        with timed(f"cadence, {len(run.hits):,} hits", len(run.hits), "hits"):
            cadence(run, cpus=1)
        multiply_hits(run, arguments.hits)
        with timed(f"report, {arguments.hits:,} hits", arguments.hits, "hits"):
            report = Path(write_report(run))
        print(f"  the page has {report.stat().st_size / 1e6:.1f} MB")
        for format in ("dat", "csv"):
            with timed(f"export {format}, {arguments.hits:,} hits", arguments.hits, "hits"):
                export(run, format, folder / format)


if __name__ == "__main__":
    main()
