"""A real S3 server, SeaweedFS, on loopback.

The `s3` fixture serves this process and gives the URL of an empty folder. A test that also starts Ray uses
`with S3Server(folder, network) as server`, and passes `env=server.env` to the network's commands.
"""

import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from infra import local_cluster
from tests import needs
from tests.network import environment

BUCKET = f"s3://{local_cluster.BUCKET}"
SECRET = "a-secret-for-tests"
WAIT_UNTIL_WRITABLE = "from infra.local_cluster import *; wait_for(make_bucket, 'SeaweedFS')"


class S3Server:
    """Holds the bucket `BUCKET`. It can be stopped and started again on the same data."""

    def __init__(self, folder, network=None):
        needs.program("weed")
        self.folder, self.network = Path(folder), network
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ports = local_cluster.free_ports(len(local_cluster.WEED_PORTS))
        self.env = local_cluster.s3_variables(self.ports[0], SECRET)
        self._sockets = tempfile.TemporaryDirectory(dir="/tmp")  # A socket's path must be short.

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._sockets.cleanup()

    def start(self):
        command = local_cluster.weed_command(self.folder, self._sockets.name, self.ports)
        with (self.folder / "weed.log").open("a") as log:
            self.process = self._spawn(*command, stdout=log, stderr=log)
        if self._spawn(sys.executable, "-c", WAIT_UNTIL_WRITABLE).wait() != 0:
            self.stop()
            raise RuntimeError(f"SeaweedFS did not start: see {self.folder}/weed.log")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _spawn(self, *command, **options):
        if self.network:
            return self.network.start(*command, env=self.env, cwd=self.folder, **options)
        return subprocess.Popen(command, env=environment(self.env), cwd=self.folder, **options)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    import s3fs

    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    for name, value in s3_server.env.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    yield f"{BUCKET}/{uuid.uuid4().hex}"
    s3fs.S3FileSystem.clear_instance_cache()
