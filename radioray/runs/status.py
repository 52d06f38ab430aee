"""`radioray status`: what a run's files say of it. It needs no Ray, and no sweep to be alive."""

from dataclasses import dataclass

from radioray.runs.exports.notes import stale_results
from radioray.runs.progress import Progress, read_progress
from radioray.runs.run import Run
from radioray.runs.writer import RunWriter


@dataclass(frozen=True)
class Status:
    """`latest` tells of the latest sweep; the rest covers every sweep into the run."""

    run: Run
    latest: Progress
    n_done: int
    errors: list[str]
    stale: list[str]


def run_status(url: str) -> Status:
    """Read a run's state. Only the rows of inputs that are not marked as done are opened."""
    files = RunWriter(url)
    run = Run(files.url)
    _ = run.record
    listing = files.listing()
    others = files.rows(listing.rows - listing.markers.keys()).values()
    errors = sorted(row["error"] for row in others if row["status"] == "failed")
    n_done = len(listing.rows & listing.markers.keys()) + len(others) - len(errors)
    return Status(run, read_progress(run.url), n_done, errors, stale_results(run))
