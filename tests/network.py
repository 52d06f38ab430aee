"""Private network namespaces, in which Ray and servers can reach nothing but each other.

With the `network` fixture: `network.radioray("sweep", ...)`, `network.python(code)` or `network.run(...)`.
"""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from functools import partial
from pathlib import Path

import pytest

from tests import needs

ROOT = Path(__file__).parents[1]
TIMEOUT_S = 600


def wait_until(condition, what, timeout_s=180, every_s=0.05):
    """Poll until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(every_s)
    return found


def environment(changes=None):
    """This process's environment, without the user's cluster and credentials, and with `tests` importable."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "AWS_"))}
    return kept | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "COLUMNS": "200",
        **(changes or {}),
    }


class Network:
    """A namespace with only loopback. Closing it ends every process in it."""

    def __init__(self):
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        script = f"{needs.program('ip')} link set lo up && echo ready && exec cat"
        command = [needs.program("unshare"), "--net", *as_root, "sh", "-c", script]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if self._holder.stdout.readline() != b"ready\n":
            needs.lacking("this machine does not let tests make a network namespace")
        self.pid = self._holder.pid
        self._name = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        as_user = ["--user", "--preserve-credentials"] if as_root else []
        self._enter = [needs.program("nsenter"), f"--target={self._holder.pid}", "--net", *as_user]
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self._started:
            process.wait()
        self._holder.communicate()

    def start(self, *command, env=None, **options):
        """Start a process, in a process group of its own. `env` adds to the environment."""
        full = [*self._enter, *map(str, command)]
        # Tests that were started in the background ignore Ctrl-C, and their children would too.
        restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        options |= {"text": True, "start_new_session": True, "preexec_fn": restore}
        process = subprocess.Popen(full, env=environment(env), **options)
        self._started.append(process)
        return process

    def run(self, *command, status=0, timeout_s=TIMEOUT_S, **options):
        """Run a command to its end and check its exit status, unless `status` is None."""
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(timeout=timeout_s)
        assert status in (None, process.returncode), f"exit status {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def radioray(self, *arguments, **options):
        return self.run(sys.executable, "-m", "radioray", *arguments, **options)

    def python(self, code, *arguments, **options):
        return self.run(sys.executable, "-c", textwrap.dedent(code), *arguments, **options)

    def pids(self):
        """The live processes in this namespace, all of which descend from `start`."""
        found = []
        for link in Path("/proc").glob("[0-9]*/ns/net"):
            with contextlib.suppress(OSError):
                if os.readlink(link) == self._name:
                    found.append(int(link.parts[2]))
        return [pid for pid in found if pid != self._holder.pid]


@pytest.fixture
def network():
    with Network() as namespace:
        yield namespace
