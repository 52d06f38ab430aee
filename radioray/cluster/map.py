"""Small descriptors in, small results out, on Ray Data."""

import itertools
import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from radioray.cluster.session import cpu_limit

Item = TypeVar("Item")
Result = TypeVar("Result")

# Ray Data would retry without limit an item that always kills its worker.
TRIES = 4
# Items are taken a wave at a time, which bounds the driver's memory. Cores idle while a wave's last items
# end, so a wave holds many for each core.
WAVE_ITEMS_PER_CPU = 64
SMALLEST_WAVE = 512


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
    import ray

    remaining = iter(items)
    while True:
        size = max(SMALLEST_WAVE, WAVE_ITEMS_PER_CPU * int(ray.cluster_resources().get("CPU", 0)))
        wave = list(itertools.islice(remaining, size))
        if not wave:
            return
        for index, (result, error) in _map_wave(function, wave, gpus):
            if isinstance(error, WorkerCrashed) and if_crashed is not None:
                yield if_crashed(wave[index])
            elif error is not None:
                raise error
            else:
                yield result


def _map_wave(function: Callable, items: list, gpus: float) -> Iterator[tuple[int, tuple]]:
    import ray.data
    from ray import cloudpickle

    rows = [{"index": index, "item": cloudpickle.dumps(item)} for index, item in enumerate(items)]
    results: Any = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
        partial(_call, function),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=cpu_limit()),
        num_cpus=1,
        num_gpus=gpus,
        max_calls=0,  # Ray would end a GPU worker, and unload its models, after every item.
    )
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in batch.to_pylist():
            yield row["index"], pickle.loads(row["outcome"])


def _call(function: Callable, batch: Any) -> Any:
    import pyarrow as pa

    outcomes = [_outcome(function, pickle.loads(item)) for item in batch["item"].to_pylist()]
    return pa.table({"index": batch["index"], "outcome": outcomes})


def _outcome(function: Callable, item: Any) -> bytes:
    """An exception travels as a value, since Ray Data would wrap it and print its traceback."""
    import ray
    from ray import cloudpickle

    worker: Any = ray._private.worker.global_worker
    try:
        if worker.core_worker.get_current_task_attempt_number() >= TRIES:
            raise WorkerCrashed(f"a worker died {TRIES} times on {item}")
        return cloudpickle.dumps((function(item), None))
    except Exception as error:
        error.add_note(f"On the worker:\n{traceback.format_exc()}")
        return cloudpickle.dumps((None, error))
