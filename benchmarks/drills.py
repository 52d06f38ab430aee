"""Real accidents in the middle of a sweep, after each of which the tables must equal an undisturbed run's.

    python -m benchmarks.drills [DRILL...]

Needs root, `weed` and about five minutes. Everything that is killed was started here, in a private network.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from radioray.storage.model_folder import load_model
from tests.clusters import LocalCluster, copy
from tests.network import Network, wait_until
from tests.s3 import BUCKET, S3Server
from tests.sweeping.made_sweeps import assert_same_tables, linked, scan, staged_files, write_repeated

OPTIONS = ["--cpus=2", f"--shard-channels={2**20}"]
N_FILES = 8
S3_STOPPED_S = 10
RECIPE = """
pipeline: lsm_flagging
data:
  hera: {train: 2, validation: 1, test: 1, baselines: 4, samples: 128}
model: {encoding: direct, readout: linear, neurons: 256, exposure: 1}
training: {epochs: 2}
search:
  trials: 2
  space:
    model.sparsity: {uniform: [0.1, 0.3]}
"""


def start_sweep(network, inputs, out, env=None):
    return network.start(
        "radioray", "sweep", inputs, "--out", out, *OPTIONS, env=env, stdout=subprocess.DEVNULL
    )


def n_done(out):
    return len(list(Path(out).glob("done/*")))


def busy_workers(ancestor):
    found = []
    for child in psutil.Process(ancestor).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "MapBatches" in " ".join(child.cmdline()):
                found.append(child)
    return found


def kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def worker_killed(network, inputs, folder):
    sweep = start_sweep(network, inputs, out := folder / "run")
    wait_until(lambda: n_done(out), "an input to be done")
    wait_until(lambda: busy_workers(sweep.pid), "a busy worker")[0].kill()
    assert n_done(out) < N_FILES
    assert sweep.wait() == 0
    return out


def everything_killed(network, inputs, folder):
    out = folder / "run"
    moments = {
        "the run is made": lambda: (out / "run.json").exists(),
        "a shard is staged": lambda: list(out.glob("staging/*/*.arrow")),
        "hits are published": lambda: len(list(out.glob("hits/*"))) > 2,
        "half is done": lambda: n_done(out) >= N_FILES / 2,
    }
    for name, has_come in moments.items():
        sweep = start_sweep(network, inputs, out)
        wait_until(has_come, name)
        kill(network.pids())
        assert sweep.wait() == -signal.SIGKILL
        wait_until(lambda: kill(network.pids()) or not network.pids(), "Ray to die")
    assert start_sweep(network, inputs, out).wait() == 0
    return out


def disk_full(network, inputs, folder):
    sweep = f"radioray sweep {inputs} --out disk/run {' '.join(OPTIONS)}"
    script = f"""
        mkdir disk && mount -t tmpfs -o size=8m none disk
        {sweep} & until ls disk/run/done/* 2>/dev/null; do sleep 0.05; done
        cat /dev/zero > disk/filler 2>/dev/null; wait $!; echo "status $?"
        rm disk/filler && {sweep} && cp -r disk/run run
    """
    result = network.run("unshare", "--mount", "sh", "-c", script, cwd=folder)
    assert "status 1" in result.stdout
    assert "No space left on device" in result.stderr
    assert "Traceback" not in result.stderr
    return folder / "run"


def s3_stopped(network, inputs, folder):
    with S3Server(folder / "s3", network) as s3:
        sweep = start_sweep(network, copy(network, s3.env, inputs, f"{BUCKET}/in"), f"{BUCKET}/run", s3.env)
        wait_for_first_done(network, s3.env)
        s3.stop()
        time.sleep(S3_STOPPED_S)
        assert sweep.poll() is None
        s3.start()
        assert sweep.wait() == 0
        return copy(network, s3.env, f"{BUCKET}/run", folder / "run")


def wait_for_first_done(network, env):
    code = f"""
        from radioray.storage.stores import list_names
        from tests.network import wait_until
        done = wait_until(lambda: list_names("{BUCKET}/run/done"), "an input to be done", 600)
        assert len(done) < {N_FILES}
    """
    network.python(code, env=env)


def node_killed(network, inputs, folder):
    with LocalCluster(network, folder / "cluster") as cluster:
        sweep = ["sweep", cluster.copy(inputs, f"{BUCKET}/in"), "--out", f"{BUCKET}/run", *OPTIONS]
        submit = ["radioray", "submit", "--address", cluster.env["RAY_DASHBOARD"], "--", *sweep]
        job = network.start(*submit, env=cluster.env, stdout=subprocess.DEVNULL)
        wait_for_first_done(network, cluster.env)
        node = psutil.Process(cluster.pids["node"])
        wait_until(lambda: busy_workers(node.pid), "the second node to work")
        kill([node.pid, *(child.pid for child in node.children(recursive=True))])
        assert job.wait() == 0
        return cluster.copy(f"{BUCKET}/run", folder / "run")


def training_submitted(network, _, folder):
    """No accident: a training run and a search go to the cluster as a sweep does, and write to S3."""
    recipe, data = folder / "recipe.yaml", f"--data={BUCKET}/data"
    recipe.write_text(RECIPE)
    with LocalCluster(network, folder / "cluster") as cluster:
        cluster.submit("train", recipe, "--out", f"{BUCKET}/model", data, "--workers=2", timeout_s=1800)
        cluster.submit("tune", recipe, "--out", f"{BUCKET}/search", data, timeout_s=1800)
        assert load_model(str(cluster.copy(f"{BUCKET}/model", folder / "model"))).kind == "paper_lsm"
        search = cluster.copy(f"{BUCKET}/search", folder / "search")
        assert all((search / name).is_file() for name in ("trials.parquet", "best.yaml"))


def main():
    drills = [worker_killed, everything_killed, disk_full, s3_stopped, node_killed, training_submitted]
    with tempfile.TemporaryDirectory() as name:
        root, tones = Path(name), [(channel, 0.5) for channel in range(3000, 2**20, 2**15)]
        inputs = linked(write_repeated(root / "one.h5", scan(2**20, tones), across=2), root / "in", N_FILES)
        with Network() as network:
            network.radioray("sweep", inputs, "--out", root / "undisturbed", "--cpus=1")
        for drill in (drill for drill in drills if drill.__name__ in sys.argv or len(sys.argv) == 1):
            (folder := root / drill.__name__).mkdir()
            with Network() as network:
                run = drill(network, inputs, folder)
            if run:
                assert_same_tables(run, root / "undisturbed")
                assert staged_files(run) == []
            print(f"{drill.__name__}: passed", flush=True)


if __name__ == "__main__":
    main()
