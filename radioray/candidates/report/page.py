"""`RUN/report.html`: one file that opens offline, and is as quick for a million hits as for ten."""

import base64
import hashlib
import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
import pyarrow as pa
import pyarrow.compute as pc

from radioray import __version__
from radioray.candidates.events import with_all_columns
from radioray.candidates.plots import Plot, plot_hits, plot_occupancy
from radioray.candidates.verdicts import CANDIDATE, UNVERIFIED
from radioray.candidates.waterfalls import plot_event, plot_hit
from radioray.errors import InputError
from radioray.runs.run import Run
from radioray.storage import stores
from radioray.storage.stores import write_result
from radioray.tables import HITS

# The page holds the first rows of each table; the Parquet files hold them all.
MOST_ROWS = 1000
MOST_NOTES, MOST_NAMES = 8, 12
PICTURED_HITS, PICTURED_CANDIDATES = 6, 12
# With few candidates, the strongest rejected events fill the pictures up to this many.
LEAST_PICTURED_EVENTS = 4
# One transmitter's hits lie this close in frequency, after drifting for a cadence's length, and in drift.
REPEAT_HZ, REPEAT_S, REPEAT_HZ_S = 50.0, 2000.0, 0.1
# The hits of this many observations are merged, to bound the memory that small tables take.
PARTS_AT_ONCE = 64
PLOTTED_COLUMNS = ["frequency_mhz", "drift_hz_s", "snr"]
TEMPLATES = files(__package__) / "templates"


def write_report(run: Run | str | os.PathLike[str]) -> str:
    """Write the report and return its URL. An input that can no longer be read costs only its pictures."""
    run = run if isinstance(run, Run) else Run(run)
    observations = run.observations.drop_columns("header")
    script = (TEMPLATES / "sort.js").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.from_string((TEMPLATES / "report.html").read_text(encoding="utf-8")).render(
        name=stores.redact(run.url).rpartition("/")[2],
        version=__version__,
        settings=run.settings,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **_observations(run, observations),
        **_hits(run),
        **_events(run),
    )
    url = f"{run.url}/report.html"
    write_result(url, page.encode(errors="replace"))
    return url


def _observations(run: Run, observations: pa.Table) -> dict[str, Any]:
    rows = observations.to_pylist()
    done, failed = ([row for row in rows if row["status"] == status] for status in ("done", "failed"))
    n_pixels = sum(row["n_pixels"] for row in done)

    def share(column: str) -> float:
        return sum((row[column] or 0) * row["n_pixels"] for row in done) / max(n_pixels, 1)

    is_flagged = done and run.settings.flagger != "none"
    return {
        "done": sorted(done, key=lambda row: (not row["notes"], row["start_mjd"]))[:MOST_ROWS],
        "failed": failed[:MOST_ROWS],
        "notes": Counter(row["notes"] for row in done if row["notes"]).most_common(MOST_NOTES),
        "n_done": len(done),
        "n_failed": len(failed),
        "n_pixels": n_pixels,
        "searched": share("searched_fraction"),
        "flagged": share("flagged_fraction"),
        "occupancy": _picture(partial(plot_occupancy, run)) if is_flagged else None,
    }


def _hits(run: Run) -> dict[str, Any]:
    """Gather what the page shows of the hits. Only three numbers of each are held at once."""
    strongest, plotted = [HITS.empty_table()], [HITS.empty_table().select(PLOTTED_COLUMNS)]
    for part in filter(len, run.parts("hits")):
        plotted.append(part.select(PLOTTED_COLUMNS))
        strongest.append(_strongest(part))
        if len(strongest) > PARTS_AT_ONCE:
            strongest = [_strongest(pa.concat_tables(strongest))]
            plotted[-PARTS_AT_ONCE:] = [pa.concat_tables(plotted[-PARTS_AT_ONCE:]).combine_chunks()]
    points, rows = pa.concat_tables(plotted), _strongest(pa.concat_tables(strongest)).to_pylist()
    return {
        "hits": rows,
        "n_hits": len(points),
        "hits_plot": _picture(partial(plot_hits, points)) if rows else None,
        "hit_pictures": [(row, _picture(partial(plot_hit, row))) for row in _distinct(rows)],
    }


def _distinct(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the first hits, without those that repeat one from another observation."""
    chosen: list[dict[str, Any]] = []
    for row in rows:
        if len(chosen) < PICTURED_HITS and not any(_repeats(row, other) for other in chosen):
            chosen.append(row)
    return chosen


def _repeats(row: dict[str, Any], other: dict[str, Any]) -> bool:
    reach_hz = REPEAT_HZ + abs(other["drift_hz_s"]) * REPEAT_S
    near = abs(row["frequency_mhz"] - other["frequency_mhz"]) * 1e6 < reach_hz
    alike = abs(row["drift_hz_s"] - other["drift_hz_s"]) < REPEAT_HZ_S
    return near and alike and row["observation"] != other["observation"]


def _strongest(hits: pa.Table) -> pa.Table:
    order = [("snr", "descending"), ("observation", "ascending"), ("frequency_mhz", "ascending")]
    return hits.take(pc.select_k_unstable(hits, MOST_ROWS, order)) if len(hits) else hits


def _events(run: Run) -> dict[str, Any]:
    if not run.has_table("cadences"):
        return {"cadence_state": "not run"}
    if run.has_stale_events:
        return {"cadence_state": "out of date"}
    cadences = run.table("cadences").to_pylist()
    events = with_all_columns(run.table("events"))
    verdicts = Counter(
        {row["values"]: row["counts"] for row in pc.value_counts(events["verdict"]).to_pylist()}
    )
    rows = events.slice(0, MOST_ROWS).to_pylist()
    unfinished = [row for row in cadences if row["status"] != "done"]
    n_kept = verdicts[CANDIDATE] + verdicts[UNVERIFIED]
    pictured = rows[: min(max(n_kept, LEAST_PICTURED_EVENTS), PICTURED_CANDIDATES)]
    return {
        "cadence_state": "current",
        "n_cadences": sum(row["status"] == "done" for row in cadences),
        "unfinished_cadences": [
            row | {"files": _names(row["scan_observation"])} for row in unfinished[:MOST_ROWS]
        ],
        "verdicts": verdicts,
        "events": rows,
        "n_events": len(events),
        "event_pictures": [(row, _picture(partial(plot_event, run, row))) for row in pictured],
    }


def _names(urls: list[str]) -> str:
    """List the first few files by name."""
    names = [url.rpartition("/")[2] for url in urls[:MOST_NAMES]]
    return ", ".join(names) + f" and {len(urls) - MOST_NAMES:,} more" * (len(urls) > MOST_NAMES)


def _picture(plot: Callable[[], Plot]) -> dict[str, str]:
    try:
        return {"png": base64.b64encode(plot().png()).decode()}
    except InputError as error:
        return {"error": str(error)}
