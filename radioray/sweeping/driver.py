"""The sweep: plan what is missing, have it done, and keep the account. Run again, it resumes."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from radioray.cluster.map import TRIES
from radioray.errors import UsageError
from radioray.formats.reader import find_observations
from radioray.runs.exports.notes import stale_results
from radioray.runs.identity import identified
from radioray.runs.run import Run
from radioray.runs.tidying import clear_leftovers, forget_outdated_failures
from radioray.runs.writer import RunWriter
from radioray.storage import stores
from radioray.storage.inputs import Name
from radioray.sweeping.loaded_models import chosen_models
from radioray.sweeping.plan import Part, Planned, packed, task_cost
from radioray.sweeping.settings import SweepSettings
from radioray.sweeping.tally import SweepTally, Watcher
from radioray.sweeping.workers import Workers
from radioray.user_models.loading import UserModel

logger = logging.getLogger(__name__)


def sweep(inputs: Name | Iterable[Name], out: Name, *, config: Name | None = None, **settings: Any) -> Run:
    """Search and flag files, folders, globs, URLs or @lists, and return the run written to `out`.

    The settings are the command's options: `max_drift`, `min_snr`, `detector`, `flagger`, `flag_threshold`,
    `protect`, `data_column`, `address`, `cpus`, `shard_channels` and `device`. A detector or a flagger may
    be your own function, class or object. An input that fails gives a warning and a row of
    `run.observations`. A wrong call raises `UsageError` before any work.
    """
    tally = run_sweep(inputs, out, SweepSettings.chosen(config, settings))
    if tally.failures:
        first = next(iter(tally.failures.values()))
        warnings.warn(f"{len(tally.failures)} of the inputs failed, first {first}", stacklevel=2)
    if tally.stale:
        warnings.warn(f"now out of date: {'; '.join(tally.stale)}", stacklevel=2)
    return tally.run


def run_sweep(
    inputs: Name | Iterable[Name], out: Name, settings: SweepSettings, watcher: Watcher | None = None
) -> SweepTally:
    """Sweep, showing the progress to `watcher`, and return the account of it."""
    writer, models = RunWriter(os.fspath(out)), chosen_models(settings)
    tally = SweepTally(writer, watcher)
    with ExitStack() as stack:
        for model in models.values():
            if isinstance(model, UserModel):
                stack.callback(model.has_run)
        workers = Workers(stack, writer, settings, models)
        writer.check(settings.search, models)
        listing = writer.listing()
        sources = identified(workers.look_up(find_observations(inputs)), listing, writer.places)
        missing = [source for source in sources if not listing.is_done(source)]
        logger.debug("%d inputs, of which %d are to be swept", len(sources), len(missing))
        tally.progress.n_inputs, tally.progress.n_kept = len(sources), len(sources) - len(missing)
        tally.show()
        planned = workers.prepare(missing)
        try:
            writer.create(settings.search, models)
        except stores.StoreError as error:
            raise UsageError(str(error)) from None
        stack.enter_context(tally.kept_in_run())
        stack.push(partial(_keep_logs, workers, tally))
        forget_outdated_failures(writer, listing, sources)
        _do_all(workers, writer, tally, workers.finish_plan(planned))
        clear_leftovers(writer, sources, set(tally.failures))
    tally.stale = stale_results(tally.run) if missing else []
    return tally


def _keep_logs(workers: Workers, tally: SweepTally, kind: type | None, *_: Any) -> None:
    """Keep Ray's logs if anything went wrong, and the store still takes them."""
    if tally.failures or (kind and not issubclass(kind, KeyboardInterrupt | stores.StoreError)):
        with suppress(stores.StoreError):
            workers.keep_logs()


def _missing_parts(writer: RunWriter, planned: Iterable[Planned]) -> Iterator[Part]:
    begun = writer.staged_versions()
    for item in planned:
        yield from item.parts(writer.staged(item.source) if item.source.version in begun else set())


def _do_all(workers: Workers, writer: RunWriter, tally: SweepTally, planned: list[Planned]) -> None:
    """Sweep what is missing. A second round is for inputs whose workers did not see each other's shards."""
    for source in (item.source for item in planned):
        if source.error:
            tally.fail(source, source.error)
        elif source.marker in source.earlier_markers:
            writer.reopen([source.marker])  # It is marked as done, but a file of its rows is missing.
    planned = [item for item in planned if not item.source.error]
    tally.progress.work_total = sum(part.cost for part in _missing_parts(writer, planned))
    most_cost = task_cost(tally.progress.work_total, workers.cpus)
    for _ in range(2):
        suspects = _do_tasks(workers, tally, packed(_missing_parts(writer, planned), most_cost))
        _do_tasks(workers, tally, ([part] for part in suspects))
        planned = [item for item in planned if not tally.is_settled(item.source)]
    for source in (item.source for item in planned):
        tally.fail(source, f"{source.name}: its staged shards were removed while it was being swept")


def _do_tasks(workers: Workers, tally: SweepTally, tasks: Iterable[list[Part]]) -> list[Part]:
    """Run tasks, and return the parts that went down with a crash among others, and may be innocent of it."""
    suspects = []
    for reports in workers.run(tasks):
        for report in reports:
            if not report.crashed:
                tally.add(report)
            elif len(reports) > 1:
                suspects.append(report.part)
            else:
                source = report.part.source
                tally.fail(
                    source, f"{source.name}: it crashed its worker {TRIES} times, perhaps for lack of memory"
                )
    return suspects
