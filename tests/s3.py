"""A real S3 server, SeaweedFS, on loopback.

The `s3` fixture serves this process and gives the URL of an empty folder. A test that also starts Ray uses
`with S3Server(folder, network) as server`, and passes `env=server.env` to the network's commands.
"""

import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests import needs
from tests.network import environment

BUCKET = "s3://radioray"
SECRET = "a-secret-for-tests"
SERVICES = ("master", "volume", "filer", "s3")

# The server takes requests a moment before it can store them.
WAIT_UNTIL_WRITABLE = """
import os, socket, time, s3fs
for _ in range(600):
    try:
        socket.create_connection(("127.0.0.1", os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])).close()
        store = s3fs.S3FileSystem(skip_instance_cache=True)
        store.makedirs("radioray", exist_ok=True)
        store.pipe_file("radioray/ready", b"ready")
        break
    except Exception:
        time.sleep(0.2)
else:
    raise SystemExit("SeaweedFS did not start")
"""


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


class S3Server:
    """Holds the bucket `BUCKET`. It can be stopped and started again on the same data."""

    def __init__(self, folder, network=None):
        self.folder, self.network = Path(folder), network
        self.folder.mkdir(parents=True, exist_ok=True)
        options = [f"-{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
        self.ports = dict(zip(options, free_ports(len(options)), strict=True))
        self.env = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ports['-s3.port']}",
        }
        self._sockets = tempfile.TemporaryDirectory(dir="/tmp")  # A socket's path must be short.

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._sockets.cleanup()

    def start(self):
        command = [
            *(needs.program("weed"), "server", "-s3", f"-dir={self.folder}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
            *("-master.volumeSizeLimitMB=1024", "-volume.max=100", "-s3.port.iceberg=0"),
            *(f"-{service}.localSocket={self._sockets.name}/{service}" for service in ("filer", "s3")),
            *(f"{option}={port}" for option, port in self.ports.items()),
        ]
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
