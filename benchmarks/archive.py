"""How far one driver scales: `python -m benchmarks.archive [driver] [nodes] [inputs]`.

driver  The driver's CPU time for each task, on tasks that do nothing.
nodes   How busy many logical nodes are kept, on tasks that sleep for as long as a sweep would size them.
inputs  The time and memory of the commands that read a run, at 10,000 and 100,000 inputs.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from radioray import Run, Spectrogram, sweep
from radioray.cluster.map import map_items
from radioray.cluster.session import ray_session
from radioray.formats.writer import write_filterbank
from radioray.runs.input_versions import Input, current_versions
from radioray.storage.parquet import parquet_bytes
from radioray.sweeping import plan
from radioray.sweeping.work import Report
from tests.network import Network

N_NODES, NODE_CPUS = 6, 8
# One task of a 2,000-core sweep: 100 s of GBT shards.
TASK = [
    plan.Part(Input("s3://archive/2024/scan.h5", 2**32, "etag"), 2**26, "layout", shard)
    for shard in range(150)
]


def driver():
    with ray_session(cpus=1):
        for n_tasks in (10, 500, 4000):
            started = time.process_time()
            for _ in map_items(lambda parts: [Report(part) for part in parts], [TASK] * n_tasks):
                pass
            cost_ms = 1e3 * (time.process_time() - started) / n_tasks
            if n_tasks > 10:
                print(f"{n_tasks} tasks of {len(TASK)} shards: {cost_ms:.1f} ms of the driver's CPU for each")


def _nap(seconds):
    started = time.time()
    time.sleep(seconds)
    return started, time.time()


def nodes():
    import ray
    from ray.cluster_utils import Cluster

    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    os.environ.update(RAY_AUTH_TOKEN=secrets.token_hex())  # Or Ray would leave one in the home.
    cluster, cpus = Cluster(), N_NODES * NODE_CPUS
    for _ in range(N_NODES):
        cluster.add_node(num_cpus=NODE_CPUS, object_store_memory=1 << 28, include_dashboard=False)
    ray.init(cluster.address, logging_level="ERROR", log_to_driver=False)
    with ray_session():
        list(map_items(_nap, [15] * 2 * cpus))  # Starts the workers.
        task_s = plan.task_cost(cpus * 60 * plan.COST_PER_S, cpus) / plan.COST_PER_S
        lengths, started = (
            task_s * np.random.default_rng(0).uniform(0.8, 1.2, round(cpus * 60 / task_s)),
            time.process_time(),
        )
        spans = np.array(list(map_items(_nap, lengths.tolist())))
    busy = np.diff(spans).sum() / (np.ptp(spans) * cpus)
    cost_ms = 1e3 * (time.process_time() - started) / len(spans)
    print(
        f"{N_NODES} nodes, {cpus} cores, {len(spans)} tasks of {task_s:.1f} s: "
        f"{busy:.1%} busy; driver {cost_ms:.1f} ms a task"
    )
    ray.shutdown()
    cluster.shutdown()


def _archive(folder, n_inputs):
    """Make the run that a sweep of so many scans would leave: cadences of six, with the same hits in each."""
    pixels = np.random.default_rng(0).gamma(100, size=(16, 2048))
    pixels[:, 100:2000:200] *= 2
    write_filterbank(Spectrogram(pixels, 1400, -2.8, 18.25, 60000), folder / "one.fil")
    run = sweep(folder / "one.fil", folder / "run")
    tables = {name: run.table(name) for name in ("hits", "flags", "observations")}
    for file in (*(folder / "run").glob("*/" + "?" * 24 + ".parquet"), *(folder / "run/done").iterdir()):
        file.unlink()
    (folder / "in").mkdir()
    for number in range(n_inputs):
        with (path := folder / f"in/{number}.fil").open("wb") as file:
            file.truncate(1000)
        (source,) = current_versions([str(path)])
        name = f"ON{number // 6}" if number % 2 == 0 else f"OFF{number}"
        values = {"observation": source.name, "source_name": name, "start_mjd": 60000 + number * 320 / 86400}
        for table, rows in tables.items():
            for column in values.keys() & rows.column_names:
                rows = rows.set_column(
                    rows.column_names.index(column), column, pa.repeat(values[column], len(rows))
                )
            (folder / f"run/{table}/{source.key}.parquet").write_bytes(parquet_bytes(rows))
        (folder / "run/done" / source.marker.name).touch()
    return Run(run.url)


def _measured(*arguments):
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 2**20:.2f} GiB"


def inputs():
    for n_inputs in map(int, os.environ.get("INPUTS", "10000 100000").split()):
        with tempfile.TemporaryDirectory() as name:
            run = _archive(folder := Path(name), n_inputs).url
            commands = {
                "status": ["-m", "radioray", "status", run],
                "resume": ["-m", "radioray", "sweep", folder / "in", "--out", run],
                "Run.hits": ["-c", f"import radioray; radioray.Run({run!r}).hits"],
                "cadence": ["-m", "radioray", "cadence", run, "--cpus=1"],
                "report": ["-m", "radioray", "report", run],
                "export": ["-m", "radioray", "export", run, "--format=parquet", "--out", folder / "out"],
            }
            for command, arguments in commands.items():
                print(f"{n_inputs} inputs, {command}: {_measured(*arguments)}", flush=True)


def main():
    parts = {"driver": driver, "nodes": nodes, "inputs": inputs}
    if sys.argv[1:2] == ["--here"]:
        return parts[sys.argv[2]]()
    for name in sys.argv[1:] or parts:
        with Network() as network:
            network.start(sys.executable, "-m", "benchmarks.archive", "--here", name).wait()


if __name__ == "__main__":
    main()
