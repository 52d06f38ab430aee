"""What a worker does with a task: it reads its own pixels, writes its own rows, and reports a few numbers."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from radioray.errors import InputError
from radioray.formats import storage
from radioray.formats.reader import Observation, open_observation
from radioray.formats.run import RECORD, Run
from radioray.formats.run_writer import RunWriter
from radioray.jobs.commit import Published, commit
from radioray.jobs.plan import Part, shard_name
from radioray.jobs.search import ShardResult, search_shard
from radioray.jobs.shards import Layout
from radioray.jobs.toolkit import ROLES, Toolkit, one_thread

# Small files on a remote store take longer to open and publish than to sweep, so several are in hand.
REMOTE_FILES_AT_ONCE = 4


@dataclass(frozen=True)
class Orders:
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


def do_task(orders: Orders, parts: list[Part]) -> list[Report]:
    """A broken input is reported. A store that fails raises `StoreError`, since it fails for all."""
    with one_thread():
        do_part = partial(_do_part, orders, _toolkit(orders), RunWriter(orders.run_url))
        started = time.monotonic()
        is_remote = not (storage.is_local(orders.run_url) and storage.is_local(parts[0].source.url))
        if is_remote and len(parts) > 1 and all(part.shard is None for part in parts):
            with ThreadPoolExecutor(REMOTE_FILES_AT_ONCE) as pool:
                reports = list(pool.map(do_part, parts))
        else:
            reports = list(map(do_part, parts))
    return [replace(report, task_s=time.monotonic() - started) for report in reports]


@lru_cache(maxsize=1)
def _toolkit(orders: Orders) -> Toolkit:
    """Kept from task to task."""
    run = Run(orders.run_url)
    if not storage.patiently(lambda: storage.exists(f"{run.url}/{RECORD}"), run.url):
        raise storage.StoreError(storage.redact(f"a worker that has joined the cluster can't see {run.url}"))
    stored = {role: storage.patiently(partial(run.model, role), run.url) for role in ROLES}
    return Toolkit.build(run.settings, stored, orders.device)


def _do_part(orders: Orders, toolkit: Toolkit, writer: RunWriter, part: Part) -> Report:
    """Another sweep, or an earlier try of this task, may finish the input at any moment."""
    source = part.source
    if writer.is_done(source):
        return Report(part, is_done=True)
    try:
        with ExitStack() as stack:
            observation = storage.patiently(
                lambda: stack.enter_context(open_observation(source.url)), source.url
            )
            layout = toolkit.layout(observation, orders.shard_channels)
            sweep = _sweep_whole if part.shard is None else _sweep_shard
            return sweep(part, observation, layout, toolkit, writer)
    except Exception as error:
        if writer.is_done(source):
            return Report(part, is_done=True)
        if isinstance(error, storage.StoreError):
            raise
        message = str(error) if isinstance(error, InputError) else f"{source.url}: {error!r}"
        return Report(part, error=storage.redact(message))


def _sweep_whole(
    part: Part, observation: Observation, layout: Layout, toolkit: Toolkit, writer: RunWriter
) -> Report:
    result_of = partial(search_shard, observation, layout, toolkit=toolkit)
    published = commit(writer, part.source, observation, layout, toolkit, result_of)
    return Report(part, layout.n_pixels, is_done=True, published=published)


def _sweep_shard(
    part: Part, observation: Observation, layout: Layout, toolkit: Toolkit, writer: RunWriter
) -> Report:
    """Whoever stages the last shard commits. If two workers both do, they write the same files."""
    source, shard, pixels = part.source, part.shard or 0, 0
    if layout.name != part.layout:
        raise InputError(f"{source.url}: it changed while it was being swept")
    names = [shard_name(part.layout, index) for index in range(layout.n_shards)]
    if not writer.is_staged(source, names[shard]):
        writer.stage(source, names[shard], search_shard(observation, layout, shard, toolkit).to_bytes())
        pixels = layout.shard_pixels(shard)
    if not writer.staged(source).issuperset(names):
        return Report(part, pixels)

    def staged_result(index: int) -> ShardResult:
        return ShardResult.from_bytes(writer.read_staged(source, names[index]))

    published = commit(writer, source, observation, layout, toolkit, staged_result)
    writer.clear_staged([source.version])
    return Report(part, pixels, is_done=True, published=published)
