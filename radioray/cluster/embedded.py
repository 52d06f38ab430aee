"""A Ray that lives and dies with this process, and never leaves this machine.

Ray has no public switch for that, so this is the one module that uses its private names. Joining a cluster
needs none of them.
"""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from radioray import overrides
from radioray.errors import UsageError

# Ray's own name for such an instance.
EMBEDDED = "local"
# A sweep's pixels never pass through the object store, and Ray would set aside 30% of the memory for it.
OBJECT_STORE_BYTES = 1 << 30
WORKER_BYTES = 3 << 29
# Ray puts its sockets 80 characters below the temporary folder, and a socket's path can have 107.
LONGEST_TMPDIR = 16
# Daemons of which an embedded Ray has no need. Each takes a second to start, and the first asks cloud
# metadata addresses where it is running, even with the dashboard and usage statistics off.
UNWANTED_DAEMONS = ("start_api_server", "start_monitor", "start_log_monitor")
# What the workers printed, and why the node ended any of them. Only the end of a long log is of use.
KEPT_LOGS, KEPT_LOG_BYTES = ("worker-*.err", "worker-*.out", "raylet.*"), 1 << 18

_folders: list[Path] = []


@contextmanager
def embedded_ray(cpus: int | None) -> Iterator[None]:
    """Start Ray on loopback, behind a token of its own, with `cpus` cores or all that there is memory for."""
    import ray

    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= LONGEST_TMPDIR else "/tmp"
    with ExitStack() as stack:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory("", "rr", parent, ignore_cleanup_errors=True)
        )
        _folders.append(Path(folder))
        stack.callback(_folders.pop)
        try:
            _confine(stack, folder)
            cpus = cpus or _affordable_cpus()
        except (ImportError, AttributeError) as error:
            raise UsageError(
                f"Ray {ray.__version__} can't be kept on this machine ({error}): install the version in "
                "radioray's constraints.txt, or start a cluster and give its --address"
            ) from error
        stack.callback(ray.shutdown, wait_for_processes=True)
        ray.init(
            EMBEDDED,
            num_cpus=cpus,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _system_config={"enable_metrics_collection": False},
        )
        yield


def embedded_logs() -> dict[str, str]:
    """Return the running embedded Ray's logs by name. They are deleted when it ends."""
    files = [
        file for folder in _folders for name in KEPT_LOGS for file in folder.glob(f"ray/*latest/logs/{name}")
    ]
    texts = {file.name: file.read_bytes()[-KEPT_LOG_BYTES:].decode(errors="replace") for file in files}
    return {name: text for name, text in texts.items() if text}


def local_cpus() -> int:
    """Count the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _confine(stack: ExitStack, folder: str) -> None:
    from ray._private import node, ray_constants, worker
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    def reread_environment() -> None:
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    stack.callback(reread_environment)
    stack.enter_context(overrides.environment(**_private_environment(folder)))
    # The same switch as in the environment, which this process read when it imported Ray.
    stack.enter_context(overrides.attributes(ray_constants, ENABLE_RAY_CLUSTER=False))
    stack.enter_context(overrides.attributes(node.Node, **dict.fromkeys(UNWANTED_DAEMONS, _do_nothing)))
    # Ray prints a page on each death of a worker. The jobs retry those, and report what stays broken.
    stack.enter_context(overrides.attributes(worker, print_to_stdstream=_do_nothing))
    reread_environment()


def _do_nothing(*arguments: Any, **options: Any) -> None:
    pass


def _affordable_cpus() -> int:
    """Count the cores that this process and its container may use, and that there is memory for."""
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_num_cpus

    return max(min(local_cpus(), int(get_num_cpus()), get_system_memory() // WORKER_BYTES), 1)


def _private_environment(folder: str) -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds every listener to loopback, on Linux too.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Keeps out this machine's other users.
        "RAY_TMPDIR": folder,
        "RAY_worker_niceness": "0",  # Workers get the command's own priority, and not Ray's lower one.
    }
