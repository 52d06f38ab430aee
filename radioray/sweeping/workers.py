"""Where a sweep's tasks run: in this process, or on Ray from the moment that is worth it."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from radioray.cluster import placement, session
from radioray.cluster.embedded import embedded_logs, local_cpus
from radioray.cluster.map import map_items
from radioray.models import ChosenModel
from radioray.runs.input_versions import Input, current_versions
from radioray.runs.writer import RunWriter
from radioray.storage import stores
from radioray.storage.web import is_web
from radioray.sweeping import plan
from radioray.sweeping.loaded_models import LoadedModels, one_thread
from radioray.sweeping.settings import SweepSettings
from radioray.sweeping.work import Report, TaskSettings, do_task, plan_task
from radioray.user_models.loading import UserModel

# The driver itself asks a store about this many files, or reads this many headers, in a few seconds.
DRIVER_LOOK_UPS, DRIVER_HEADERS = 2000, 256

logger = logging.getLogger(__name__)


class Workers:
    """Runs a sweep's steps. Ray, if it is started, ends with `stack`."""

    def __init__(
        self, stack: ExitStack, writer: RunWriter, settings: SweepSettings, models: Mapping[str, ChosenModel]
    ) -> None:
        self._stack, self._writer, self._settings, self._models = stack, writer, settings, dict(models)
        self._task = TaskSettings(writer.url, uuid.uuid4().hex, settings.shard_channels, "cpu")
        self._is_shared, self._gpus, self.on_ray = session.is_shared(settings.address), 0.0, False
        self.slowness = plan.slowness_of(models.values())
        with one_thread():
            self._loaded = LoadedModels.build(settings.search, self._models)

    @property
    def cpus(self) -> int:
        """Count the cores that take tasks."""
        return session.usable_cpus() if self.on_ray else 1

    def look_up(self, urls: list[str]) -> list[Input]:
        """Find each input's size and stamp."""
        remote = [url for url in urls if not stores.is_local(url)]
        if len(remote) <= DRIVER_LOOK_UPS or _is_private([self._writer.url, *remote]):
            return current_versions(urls)
        self._start_ray(remote[:1])
        found = {source.url: source for source in self._in_batches(current_versions, _by_folder(remote))}
        found |= {
            source.url: source for source in current_versions([url for url in urls if url not in found])
        }
        return [found[url] for url in urls]

    def prepare(self, sources: list[Input]) -> list[plan.Planned]:
        """Plan what the driver can, and start Ray if the job is worth it. The run need not exist yet.

        Inputs whose headers are left to the workers are planned by their size for now.
        """
        wanted = self._needing_headers(sources)
        here = wanted if len(wanted) <= DRIVER_HEADERS else []
        planned = self._planned(
            sources, plan.plan_inputs(here, self._loaded, self.slowness, self._task.shard_channels)
        )
        readable = [item for item in planned if not item.source.error]
        urls = [item.source.url for item in readable]
        work_s = sum(item.cost + item.n_shards * plan.PART_COST for item in readable) / plan.COST_PER_S
        n_tasks, settings = sum(item.n_shards for item in readable), self._settings
        is_worth_ray = session.is_worth_ray(work_s, n_tasks, settings.address, settings.cpus)
        if self.on_ray or (is_worth_ray and not _is_private([self._writer.url, *urls])):
            self._start_ray(urls)
        elif (device := placement.local_device(settings.device, self._loaded.wants_gpu)) != "cpu":
            self._loaded = LoadedModels.build(settings.search, self._models, device)
        return planned

    def finish_plan(self, planned: list[plan.Planned]) -> list[plan.Planned]:
        """Read the headers that `prepare` left, now that workers can load the models from the run."""
        sources = [item.source for item in planned]
        wanted = self._needing_headers(sources)
        if len(wanted) <= DRIVER_HEADERS:
            return planned
        if not self.on_ray:
            return self._planned(
                sources, plan.plan_inputs(wanted, self._loaded, self.slowness, self._task.shard_channels)
            )
        # Headers that kill their worker are met again, one by one, when their inputs are swept.
        return self._planned(
            sources,
            self._in_batches(partial(plan_task, self._task, self.slowness), [[each] for each in wanted]),
        )

    def run(self, tasks: Iterable[list[plan.Part]]) -> Iterator[list[Report]]:
        """Yield each task's reports as it ends."""
        if not self.on_ray:
            return (do_task(self._task, task, self._loaded) for task in tasks)
        reports = map_items(partial(do_task, self._task), tasks, gpus=self._gpus, if_crashed=_crashed)
        return self._stack.enter_context(closing(reports))  # type: ignore[type-var]

    def keep_logs(self) -> None:
        """Copy an embedded Ray's logs into the run, before they go with it."""
        for name, text in embedded_logs().items():
            self._writer.keep_log(f"ray/{name}", text)

    def _start_ray(self, urls: list[str]) -> None:
        settings = self._settings
        if not self.on_ray:
            users = {role: model for role, model in self._models.items() if isinstance(model, UserModel)}
            sent = {role: model.for_workers(self._is_shared) for role, model in users.items()}
            cpus = settings.cpus if self._is_shared else settings.cpus and min(settings.cpus, local_cpus())
            self._stack.enter_context(session.ray_session(settings.address, cpus))
            device, self._gpus = placement.cluster_device(settings.device, self._loaded.wants_gpu)
            self._task, self.on_ray = replace(self._task, device=device, user_models=sent), True
            logger.debug("Ray is up, with %d cores; the models run on %s", self.cpus, device)
        if self._is_shared:
            placement.check_visible(self._writer.url, urls)

    def _in_batches(self, function: Callable[[list], list], groups: list[list]) -> Iterator[Any]:
        """Map small requests over the workers, in batches of whole groups. A crash gives no results."""
        size = max(sum(map(len, groups)) // (plan.TASKS_PER_CPU * self.cpus), DRIVER_HEADERS)
        batches: list[list] = [[]]
        for group in groups:
            if len(batches[-1]) >= size:
                batches.append([])
            batches[-1] += group
        for results in map_items(function, batches, gpus=self._gpus, if_crashed=lambda _: []):
            yield from results

    def _planned(self, sources: list[Input], from_headers: Iterable[plan.Planned]) -> list[plan.Planned]:
        known = {item.source.url: item for item in from_headers}
        return [known.get(source.url) or plan.guessed(source, self.slowness) for source in sources]

    @staticmethod
    def _needing_headers(sources: list[Input]) -> list[Input]:
        return [source for source in sources if plan.needs_header(source, len(sources))]


def _by_folder(urls: list[str]) -> list[list[str]]:
    """Group the files of each folder, which one listing describes together. A web server lists no sizes."""
    groups = defaultdict(list)
    for url in urls:
        groups[url if is_web(url) else url.rpartition("/")[0]].append(url)
    return list(groups.values())


def _is_private(urls: Iterable[str]) -> bool:
    """Tell whether any of these lies in this process's memory, which no other can see."""
    return any(url.startswith("memory://") for url in urls)


def _crashed(task: list[plan.Part]) -> list[Report]:
    return [Report(part, crashed=True) for part in task]
