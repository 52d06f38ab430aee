"""UVH5 through the sweep, beside AOFlagger on the same core and pixels: speed, and F1 from the flags table.

    python -m benchmarks.flagging

The sweep's time is all of it: reading the file, flagging, and writing the tables. AOFlagger's is that of its
default strategy alone, on images that are already in its memory. Both are CPU time, the best of three runs.
"""

import tempfile
import time
from pathlib import Path

import aoflagger
import numpy as np

import radioray
from benchmarks.real_files import DATA
from radioray.flagging.metrics import Tally
from radioray.formats.reader import open_observation
from radioray.runs.rectangles import rectangles_to_mask
from radioray.synthesis import hera
from radioray.tiling import Window
from tests.formats.made_files import write_uvh5

SEED = 2024  # of no training or test set
HERA_FILE = "zen.2458101.46106.xx.HH.OCR_53x_54x_only.uvh5"


def least_cpu_s(action):
    times = []
    for repeat in range(3):
        started_s = time.process_time()
        result = action(repeat)
        times.append(time.process_time() - started_s)
    return min(times), result


def write_waterfalls(path, waterfalls):
    """Write a baseline for each, with the rows in order of time as a correlator writes them."""
    n_samples, n_channels = waterfalls[0].shape
    rows = [(0, baseline + 1, sample) for sample in range(n_samples) for baseline in range(len(waterfalls))]
    stored = np.stack(waterfalls, axis=1).reshape(-1, n_channels, 1)
    return write_uvh5(path, np.nan_to_num(stored), np.isnan(stored), rows)


def aoflagger_s(waterfalls):
    flagger = aoflagger.AOFlagger()
    strategy = flagger.load_strategy_file(flagger.find_strategy_file(aoflagger.TelescopeId.Generic))
    images = [flagger.make_image_set(*pixels.shape, 2) for pixels in waterfalls]
    for image, pixels in zip(images, np.nan_to_num(waterfalls), strict=True):
        for index, plane in enumerate((pixels.real, pixels.imag)):
            image.set_image_buffer(index, np.ascontiguousarray(plane.T, np.float64))
    return least_cpu_s(lambda _: [strategy.run(image) for image in images])[0]


def compare(name, waterfalls, folder):
    path = write_waterfalls(folder / f"{name}.uvh5", waterfalls)
    ours_s, run = least_cpu_s(lambda repeat: radioray.sweep(path, folder / f"{name}-{repeat}", cpus=1))
    peer_s, mpx = aoflagger_s(waterfalls), np.size(waterfalls) / 1e6
    rates = f"sweep {mpx / ours_s:.1f} Mpx/s, AOFlagger {mpx / peer_s:.1f} Mpx/s"
    print(f"{name}: {rates}, ratio {peer_s / ours_s:.2f}")
    return run


def f1(run, baselines):
    flags, tallies = run.flags, []
    for index, baseline in enumerate(baselines):
        own = flags.filter(np.array(flags["product"]) == f"0-{index + 1}:xx")
        tallies.append(Tally.of(rectangles_to_mask(own, Window(0, 512, 0, 512)), baseline.kinds))
    return sum(tallies).f1


def main():
    baselines = [baseline for index in range(7) for baseline in hera.simulate(SEED, index, n_baselines=4)]
    with open_observation(DATA / HERA_FILE) as observation:
        real = [observation.read(product=product) for product in observation.products]
    with tempfile.TemporaryDirectory() as name:
        for tier in ("benchmark", "faint"):
            run = compare(
                f"HERA {tier}, 512 × 512", [baseline.visibilities(tier) for baseline in baselines], Path(name)
            )
            print(f"  F1 {f1(run, baselines):.3f}")
        compare("Real HERA, 60 × 1024", real * 40, Path(name))


if __name__ == "__main__":
    main()
