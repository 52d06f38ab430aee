"""Ray Train round a `Learner`: data-parallel workers, a checkpoint each epoch, and resume."""

import json
import logging
import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import fsspec
import numpy as np
import pyarrow.fs
import ray
import ray.train
import safetensors.numpy

from radioray import overrides
from radioray.cluster.session import cpu_limit
from radioray.errors import InputError, UsageError
from radioray.learning.curves import loss_curves_png
from radioray.learning.job import Job, as_json
from radioray.learning.loop import Learner, Tensors, TrainingState, Worker, run_epochs
from radioray.learning.schedule import Schedule
from radioray.storage import stores
from radioray.text_tables import one_line

Framework = Literal["torch", "tensorflow"]

# A lost node is survived; a fault in the code is not tried for ever.
MAX_FAILURES = 3
HISTORY = "history.json"
POLL_S = 3
# A worker waits for the controller to collect each report, by default for 2 s: longer than a small epoch.
QUICK_REPORTS = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25"}

logger = logging.getLogger(__name__)


def train_learner(
    job: Job, build: Callable[[Worker], Learner], schedule: Schedule, framework: Framework = "torch"
) -> TrainingState:
    """Train on `job.workers` workers, from the last checkpoint in `job.out` if there is one.

    `build` is called on each worker. The loss curves are left in `job.out`.
    """
    scaling = _scaling(job.workers)
    trainer = _trainer_class(framework)(
        partial(_work, build, schedule, job.out, framework if scaling.use_gpu else None),
        scaling_config=scaling,
        run_config=ray.train.RunConfig(
            name="checkpoints",
            **ray_storage(job.out),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            failure_config=ray.train.FailureConfig(max_failures=MAX_FAILURES),
        ),
    )
    try:
        with _epochs_shown(job.out), overrides.environment(**QUICK_REPORTS | os.environ):
            checkpoint = trainer.fit().checkpoint
    except ray.train.TrainingFailedError as error:
        cause = stores.redact(str(error).strip().splitlines()[-1])
        raise InputError(f"{job.out}: training stopped, and the same command resumes it: {cause}") from error
    with checkpoint.as_directory() as folder:
        progress = _load_progress(Path(folder))
    stores.write_atomic(f"{job.out}/loss.png", loss_curves_png(progress.history))
    if not math.isfinite(progress.best["val_loss"]):
        raise InputError(f"{job.out}: the loss is not a number; try a lower training.learning_rate")
    return progress


def describe(progress: TrainingState, job: Job) -> str:
    """Sum up a finished training in two lines."""
    cpu_min = sum(metrics["cpu_s"] for metrics in progress.history) / 60
    return (
        f"Trained for {len(progress.history)} epochs ({cpu_min:.1f} CPU minutes on each worker); kept epoch "
        f"{progress.best['epoch']}, with validation loss {progress.best['val_loss']:.4g}.\nModel: {job.out}"
    )


def has_gpus() -> bool:
    return "GPU" in ray.cluster_resources()


def ray_storage(url: str) -> dict[str, Any]:
    """Have Ray store through fsspec, so that it reaches the same stores, with the same settings, as we do."""
    if stores.is_local(url):
        return {"storage_path": url}
    store, path = fsspec.url_to_fs(url, use_listings_cache=False)
    return {
        "storage_path": path,
        "storage_filesystem": pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(store)),
    }


def _trainer_class(framework: Framework) -> Any:
    if framework == "torch":
        from ray.train.torch import TorchTrainer

        return TorchTrainer
    from ray.train.tensorflow import TensorflowTrainer

    return TensorflowTrainer


def _scaling(workers: int) -> Any:
    """Give each worker a GPU if the cluster has any; else an equal share of cores that fits any node."""
    if has_gpus():
        return ray.train.ScalingConfig(num_workers=workers, use_gpu=True)
    # A cluster with no cores at all is one that scales up from nothing.
    allowed = int(cpu_limit() or ray.cluster_resources().get("CPU", workers))
    if workers > allowed:
        raise UsageError(f"--workers {workers} needs as many cores, but there are only {allowed}")
    nodes = [node["Resources"]["CPU"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]]
    cores = max(int(min(*nodes, allowed // workers)), 1) if nodes else 1
    while cores > 1 and sum(node // cores for node in nodes) < workers:
        cores -= 1
    return ray.train.ScalingConfig(num_workers=workers, resources_per_worker={"CPU": cores})


@contextmanager
def _epochs_shown(out: str) -> Iterator[None]:
    """Log each epoch's metrics as the first worker, which may be on another machine, stores them."""
    ended = threading.Event()

    def follow() -> None:
        shown, last_look = 0, False
        while not last_look:
            last_look = ended.wait(POLL_S)
            with suppress(OSError):
                for metrics in json.loads(stores.read_bytes(f"{out}/{HISTORY}"))[shown:]:
                    logger.info(one_line(metrics))
                    shown += 1

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join(POLL_S)


def _work(
    build: Callable[[Worker], Learner], schedule: Schedule, out: str, gpu_for: Framework | None
) -> None:
    context = ray.train.get_context()
    worker = Worker(context.get_world_rank(), context.get_world_size(), _device(gpu_for))
    learner = build(worker)
    progress = _resume(learner)
    for metrics in run_epochs(learner, schedule, progress):
        if worker.rank:
            ray.train.report(metrics)
            continue
        stores.write_atomic(f"{out}/{HISTORY}", json.dumps(progress.history, indent=2).encode())
        with tempfile.TemporaryDirectory() as folder:
            _save(Path(folder), learner, progress)
            ray.train.report(metrics, checkpoint=ray.train.Checkpoint.from_directory(folder))


def _device(gpu_for: Framework | None) -> str:
    if gpu_for != "torch":
        return "cuda" if gpu_for else "cpu"
    from ray.train.torch import get_device

    return str(get_device())


def _resume(learner: Learner) -> TrainingState:
    checkpoint = ray.train.get_checkpoint()
    if checkpoint is None:
        return TrainingState()
    with checkpoint.as_directory() as folder:
        learner.restore(_load(Path(folder), "latest"), _load(Path(folder), "optimizer"))
        return _load_progress(Path(folder))


def _save(folder: Path, learner: Learner, progress: TrainingState) -> None:
    groups = {"best": progress.weights, "latest": learner.weights(), "optimizer": learner.optimizer_state()}
    for group, tensors in groups.items():
        contiguous = {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}
        safetensors.numpy.save_file(contiguous, folder / f"{group}.safetensors")
    (folder / HISTORY).write_bytes(as_json(progress.history))


def _load(folder: Path, group: str) -> Tensors:
    return safetensors.numpy.load_file(folder / f"{group}.safetensors")


def _load_progress(folder: Path) -> TrainingState:
    return TrainingState(json.loads((folder / HISTORY).read_bytes()), _load(folder, "best"))
