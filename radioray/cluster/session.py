"""A connection to Ray: the user's cluster, or an embedded one that never leaves this machine."""

import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any
from unittest.mock import patch

from radioray.errors import UsageError

# Ray's own name for an instance that lives and dies with the driver.
EMBEDDED = "local"
# Pixels never pass through the object store, and Ray would set aside 30% of the memory for it.
OBJECT_STORE_BYTES = 1 << 30
WORKER_BYTES = 3 << 29
# Ray puts its sockets 80 characters below the temporary folder, and a socket's path can have 107.
LONGEST_TMPDIR = 16
CONNECT_TIMEOUT_S = 10
# Daemons of which an embedded Ray has no need. Each takes a second to start, and the first asks cloud
# metadata addresses where it is running, even with the dashboard and usage statistics off.
UNWANTED_DAEMONS = ("start_api_server", "start_monitor", "start_log_monitor")

_cpu_limit: ContextVar[int | None] = ContextVar("cpu_limit", default=None)


def cluster_address(address: str | None) -> str | None:
    """The address that the user named, by option or in `RAY_ADDRESS`."""
    return address or os.environ.get("RAY_ADDRESS") or None


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_shared(address: str | None) -> bool:
    """Whether a session opened now would join a cluster, whose nodes may not see this machine's files."""
    return is_connected() or cluster_address(address) not in (None, EMBEDDED)


def cpu_limit() -> int | None:
    """How many of a shared cluster's cores this session may use; None where it may use all that Ray has."""
    return _cpu_limit.get()


def local_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def ray_session(address: str | None = None, cpus: int | None = None) -> Iterator[None]:
    """Connect to `address`, else to `RAY_ADDRESS`, else to an embedded Ray that is gone afterwards.

    If Ray is already initialised, it is used and left running.
    """
    address = cluster_address(address) or EMBEDDED
    with ExitStack() as stack:
        if not is_connected() and address == EMBEDDED:
            stack.enter_context(_embedded(cpus))
        else:
            if not is_connected():
                stack.enter_context(_joined(address))
            stack.callback(_cpu_limit.reset, _cpu_limit.set(cpus or cpu_limit()))
        stack.enter_context(_quiet_ray_data())
        yield


@contextmanager
def _embedded(cpus: int | None) -> Iterator[None]:
    import ray
    from ray._private import node, ray_constants, worker

    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= LONGEST_TMPDIR else "/tmp"
    with ExitStack() as stack:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory("", "rr", parent, ignore_cleanup_errors=True)
        )
        stack.callback(_forget_token)
        stack.enter_context(patch.dict(os.environ, _private_environment(folder)))
        # The same switch as in the environment, which this process read when it imported Ray.
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        for daemon in UNWANTED_DAEMONS:
            stack.enter_context(patch.object(node.Node, daemon))
        # Ray prints a page on each death of a worker. The jobs retry those, and report what stays broken.
        stack.enter_context(patch.object(worker, "print_to_stdstream", lambda *_, **__: None))
        _forget_token()
        stack.callback(ray.shutdown, wait_for_processes=True)
        ray.init(
            EMBEDDED,
            num_cpus=cpus or _affordable_cpus(),
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _system_config={"enable_metrics_collection": False},
        )
        yield


def _affordable_cpus() -> int:
    """The cores that this process and its container may use, and that there is memory for."""
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_num_cpus

    return max(min(local_cpus(), int(get_num_cpus()), get_system_memory() // WORKER_BYTES), 1)


def _private_environment(folder: str) -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds every listener to loopback, on Linux too.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Keeps out this machine's other users.
        "RAY_TMPDIR": folder,
        "RAY_worker_niceness": "0",  # Workers get the command's own priority, and not Ray's lower one.
    }


def _forget_token() -> None:
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _joined(address: str) -> Iterator[None]:
    _check_address(address)
    import ray
    from ray.exceptions import AuthenticationError

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except AuthenticationError:
        raise UsageError(f"the Ray cluster at {address} needs its token in RAY_AUTH_TOKEN") from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UsageError(f"can't join the Ray cluster at {address}: {cause}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _check_address(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal()):
        raise UsageError(
            f"--address {address} must be the head's HOST:PORT, or auto. "
            "From outside the cluster, use: radioray submit --address http://HOST:8265 -- COMMAND"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_S).close()
    except (OSError, OverflowError) as error:
        raise UsageError(f"no Ray cluster answers at {address}: {error}") from None


@contextmanager
def _quiet_ray_data() -> Iterator[None]:
    from ray.data import DataContext

    settings: dict[str, Any] = {
        # Otherwise half of the cores are kept for operators that these jobs don't have.
        "op_resource_reservation_enabled": False,
        "enable_progress_bars": False,
        "print_on_execution_start": False,
        # A spot cluster can be without workers for hours.
        "execution_no_progress_timeout_s": -1,
    }
    logger = logging.getLogger("ray.data")
    with patch.multiple(DataContext.get_current(), **settings), ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        yield
