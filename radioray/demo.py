"""`radioray demo`: a small cadence with known signals, taken through every step that a real one would be."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from radioray.candidates.cadences import cadence
from radioray.candidates.report.page import write_report
from radioray.formats.writer import write_filterbank
from radioray.runs.writer import RunWriter
from radioray.spectrogram import Spectrogram
from radioray.storage import stores
from radioray.sweeping.driver import run_sweep
from radioray.sweeping.loaded_models import chosen_models
from radioray.sweeping.settings import SweepSettings
from radioray.sweeping.tally import SweepTally
from radioray.synthesis.cadences import PlantedSignal, demo_cadence

# A row is a planted signal's if it lies this close to it.
MATCH_HZ = 30.0


@dataclass(frozen=True)
class Recovery:
    """A planted signal, its hit in the first scan, and its event through the cadence."""

    signal: PlantedSignal
    hit: dict[str, Any] | None
    event: dict[str, Any] | None


@dataclass(frozen=True)
class Demo:
    tally: SweepTally
    recoveries: list[Recovery]
    n_other_hits: int
    report_url: str


def run_demo(out: str, settings: SweepSettings) -> Demo:
    """Sweep, judge and report a small cadence. Its scans are kept in the run, for the plots to read."""
    writer, planted = RunWriter(out), demo_cadence()
    urls = [f"{writer.url}/scans/scan_{number}.h5" for number in range(1, len(planted.scans) + 1)]
    _make_run(writer, urls, settings)
    for scan, url in zip(planted.scans, urls, strict=True):
        if not stores.exists(url):
            stores.write_atomic(url, _as_file(scan))
    tally = run_sweep(urls, writer.url, settings)
    events = cadence(tally.run, address=settings.address, cpus=settings.cpus).events
    hits = tally.run.hits_of(urls[0])
    recoveries = [Recovery(each, _nearest(hits, each), _nearest(events, each)) for each in planted.signals]
    n_found = sum(recovery.hit is not None for recovery in recoveries)
    return Demo(tally, recoveries, len(hits) - n_found, write_report(tally.run))


def _make_run(writer: RunWriter, urls: list[str], settings: SweepSettings) -> None:
    models = chosen_models(settings)
    writer.check(settings.search, models)
    if writer.listing().rows and not stores.exists(urls[0]):
        raise writer.folder.refusal("holds a run of other observations")
    writer.create(settings.search, models)


def _as_file(scan: Spectrogram) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write_filterbank(scan, path := Path(folder, "scan.h5"))
        return path.read_bytes()


def _nearest(rows: pa.Table, signal: PlantedSignal) -> dict[str, Any] | None:
    def distance_hz(row: dict[str, Any]) -> float:
        return abs(row["frequency_mhz"] - signal.tone.frequency_mhz) * 1e6

    return min(
        (row for row in rows.to_pylist() if distance_hz(row) < MATCH_HZ), key=distance_hz, default=None
    )
