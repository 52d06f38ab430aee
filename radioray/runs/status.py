"""`radioray status`: what a run's files say of it. It needs no Ray, and no sweep to be alive."""

from dataclasses import dataclass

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


def run_status(url: str) -> Status:
    files = RunWriter(url)
    run = Run(files.url)
    _ = run.record
    done = files.done_versions()
    return Status(
        run, read_progress(run.url), len(done), sorted(row["error"] for row in files.failures(done))
    )
