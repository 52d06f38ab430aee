"""A sweep's first step: from inputs to small descriptors of the work that is missing. It reads no pixels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from radioray.errors import InputError, ModelError
from radioray.formats.reader import open_observation
from radioray.models import ChosenModel
from radioray.runs.input_versions import Input
from radioray.storage import stores
from radioray.sweeping.loaded_models import LoadedModels

# Among many inputs, a small file is not opened until a worker sweeps it, which it does in one go.
MANY_INPUTS = 256
SMALL_FILE_BYTES = 16 << 20
USUAL_PIXEL_BYTES = 4

# Cost is time, in pixels of the shipped models on a GBT file, of which a core does about this many a second.
COST_PER_S = 1e8
PART_COST = 2**20
# In seconds: a task of a short job, and an ordinary one, which keeps the progress lively.
SHORTEST_TASK_S, USUAL_TASK_S = 0.04, 0.7
TASKS_PER_CPU = 8
# What a task costs the driver's one core, at most. Tasks that last so long for each core of the cluster keep
# the driver just busy, and longer ones leave it mostly idle.
DRIVER_TASK_S, TASK_S_PER_CPU = 0.015, 0.05
# A job is cut into no more tasks than 2,000 cores need, since a cluster may grow to that once it has begun.
MOST_TASKS = 2000 * TASKS_PER_CPU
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
        """Yield the parts that are not staged; if all are, the last, whose worker does the commit."""
        if self.n_shards == 1:
            yield Part(self.source, self.cost + PART_COST)
            return
        missing = [shard for shard in range(self.n_shards) if shard_name(self.layout, shard) not in staged]
        for shard in missing or [self.n_shards - 1]:
            yield Part(self.source, self.cost // self.n_shards + PART_COST, self.layout, shard)


def shard_name(layout: str, shard: int) -> str:
    return f"{layout}-{shard}.arrow"


def slowness_of(models: Iterable[ChosenModel]) -> int:
    """Return how many times slower than the shipped models the slower of these is."""
    return max(MODEL_SLOWNESS.get(model.kind, 1) if model else 1 for model in models)


def guessed(source: Input, slowness: int) -> Planned:
    """Plan an input as one part, from its size alone."""
    return Planned(source, (source.size_bytes or 0) // USUAL_PIXEL_BYTES * slowness)


def needs_header(source: Input, n_inputs: int) -> bool:
    """Tell whether an input may have several shards, or is one of so few that its header costs nothing."""
    return not source.error and (n_inputs <= MANY_INPUTS or (source.size_bytes or 0) > SMALL_FILE_BYTES)


def plan_inputs(
    sources: list[Input], loaded: LoadedModels, slowness: int, shard_channels: int | None
) -> list[Planned]:
    """Plan inputs from their headers. One that can't be read comes back with the cause in `source.error`."""

    def plan(source: Input) -> Planned:
        try:
            return stores.with_retries(
                lambda: _from_header(source, loaded, shard_channels, slowness), source.url
            )
        except stores.StoreError:
            raise
        except InputError as error:
            return Planned(replace(source, error=error_text(source, error)), 0)

    remote = next((source.url for source in sources if not stores.is_local(source.url)), "")
    return list(stores.each(plan, sources, remote))


def error_text(source: Input, error: Exception) -> str:
    """Say in one line which input failed, and why."""
    if isinstance(error, InputError) and not isinstance(error, ModelError):
        return stores.redact(str(error))
    return stores.redact(f"{source.name}: {error if isinstance(error, ModelError) else repr(error)}")


def _from_header(source: Input, loaded: LoadedModels, shard_channels: int | None, slowness: int) -> Planned:
    with open_observation(source.url, loaded.settings.data_column) as observation:
        layout = loaded.layout(observation, shard_channels)
        cost = layout.n_selected_pixels * max(slowness, 1 if layout.is_filterbank else VISIBILITY_SLOWNESS)
        return Planned(source, cost, layout.name, layout.n_shards)


def task_cost(total_cost: int, cpus: int) -> int:
    """Size the tasks: few enough for one driver to feed every core, and enough for all to end together."""
    total_s = total_cost / COST_PER_S
    wanted_s = max(USUAL_TASK_S, TASK_S_PER_CPU * cpus, total_s / MOST_TASKS)
    # In a short job, small tasks end evenly, but those that the driver can't hand out in time gain nothing.
    evenly_s = max(
        total_s / (TASKS_PER_CPU * cpus), min(DRIVER_TASK_S * cpus, total_s / cpus), SHORTEST_TASK_S
    )
    return round(min(wanted_s, evenly_s) * COST_PER_S)


def packed(parts: Iterable[Part], most_cost: int) -> Iterator[list[Part]]:
    """Pack parts into tasks: runs of parts that cost no more than `most_cost`, or single parts."""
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
