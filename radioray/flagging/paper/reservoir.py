"""The frozen reservoir: Rockpool's second-order LIF neurons, and a faster kernel for the same spikes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from radioray.compiled.kernel import kernel
from radioray.flagging.paper.settings import PATCH, MachineSettings

STEP_S = 1e-3
TIME_CONSTANTS_S = 1e-3, 10e-3
INPUT_WEIGHTS = 0.2, 0.4
EXCITATORY_SHARE = 0.8
# Rockpool's limit on a neuron's spikes in one step.
MOST_SPIKES = np.float32(2**16)


@dataclass(frozen=True, eq=False)
class Reservoir:
    """float32 weights as [from, to], and each neuron's time constants. The threshold is 1."""

    w_in: np.ndarray
    w_rec: np.ndarray
    tau_syn_s: np.ndarray
    tau_mem_s: np.ndarray

    def __post_init__(self) -> None:
        """Check the shapes, since the kernel checks no index."""
        n = len(self.w_rec)
        if [array.shape for array in vars(self).values()] != [(PATCH, n), (n, n), (n,), (n,)]:
            raise ValueError("the reservoir's tensors are of different sizes")

    @classmethod
    def draw(cls, settings: MachineSettings) -> "Reservoir":
        from rockpool.weights.reservoirweights import rndm_ei_net

        rng, n = np.random.default_rng(settings.seed), settings.neurons
        excitatory = round(EXCITATORY_SHARE * n)
        w_rec = rndm_ei_net(excitatory, n - excitatory, 1, lambda n: rng.standard_normal((n, n), np.float32))
        w_in = rng.uniform(*INPUT_WEIGHTS, (PATCH, n)) * (rng.random((PATCH, n)) < settings.sparsity)
        tau_syn_s, tau_mem_s = rng.uniform(*TIME_CONSTANTS_S, (2, n))
        return cls(*(np.asarray(array, np.float32) for array in (w_in, w_rec, tau_syn_s, tau_mem_s)))

    def rockpool_neurons(self) -> Any:
        from rockpool.nn.modules import LIFTorch

        return LIFTorch(
            (len(self.w_rec),),
            tau_mem=self.tau_mem_s,
            tau_syn=self.tau_syn_s[:, None],
            threshold=1.0,
            has_rec=True,
            w_rec=self.w_rec,
            dt=STEP_S,
        )


@torch.no_grad()
def rockpool_rates(neurons: Any, w_in: torch.Tensor, inputs: torch.Tensor, readouts: int) -> torch.Tensor:
    """Return mean spikes a step, [patch, sample, readout, neuron], from [patch, sample, step, channel].

    A sample's steps are split evenly among `readouts`. Every patch starts from rest.
    """
    for state in (neurons.vmem, neurons.isyn, neurons.spikes):
        state.zero_()
    spikes, _, _ = neurons(inputs.flatten(1, 2) @ w_in)
    return spikes.reshape(*inputs.shape[:2], readouts, -1, spikes.shape[-1]).mean(dim=3)


def kernel_rates(
    reservoir: Reservoir, inputs: np.ndarray, readouts: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return `rockpool_rates` from the CPU, times `weights` [neuron, output] if there are any.

    Few neurons spike in a step, and only their weights are read.
    """
    width = len(reservoir.w_rec) if weights is None else weights.shape[1]
    rates = np.zeros((*inputs.shape[:2], readouts, width), np.float32)
    decays = np.exp(np.float32(-STEP_S) / np.array([reservoir.tau_syn_s, reservoir.tau_mem_s]))
    _run(np.ascontiguousarray(inputs), reservoir.w_in, reservoir.w_rec, decays, weights, rates)
    return rates


@kernel
def _run(
    inputs: np.ndarray,
    w_in: np.ndarray,
    w_rec: np.ndarray,
    decays: np.ndarray,
    weights: np.ndarray | None,
    rates: np.ndarray,
) -> None:
    n_patches, n_samples, exposure, _ = inputs.shape
    steps_per_readout = exposure // rates.shape[2]
    active = np.empty(len(w_rec), np.uint32)
    for patch in range(n_patches):
        state = np.zeros((5, len(w_rec)), np.float32)
        drive, current, potential, spikes, counts = state[0], state[1], state[2], state[3], state[4]
        fired = counted = False
        for sample in range(n_samples):
            shown = inputs[patch, sample]
            for step in range(exposure):
                if step == 0 or _differ(shown[step], shown[step - 1]):
                    drive[:] = 0
                    _add_rows(drive, shown[step], w_in, active)
                if fired:
                    _add_rows(current, spikes, w_rec, active)
                fired = _integrate(drive, current, potential, spikes, decays[0], decays[1])
                if fired:
                    counts += spikes
                    counted = True
                if counted and (step + 1) % steps_per_readout == 0:
                    _read_out(rates[patch, sample, step // steps_per_readout], counts, weights, active)
                    counted = False
    rates /= np.float32(steps_per_readout)


@kernel
def _read_out(total: np.ndarray, counts: np.ndarray, weights: np.ndarray | None, active: np.ndarray) -> None:
    if weights is None:
        total += counts
    else:
        _add_rows(total, counts, weights, active)
    counts[:] = 0


@kernel(inline="always")
def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    different = False
    for index in range(len(first)):
        different |= first[index] != second[index]
    return different


@kernel(fastmath={"contract"})
def _add_rows(total: np.ndarray, factors: np.ndarray, weights: np.ndarray, active: np.ndarray) -> None:
    """Add `factors @ weights` to `total`, four rows to a pass, skipping those whose factor is 0."""
    count = 0
    for row in range(len(factors)):
        active[count] = row
        count += factors[row] != 0
    for at in range(0, count - 3, 4):
        a, b, c, d = active[at], active[at + 1], active[at + 2], active[at + 3]
        fa, fb, fc, fd = factors[a], factors[b], factors[c], factors[d]
        for n in range(len(total)):
            total[n] += fa * weights[a, n] + fb * weights[b, n] + fc * weights[c, n] + fd * weights[d, n]
    for at in range(count - count % 4, count):
        a = active[at]
        fa = factors[a]
        for n in range(len(total)):
            total[n] += fa * weights[a, n]


@kernel
def _integrate(
    drive: np.ndarray,
    current: np.ndarray,
    potential: np.ndarray,
    spikes: np.ndarray,
    syn_decay: np.ndarray,
    mem_decay: np.ndarray,
) -> bool:
    """Take a step of the paper's equation 2, with reset by subtraction. True if any neuron spiked."""
    fired: Any = 0
    for n in range(len(drive)):
        synaptic = (current[n] + drive[n]) * syn_decay[n]
        membrane = potential[n] * mem_decay[n] + synaptic
        count = np.floor(membrane)
        count = count if count > 0 else np.float32(0)
        count = count if count < MOST_SPIKES else MOST_SPIKES
        current[n], potential[n], spikes[n] = synaptic, membrane - count, count
        fired |= count > 0
    return fired != 0
