"""A sweep's first step: from inputs to small descriptors of the work that is missing. It reads no pixels."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from radioray.errors import InputError
from radioray.formats.reader import open_observation
from radioray.runs.input_versions import Input
from radioray.storage import stores
from radioray.storage.model_folder import StoredModel
from radioray.sweeping.loaded_models import LoadedModels

# Among many inputs, a small file is not opened until a worker sweeps it, which it does in one go.
MANY_INPUTS = 256
SMALL_FILE_BYTES = 16 << 20
USUAL_PIXEL_BYTES = 4

# Cost is time, in pixels of the shipped models on a GBT file, of which a core does about 10⁸ a second.
PART_COST = 2**20
TASK_COSTS = (2**22, 2**26)
TASKS_PER_CPU = 8
MODEL_SLOWNESS = {"paper_cnn": 8, "paper_lsm": 32}
VISIBILITY_SLOWNESS = 4


@dataclass(frozen=True)
class Part:
    """A shard of an input in the given `Layout`; or with no `shard`, all of the input."""

    source: Input
    cost: int
    layout: str = ""
    shard: int | None = None


@dataclass(frozen=True)
class Planned:
    """An input that is to be swept."""

    source: Input
    cost: int
    layout: str = ""
    n_shards: int = 1

    def parts(self, staged: set[str]) -> Iterator[Part]:
        """If every shard is staged the last is given even so, since its worker does the commit."""
        if self.n_shards == 1:
            yield Part(self.source, self.cost + PART_COST)
            return
        missing = [shard for shard in range(self.n_shards) if shard_name(self.layout, shard) not in staged]
        for shard in missing or [self.n_shards - 1]:
            yield Part(self.source, self.cost // self.n_shards + PART_COST, self.layout, shard)


def shard_name(layout: str, shard: int) -> str:
    return f"{layout}-{shard}.arrow"


def plan_inputs(
    sources: list[Input],
    loaded: LoadedModels,
    models: Iterable[StoredModel | None],
    shard_channels: int | None,
) -> list[Planned]:
    """An input whose header can't be read comes back with the cause in `source.error`."""
    slowness = max(MODEL_SLOWNESS.get(model.kind, 1) if model else 1 for model in models)

    def plan(source: Input) -> Planned:
        size = source.size_bytes or 0
        if source.error or (len(sources) > MANY_INPUTS and size <= SMALL_FILE_BYTES):
            return Planned(source, size // USUAL_PIXEL_BYTES * slowness)
        try:
            return stores.with_retries(
                lambda: _from_header(source, loaded, shard_channels, slowness), source.url
            )
        except stores.StoreError:
            raise
        except InputError as error:
            return Planned(replace(source, error=stores.redact(str(error))), 0)

    if all(stores.is_local(source.url) for source in sources):
        return list(map(plan, sources))
    with ThreadPoolExecutor(stores.CONCURRENT_REQUESTS) as pool:
        return list(pool.map(plan, sources))


def _from_header(source: Input, loaded: LoadedModels, shard_channels: int | None, slowness: int) -> Planned:
    with open_observation(source.url, loaded.settings.data_column) as observation:
        layout = loaded.layout(observation, shard_channels)
        cost = layout.n_pixels * max(slowness, 1 if layout.is_filterbank else VISIBILITY_SLOWNESS)
        return Planned(source, cost, layout.name, layout.n_shards)


def task_cost(total_cost: int, cpus: int) -> int:
    """Large enough for Ray's overhead not to count, and small enough to keep every core busy to the end."""
    return min(max(total_cost // (TASKS_PER_CPU * cpus), TASK_COSTS[0]), TASK_COSTS[1])


def packed(parts: Iterable[Part], most_cost: int) -> Iterator[list[Part]]:
    """Tasks: runs of parts that cost no more than `most_cost`, or single parts."""
    task: list[Part] = []
    cost = 0
    for part in parts:
        if task and cost + part.cost > most_cost:
            yield task
            task, cost = [], 0
        task.append(part)
        cost += part.cost
    if task:
        yield task
