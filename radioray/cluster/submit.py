"""`radioray submit`: a command as a Ray job, followed from this machine."""

import asyncio
import logging
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from radioray import overrides
from radioray.cluster.job_files import JobFiles
from radioray.errors import InputError, UsageError
from radioray.storage import stores

POLL_S = 0.5


def connect(address: str) -> Any:
    """Connect to a cluster's job server, with the token in `RAY_AUTH_TOKEN` or `~/.ray/auth_token`."""
    if not address.startswith(("http://", "https://")):
        raise UsageError(f"--address {address} must be the cluster's dashboard, such as http://HOST:8265")
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    for name in ("ray", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        # Ray lets these variables override the address that it is given.
        with overrides.environment(RAY_ADDRESS=address, RAY_API_SERVER_ADDRESS=address):
            return JobSubmissionClient(address)
    except AuthenticationError:
        raise UsageError(f"the Ray cluster at {address} needs its token in RAY_AUTH_TOKEN") from None
    except (OSError, RuntimeError, ValueError):
        raise UsageError(stores.redact(f"no Ray dashboard answers at {address}")) from None


def start_job(client: Any, arguments: Sequence[str], job_files: JobFiles) -> str:
    """Submit a command, and return the job's id. No credentials go with it: Ray would show them."""
    if any(stores.redact(argument) != argument for argument in arguments):
        raise UsageError("Ray logs a job's command: put URLs that hold credentials in a @list file")
    # Where the cluster's shell finds no radioray, it may share this one, as nodes of a batch system do.
    path = f'PATH="$PATH":{shlex.quote(sys.executable.rpartition("/")[0])}'
    runtime_env = {"working_dir": str(job_files.folder)} if job_files.n_items else {}
    try:
        return client.submit_job(
            entrypoint=f"{path} radioray {shlex.join(arguments)}", runtime_env=runtime_env
        )
    except (OSError, RuntimeError) as error:
        raise UsageError(f"the cluster refused the job: {str(error).strip().splitlines()[-1]}") from None


def follow_job(client: Any, job_id: str, show: Callable[[str], Any]) -> int:
    """Show the job's log until it ends, and return its exit status."""

    async def tail() -> None:
        async for text in client.tail_job_logs(job_id):
            show(text)

    try:
        asyncio.run(tail())
        while not (job := client.get_job_info(job_id)).status.is_terminal():
            time.sleep(POLL_S)
    except (OSError, RuntimeError) as error:
        raise InputError(f"lost touch with the job {job_id}, which may still be running: {error}") from None
    if job.driver_exit_code not in (0, 1, 2):
        raise InputError(f"the job {job_id} ended early: {(job.message or job.status.value).splitlines()[0]}")
    return job.driver_exit_code
