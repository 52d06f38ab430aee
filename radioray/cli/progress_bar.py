"""A sweep's progress: a bar on a terminal, and a line now and then in a log."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bar

from radioray.runs.progress import Progress

LINE_EVERY_S = 15.0


def clock(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def rate(progress: Progress) -> str:
    megapixels_s = progress.rate_px_s / 1e6
    return f"{megapixels_s:,.0f} Mpx/s" if megapixels_s >= 100 else f"{megapixels_s:.3g} Mpx/s"


def describe(progress: Progress) -> str:
    words = [
        f"{progress.fraction:.0%}",
        f"{progress.n_kept + progress.n_done:,} of {progress.n_inputs:,} done",
    ]
    if progress.n_failed:
        words.append(f"{progress.n_failed:,} failed")
    if progress.working_since is not None:
        words.append(rate(progress))
    if progress.state == "starting":
        words.append("starting")
    elif progress.state == "running" and progress.left_s is not None:
        words.append(f"{clock(progress.left_s)} left")
    return ", ".join(words)


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    with compiling_announced(), _shown(Console(stderr=True)) as show:
        yield show


def compiling_announced() -> AbstractContextManager:
    """Say when kernels start to compile, or the first sweep on a machine would seem to hang."""
    from numba.core import event

    class Announcer(event.Listener):
        said = False

        def on_start(self, _: event.Event) -> None:
            if not self.said:
                print("Compiling kernels, which takes a minute or two the first time.", flush=True)
            self.said = True

        def on_end(self, _: event.Event) -> None:
            pass

    return event.install_listener("numba:compile", Announcer())


@contextmanager
def _shown(console: Console) -> Iterator[Callable[[Progress], None]]:
    if not console.is_terminal:
        yield _Lines()
        return
    with Bar(
        SpinnerColumn(), BarColumn(), TextColumn("{task.description}"), console=console, transient=True
    ) as bar:
        task = bar.add_task("planning", total=1)
        yield lambda progress: bar.update(task, completed=progress.fraction, description=describe(progress))


class _Lines:
    def __init__(self) -> None:
        self._printed = -math.inf

    def __call__(self, progress: Progress) -> None:
        if progress.working_since and progress.updated - max(self._printed, progress.started) >= LINE_EVERY_S:
            self._printed = progress.updated
            print(describe(progress), flush=True)
