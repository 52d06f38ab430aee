"""Times every feature as users call it, beside its peer, on a machine that is doing nothing else.

python -m benchmarks.speed [--folder DIR] [--seed N] [PART...]

Sweeps are timed by the clock, pinned to their cores, with the files in the page cache and the kernels
compiled. turboSETI and `radioray.sweep` are each timed after a warm-up in the same process. The command's
start-up, which is Ray's, is stated apart. It needs what the tests need, and 8 GB in the folder.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

import radioray
from benchmarks.real_files import DATA
from benchmarks.speed_files import CASES, files_of
from radioray.formats.writer import write_filterbank
from radioray.runs.progress import read_progress
from radioray.synthesis.noise import gbt_geometry
from radioray.synthesis.signals import Tone
from radioray.tiling import Window
from tests.clusters import LocalCluster
from tests.detection.trials import scene
from tests.network import ROOT, Network
from tests.s3 import BUCKET

CORES = sorted(os.sched_getaffinity(0))
TURBOSETI = """
import logging, sys, tempfile, time
from turbo_seti.find_doppler.find_doppler import FindDoppler
def search(path, n_coarse):
    with tempfile.TemporaryDirectory() as out:
        FindDoppler(path, max_drift=float(sys.argv[1]), snr=10, out_dir=out, n_coarse_chan=n_coarse,
                    log_level_int=logging.ERROR).search()
search(sys.argv[3], 1)
start = time.perf_counter()
for path in sys.argv[4:]:
    search(path, int(sys.argv[2]))
print(time.perf_counter() - start)
"""
RADIORAY = """
import shutil, sys, time, radioray
out, max_drift, flagger, *paths = sys.argv[1:]
times = []
for _ in range(3):
    shutil.rmtree(out, ignore_errors=True)
    start = time.perf_counter()
    run = radioray.sweep(paths, out, max_drift=float(max_drift), flagger=flagger, cpus=1)
    times.append(time.perf_counter() - start)
print(len(run.hits), min(times))
"""


def pinned(n_cores):
    return "taskset", "--cpu-list", ",".join(map(str, CORES[:n_cores]))


def timed(network, *arguments, cores=1):
    """The seconds that a command takes, and the most memory that any one of its processes held, in GiB."""
    start, peak = time.perf_counter(), 0
    command = *pinned(cores), sys.executable, "-m", "radioray", *arguments
    process = network.start(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.returncode is None:
        with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
            process.wait(0.5)
        for pid in network.pids():
            with contextlib.suppress(psutil.Error):
                peak = max(peak, psutil.Process(pid).memory_info().rss)
    assert process.returncode == 0, f"{arguments} failed"
    return time.perf_counter() - start, peak / 2**30


def sweep(network, folder, paths, cores):
    run = folder / "run"
    shutil.rmtree(run, ignore_errors=True)
    total_s, peak_gib = timed(network, "sweep", *paths, "--out", run, "--cpus", cores, cores=cores)
    progress = read_progress(str(run))
    print(
        f"  radioray, {cores} core(s): {progress.rate_px_s / 1e6:.1f} Mpx/s ({progress.working_s:.2f} s, and "
        f"{total_s - progress.working_s:.1f} s to start and end); {len(pq.read_table(run / 'hits'))} hits; "
        f"largest process {peak_gib:.2f} GiB"
    )
    return progress.working_s


def small_file(folder):
    geometry, path = gbt_geometry(1024), folder / "small.h5"
    write_filterbank(
        scene(geometry, np.random.default_rng(0), [Tone(geometry.frequency_mhz(400), 0.3)], snr=99), path
    )
    return path


def beside_turboseti(name, network, options):
    case, paths = CASES[name], files_of(name, options.folder, options.seed)
    print(f"{name}: {case.n_files} × {Window.whole(case.geometry).shape}, ±{case.max_drift} Hz/s")
    if name == "gbt":
        ours_s, two_s = (sweep(network, options.folder, paths, cores) for cores in (1, 2))
        print(f"  two cores over one: {ours_s / two_s:.2f}")
    else:
        arguments = options.folder / "run", case.max_drift, case.flagger, *paths
        result = network.run(*pinned(1), sys.executable, "-c", RADIORAY, *arguments)
        n_hits, ours_s = map(float, result.stdout.split())
        print(
            f"  radioray.sweep: {case.n_pixels / ours_s / 1e6:.1f} Mpx/s ({ours_s:.2f} s); {n_hits:.0f} hits"
        )
    if options.no_peer:
        return
    n_coarse = case.geometry.n_channels // case.geometry.nfpc
    command = (
        *pinned(1),
        sys.executable,
        "-c",
        TURBOSETI,
        case.max_drift,
        n_coarse,
        small_file(options.folder),
    )
    peer = network.run(*command, *paths, status=None, timeout_s=3600)
    if peer.returncode:
        print(f"  turboSETI fails: {peer.stderr.splitlines()[-1]}")
        return
    peer_s = float(peer.stdout.split()[-1])
    print(f"  turboSETI: {case.n_pixels / peer_s / 1e6:.2f} Mpx/s, {peer_s / ours_s:.1f} times slower")


def remote(network, options):
    """The GBT files from S3, whose server shares the cores; and as a job submitted to two nodes."""
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        LocalCluster(network, Path(folder, "c")) as cluster,
    ):
        (inputs := Path(folder, "in")).mkdir()
        for path in files_of("gbt", options.folder, options.seed):
            os.link(path, inputs / path.name)
        inputs = cluster.copy(inputs, f"{BUCKET}/in")
        start = time.perf_counter()
        job = cluster.submit("sweep", inputs, "--out", f"{BUCKET}/run")
        print(f"submitted, S3 to S3: {time.perf_counter() - start:.1f} s in all")
        print(*(f"  {line}" for line in job.stdout.splitlines() if "Mpx/s" in line), sep="\n")


def recipes(network, options):
    for paper in ("cnn_localization", "lsm_flagging"):
        with tempfile.TemporaryDirectory(dir=options.folder) as out:
            for command in ("generate", "train", "tune", "evaluate"):
                recipe = ROOT / "pipelines" / paper / "smoke.yaml"
                seconds, _ = timed(network, command, recipe, "--out", out, cores=2)
                print(f"{paper}, smoke, {command}: {seconds:.0f} s")


def small(network, options):
    path, run = DATA / "voyager_carrier.fil", options.folder / "run"
    path = path if path.exists() else small_file(options.folder)
    for arguments in (["--help"], ["inspect", path], ["sweep", path, "--out", run], ["demo", "--out", run]):
        times = []
        for _ in range(3):
            shutil.rmtree(run, ignore_errors=True)
            times.append(timed(network, *arguments)[0])
        print(f"radioray {arguments[0]}: {min(times):.2f} s")
    for command, *more in (
        ["status"],
        ["cadence"],
        ["report"],
        ["export", "--format", "dat", "--out", run / "dat"],
    ):
        print(f"radioray {command}, on the demo's run: {timed(network, command, run, *more)[0]:.2f} s")


def python(network, options):
    threadpool_limits(1)
    rng, paper = (
        np.random.default_rng(options.seed),
        replace(CASES["paper"].geometry, n_channels=1024, nfpc=None),
    )
    ends = rng.uniform(0, 1024, (200, 2))
    drifts = (ends[:, 1] - ends[:, 0]) * paper.foff_hz / paper.duration_s
    tones = map(Tone, paper.frequency_mhz(ends[:, 0]), drifts, rng.uniform(1, 30, 200))
    frames = [scene(paper, rng, [tone], snr=10 ** rng.uniform(1, 3)) for tone in tones]
    coarse = [scene(gbt_geometry(2**20, nfpc=2**20), rng, [], snr=[])] * 5
    for name, function, inputs in (
        ("detect, 32 × 1024 with a tone, ±31 Hz/s", partial(radioray.detect, max_drift=31), frames),
        ("flag, 32 × 1024", radioray.flag, frames),
        ("detect, 16 × 2²⁰", radioray.detect, coarse),
        ("flag, 16 × 2²⁰", radioray.flag, coarse),
    ):
        rate = len(inputs) / min(
            timeit.repeat(lambda f=function, x=inputs: list(map(f, x)), number=1, repeat=3)
        )
        print(f"{name}: {rate:.0f} frames/s, {rate * inputs[0].data.size / 1e6:.0f} Mpx/s")


def script(command, network, options):
    name, *arguments = command.split()
    result = network.run(sys.executable, "-m", f"benchmarks.{name}", *arguments, timeout_s=3600)
    print(result.stdout, end="")


PARTS = {
    **{name: partial(beside_turboseti, name) for name in CASES},
    "small": small,
    "python": python,
    "remote": remote,
    "uvh5": partial(script, "flagging"),
    "files": partial(script, "scale files"),
    "candidates": partial(script, "candidates_speed"),
    "papers": partial(script, "papers"),
    "recipes": recipes,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=" ".join(PARTS))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "radioray-speed")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with Network() as network:
        for part in options.parts:
            PARTS[part](network, options)
            sys.stdout.flush()
