"""Each candidate's pixels as small SIGPROC filterbanks, one for each scan, and a table that lists them."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from radioray.errors import UsageError
from radioray.formats.reader import Observation
from radioray.formats.registry import format_named
from radioray.formats.sigproc.header import format_header
from radioray.formats.writer import filterbank_header
from radioray.geometry import Geometry
from radioray.runs.cuts import Cuts
from radioray.runs.exports.csv import write_csv
from radioray.runs.pixels import open_swept
from radioray.runs.run import Run
from radioray.runs.tracks import TrackedSignal, channels_of, event_id, tracked_events
from radioray.storage import stores
from radioray.tiling import Window

INDEX = "cutouts.csv"
INDEX_COLUMNS = pa.schema(
    {
        "file": pa.string(),
        "id": pa.string(),
        "rank": pa.int64(),
        "verdict": pa.string(),
        "is_on": pa.bool_(),
        "frequency_mhz": pa.float64(),
        "drift_hz_s": pa.float64(),
        "snr": pa.float64(),
        "source_name": pa.string(),
        "observation": pa.string(),
        "channel_start": pa.int64(),
        "channel_stop": pa.int64(),
    }
)
VERDICTS = "candidate", "unverified"
# Enough channels to either side of the track for another tool to measure the noise.
MARGIN_CHANNELS = 256
# SIGPROC's own programs hold no longer a name.
MOST_NAME_LETTERS = 79
COPIED_KEYWORDS = "telescope_id", "machine_id", "ibeam", "nbeams"


def cutout_files(run: Run, cuts: Cuts, skipped: list[str]) -> dict[str, Callable[[Path], None]]:
    """Plan a file for each scan of each candidate or unverified event, and the table of them."""
    if not run.has_table("events") or run.has_stale_events:
        raise UsageError(f"{stores.redact(run.url)} has no current events: run cadence first")
    events = pa.concat_tables(run.parts("events"))
    events = events.filter(pc.is_in(events["verdict"], pa.array(VERDICTS)))
    rows = events.filter(cuts.keeps(events)).to_pylist()
    if not rows:
        skipped.append(
            "the cutouts: " + ("no candidate passes the cuts" if cuts else "there is no candidate")
        )
    writers: dict[str, Callable[[Path], None]] = {}
    index = []
    for event, signal in zip(
        rows, tracked_events(rows, run.table("cadences"), run.observations), strict=True
    ):
        for cutout, geometry in _cutouts(event, signal):
            window = Window(0, geometry.n_samples, cutout["channel_start"], cutout["channel_stop"])
            writers[cutout["file"]] = partial(_write_cutout, cutout["observation"], geometry, window)
            index.append(cutout)
    return writers | {INDEX: partial(write_csv, [pa.Table.from_pylist(index, INDEX_COLUMNS)])}


def _cutouts(event: dict[str, Any], signal: TrackedSignal) -> Iterator[tuple[dict[str, Any], Geometry]]:
    """Describe an event's files, which span the same frequencies, each with its scan's axes."""
    name, digits = event_id(event, signal), len(str(len(signal.urls)))
    span_hz = signal.span_hz(max(signal.margin_hz, MARGIN_CHANNELS * signal.channel_hz))
    for scan, (url, geometry) in enumerate(zip(signal.urls, signal.geometries, strict=True)):
        channels, is_on = channels_of(geometry, *span_hz), event["scan_is_on"][scan]
        row = {
            "file": f"{event['rank']:04d}_{name}_{scan + 1:0{digits}d}_{'ON' if is_on else 'OFF'}.fil",
            "id": name,
            "rank": event["rank"],
            "verdict": event["verdict"],
            "is_on": is_on,
            **{key: event[f"scan_{key}"][scan] for key in ("frequency_mhz", "drift_hz_s", "snr")},
            "source_name": geometry.source_name,
            "observation": url,
            "channel_start": max(channels.start, 0),
            "channel_stop": min(channels.stop, geometry.n_channels),
        }
        if row["channel_start"] < row["channel_stop"]:
            yield row, geometry


def _write_cutout(url: str, geometry: Geometry, window: Window, path: Path) -> None:
    """Write a window's total power. blimpy refuses `nfpc`, and a name that is not ASCII."""
    with open_swept(url, geometry) as observation:
        frame, keywords = observation.spectrogram(window), _pointing(observation)
    name = re.sub(r"[^ -~]|HEADER_END", "?", frame.source_name)[:MOST_NAME_LETTERS]
    header = filterbank_header(replace(frame, nfpc=None, source_name=name)) | keywords
    path.write_bytes(format_header(header) + frame.data.astype("<f4").tobytes())


def _pointing(observation: Observation) -> dict[str, Any]:
    """Return the SIGPROC keywords that say which telescope and beam looked where."""
    header = observation.header
    ra_deg, dec_deg = format_named(observation.format).position_deg(header) or (0.0, 0.0)
    numbers = {key: header.get(key) for key in COPIED_KEYWORDS}
    return {key: value for key, value in numbers.items() if isinstance(value, int) and abs(value) < 2**31} | {
        "src_raj": _packed_angle(ra_deg / 15),
        "src_dej": _packed_angle(dec_deg),
    }


def _packed_angle(angle: float) -> float:
    """Convert hours to hhmmss.s, or degrees to ddmmss.s."""
    minutes, seconds = divmod(round(abs(angle) * 3600, 4), 60)
    return math.copysign(minutes // 60 * 10_000 + minutes % 60 * 100 + seconds, angle)
