"""What the page shows of a run's events: their counts, their table, and the pictures for vetting."""

import json
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from radioray.candidates.events import with_all_columns
from radioray.candidates.report.panels import SCALE, Panel, read_panels
from radioray.candidates.verdicts import IN_EVERY_ON_ONLY
from radioray.candidates.views import scan_caption
from radioray.runs.cuts import Cuts
from radioray.runs.markers import name_hash
from radioray.runs.run import Run
from radioray.runs.tracks import TrackedSignal, event_id, scan_values, tracked_events

# The page holds the first rows of each table; the Parquet files hold them all.
MOST_ROWS = 1000
MOST_NAMES = 12
# More pictures than these would make a page of over 100 MB. The second limit allows 600 events of 64 beams.
MOST_PICTURED, MOST_PANELS = 3000, 40_000
# With few candidates, the strongest rejected events fill the pictures up to this many.
LEAST_PICTURED = 4
# The columns of `events` that are saved with a label.
LABELLED_COLUMNS = "source_name", "start_mjd", "beam", "frequency_mhz", "drift_hz_s", "verdict", "rank"


def candidates_section(run: Run, observations: pa.Table, cuts: Cuts) -> dict[str, Any]:
    """Gather what the page shows of the events that pass the cuts."""
    if not run.has_table("cadences"):
        return {"cadence_state": "not run"}
    if run.has_stale_events:
        return {"cadence_state": "out of date"}
    cadences, events = run.table("cadences"), pa.concat_tables(run.parts("events"))
    passes = cuts.keeps(events)
    counts = pc.value_counts(events["verdict"].filter(passes)).to_pylist()
    verdicts = Counter({row["values"]: row["counts"] for row in counts})
    first = events.take(np.flatnonzero(passes)[: max(MOST_ROWS, MOST_PICTURED)])
    n_kept = sum(verdicts[verdict] for verdict in IN_EVERY_ON_ONLY)
    n_pictured = _n_pictured(first, n_kept)
    rows = with_all_columns(first).slice(0, max(n_pictured, MOST_ROWS)).to_pylist()
    unfinished = cadences.filter(pc.not_equal(cadences["status"], "done"))
    return {
        "cadence_state": "current",
        "n_cadences": len(cadences) - len(unfinished),
        "unfinished_cadences": [
            row | {"files": _names(row["scan_observation"])}
            for row in unfinished.slice(0, MOST_ROWS).to_pylist()
        ],
        "verdicts": verdicts,
        "events": rows,
        "n_events": verdicts.total(),
        "n_cut_events": len(events) - verdicts.total(),
        "n_kept": n_kept,
        "cards": _cards(rows[:n_pictured], cadences, observations),
        "scale": SCALE,
        "run_id": run.record.get("id") or name_hash(run.url),
    }


def _n_pictured(events: pa.Table, n_kept: int) -> int:
    n_panels = np.cumsum(pc.list_value_length(events["scan_is_on"]).to_numpy())
    return min(max(n_kept, LEAST_PICTURED), MOST_PICTURED, int(np.sum(n_panels <= MOST_PANELS)))


def _cards(events: list[dict[str, Any]], cadences: pa.Table, observations: pa.Table) -> list[dict[str, Any]]:
    signals = tracked_events(events, cadences, observations)
    return list(map(_card, events, signals, read_panels(signals)))


def _card(event: dict[str, Any], signal: TrackedSignal, panels: list[Panel]) -> dict[str, Any]:
    """Return an event's row, what could not be read, and the `content` that the page's scripts use."""
    is_on, expected = event["scan_is_on"], scan_values(event, "scan_expected_snr")
    captions = map(scan_caption, is_on, event["scan_snr"], expected)
    scans = [
        {"name": name, "is_on": on, "caption": caption} | panel
        for name, on, caption, panel in zip(_scan_names(signal, panels), is_on, captions, panels, strict=True)
    ]
    identity = {"id": event_id(event, signal)} | {name: event[name] for name in LABELLED_COLUMNS}
    return {
        "event": event,
        "errors": [panel["error"] for panel in panels if "error" in panel],
        "content": {
            "identity": identity | {"observations": json.dumps(signal.urls, ensure_ascii=False)},
            "origin_mhz": signal.tracks[0].frequency_mhz,
            "scans": scans,
        },
    }


def _scan_names(signal: TrackedSignal, panels: list[Panel]) -> list[str]:
    """Tell an event's scans apart by their sources, or else by their beams, or else by their files."""
    choices = (
        [geometry.source_name for geometry in signal.geometries],
        [f"beam {panel['beam']}" if panel.get("beam") is not None else "" for panel in panels],
    )
    files = [url.rpartition("/")[2] for url in signal.urls]
    return next((names for names in choices if len(set(names) - {""}) > 1), files)


def _names(urls: list[str]) -> str:
    """List the first few files by name."""
    names = [url.rpartition("/")[2] for url in urls[:MOST_NAMES]]
    return ", ".join(names) + f" and {len(urls) - MOST_NAMES:,} more" * (len(urls) > MOST_NAMES)
