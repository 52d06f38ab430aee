"""Small descriptors in, small results out, on Ray Data."""

import pickle
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import cloudpickle

from radioray.cluster.session import cpu_limit

Item = TypeVar("Item")
Result = TypeVar("Result")

# Ray Data would retry without limit an item that always kills its worker.
TRIES = 4
# All the items are one Dataset, so that no core waits for another's last item, unless they are more than
# the driver's memory should hold. A sweep's never are, since its tasks grow with the job.
DATASET_ITEMS, DATASET_BYTES = 100_000, 1 << 28


class WorkerCrashed(RuntimeError):
    """An item killed its worker on every try."""


def map_items(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    gpus: float = 0,
    if_crashed: Callable[[Item], Result] | None = None,
) -> Iterator[Result]:
    """Yield `function(item)` for each item as it ends, inside a `ray_session`.

    A call gets one core and `gpus` GPUs and should last half a second or more. It is repeated if its worker
    dies, so it must be safe to repeat. If the worker always dies, `if_crashed(item)` stands in for the
    result. An exception in `function` is raised here as itself.
    """
    for pickled in _datasets(items):
        for index, (result, error) in _map_dataset(function, pickled, gpus):
            if isinstance(error, WorkerCrashed) and if_crashed is not None:
                yield if_crashed(pickle.loads(pickled[index]))
            elif error is not None:
                raise error
            else:
                yield result


def in_tasks(items: Iterable[Item], cost: Callable[[Item], float], least: float) -> Iterator[list[Item]]:
    """Group consecutive items until they cost `least` together, so that each group is worth a task."""
    task: list[Item] = []
    total = 0.0
    for item in items:
        task.append(item)
        total += cost(item)
        if total >= least:
            yield task
            task, total = [], 0.0
    if task:
        yield task


def _datasets(items: Iterable[Any]) -> Iterator[list[bytes]]:
    pickled, size = [], 0
    for item in items:
        pickled.append(cloudpickle.dumps(item))
        size += len(pickled[-1])
        if len(pickled) >= DATASET_ITEMS or size >= DATASET_BYTES:
            yield pickled
            pickled, size = [], 0
    if pickled:
        yield pickled


class _Tries:
    """Counts how often each item has been begun, which Ray does not tell a task."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def begin(self, index: int) -> int:
        self._counts[index] += 1
        return self._counts[index]


def _map_dataset(function: Callable, items: list[bytes], gpus: float) -> Iterator[tuple[int, tuple]]:
    """Yield each item's index, with its result and its error."""
    import ray.data
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Beside the driver, since any other node may be lost.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    tries: Any = (
        ray.remote(_Tries)
        .options(num_cpus=0, scheduling_strategy=here, max_restarts=-1, max_task_retries=-1)
        .remote()
    )
    rows = [{"index": index, "item": item} for index, item in enumerate(items)]
    results: Any = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
        # Pickled here, so that a worker that can't load it says why.
        partial(_call, cloudpickle.dumps(function), tries),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=cpu_limit()),
        num_cpus=1,
        num_gpus=gpus,
        max_calls=0,  # Ray would end a GPU worker, and unload its models, after every item.
    )
    try:
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for row in batch.to_pylist():
                yield row["index"], pickle.loads(row["outcome"])
    finally:
        if ray.is_initialized():
            ray.kill(tries)


def _call(function: bytes, tries: Any, batch: Any) -> Any:
    import pyarrow as pa

    outcomes = [_outcome(function, tries, row["index"], row["item"]) for row in batch.to_pylist()]
    return pa.table({"index": batch["index"], "outcome": outcomes})


def _outcome(function: bytes, tries: Any, index: int, item: bytes) -> bytes:
    """Return the result or the exception as a value, since Ray Data would wrap an exception and print it."""
    import ray

    try:
        if ray.get(tries.begin.remote(index)) > TRIES:
            raise WorkerCrashed(f"a worker died {TRIES} times on {pickle.loads(item)}")
        return cloudpickle.dumps((pickle.loads(function)(pickle.loads(item)), None))
    except Exception as error:
        error.add_note(f"On the worker:\n{traceback.format_exc()}")
        return cloudpickle.dumps((None, error))
