import itertools
from typing import get_args

import numpy as np
import pytest
import torch

import radioray
from radioray.errors import UsageError
from radioray.flagging.metrics import Tally
from radioray.flagging.paper import machine as machine_module
from radioray.flagging.paper.learner import Patches, States, readout_learner
from radioray.flagging.paper.machine import Machine, as_stored
from radioray.flagging.paper.patches import input_levels, to_patches
from radioray.flagging.paper.reservoir import Reservoir
from radioray.flagging.paper.settings import Encoding, MachineSettings, Readout
from radioray.learning.loop import Worker, fit
from radioray.learning.schedule import Schedule
from radioray.storage.model_folder import save_model

PAIRS = list(itertools.product(get_args(Encoding), get_args(Readout)))


def machine(encoding="direct", readout="linear", neurons=128, **options):
    settings = MachineSettings(encoding=encoding, readout=readout, neurons=neurons, exposure=4, sparsity=0.2)
    return Machine(settings, Reservoir.draw(settings), **options)


def scene(seed, shape=(256, 512)):
    """Noise with bright bursts, each 4 samples long in one channel."""
    rng = np.random.default_rng(seed)
    mask = np.repeat(rng.random((shape[0] // 4, shape[1])) < 0.02, 4, axis=0)
    return rng.chisquare(8, shape) + 1e5 * mask, mask


def patches(seed, shape=(256, 512)):
    pixels, mask = scene(seed, shape)
    return Patches(to_patches(input_levels(pixels)), to_patches(mask))


def trained(subject, epochs=8):
    learner = readout_learner(subject, patches(0), patches(1, (64, 512)), 8, 1e9, Worker())
    return fit(learner, Schedule(epochs=epochs, learning_rate=0.01, decay="cosine"))


def test_the_reservoir_is_drawn_as_the_paper_says():
    reservoir = Reservoir.draw(MachineSettings(neurons=500, sparsity=0.23))
    present = reservoir.w_in[reservoir.w_in != 0]
    assert present.size / reservoir.w_in.size == pytest.approx(0.23, abs=0.01)
    assert [present.min(), present.max()] == pytest.approx([0.2, 0.4], abs=0.001)
    assert (reservoir.w_rec[:400] >= 0).all()
    assert (reservoir.w_rec[400:] <= 0).all()
    for tau_s in (reservoir.tau_mem_s, reservoir.tau_syn_s):
        assert [tau_s.min(), tau_s.max()] == pytest.approx([0.001, 0.01], abs=1e-4)


@pytest.mark.parametrize("encoding", get_args(Encoding))
def test_the_kernel_gives_rockpools_spikes(encoding):
    """Sums in another order can tip a neuron that lies on its threshold, after which a patch differs."""
    levels, rockpool = patches(0).levels[:20], machine(encoding, rockpool=True)
    list(rockpool.rates(levels))  # Rockpool would start the next call from this one's state.
    expected, found = (torch.cat(list(subject.rates(levels))) for subject in (rockpool, machine(encoding)))
    assert expected.mean() > 0.05
    assert sum(map(torch.equal, found, expected)) >= 17
    assert float(found.mean() / expected.mean()) == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(("encoding", "readout"), PAIRS)
def test_every_pair_learns_and_scores_a_patch_whatever_its_neighbours(encoding, readout):
    subject, test = machine(encoding, readout), patches(2, (32, 512))
    trained(subject, epochs=5)
    scores = subject.scores(test.levels)
    assert Tally.of(scores, test.masks).auprc > 5 * test.masks.mean()
    np.testing.assert_allclose(subject.scores(test.levels[3:4]), scores[3:4], atol=1e-5)
    with torch.no_grad():
        unfused = subject.head(torch.cat(list(subject.rates(test.levels)))).sigmoid()
    np.testing.assert_allclose(scores, unfused, atol=1e-4)


def test_the_reservoir_runs_once_however_many_epochs_there_are(monkeypatch):
    run, kernel = [], machine_module.kernel_rates
    monkeypatch.setattr(machine_module, "kernel_rates", lambda *a: run.append(len(a[1])) or kernel(*a))
    trained(machine(), epochs=3)
    assert sum(run) == 128 + 32


def test_states_that_do_not_fit_in_memory_are_the_same():
    indices = np.array([100, 3, 64, 5])
    kept, partly_kept, never_kept = (
        States(machine(), patches(0), size).batch(indices) for size in (1e9, 2e5, 0)
    )
    assert all(map(torch.equal, kept + kept, partly_kept + never_kept))


@pytest.mark.parametrize("name", ["reservoir.w_in", "reservoir.tau_mem_s", "projection.weight"])
def test_a_model_whose_tensors_do_not_fit_is_refused(name):
    subject = machine()
    model = as_stored(
        subject.settings, {key: value.numpy() for key, value in subject.head.state_dict().items()}
    )
    model.tensors[name] = model.tensors[name][..., :5]
    with pytest.raises(UsageError, match="can't be built"):
        Machine.from_stored(model)


def test_a_stored_machine_flags_a_frame_of_any_shape_and_no_missing_pixel(tmp_path):
    subject = machine(neurons=256)
    save_model(as_stored(subject.settings, trained(subject, epochs=20).weights), str(tmp_path))
    pixels, mask = scene(3, (556, 700))
    pixels[100, ::7], mask[100, ::7] = np.nan, False
    flags = radioray.flag(radioray.Spectrogram(pixels, 150, 1e5, 10), flagger=str(tmp_path))
    assert Tally.of(flags, mask).f1 > 0.7
    assert not flags[100, ::7].any()
