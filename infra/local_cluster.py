"""Two Ray nodes and an S3 server on this machine's loopback, until Ctrl-C.

    python infra/local_cluster.py FOLDER

FOLDER keeps the bucket's data. Source FOLDER/env in another shell to use the cluster.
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
START_TIMEOUT_S = 120
# Above Ray's workers', and below those that the system gives to any connection before a server can bind.
PORTS = range(20_000, 32_768)
WEED_PORTS = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


def free_ports(count: int) -> list[int]:
    ports: set[int] = set()
    while len(ports) < count:
        with suppress(OSError), socket.create_server(("127.0.0.1", secrets.choice(PORTS))) as server:
            ports.add(server.getsockname()[1])
    return list(ports)


def weed_command(data: Path, sockets: str, ports: list[int]) -> list[str]:
    """S3 is served on the first of `ports`, to the credentials in the server's own `AWS_*` variables."""
    return [
        *("weed", "server", "-s3", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024"),
        *("-volume.max=100", "-volume.preStopSeconds=0", "-s3.port.iceberg=0"),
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
            ready()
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


def private_ray_variables(scratch: str, unused_port: int) -> dict[str, str]:
    """Even with statistics off, a cluster tells Ray's server so, and asks clouds which one it is in."""
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": scratch,
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local")),
        "RAY_TMPDIR": scratch,
        "RAY_worker_niceness": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{unused_port}",
    }


def start_s3(stack: ExitStack, folder: Path, scratch: str, ports: list[int]) -> int:
    log = stack.enter_context((folder / "s3.log").open("w"))
    server = subprocess.Popen(weed_command(folder / "s3", scratch, ports), stdout=log, stderr=log)
    stack.callback(server.wait)
    stack.callback(server.terminate)
    return server.pid


def start_ray(stack: ExitStack, scratch: str, cpus: int, gcs_port: int, dashboard_port: int) -> int:
    """Start both nodes, and return the second one's process id. `ray start` would bind every interface."""
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    stack.callback(cluster.shutdown)
    node = {"num_cpus": cpus, "object_store_memory": 1 << 29, "dashboard_agent_listen_port": 0}
    cluster.add_node(**node, gcs_server_port=gcs_port, include_dashboard=True, dashboard_port=dashboard_port)
    # A node unpacks a job's files afresh. In a folder shared with the head, that would delete the job's own.
    second = cluster.add_node(**node, temp_dir=f"{scratch}/2")
    return second.all_processes["raylet"][0].process.pid


def bring_up(stack: ExitStack, folder: Path, cpus: int) -> None:
    scratch = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
    gcs, dashboard, unused, *weed_ports = free_ports(3 + len(WEED_PORTS))
    variables = s3_variables(weed_ports[0], secrets.token_hex(16)) | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds every listener to loopback, on Linux too.
        "RAY_HEAD": f"127.0.0.1:{gcs}",
        "RAY_DASHBOARD": f"http://127.0.0.1:{dashboard}",
    }
    for name in ("RAY_ADDRESS", "AWS_SESSION_TOKEN", "AWS_PROFILE"):
        os.environ.pop(name, None)
    os.environ.update(variables | private_ray_variables(scratch, unused))
    pids = {
        "s3": start_s3(stack, folder, scratch, weed_ports),
        "node": start_ray(stack, scratch, cpus, gcs, dashboard),
    }
    wait_for(make_bucket, "S3")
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
