"""The embedded Ray, and sweeps on it."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

import radioray
from radioray.runs.status import run_status
from tests import needs
from tests.network import ROOT, wait_until
from tests.sweeping.made_sweeps import assert_same_tables, staged_files, write_archive, write_scan

ON_RAY = ["--cpus=2", "--shard-channels=1"]

# Run by every Python process: a Ray worker that opens a file of these names meets with an accident.
ACCIDENTS = """
import os, signal, sys, time

def on_event(event, arguments):
    if event != "open" or not str(arguments[0]).endswith((".h5", ".fil")):
        return
    name, marks = os.path.basename(arguments[0]), os.path.dirname(__file__)
    if name == os.environ.get("ALWAYS_CRASH_ON"):
        os.kill(os.getpid(), signal.SIGKILL)
    if name == os.environ.get("CRASH_ONCE_ON") and not os.path.exists(f"{marks}/crashed"):
        os.makedirs(f"{marks}/crashed", exist_ok=True)
        os.kill(os.getpid(), signal.SIGKILL)
    if name == os.environ.get("HANG_ON"):
        os.makedirs(f"{marks}/hanging", exist_ok=True)
        time.sleep(3600)

if any("default_worker" in word for word in sys.orig_argv):
    sys.addaudithook(on_event)
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Three files of four shards each, and their run in this process."""
    folder = tmp_path_factory.mktemp("archive")
    inputs = write_archive(folder / "in", 3, 2**18)
    return inputs, radioray.sweep(inputs, folder / "run")


@pytest.fixture
def accidents(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ACCIDENTS)
    return {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}


def test_an_embedded_ray_gives_the_same_tables_and_never_leaves_loopback(archive, network, tmp_path):
    inputs, expected = archive
    calls, home = tmp_path / "calls", tmp_path / "home"
    home.mkdir()
    trace = [
        needs.program("strace"),
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=bind,connect,sendto,sendmmsg",
        "-o",
        calls,
    ]

    network.run(
        *trace, "radioray", "sweep", *inputs, "--out", tmp_path / "run", *ON_RAY, env={"HOME": str(home)}
    )

    assert_same_tables(tmp_path / "run", expected)
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls.read_text())
    assert len(addresses) > 10
    assert set(addresses) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert list(home.rglob("auth_token")) == []
    assert network.pids() == []


def test_a_crash_costs_at_most_the_observation_that_causes_it(archive, network, accidents, tmp_path):
    inputs, expected = archive
    poison = write_scan(tmp_path / "poison.fil")
    env = accidents | {"ALWAYS_CRASH_ON": "poison.fil", "CRASH_ONCE_ON": "scan_2.h5"}

    result = network.radioray("sweep", poison, *inputs, "--out", tmp_path / "run", *ON_RAY, env=env, status=1)

    run = radioray.Run(tmp_path / "run")
    assert (tmp_path / "crashed").exists()
    assert run.hits.equals(expected.hits)
    assert run.flags.equals(expected.flags)
    assert run_status(run.url).errors == [
        f"{poison}: it crashed its worker 4 times, perhaps for lack of memory"
    ]
    assert "Traceback" not in result.stderr
    assert "worker" in (tmp_path / "run/logs/ray/raylet.out").read_text().lower()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ray_ends_with_the_command_and_the_run_resumes(archive, network, accidents, tmp_path, ending):
    inputs, expected = archive
    out, env = tmp_path / "run", accidents | {"HANG_ON": "scan_2.h5"}
    sweep = network.start(
        "radioray", "sweep", *inputs, "--out", out, *ON_RAY, env=env, stderr=subprocess.PIPE
    )
    wait_until(lambda: (tmp_path / "hanging").exists() and list(out.glob("done/*")), "one input to be done")
    assert run_status(str(out)).latest.state in ("starting", "running")

    os.killpg(sweep.pid, ending)

    errors = sweep.communicate()[1]
    if ending == signal.SIGINT:
        assert (sweep.returncode, "Traceback" in errors) == (130, False)
        assert run_status(str(out)).latest.state == "stopped"
    wait_until(lambda: not network.pids(), "Ray to end")
    assert_same_tables(radioray.sweep(inputs, out, shard_channels=1), expected)
    assert staged_files(out) == []


def test_a_session_can_be_entered_twice_and_follow_another(network):
    result = network.python(
        """
        import os, ray
        from radioray.errors import UsageError
        from radioray.cluster.session import ray_session
        from radioray.cluster.map import map_items

        def refuse(item):
            raise UsageError(f"refused {item}")

        before = dict(os.environ)
        with ray_session(cpus=1):
            with ray_session():
                print(sorted(map_items(abs, [-1, -2])))
            print(os.environ["RAY_TMPDIR"])
        with ray_session(cpus=1):
            try:
                list(map_items(refuse, ["this"]))
            except UsageError as error:
                print(error)
        print(ray.is_initialized(), os.environ == before)
        """
    )
    results, scratch, error, afterwards = result.stdout.splitlines()
    assert (results, error, afterwards) == ("[1, 2]", "refused this", "False True")
    assert not Path(scratch).exists()


def test_gpus_go_to_a_model_that_wants_them_if_no_core_then_idles(network):
    # Ray counts GPUs without touching them, so one can be declared on a machine that has none.
    result = network.python(
        """
        import os, ray
        from functools import partial
        from unittest.mock import patch
        from radioray.cluster import session
        from radioray.cluster import placement
        from radioray.cluster.map import map_items

        def where(_):
            return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

        with patch("ray.init", partial(ray.init, num_gpus=1)), session.ray_session(cpus=1):
            with patch.object(placement, "_has_cuda", lambda: True):
                print(placement.cluster_device("auto"), chosen := placement.cluster_device("auto", True))
                with patch.object(placement, "WORKERS_PER_GPU", 0.5):
                    print(placement.cluster_device("auto", True))
            print([gpu for _, gpu in set(map_items(where, range(3), gpus=chosen[1]))])
        """,
        env={"CUDA_VISIBLE_DEVICES": "0"},
    )
    assert result.stdout.splitlines() == ["('cpu', 0) ('cuda', 0.125)", "('cpu', 0)", "['0']"]


def test_a_cluster_that_is_not_there_is_a_wrong_call(network, tmp_path):
    scan = write_scan(tmp_path / "scan.fil")
    result = network.radioray("sweep", scan, "--out", tmp_path / "run", "--address=127.0.0.1:6379", status=2)
    assert result.stderr.startswith("radioray: no Ray cluster answers at 127.0.0.1:6379")
    assert not (tmp_path / "run").exists()
