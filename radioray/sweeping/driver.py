"""The sweep: plan what is missing, have it done, and keep the account. Run again, it resumes."""

import os
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from radioray.cluster import placement, session
from radioray.cluster.map import TRIES, map_items
from radioray.errors import UsageError
from radioray.formats.reader import find_observations
from radioray.runs.input_versions import Input, current_versions
from radioray.runs.run import Run
from radioray.runs.writer import RunWriter
from radioray.storage import stores
from radioray.storage.inputs import Name
from radioray.sweeping.loaded_models import LoadedModels, one_thread, stored_models
from radioray.sweeping.plan import TASK_COSTS, Part, Planned, packed, plan_inputs, task_cost
from radioray.sweeping.settings import SweepSettings
from radioray.sweeping.tally import SweepTally, Watcher
from radioray.sweeping.work import Report, TaskSettings, do_task

# A job that costs less than this ends in this process before Ray would have started.
SMALL_JOB_COST = 2**28

Runner = Callable[[Iterable[list[Part]]], Iterator[list[Report]]]


def sweep(inputs: Name | Iterable[Name], out: Name, *, config: Name | None = None, **settings: Any) -> Run:
    """Search and flag files, folders, globs, URLs or @lists, and return the run written to `out`.

    The settings are the command's options: `max_drift`, `min_snr`, `detector`, `flagger`, `address`, `cpus`,
    `shard_channels` and `device`. An input that fails gives a warning and a row of `run.observations`. A
    wrong call raises `UsageError` before any work.
    """
    tally = run_sweep(inputs, out, SweepSettings.chosen(config, settings))
    if tally.failures:
        first = next(iter(tally.failures.values()))
        warnings.warn(f"{len(tally.failures)} of the inputs failed, first {first}", stacklevel=2)
    return tally.run


def run_sweep(
    inputs: Name | Iterable[Name], out: Name, settings: SweepSettings, watcher: Watcher | None = None
) -> SweepTally:
    writer, search = RunWriter(os.fspath(out)), settings.search
    tally, models = SweepTally(writer, watcher), stored_models(search)
    with one_thread():
        loaded = LoadedModels.build(search, models)
    writer.check(search, models)
    sources, done = _sources(inputs), writer.done_versions()
    planned = plan_inputs(
        [source for source in sources if source.version not in done],
        loaded,
        models.values(),
        settings.shard_channels,
    )
    readable = [item for item in planned if not item.source.error]
    tally.progress.n_inputs, tally.progress.n_kept = len(sources), len(sources) - len(planned)
    tally.progress.work_total = sum(part.cost for part in _missing_parts(writer, readable))
    tally.show()
    with ExitStack() as stack:
        runner = _start_workers(stack, writer, readable, tally.progress.work_total, settings)
        try:
            writer.create(search, models)
        except stores.StoreError as error:
            raise UsageError(str(error)) from None
        stack.enter_context(tally.kept_in_run())
        _retire_old_rows(writer, tally, planned, done)
        _do_all(runner, writer, tally, readable, settings.cpus or session.local_cpus())
        _clear_leftovers(writer, sources, tally)
    return tally


def _sources(inputs: Name | Iterable[Name]) -> list[Input]:
    """Two URLs that differ only in their credentials are one file."""
    return list({source.name: source for source in current_versions(find_observations(inputs))}.values())


def _missing_parts(writer: RunWriter, planned: Iterable[Planned]) -> Iterator[Part]:
    begun = writer.staged_versions()
    for item in planned:
        yield from item.parts(writer.staged(item.source) if item.source.version in begun else set())


def _start_workers(
    stack: ExitStack, writer: RunWriter, planned: list[Planned], cost: int, settings: SweepSettings
) -> Runner:
    task_settings = partial(TaskSettings, writer.url, uuid.uuid4().hex, settings.shard_channels)
    is_shared = session.is_shared(settings.address)
    # No other process can see this one's memory.
    is_private = any(
        url.startswith("memory://") for url in (writer.url, *(item.source.url for item in planned))
    )
    if not planned or is_private or not (is_shared or _is_worth_ray(planned, cost, settings)):
        here = partial(do_task, task_settings(placement.local_device(settings.device)))
        return lambda tasks: (here(task) for task in tasks)
    cpus = settings.cpus if is_shared else settings.cpus and min(settings.cpus, session.local_cpus())
    stack.enter_context(session.ray_session(settings.address, cpus))
    device, gpus = placement.cluster_device(settings.device)
    if is_shared:
        placement.check_visible(writer.url, [item.source.url for item in planned])
    on_ray = partial(map_items, partial(do_task, task_settings(device)), gpus=gpus, if_crashed=_crashed)
    return lambda tasks: stack.enter_context(closing(on_ray(tasks)))  # type: ignore[type-var]


def _is_worth_ray(planned: list[Planned], cost: int, settings: SweepSettings) -> bool:
    """Ray takes seconds to start. It repays them by its cores, and by surviving a worker's crash."""
    if session.cluster_address(settings.address):
        return True
    is_divisible = sum(item.n_shards for item in planned) > 1
    wants_cores = (settings.cpus or 1) > 1 and cost > TASK_COSTS[0]
    return is_divisible and (cost > SMALL_JOB_COST or wants_cores)


def _crashed(task: list[Part]) -> list[Report]:
    return [Report(part, crashed=True) for part in task]


def _retire_old_rows(writer: RunWriter, tally: SweepTally, planned: list[Planned], done: set[str]) -> None:
    """Reopen the inputs that changed, and record those that can't be read."""
    earlier = {version.partition(".")[0]: version for version in done}
    for row in writer.failures(done):
        if find_observations(row["observation"]) != [row["observation"]]:
            writer.forget(Input(row["observation"]))  # A pattern or folder that was empty, and is no longer.
    for source in (item.source for item in planned):
        if source.key in earlier and source.stamp is None:
            # Gone or out of reach is not changed, and its rows may be all that is left of it.
            tally.failures[source.name] = f"{source.error} (its rows from an earlier sweep are kept)"
            continue
        if source.key in earlier:
            writer.reopen(earlier[source.key])
        if source.error:
            tally.fail(source, source.error)


def _do_all(runner: Runner, writer: RunWriter, tally: SweepTally, planned: list[Planned], cpus: int) -> None:
    """The second round is for inputs whose last workers did not yet see each other's shards, as on NFS."""
    most_cost = task_cost(tally.progress.work_total, cpus)
    for _ in range(2):
        suspects = _do_tasks(runner, tally, packed(_missing_parts(writer, planned), most_cost))
        _do_tasks(runner, tally, ([part] for part in suspects))
        planned = [item for item in planned if not tally.is_settled(item.source)]
    for item in planned:
        tally.fail(
            item.source, f"{item.source.name}: its staged shards were removed while it was being swept"
        )


def _do_tasks(runner: Runner, tally: SweepTally, tasks: Iterable[list[Part]]) -> list[Part]:
    """Returns the parts that went down with a crash among others, and may be innocent of it."""
    suspects = []
    for reports in runner(tasks):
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


def _clear_leftovers(writer: RunWriter, sources: list[Input], tally: SweepTally) -> None:
    """What a worker staged twice or died before clearing, and the shards of inputs that then changed."""
    keys = {source.key for source in sources if source.stamp is not None}
    wanted = {source.version for source in sources if source.name in tally.failures}
    writer.clear_staged(
        [each for each in writer.staged_versions() - wanted if each.partition(".")[0] in keys]
    )
