"""Rate and memory of large sweeps. Needs a quiet machine, about 10 GB in TMPDIR, and for S3 `weed`.

    python -m benchmarks.scale frames             a million 32 x 1024 frames, default models
    python -m benchmarks.scale papers CNN LSM     50,000 frames from S3, with the papers' models
    python -m benchmarks.scale files              10,000 small files, and their resume
    python -m benchmarks.scale shapes             a worker's memory on the extreme shapes

--count sets the frames or files, and --s3 puts `files` and `shapes` on S3.
"""

import argparse
import contextlib
import dataclasses
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from radioray import Spectrogram
from radioray.runs.progress import read_progress
from radioray.synthesis.noise import degrees_of_freedom, gbt_geometry, gbt_noise, noise_std
from radioray.synthesis.signals import Tone, add_tone
from tests.clusters import copy
from tests.network import Network
from tests.s3 import BUCKET, S3Server
from tests.sweeping.made_sweeps import linked, write_repeated, write_scan

FRAME_PIXELS = 32 * 1024
PAPER_FOFF_HZ, PAPER_TSAMP_S = -3e9 / 2**31, 2**32 / 3e9
COARSE = 2**20
PRINT_STARTUP = """
import sys
from radioray.runs.progress import read_progress
print(read_progress(sys.argv[1]).startup_s)
"""
# Samples and channels of the repeated frame, channel width, sample time, and its copies down and across.
SHAPES = {
    "16 x 2^26, GBT .0000": (16, COARSE, -2.794, 18.25, 1, 64),
    "32 x 2^24": (32, COARSE, PAPER_FOFF_HZ, PAPER_TSAMP_S, 1, 16),
    "300 x 2^20 at 2.8 Hz": (30, COARSE, -2.794, 1.074, 10, 1),
    "2048 x 2^18 at 2.8 Hz": (128, 2**18, -2.794, 1.074, 16, 1),
    "288 x 2^19, GBT .0002": (288, 2**16, -2861.0, 1.074, 1, 8),
    "2^20 x 512, GBT .0001": (2**14, 512, -366e3, 3.5e-4, 64, 1),
    "2 x 2^30": (2, COARSE, -2.794, 18.25, 1, 1024),
}


def frame(n_samples, n_channels, foff_hz, tsamp_s, n_tones=20):
    geometry = dataclasses.replace(gbt_geometry(n_channels, n_samples), foff_hz=foff_hz, tsamp_s=tsamp_s)
    rng = np.random.default_rng(0)
    pixels = gbt_noise(geometry, rng)
    for channel in rng.uniform(0, n_channels, n_tones):
        tone = Tone(geometry.frequency_mhz(channel), rng.uniform(-3, 3))
        add_tone(pixels, geometry, tone, noise_std(degrees_of_freedom(geometry)), snr=40)
    return Spectrogram(pixels, geometry.fch1_mhz, foff_hz, tsamp_s)


def peak_mib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def watched_sweep(network, inputs, out, *options, env=None):
    """Sweeps, and returns a sample each second: (progress, driver's MiB, largest worker's peak MiB)."""
    sweep = network.start(
        "radioray", "sweep", inputs, "--out", out, *options, env=env, stdout=subprocess.DEVNULL
    )
    samples = []
    while sweep.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            driver = psutil.Process(sweep.pid)
            workers = [child for child in driver.children(recursive=True) if child.name().startswith("ray::")]
            worker_mib = max((peak_mib(worker.pid) for worker in workers), default=0)
            progress = None if "://" in str(out) else read_progress(str(out))
            samples.append((progress, driver.memory_info().rss / 2**20, worker_mib))
        with contextlib.suppress(subprocess.TimeoutExpired):
            sweep.wait(1)
    assert sweep.returncode == 0
    return samples


def print_course(samples, out, n_parts=8):
    running = [sample for sample in samples if sample[0].state == "running"]
    print("  share    Mpx/s   driver MiB   worker MiB")
    for part in np.array_split(np.arange(len(running)), n_parts):
        if len(part):
            (first, *_), (last, driver_mib, worker_mib) = running[max(part[0] - 1, 0)], running[part[-1]]
            if last.updated > first.updated:
                rate = (last.pixels - first.pixels) / (last.updated - first.updated) / 1e6
                print(f"  {last.fraction:5.0%} {rate:8.1f} {driver_mib:12.0f} {worker_mib:12.0f}")
    final = read_progress(str(out))
    print(f"{final.pixels / FRAME_PIXELS:,.0f} frames in {final.working_s:.0f} s", end=", ")
    print(f"after {final.startup_s:.0f} s of start-up", end=": ")
    print(f"{final.rate_px_s / FRAME_PIXELS:,.0f} frames/s, {final.rate_px_s / 1e6:.1f} Mpx/s")


def paper_files(folder, n_frames, across):
    path = write_repeated(folder / "one.h5", frame(32, COARSE, PAPER_FOFF_HZ, PAPER_TSAMP_S), across=across)
    return linked(path, folder / "in", -(-n_frames // (across * COARSE // 1024)))


def frames(folder, network, options):
    inputs = paper_files(folder, options.count or 10**6, across=16)
    print_course(watched_sweep(network, inputs, folder / "run", *options.sweep), folder / "run")


def papers(folder, network, options):
    inputs = paper_files(folder, options.count or 50_000, across=1)
    models = ["--detector", options.models[0], "--flagger", options.models[1]]
    with S3Server(folder / "s3", network) as s3:
        inputs = copy(network, s3.env, inputs, f"{BUCKET}/in")
        samples = watched_sweep(network, inputs, folder / "run", *models, *options.sweep, env=s3.env)
    print_course(samples, folder / "run")


@contextlib.contextmanager
def stored(folder, network, options):
    """Gives where a run goes, a function that puts a folder of inputs there, and the environment."""
    if not options.s3:
        yield folder, lambda inputs: inputs, None
        return
    with S3Server(folder / "s3", network) as s3:
        yield BUCKET, lambda inputs: copy(network, s3.env, inputs, f"{BUCKET}/{inputs.name}"), s3.env


def files(folder, network, options):
    count = options.count or 10_000
    inputs = linked(write_scan(folder / "one.h5", 1024, [(500, 0.1)], n_samples=32), folder / "in", count)
    with stored(folder, network, options) as (root, put, env):
        inputs = put(inputs)
        for name in ("sweep", "resume"):
            started = time.monotonic()
            samples = watched_sweep(network, inputs, f"{root}/run", *options.sweep, env=env)
            elapsed_s, driver_mib = time.monotonic() - started, max(sample[1] for sample in samples)
            startup_s = float(network.python(PRINT_STARTUP, f"{root}/run", env=env).stdout)
            print(
                f"{name} of {count:,}: {elapsed_s:.1f} s, {startup_s:.1f} s of them before the work; ", end=""
            )
            print(f"driver {driver_mib:.0f} MiB", flush=True)


def shapes(folder, network, options):
    with stored(folder, network, options) as (_, put, env):
        for number, (name, (*axes, down, across)) in enumerate(SHAPES.items()):
            inputs, out = folder / f"in{number}", folder / f"run{number}"
            path = write_repeated(inputs / "scan.h5", frame(*axes), down, across)
            samples = watched_sweep(network, put(inputs), out, "--address=local", *options.sweep, env=env)
            Path(path).unlink()
            driver_mib, worker_mib = (max(sample[column] for sample in samples) for column in (1, 2))
            rate = read_progress(str(out)).rate_px_s / 1e6
            print(
                f"{name:24} {rate:6.1f} Mpx/s  driver {driver_mib:4.0f} MiB  worker {worker_mib:4.0f} MiB",
                flush=True,
            )


def main():
    runs = {run.__name__: run for run in (frames, papers, files, shapes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", choices=runs)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--count", type=int)
    parser.add_argument("--s3", action="store_true")
    options, options.sweep = (
        parser.parse_known_args()
    )  # Any other option, as --name=value, goes to the sweep.
    with tempfile.TemporaryDirectory() as folder, Network() as network:
        runs[options.run](Path(folder), network, options)


if __name__ == "__main__":
    main()
