"""A connection to Ray: the user's cluster, or an embedded one that never leaves this machine."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from radioray import overrides
from radioray.cluster.embedded import EMBEDDED, embedded_ray
from radioray.errors import UsageError

CONNECT_TIMEOUT_S = 10
# In seconds of one core's work. A job shorter than the first ends before Ray would have started, and one
# shorter than the second is a single task.
WORTH_RAY_S, WORTH_DIVIDING_S = 2.7, 0.04

logger = logging.getLogger(__name__)
_cpu_limit: ContextVar[int | None] = ContextVar("cpu_limit", default=None)


def cluster_address(address: str | None) -> str | None:
    """Return the address that the user named, by option or in `RAY_ADDRESS`."""
    return address or os.environ.get("RAY_ADDRESS") or None


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_shared(address: str | None) -> bool:
    """Tell whether a session opened now would join a cluster, whose nodes may not see our files."""
    return is_connected() or cluster_address(address) not in (None, EMBEDDED)


def cpu_limit() -> int | None:
    """Return how many of a shared cluster's cores this session may use; None for all that Ray has."""
    return _cpu_limit.get()


def usable_cpus() -> int:
    """Count the cores that the open session may use now."""
    import ray

    return cpu_limit() or max(int(ray.cluster_resources().get("CPU", 0)), 1)


def is_worth_ray(work_s: float, n_tasks: int, address: str | None, cpus: int | None) -> bool:
    """Decide whether a job goes to Ray, or runs in this process by the same function.

    Ray takes seconds to start. It repays them by its cores, and by surviving a worker's crash. A user who
    has named a cluster, or asked for several cores, gets them.
    """
    if n_tasks and (is_connected() or cluster_address(address)):
        return True
    return n_tasks > 1 and work_s > (WORTH_DIVIDING_S if (cpus or 1) > 1 else WORTH_RAY_S)


@contextmanager
def ray_session(address: str | None = None, cpus: int | None = None, quiet: bool = True) -> Iterator[None]:
    """Connect to `address`, else to `RAY_ADDRESS`, else to an embedded Ray that is gone afterwards.

    If Ray is already initialised, it is used and left running. `quiet` sets Ray Data up for `map_items`.
    """
    address = cluster_address(address) or EMBEDDED
    with ExitStack() as stack:
        if not is_connected() and address == EMBEDDED:
            logger.debug("starting an embedded Ray")
            stack.enter_context(embedded_ray(cpus))
        else:
            if not is_connected():
                logger.debug("joining the Ray cluster at %s", address)
                stack.enter_context(_joined(address))
            stack.callback(_cpu_limit.reset, _cpu_limit.set(cpus or cpu_limit()))
        if quiet:
            stack.enter_context(_quiet_ray_data())
        yield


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
    """Refuse an address at which nothing answers, which Ray would try for minutes."""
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
    context, rays_logger = DataContext.get_current(), logging.getLogger("ray.data")
    # Releases of Ray differ in which of these they have.
    known = {name: value for name, value in settings.items() if hasattr(context, name)}
    with overrides.attributes(context, **known), ExitStack() as stack:
        stack.callback(rays_logger.setLevel, rays_logger.level)
        rays_logger.setLevel(logging.CRITICAL)
        yield
