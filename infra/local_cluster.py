"""Two Ray nodes and an S3 server on this machine's loopback, until Ctrl-C.

    python infra/local_cluster.py FOLDER

FOLDER keeps the bucket's data and the logs. Source FOLDER/env in another shell to use the cluster.
Needs SeaweedFS's `weed` on PATH (conda-forge: seaweedfs).
"""

import argparse
import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

BUCKET = "radioray"
START_TIMEOUT_S = 300
WEED_PORTS = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def weed_command(data: Path, sockets: str, ports: list[int]) -> list[str]:
    """S3 is served on the first of `ports`, to the credentials in the server's own `AWS_*` variables."""
    return [
        *("weed", "server", "-s3", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024"),
        *("-volume.max=100", "-s3.port.iceberg=0"),
        *(f"-{part}.localSocket={sockets}/{part}" for part in ("filer", "s3")),
        *(f"{option}={port}" for option, port in zip(WEED_PORTS, ports, strict=True)),
    ]


def s3_variables(port: int, secret: str) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "radioray",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def wait_for(ready: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(Exception):
            if ready() is not False:
                return
        time.sleep(0.2)
    sys.exit(f"{what} did not start: see its log")


def make_bucket() -> None:
    """The server takes requests a moment before it can store them, so this also writes a file."""
    import s3fs

    socket.create_connection(("127.0.0.1", int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]))).close()
    store = s3fs.S3FileSystem(skip_instance_cache=True)
    store.makedirs(BUCKET, exist_ok=True)
    store.pipe_file(f"{BUCKET}/.ready", b"ready")


def ray_command(cpus: int, *role: str) -> list[str]:
    return [
        *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *role),
        *("--node-ip-address=127.0.0.1", f"--num-cpus={cpus}", f"--object-store-memory={1 << 29}"),
        *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
    ]


def private_ray_variables(scratch: str, unused_port: int) -> dict[str, str]:
    """Even with statistics off, `ray start` tells Ray's server so, and asks clouds which one it is in."""
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": scratch,
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local")),
        "RAY_TMPDIR": scratch,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{unused_port}",
    }


def has_both_nodes(dashboard: str) -> bool:
    import requests

    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    nodes = requests.get(f"{dashboard}/api/v0/nodes", headers=token, timeout=10).json()["data"]["result"]
    return sum(node["state"] == "ALIVE" for node in nodes["result"]) == 2


def start(stack: ExitStack, log: Path, command: list[str], variables: dict[str, str]) -> int:
    """Each server has a process group of its own, which is ended with it. `ray stop` would end any Ray."""
    output = stack.enter_context(log.open("w"))
    process = subprocess.Popen(
        command, env=os.environ | variables, stdout=output, stderr=output, start_new_session=True
    )
    stack.callback(stop, process)
    return process.pid


def stop(process: subprocess.Popen) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(20)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def bring_up(stack: ExitStack, folder: Path, cpus: int) -> None:
    scratch = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
    gcs, dashboard, client, unused, *weed_ports = free_ports(4 + len(WEED_PORTS))
    variables = s3_variables(weed_ports[0], secrets.token_hex(16)) | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds every listener to loopback, on Linux too.
        "RAY_HEAD": f"127.0.0.1:{gcs}",
        "RAY_DASHBOARD": f"http://127.0.0.1:{dashboard}",
    }
    for name in ("RAY_ADDRESS", "AWS_SESSION_TOKEN", "AWS_PROFILE"):
        os.environ.pop(name, None)
    os.environ.update(variables)
    private = private_ray_variables(scratch, unused)
    head = ("--head", f"--port={gcs}", f"--dashboard-port={dashboard}", f"--ray-client-server-port={client}")
    pids = {
        "s3": start(stack, folder / "s3.log", weed_command(folder / "s3", scratch, weed_ports), {}),
        "head": start(stack, folder / "head.log", ray_command(cpus, *head), private),
    }
    wait_for(lambda: socket.create_connection(("127.0.0.1", dashboard)).close(), "Ray's head")
    pids["node"] = start(stack, folder / "node.log", ray_command(cpus, f"--address=127.0.0.1:{gcs}"), private)
    wait_for(make_bucket, "S3")
    wait_for(lambda: has_both_nodes(variables["RAY_DASHBOARD"]), "Ray's second node")
    (folder / "pids.json").write_text(json.dumps(pids))
    stack.callback((folder / "env").unlink, missing_ok=True)
    with open(folder / "env", "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cpus", type=int, default=1, help="cores of each node (default 1)")
    options = parser.parse_args()
    if not shutil.which("weed"):
        sys.exit("weed is not on PATH: install seaweedfs from conda-forge")
    folder = options.folder.absolute()
    (folder / "s3").mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        bring_up(stack, folder, options.cpus)
        print(f"Ready, with the bucket s3://{BUCKET}. In another shell: source {folder}/env", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
