"""What a worker does with a task: it reads its own pixels, writes its own rows, and reports a few numbers."""

import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from radioray import __version__
from radioray.errors import InputError, UsageError
from radioray.formats.reader import Observation, open_observation
from radioray.models import ROLES
from radioray.runs.input_versions import Input, require_unchanged
from radioray.runs.record import RECORD, RESULTS_VERSION
from radioray.runs.run import Run
from radioray.runs.writer import RunWriter
from radioray.storage import stores
from radioray.sweeping.commit import Published, commit
from radioray.sweeping.loaded_models import LoadedModels, one_thread
from radioray.sweeping.plan import Part, Planned, error_text, plan_inputs, shard_name
from radioray.sweeping.search import ShardResult, search_shard
from radioray.sweeping.shards import Layout
from radioray.user_models.loading import UserModel

# Small files on a remote store take longer to open and publish than to sweep, so several are in hand.
REMOTE_FILES_AT_ONCE = 4
# Two files that agree in these are of one observation.
SAME_OBSERVATION = ("source_name", "start_mjd", "fch1_mhz", "foff_hz", "tsamp_s", "n_channels")


@dataclass(frozen=True)
class TaskSettings:
    """What every task of a sweep has in common. Its settings and weights are read from the run itself.

    A user's code is not: it comes in `user_models`, from the command. `sweep_id` keeps a worker from using
    models that it loaded for an earlier run at the same place.
    """

    run_url: str
    sweep_id: str
    shard_channels: int | None
    device: str
    user_models: Mapping[str, UserModel] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Report:
    """`is_done` tells that the whole input now is; `published`, that this worker made it so."""

    part: Part
    pixels: int = 0
    is_done: bool = False
    published: Published | None = None
    error: str | None = None
    traceback: str = ""
    crashed: bool = False
    task_s: float = field(default=0.0, compare=False)


def do_task(
    task_settings: TaskSettings, parts: list[Part], loaded: LoadedModels | None = None
) -> list[Report]:
    """Sweep some parts. A broken input is reported; a store that fails raises, since it fails for all."""
    with one_thread():
        do_part = partial(
            _do_part, task_settings, loaded or _loaded(task_settings), RunWriter(task_settings.run_url)
        )
        started = time.monotonic()
        is_remote = not (stores.is_local(task_settings.run_url) and stores.is_local(parts[0].source.url))
        if is_remote and len(parts) > 1 and all(part.shard is None for part in parts):
            with ThreadPoolExecutor(REMOTE_FILES_AT_ONCE) as pool:
                reports = list(pool.map(do_part, parts))
        else:
            reports = list(map(do_part, parts))
    return [replace(report, task_s=time.monotonic() - started) for report in reports]


def plan_task(task_settings: TaskSettings, slowness: int, sources: list[Input]) -> list[Planned]:
    """Read some inputs' headers, on a worker."""
    with one_thread():
        return plan_inputs(sources, _loaded(task_settings), slowness, task_settings.shard_channels)


@lru_cache(maxsize=1)
def _loaded(task_settings: TaskSettings) -> LoadedModels:
    """Load the models, once for all of a worker's tasks."""
    run = Run(task_settings.run_url)
    if not stores.with_retries(lambda: stores.exists(f"{run.url}/{RECORD}"), run.url):
        raise stores.StoreError(stores.redact(f"a worker that has joined the cluster can't see {run.url}"))
    if run.record["results_version"] != RESULTS_VERSION:
        raise UsageError(f"a worker has radioray {__version__}, whose results differ from this command's")
    stored = {role: stores.with_retries(partial(run.model, role), run.url) for role in ROLES}
    return LoadedModels.build(run.settings, {**stored, **task_settings.user_models}, task_settings.device)


def _do_part(task_settings: TaskSettings, loaded: LoadedModels, writer: RunWriter, part: Part) -> Report:
    """Sweep one part. Another sweep, or an earlier try of this task, may finish the input at any moment."""
    source = part.source
    if writer.is_done(source):
        return Report(part, is_done=True)
    try:
        with ExitStack() as stack:
            opening = partial(open_observation, source.url, loaded.settings.data_column)
            observation = stores.with_retries(lambda: stack.enter_context(opening()), source.url)
            layout = loaded.layout(observation, task_settings.shard_channels)
            _refuse_shortened(writer, source, layout)
            sweep = _sweep_whole if part.shard is None else _sweep_shard
            return sweep(part, observation, layout, loaded, writer)
    except Exception as error:
        if writer.is_done(source):
            return Report(part, is_done=True)
        if isinstance(error, stores.StoreError):
            raise
        return Report(part, error=error_text(source, error), traceback=traceback.format_exc())


def _refuse_shortened(writer: RunWriter, source: Input, layout: Layout) -> None:
    """Keep the finished rows of an observation whose file has since lost its end, but can still be read."""
    row = (writer.row(source.key) if source.has_row else None) or {}
    is_same = all(row.get(name) == getattr(layout.geometry, name) for name in SAME_OBSERVATION)
    if is_same and layout.n_pixels < row["n_pixels"]:
        raise InputError(
            f"{source.name}: is cut short, to {layout.n_pixels / row['n_pixels']:.1%} of what was swept"
        )


def _searched(
    source: Input, observation: Observation, layout: Layout, loaded: LoadedModels, shard: int
) -> ShardResult:
    """Search a shard, and make sure that its pixels came from the version of the file that was planned."""
    result = search_shard(observation, layout, shard, loaded)
    require_unchanged(source)
    return result


def _published(
    writer: RunWriter,
    source: Input,
    observation: Observation,
    layout: Layout,
    loaded: LoadedModels,
    result_of: Callable[[int], ShardResult],
) -> Published:
    """Commit an input. If it changed meanwhile, these rows may have replaced another sweep's newer ones."""
    published = commit(writer, source, observation, layout, loaded, result_of)
    try:
        require_unchanged(source)
    except InputError:
        writer.reopen(writer.listing().markers.get(source.key, ()))
        raise
    return published


def _sweep_whole(
    part: Part, observation: Observation, layout: Layout, loaded: LoadedModels, writer: RunWriter
) -> Report:
    result_of = partial(_searched, part.source, observation, layout, loaded)
    published = _published(writer, part.source, observation, layout, loaded, result_of)
    return Report(part, layout.n_pixels, is_done=True, published=published)


def _sweep_shard(
    part: Part, observation: Observation, layout: Layout, loaded: LoadedModels, writer: RunWriter
) -> Report:
    """Stage a shard. Whoever stages the last commits; if two workers both do, they write the same files."""
    source, shard, pixels = part.source, part.shard or 0, 0
    if layout.name != part.layout:
        raise InputError(f"{source.url}: it changed while it was being swept")
    names = [shard_name(part.layout, index) for index in range(layout.n_shards)]
    searched = partial(_searched, source, observation, layout, loaded)
    if not writer.is_staged(source, names[shard]):
        writer.stage(source, names[shard], searched(shard).to_bytes())
        pixels = layout.shard_pixels(shard)
    if not writer.staged(source).issuperset(names):
        return Report(part, pixels)

    def staged_result(index: int) -> ShardResult:
        content = writer.read_staged(source, names[index])
        return ShardResult.from_bytes(content) if content else searched(index)

    require_unchanged(source)
    published = _published(writer, source, observation, layout, loaded, staged_result)
    writer.clear_staged([source.version])
    return Report(part, pixels, is_done=True, published=published)
