"""Whether a cluster can do a job: that its nodes see the files, and have the device that was asked for."""

import importlib.util
import logging
import uuid
from collections.abc import Sequence

from radioray.errors import UsageError
from radioray.extras import needing_extras, require
from radioray.storage import stores
from radioray.storage.retries import FIRST_PATIENCE_S

# Workers share a GPU, so that some decode on their cores while others compute on it. Each costs it memory.
WORKERS_PER_GPU = 8
# Inputs in one folder are visible together. So many folders stand for all.
PROBED_FOLDERS = 32
PROBE_TIMEOUT_S = 300


logger = logging.getLogger(__name__)


def local_device(device: str, wants_gpu: bool = False) -> str:
    """Choose the device of a job that runs in this process. `auto` takes a GPU for a model that wants one."""
    if device == "cpu" or (device == "auto" and not wants_gpu):
        return "cpu"
    if device == "cuda":
        with needing_extras("--device cuda", torch="gpu"):
            require("torch")
    if _has_cuda():
        return "cuda"
    if device == "cuda":
        raise UsageError("--device cuda, but torch finds no GPU on this machine")
    return "cpu"


def cluster_device(device: str, wants_gpu: bool = False) -> tuple[str, float]:
    """Choose the device that the models run on, and the share of a GPU that a task reserves.

    `auto` takes GPUs only for a model that wants them, and only if every core then still has work.
    """
    import ray

    if device == "cpu" or (device == "auto" and not (wants_gpu and _gpus_serve_every_core())):
        return "cpu", 0
    if not ray.cluster_resources().get("GPU"):
        raise UsageError("--device cuda, but Ray has no GPU")
    if ray.get(ray.remote(num_gpus=1 / WORKERS_PER_GPU)(_has_cuda).remote()):
        return "cuda", 1 / WORKERS_PER_GPU
    if device == "cuda":
        raise UsageError(
            "--device cuda, but the workers' torch can't use their GPUs: install a CUDA build of it"
        )
    return "cpu", 0


def _gpus_serve_every_core() -> bool:
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    serve = bool(nodes) and all(node["CPU"] <= WORKERS_PER_GPU * node.get("GPU", 0) for node in nodes)
    if not serve and any(node.get("GPU") for node in nodes):
        logger.info(
            "Using CPUs, since the GPUs would leave cores idle. --device cuda uses them all the same."
        )
    return serve


def _has_cuda() -> bool:
    return (
        importlib.util.find_spec("torch") is not None and importlib.import_module("torch").cuda.is_available()
    )


def check_visible(out: str, inputs: Sequence[str] = ()) -> None:
    """Raise `UsageError` unless every node that can work sees the folder `out` and the inputs."""
    token = f"{stores.absolute(out)}/.probe-{uuid.uuid4().hex}"
    samples = list({url.rpartition("/")[0]: url for url in inputs}.values())
    samples = samples[:: len(samples) // PROBED_FOLDERS + 1]
    try:
        stores.with_retries(lambda: stores.write_atomic(token, b""), out)
    except OSError as error:
        raise UsageError(stores.redact(f"can't write to {out}: {error.strerror or error}")) from None
    try:
        for address, fault in _ask_nodes({token: out} | {url: url for url in samples}):
            raise UsageError(stores.redact(f"the cluster's node {address} can't see {fault}"))
    finally:
        stores.with_retries(lambda: stores.remove(token), out)


def _ask_nodes(shown_names: dict[str, str]) -> list[tuple[str, str]]:
    """List each node that can't see something, and what. One that dies or stalls meanwhile is left to Ray."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    probe, asked = ray.remote(num_cpus=0, max_retries=0)(_first_unseen), {}
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU"):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            asked[probe.options(scheduling_strategy=there).remote(shown_names)] = node["NodeManagerAddress"]
    faults = []
    for answer in ray.wait(list(asked), num_returns=len(asked), timeout=PROBE_TIMEOUT_S)[0] if asked else []:
        try:
            faults.append((asked[answer], ray.get(answer)))
        except ray.exceptions.RaySystemError as error:
            raise UsageError(
                f"the cluster's node {asked[answer]} can't run radioray: is it installed there?"
            ) from error
        except ray.exceptions.RayError:
            continue
    return [(address, fault) for address, fault in faults if fault]


def _first_unseen(shown_names: dict[str, str]) -> str | None:
    for url, shown in shown_names.items():
        try:
            found = stores.with_retries(lambda url=url: stores.exists(url), url, FIRST_PATIENCE_S)  # type: ignore[misc]
            cause = "" if found else "it is not there"
        except Exception as error:  # Each store has errors of its own.
            cause = str(error)
        if cause and stores.is_local(url):
            return f"{shown}: use a file system that all nodes share, or an object store"
        if cause:
            return f"{shown} ({cause}): the nodes need their own credentials and endpoint"
    return None
