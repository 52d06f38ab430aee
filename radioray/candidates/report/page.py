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
from radioray.candidates.plots import Plot, flag_occupancy, plot_flagged_share, plot_hits
from radioray.candidates.report.candidates import MOST_ROWS, candidates_section
from radioray.candidates.waterfalls import plot_hit
from radioray.errors import InputError
from radioray.runs.cuts import Cuts
from radioray.runs.run import Run
from radioray.storage import stores
from radioray.storage.stores import write_result
from radioray.storage.yaml_file import validated
from radioray.tables import HITS

MOST_NOTES, PICTURED_HITS = 8, 6
# One transmitter's hits lie this close in frequency, after drifting for a cadence's length, and in drift.
REPEAT_HZ, REPEAT_S, REPEAT_HZ_S = 50.0, 2000.0, 0.1
# The hits of this many observations are merged, to bound the memory that small tables take.
PARTS_AT_ONCE = 64
PLOTTED_COLUMNS = ["frequency_mhz", "drift_hz_s", "snr"]
TEMPLATES = files(__package__) / "templates"
SCRIPTS = "sort.js", "panels.js", "labels.js", "vetting.js"


def write_report(run: Run | str | os.PathLike[str], **cuts: Any) -> str:
    """Write the report and return its URL. An input that can no longer be read costs only its pictures.

    The keywords are those of `Cuts`, and apply to hits and events.
    """
    run, selection = run if isinstance(run, Run) else Run(run), validated(Cuts, cuts, "report")
    observations = run.observations.drop_columns("header")
    script = "\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in SCRIPTS)
    page = (
        _environment()
        .get_template("report.html")
        .render(
            cuts=str(selection),
            name=stores.redact(run.url).rpartition("/")[2],
            version=__version__,
            settings=run.settings,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **_observations(run, observations),
            **_hits(run, selection),
            **candidates_section(run, observations, selection),
        )
    )
    url = f"{run.url}/report.html"
    write_result(url, page.encode(errors="replace"))
    return url


def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _observations(run: Run, observations: pa.Table) -> dict[str, Any]:
    """Gather what the page shows of the inputs and their flags."""
    rows = observations.to_pylist()
    done, failed = ([row for row in rows if row["status"] == status] for status in ("done", "failed"))
    n_pixels = sum(row["n_pixels"] for row in done)

    def share(column: str) -> float:
        return sum((row[column] or 0) * row["n_pixels"] for row in done) / max(n_pixels, 1)

    is_flagged = done and run.settings.flagger != "none"
    occupancy = flag_occupancy(done, run.parts("flags")) if is_flagged else None
    return {
        "done": sorted(done, key=lambda row: (not row["notes"], row["start_mjd"]))[:MOST_ROWS],
        "failed": failed[:MOST_ROWS],
        "notes": Counter(row["notes"] for row in done if row["notes"]).most_common(MOST_NOTES),
        "n_done": len(done),
        "n_failed": len(failed),
        "n_pixels": n_pixels,
        "searched": share("searched_fraction"),
        "flagged": share("flagged_fraction"),
        "occupancy": occupancy and _picture(partial(plot_flagged_share, *occupancy)),
    }


def _hits(run: Run, cuts: Cuts) -> dict[str, Any]:
    """Gather what the page shows of the hits that pass the cuts, holding only three numbers of each."""
    strongest, plotted = [HITS.empty_table()], [HITS.empty_table().select(PLOTTED_COLUMNS)]
    n_swept = 0
    for swept in filter(len, run.parts("hits")):
        n_swept += len(swept)
        part = swept.filter(cuts.keeps(swept)) if cuts else swept
        plotted.append(part.select(PLOTTED_COLUMNS))
        strongest.append(_strongest(part))
        if len(strongest) > PARTS_AT_ONCE:
            strongest = [_strongest(pa.concat_tables(strongest))]
            plotted[-PARTS_AT_ONCE:] = [pa.concat_tables(plotted[-PARTS_AT_ONCE:]).combine_chunks()]
    points, rows = pa.concat_tables(plotted), _strongest(pa.concat_tables(strongest)).to_pylist()
    return {
        "hits": rows,
        "n_hits": len(points),
        "n_cut_hits": n_swept - len(points),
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


def _picture(plot: Callable[[], Plot]) -> dict[str, str]:
    try:
        return {"png": base64.b64encode(plot().png()).decode()}
    except InputError as error:
        return {"error": str(error)}
