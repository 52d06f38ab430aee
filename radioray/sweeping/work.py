"""What a worker does with a task: it reads its own pixels, writes its own rows, and reports a few numbers."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from radioray.errors import InputError
from radioray.formats.reader import Observation, open_observation
from radioray.runs.run import RECORD, Run
from radioray.runs.writer import RunWriter
from radioray.storage import stores
from radioray.sweeping.commit import Published, commit
from radioray.sweeping.loaded_models import ROLES, LoadedModels, one_thread
from radioray.sweeping.plan import Part, shard_name
from radioray.sweeping.search import ShardResult, search_shard
from radioray.sweeping.shards import Layout

# Small files on a remote store take longer to open and publish than to sweep, so several are in hand.
REMOTE_FILES_AT_ONCE = 4


@dataclass(frozen=True)
class TaskSettings:
    """What every task of a sweep has in common. The settings and models are read from the run itself.

    `sweep_id` keeps a worker from using models that it loaded for an earlier run at the same place.
    """

    run_url: str
    sweep_id: str
    shard_channels: int | None
    device: str


@dataclass(frozen=True)
class Report:
    """`is_done` tells that the whole input now is; `published`, that this worker made it so."""

    part: Part
    pixels: int = 0
    is_done: bool = False
    published: Published | None = None
    error: str | None = None
    crashed: bool = False
    task_s: float = field(default=0.0, compare=False)


def do_task(task_settings: TaskSettings, parts: list[Part]) -> list[Report]:
    """A broken input is reported. A store that fails raises `StoreError`, since it fails for all."""
    with one_thread():
        do_part = partial(_do_part, task_settings, _toolkit(task_settings), RunWriter(task_settings.run_url))
        started = time.monotonic()
        is_remote = not (stores.is_local(task_settings.run_url) and stores.is_local(parts[0].source.url))
        if is_remote and len(parts) > 1 and all(part.shard is None for part in parts):
            with ThreadPoolExecutor(REMOTE_FILES_AT_ONCE) as pool:
                reports = list(pool.map(do_part, parts))
        else:
            reports = list(map(do_part, parts))
    return [replace(report, task_s=time.monotonic() - started) for report in reports]


@lru_cache(maxsize=1)
def _toolkit(task_settings: TaskSettings) -> LoadedModels:
    """Kept from task to task."""
    run = Run(task_settings.run_url)
    if not stores.with_retries(lambda: stores.exists(f"{run.url}/{RECORD}"), run.url):
        raise stores.StoreError(stores.redact(f"a worker that has joined the cluster can't see {run.url}"))
    stored = {role: stores.with_retries(partial(run.model, role), run.url) for role in ROLES}
    return LoadedModels.build(run.settings, stored, task_settings.device)


def _do_part(task_settings: TaskSettings, loaded: LoadedModels, writer: RunWriter, part: Part) -> Report:
    """Another sweep, or an earlier try of this task, may finish the input at any moment."""
    source = part.source
    if writer.is_done(source):
        return Report(part, is_done=True)
    try:
        with ExitStack() as stack:
            observation = stores.with_retries(
                lambda: stack.enter_context(open_observation(source.url, loaded.settings.data_column)),
                source.url,
            )
            layout = loaded.layout(observation, task_settings.shard_channels)
            sweep = _sweep_whole if part.shard is None else _sweep_shard
            return sweep(part, observation, layout, loaded, writer)
    except Exception as error:
        if writer.is_done(source):
            return Report(part, is_done=True)
        if isinstance(error, stores.StoreError):
            raise
        message = str(error) if isinstance(error, InputError) else f"{source.url}: {error!r}"
        return Report(part, error=stores.redact(message))


def _sweep_whole(
    part: Part, observation: Observation, layout: Layout, loaded: LoadedModels, writer: RunWriter
) -> Report:
    result_of = partial(search_shard, observation, layout, loaded=loaded)
    published = commit(writer, part.source, observation, layout, loaded, result_of)
    return Report(part, layout.n_pixels, is_done=True, published=published)


def _sweep_shard(
    part: Part, observation: Observation, layout: Layout, loaded: LoadedModels, writer: RunWriter
) -> Report:
    """Whoever stages the last shard commits. If two workers both do, they write the same files."""
    source, shard, pixels = part.source, part.shard or 0, 0
    if layout.name != part.layout:
        raise InputError(f"{source.url}: it changed while it was being swept")
    names = [shard_name(part.layout, index) for index in range(layout.n_shards)]
    if not writer.is_staged(source, names[shard]):
        writer.stage(source, names[shard], search_shard(observation, layout, shard, loaded).to_bytes())
        pixels = layout.shard_pixels(shard)
    if not writer.staged(source).issuperset(names):
        return Report(part, pixels)

    def staged_result(index: int) -> ShardResult:
        return ShardResult.from_bytes(writer.read_staged(source, names[index]))

    published = commit(writer, source, observation, layout, loaded, staged_result)
    writer.clear_staged([source.version])
    return Report(part, pixels, is_done=True, published=published)
