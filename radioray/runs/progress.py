"""How far a sweep has come: shown as it runs, and kept in the run for `radioray status`."""

import json
import time
from dataclasses import asdict, dataclass, field

from radioray.storage import stores

PROGRESS_FILE = "progress.json"
HEARTBEAT_S = 5.0
# A sweep whose file is older than this has died. It allows for a slow store and for clocks that differ.
SILENCE_S = 60.0


@dataclass
class Progress:
    """Of the latest sweep into a run. `state` is starting, running, finished or stopped.

    `work` counts pixels and, where a header has not been read yet, a guess at them. `n_kept` inputs were
    complete before this sweep. Times are seconds since 1970; `working_since` is when start-up ended.
    """

    state: str = "starting"
    n_inputs: int = 0
    n_kept: int = 0
    n_done: int = 0
    n_failed: int = 0
    pixels: int = 0
    work_done: int = 0
    work_total: int = 0
    started: float = field(default_factory=time.time)
    working_since: float | None = None
    updated: float = field(default_factory=time.time)

    @property
    def working_s(self) -> float:
        return self.updated - (self.working_since or self.updated)

    @property
    def startup_s(self) -> float:
        return self.updated - self.started - self.working_s

    @property
    def rate_px_s(self) -> float:
        return self.pixels / self.working_s if self.working_s > 0 else 0.0

    @property
    def fraction(self) -> float:
        return (
            min(self.work_done / self.work_total, 1.0) if self.work_total else float(self.state == "finished")
        )

    @property
    def left_s(self) -> float | None:
        return self.working_s * (1 / self.fraction - 1) if self.fraction else None


def write_progress(run_url: str, progress: Progress) -> None:
    stores.write_atomic(f"{run_url}/{PROGRESS_FILE}", json.dumps(asdict(progress), indent=2).encode())


def read_progress(run_url: str) -> Progress:
    """Read the latest sweep's progress. One that was killed could not say so, and is known by its silence."""
    try:
        progress = Progress(**json.loads(stores.read_bytes(f"{run_url}/{PROGRESS_FILE}")))
    except FileNotFoundError:
        return Progress("stopped")
    if progress.state != "finished" and time.time() - progress.updated > SILENCE_S:
        progress.state = "stopped"
    return progress
