"""The papers' pipelines on one core, each beside the plain way: python -m benchmarks.papers"""

import tempfile
import time

import numpy as np
import torch

import radioray
from radioray.detection.paper import networks
from radioray.flagging.paper.learner import Patches, readout_learner
from radioray.flagging.paper.machine import Machine, as_stored
from radioray.flagging.paper.patches import input_levels, to_patches
from radioray.flagging.paper.reservoir import Reservoir
from radioray.flagging.paper.settings import MachineSettings
from radioray.formats.data_set import write_part
from radioray.learning.loop import Worker, fit
from radioray.learning.schedule import Schedule
from radioray.storage.model_folder import save_model
from radioray.synthesis import hera
from radioray.synthesis.paper_frames import FrameSet, frame_spectrogram, gbt_noise_means
from tests.synthesis.test_paper_frames import setigen_frame

TRIAL_EPOCHS = 50


def cpu_s(work, repeats=3):
    """The least of a few runs, so that compiling is left out."""
    times = []
    for _ in range(repeats):
        started_s = time.process_time()
        work()
        times.append(time.process_time() - started_s)
    return min(times)


def frames(folder, count=240):
    made, rng = FrameSet(1, "train", 0, gbt_noise_means()), np.random.default_rng(0)
    ours = cpu_s(lambda: write_part(f"{folder}/part.parquet", made.make(np.arange(count))))
    plain = cpu_s(lambda: [setigen_frame(rng, [(100, 700, 15, 10)]) for _ in range(count)])
    print(f"frames/s: made and stored {count / ours:.0f}; only made, by a setigen loop {count / plain:.0f}")


def cnn(architecture, count=256):
    tensors = networks.get_tensors(networks.build_network(architecture, 1).weights)
    locate = networks.build_locator(architecture, 1, tensors)
    pixels = np.random.default_rng(0).random((count, 32, 1024), np.float32)
    print(f"frames/s: {architecture} CNN {count / cpu_s(lambda: locate(pixels)):.0f}")


def lsm(settings, folder):
    baselines = list(hera.simulate(0, 0, 64, 512, 4))
    levels = np.concatenate([to_patches(input_levels(b.visibilities("benchmark"))) for b in baselines])
    patches = Patches(levels, np.concatenate([to_patches(b.mask) for b in baselines]))
    reservoir = Reservoir.draw(settings)

    def trial(epochs, states_bytes, rockpool):
        machine = Machine(settings, reservoir, rockpool=rockpool)
        learner = readout_learner(machine, patches, patches, 32, states_bytes, Worker())
        return fit(learner, Schedule(epochs=epochs))

    save_model(as_stored(settings, trial(1, 1e9, False).weights), folder)
    reused_s = cpu_s(lambda: trial(TRIAL_EPOCHS, 1e9, False), 1)
    epoch_s = cpu_s(lambda: trial(1, 0, True), 1)
    noise = frame_spectrogram(np.random.default_rng(0).chisquare(8, (32, 2**16)).astype(np.float32))
    flag_s = cpu_s(lambda: radioray.flag(noise, flagger=folder))
    print(
        f"{settings}\n  a trial of {TRIAL_EPOCHS} epochs: {reused_s:.1f} s; with Rockpool, {epoch_s:.2f} s "
        f"an epoch: {TRIAL_EPOCHS * epoch_s / reused_s:.0f} times as long\n"
        f"  flagging noise: {noise.data.size / flag_s / 1e6:.1f} Mpx/s"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        frames(scratch)
        cnn("baseline")
        cnn("final")
        lsm(MachineSettings(), scratch)
        lsm(MachineSettings(readout="linear", neurons=512, exposure=1), scratch)
