"""The compact flagger in plain torch: the reference for `kernels` and `robust`, and the path on a GPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, pad, relu

from radioray.flagging.blocks import Grid
from radioray.flagging.compact.records import (
    CLIP_SIGMA,
    LEADS,
    SQUASH_SIGMA,
    VAGUE_SIGMA,
    Readout,
    ReservoirWeights,
    TileFeatures,
)
from radioray.flagging.robust import Quantiles

xp = torch

_TINY, _HUGE = 1e-12, 1e9


def on_device(array: np.ndarray, device: Any) -> Tensor:
    """Copy an array to a device."""
    return torch.as_tensor(array, device=device)


def on_host(tensor: Tensor) -> np.ndarray:
    """Copy a tensor to the CPU."""
    return tensor.numpy(force=True)


def or_zero(values: Tensor) -> Tensor:
    """Replace what is not finite by 0."""
    return values.nan_to_num(0, 0, 0)


def block_middle(
    values: Tensor, edges: np.ndarray, quantiles: Quantiles, least: int = 1, absolute: bool = False
) -> Tensor:
    """Return the middle mean in each block of rows between `edges`."""
    blocks = (values.abs() if absolute else values).split(np.diff(edges).tolist())
    windows = torch.nn.utils.rnn.pad_sequence(list(blocks), batch_first=True, padding_value=torch.nan)
    return _middle(windows.movedim(1, -1), quantiles, least)


def running_middle(
    values: Tensor, reach: int, stride: int, quantiles: Quantiles, slopes: Tensor | None = None
) -> Tensor:
    """Return the middle mean of each value and those around it on the last axis."""
    span = reach * stride
    windows = pad(values, (span, span), value=torch.nan).unfold(-1, 2 * span + 1, 1)[..., ::stride]
    if slopes is not None:
        windows = windows - slopes[..., None] * torch.arange(-span, span + 1, stride, device=values.device)
    return _middle(windows, quantiles, 1)


def less_background(planes: Tensor, level: Tensor, grid: Grid) -> Tensor:
    """Subtract the blocks' levels, interpolated to each sample."""
    return planes - _interpolated(level, grid)


def clipped_means(transient: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Return each sample's mean clipped residuals and power, and each channel's power."""
    clipped, power = _clipped(transient * scale)
    return torch.cat([clipped, power[None]]).mean(-1), power.mean(0)


def squashed(features: list) -> Tensor:
    """Stack features as [block, feature, ...]. NaN becomes 0."""
    tensors = [torch.as_tensor(feature, device=features[0].device) for feature in features]
    return _squash(_known(torch.stack(torch.broadcast_tensors(*tensors), 1)))


def logits(scene: TileFeatures, reservoir: ReservoirWeights, readout: Readout) -> Tensor:
    """Return the readout's logits for the features of several products, as [product, time, channel]."""
    products = map(scene.of_product, range(len(scene.narrow_scale)))
    return torch.stack([_logits(product, reservoir, readout) for product in products])


def _logits(scene: TileFeatures, reservoir: ReservoirWeights, readout: Readout) -> Tensor:
    features = pixel_features(scene)
    inputs = torch.cat([features, *reservoir_states(led(features), reservoir)], 2)
    on_same_device: Any = (on_device(part, inputs.device) for part in readout)
    return read_out(Readout(*on_same_device), inputs, scene.context[scene.grid.block].transpose(1, 2))


def pixel_features(scene: TileFeatures) -> Tensor:
    """Return one product's [time, channel, feature], in the order of `PIXEL_FEATURES`."""
    transient = _known(scene.transient * scene.transient_scale)
    steady = _known(_interpolated(scene.steady, scene.grid) * scene.narrow_scale)
    narrow = _known(scene.transient * scene.narrow_scale + steady)
    transient_size, narrow_size = _squash(_size(transient)), _squash(_size(narrow))
    clipped, power = _clipped(scene.transient * scene.transient_scale)
    around = _sum_over(clipped, -4, 4) - clipped
    sides = _squash(_sum_over(power, -8, -1) / 4), _squash(_sum_over(power, 1, 8) / 4)
    features = [
        transient_size,
        _squash(transient[0]),
        narrow_size,
        _squash(_along(narrow, scene.standing[:, scene.grid.block])),
    ]
    features += [torch.maximum(*_beside(narrow_size)), torch.minimum(*_beside(narrow_size))]
    features += [_size(around) / 4, _along(clipped, around), _squash(_size(_sum_over(clipped, -32, 32)) / 8)]
    features += [torch.minimum(*sides), torch.maximum(*sides), _squash(_sum_over(power, -32, 32) / 12)]
    features += [
        *scene.rows[:, :, None],
        torch.maximum(*_beside(transient_size)),
        _squash(_size(transient - around / 8)),
    ]
    return torch.stack(torch.broadcast_tensors(*features), 2)


def led(features: Tensor) -> Tensor:
    """Return the reservoir's input: the features `LEADS` samples later. The last sample repeats."""
    samples = torch.arange(len(features), device=features.device)
    return torch.cat([features[(samples + lead).clamp(max=len(features) - 1)] for lead in LEADS], 2)


def reservoir_states(features: Tensor, reservoir: ReservoirWeights) -> tuple[Tensor, Tensor]:
    """Return membrane potentials and spike counts, [time, channel, neuron], as Rockpool's `LIFTorch` does."""
    w_in, w_rec, alpha, beta, bias = (on_device(part, features.device) for part in reservoir)
    drives = features @ w_in
    current = potential = fired = torch.zeros_like(drives[0])
    potentials, spikes = [], []
    for drive in drives:
        current = (current + drive + fired @ w_rec) * beta
        charged = potential * alpha + current + bias
        fired = charged.floor().clamp(min=0)
        potential = charged - fired
        potentials.append(potential)
        spikes.append(fired)
    return torch.stack(potentials), torch.stack(spikes)


def read_out(readout: Any, inputs: Tensor, context: Tensor) -> Tensor:
    """Return logits from a `Readout` of tensors, with features on the last axis."""
    hidden = relu(linear(inputs, readout.w_pixel) + linear(context, readout.w_context, readout.b_first))
    return relu(linear(hidden, readout.w_second, readout.b_second)) @ readout.w_out + readout.b_out


def _middle(windows: Tensor, quantiles: Quantiles, least: int) -> Tensor:
    ordered = torch.where(windows < torch.inf, windows, torch.inf).sort().values
    counts = (ordered < torch.inf).sum(-1, keepdim=True)
    ranks = torch.arange(ordered.shape[-1], device=ordered.device)
    weights = (
        torch.minimum(ranks + 1, quantiles[1] * counts) - torch.maximum(ranks, quantiles[0] * counts)
    ).clamp(min=0)
    means = torch.where(weights > 0, weights * ordered, 0).sum(-1) / weights.sum(-1)
    return torch.where(counts[..., 0] >= least, means, torch.nan)


def _interpolated(level: Tensor, grid: Grid) -> Tensor:
    before, after = level[:, grid.before], level[:, grid.after]
    before, after = torch.where(before.isnan(), after, before), torch.where(after.isnan(), before, after)
    return before + on_device(grid.weight, level.device).reshape(-1, *[1] * (level.ndim - 2)) * (
        after - before
    )


def _sum_over(values: Tensor, first: int, last: int) -> Tensor:
    """Sum the channels from `first` to `last` away, with zeros beyond the band."""
    reach = max(abs(first), abs(last))
    return (
        pad(values, (reach, reach))
        .unfold(-1, 2 * reach + 1, 1)[..., reach + first : reach + last + 1]
        .sum(-1)
    )


def _beside(values: Tensor) -> tuple[Tensor, Tensor]:
    return _sum_over(values, -1, -1), _sum_over(values, 1, 1)


def _clipped(residuals: Tensor) -> tuple[Tensor, Tensor]:
    known = _known(residuals)
    size = _size(known)
    kept = size.clamp(max=CLIP_SIGMA)
    return known * kept / (size + _TINY), (kept**2 - 1) * ~residuals[0].isnan()


def _along(planes: Tensor, towards: Tensor) -> Tensor:
    return (planes * towards).sum(0) / (_size(towards) + VAGUE_SIGMA)


def _size(planes: Tensor) -> Tensor:
    return planes.square().sum(0).sqrt()


def _known(values: Tensor) -> Tensor:
    return values.clamp(-_HUGE, _HUGE).nan_to_num()


def _squash(values: Tensor) -> Tensor:
    return values * SQUASH_SIGMA / (SQUASH_SIGMA + values.abs())
