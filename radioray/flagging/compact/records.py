"""What the compact flagger's parts hand to each other: the features' names, and the network's tensors."""

from typing import Any, NamedTuple

import numpy as np

from radioray.flagging.blocks import Grid

Array = Any  # of NumPy or of torch

# The readout's inputs that change with every pixel, and those that hold for a channel over a block.
PIXEL_FEATURES = (
    "transient",  # distance from the channel's own background
    "transient_signed",
    "narrow",  # distance from the background of the channels around
    "narrow_along_steady",
    "narrow_neighbour_max",
    "narrow_neighbour_min",
    "coherent_9",  # mean transient residual of so many channels
    "along_coherent_9",
    "coherent_65",
    "power_side_min",  # excess power in the 8 channels to one side
    "power_side_max",
    "power_65",
    "row_coherent",
    "row_power",
    "transient_neighbour_max",
    "transient_less_around",  # what the 8 channels around don't share
)
CONTEXT_FEATURES = (
    *("steady", "steady_over_roughness", "lasting", "lasting_beside", "mean_signed", "significance"),
    *("significance_beside", "restless", "restless_beside", "mean_over_comb", "roughness"),
    *("wide", "wide_signed", "wide_floor", "band_signed", "slow", "slow_signed", "slow_floor"),
    *("block_noise", "channel_noise", "channel_noise_significance", "channel_power"),
    *("band_skew", "band_power", "jitter", "noise_over_level", "rounding", "shortness"),
    *("patch", "patch_signed", "patch_floor"),
)

CLIP_SIGMA = 4.0  # no single pixel counts for more in a mean over channels
SQUASH_SIGMA = 8.0  # features level off here, so that a million σ is as easy as a hundred
VAGUE_SIGMA = 0.05  # a residual smaller than this points nowhere

UNITS_MULTIPLE = 4  # the kernel takes a layer's inputs and outputs four at a time
FAN_IN = 2  # each neuron has so many synapses from features, and as many from neurons
# The neurons hear the features this many samples early, so that their memory is centred on the sample judged.
LEADS = (1, 4)
STEP_S = 1e-3  # the reservoir's time step; it takes one for each sample


class TileFeatures(NamedTuple):
    """A tile, ready for the reservoir. A plane is the real or the imaginary part.

    The features of several products have an axis of products before that of channels, or last.
    """

    grid: Grid
    transient: Array  # [plane, time, channel], pixels less each channel's background
    steady: Array  # [plane, block, channel], that background less the one of the channels around
    standing: Array  # the same for the block's plain level, in units of the noise
    transient_scale: Array  # [channel], 1 / noise
    narrow_scale: Array  # [channel], 1 / noise, with the bandpass's roughness counted as noise
    context: Array  # [block, context feature, channel]
    rows: Array  # [2, time], the features that hold for a whole sample

    def of_product(self, index: int) -> "TileFeatures":
        """Take one product out of the features of several."""
        return TileFeatures._make(
            [self.grid, *(part[..., index, :] for part in self[1:-1]), self.rows[..., index]]
        )


class ReservoirWeights(NamedTuple):
    """Second-order LIF neurons with threshold 1, in Rockpool's terms. Every channel runs its own copy."""

    w_in: np.ndarray  # [lead × pixel feature, neuron]
    w_rec: np.ndarray  # [neuron, neuron]
    alpha: np.ndarray  # the membrane's decay in a step
    beta: np.ndarray  # the synapse's
    bias: np.ndarray


class Readout(NamedTuple):
    """Two ReLU layers and a logit, on pixel features, membrane potentials and spikes, in that order."""

    w_pixel: np.ndarray  # [hidden, pixel feature + 2 × neuron]
    w_context: np.ndarray  # [hidden, context feature]
    b_first: np.ndarray
    w_second: np.ndarray  # [second, hidden]
    b_second: np.ndarray
    w_out: np.ndarray  # [second]
    b_out: np.ndarray  # [1]
