"""The driver's account of a sweep, kept from the workers' reports. It grows with the inputs alone."""

import contextlib
import heapq
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from radioray.runs.input_versions import Input
from radioray.runs.progress import HEARTBEAT_S, Progress, write_progress
from radioray.runs.run import Run
from radioray.runs.writer import RunWriter
from radioray.storage.credentials import redact
from radioray.sweeping.commit import STRONGEST_HITS, Published
from radioray.sweeping.work import Report

Watcher = Callable[[Progress], None]

logger = logging.getLogger(__name__)


class SweepTally:
    """`failures` gives the error of each input that failed. Hits and notes are of this sweep alone.

    `stale` names what was made from the run before this sweep changed it.
    """

    def __init__(self, writer: RunWriter, watcher: Watcher | None = None) -> None:
        self.run, self.progress = Run(writer.url), Progress()
        self.failures: dict[str, str] = {}
        self.stale: list[str] = []
        self.n_hits = self._n_pixels = self._new_flags = self._old_flags = 0
        self.strongest: list[dict[str, Any]] = []
        self.notes: Counter[str] = Counter()
        self.noted_inputs: dict[str, str] = {}
        self._writer, self._watcher = writer, watcher
        self._done: set[str] = set()
        self._counted: set[str] = set()

    @property
    def flagged_fractions(self) -> tuple[float, float]:
        """Return the shares of the swept pixels that were newly flagged, and that the files had flagged."""
        return self._new_flags / max(self._n_pixels, 1), self._old_flags / max(self._n_pixels, 1)

    def is_settled(self, source: Input) -> bool:
        return source.name in self._done or source.name in self.failures

    def add(self, report: Report) -> None:
        source, progress = report.part.source, self.progress
        if progress.working_since is None:
            progress.state, progress.working_since = "running", time.time() - report.task_s
        progress.pixels += report.pixels
        progress.work_done += report.part.cost
        if report.error:
            self.fail(source, report.error, report.traceback)
        if report.published and source.name not in self._counted:
            self._count(source, report.published)
        logger.debug("%s: %s", source.name, "done" if report.is_done else f"shard {report.part.shard} ended")
        if report.is_done:
            self._done.add(source.name)
            self.failures.pop(source.name, None)
        self.show()

    def fail(self, source: Input, error: str, traceback: str = "") -> None:
        """Record an input's first error at once, so that `radioray status` shows it, and its traceback."""
        if self.is_settled(source):
            return
        if traceback:
            self._writer.keep_log(f"{source.key}.txt", f"{error}\n\n{traceback}")
            logger.debug("%s", redact(traceback.rstrip()))
        is_recorded = self._writer.fail(source, error)
        self.failures[source.name] = (
            error if is_recorded else f"{error} (its rows from an earlier sweep are kept)"
        )

    def show(self) -> None:
        self.progress.n_done, self.progress.n_failed = len(self._done), len(self.failures)
        self.progress.updated = time.time()
        if self._watcher:
            self._watcher(self.progress)

    @contextlib.contextmanager
    def kept_in_run(self) -> Iterator[None]:
        """Write the progress to the run now, every few seconds, and at the end however that comes."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(HEARTBEAT_S):
                self._save()

        self._save()
        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        state = "stopped"
        try:
            yield
            state = "finished"
        finally:
            ended.set()
            heart.join()
            self.progress.state = state
            self._save()

    def _save(self) -> None:
        self.show()
        # The rows matter and the progress does not: a store that fails is dealt with where they are written.
        with contextlib.suppress(Exception):
            write_progress(self.run.url, self.progress)

    def _count(self, source: Input, published: Published) -> None:
        self._counted.add(source.name)
        self.n_hits += published.n_hits
        self._n_pixels += published.n_pixels
        self._new_flags += published.new_flagged_pixels
        self._old_flags += published.flagged_pixels - published.new_flagged_pixels
        both = self.strongest + published.strongest
        self.strongest = heapq.nlargest(STRONGEST_HITS, both, key=lambda hit: hit["snr"])
        self.notes.update(published.notes)
        for note in published.notes:
            self.noted_inputs.setdefault(note, source.name)
