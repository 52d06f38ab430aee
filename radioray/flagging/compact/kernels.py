"""The compact flagger on a CPU. Every inner loop runs across channels, so that it vectorises.

`twin` says the same in plain torch, and is the place to start reading.
"""

from collections import namedtuple
from typing import Any

import numpy as np

from radioray.compiled.kernel import KEEP_NAN, kernel
from radioray.compiled.lanes import WIDE, floor, load_wide, store
from radioray.flagging.blocks import between, less_background
from radioray.flagging.compact.records import (
    CLIP_SIGMA,
    FAN_IN,
    LEADS,
    PIXEL_FEATURES,
    SQUASH_SIGMA,
    VAGUE_SIGMA,
    Readout,
    ReservoirWeights,
    TileFeatures,
)
from radioray.flagging.robust import block_middle, copy, running_middle

__all__ = ["block_middle", "less_background", "running_middle"]

xp = np

_N_PIXEL = len(PIXEL_FEATURES)
# The row that holds each feature, and each of the series from which they are worked out.
_FeatureRows = namedtuple("_FeatureRows", PIXEL_FEATURES)  # type: ignore[misc]
_WorkRows = namedtuple("_WorkRows", "x y power padded x_8 y_8 power_8 x_64 y_64 power_64 around_x around_y")
_FEATURE: Any = _FeatureRows(*range(_N_PIXEL))
_WORK = _WorkRows(*range(len(_WorkRows._fields)))
_N_WORK = len(_WORK)
_KEPT = max(LEADS) + 1  # samples whose features are at hand
_PAD = 32  # channels to each side of the widest mean
_ZERO, _ONE = np.float32(0), np.float32(1)
_TINY, _HUGE = np.float32(1e-12), np.float32(1e9)
_CLIP, _SQUASH, _VAGUE = np.float32(CLIP_SIGMA), np.float32(SQUASH_SIGMA), np.float32(VAGUE_SIGMA)
_NOTHING_PICKED = np.empty((0, 2), np.int64)


def on_device(array: np.ndarray, device: str) -> np.ndarray:
    """Return the array, which is on the CPU already."""
    return array


def on_host(array: np.ndarray) -> np.ndarray:
    """Return the array, which is on the CPU already."""
    return array


def or_zero(values: np.ndarray) -> np.ndarray:
    """Replace what is not finite by 0."""
    return np.where(np.isfinite(values), values, _ZERO)


def squashed(features: list) -> np.ndarray:
    """Stack features that broadcast to the first one's shape, as [block, feature, ...]. NaN becomes 0."""
    n_blocks, *lanes = features[0].shape
    stacked = np.empty((n_blocks, len(features), *lanes), np.float32)
    for index, feature in enumerate(features):
        stacked[:, index] = feature
    _squash_all(stacked.reshape(-1))
    return stacked


def logits(scene: TileFeatures, reservoir: ReservoirWeights, readout: Readout) -> np.ndarray:
    """Return the readout's logits for the features of several products, as [product, time, channel]."""
    weights = reservoir, *_synapses(reservoir), readout
    parts = [np.moveaxis(part, -2, 0) for part in scene[1:-1]] + [np.moveaxis(scene.rows, -1, 0)]
    products = (
        TileFeatures(scene.grid, *each) for each in zip(*map(np.ascontiguousarray, parts), strict=True)
    )
    found = [_run(product, *weights, _NOTHING_PICKED, True)[0] for product in products]
    return found[0][None] if len(found) == 1 else np.stack(found)


def readout_inputs(scene: TileFeatures, reservoir: ReservoirWeights, picked: np.ndarray) -> np.ndarray:
    """Return [pixel, input] where one product is `picked`: pixel features, potentials, spikes, context."""
    pixels = np.ascontiguousarray(np.argwhere(picked))
    unused = Readout(*(np.empty((0,) * rank, np.float32) for rank in (2, 2, 1, 2, 1, 1, 1)))
    inputs = _run(_contiguous(scene), reservoir, *_synapses(reservoir), unused, pixels, False)[1]
    return np.hstack([inputs, scene.context[scene.grid.block[pixels[:, 0]], :, pixels[:, 1]]])


def _contiguous(scene: TileFeatures) -> TileFeatures:
    return TileFeatures(scene.grid, *map(np.ascontiguousarray, scene[1:]))


def _synapses(reservoir: ReservoirWeights) -> tuple[np.ndarray, np.ndarray]:
    """List for each neuron the rows of `w_in` and then of `w_rec` that feed it, and their weights."""
    matrices, each = (reservoir.w_in, reservoir.w_rec), np.arange(len(reservoir.bias))
    sources = [np.argsort(matrix == 0, axis=0, kind="stable")[:FAN_IN] for matrix in matrices]
    weights = [matrix[rows, each] for matrix, rows in zip(matrices, sources, strict=True)]
    return np.vstack(sources).T.copy(), np.vstack(weights).T.copy()


@kernel(fastmath=KEEP_NAN)
def clipped_means(transient: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean clipped residuals and power, [plane + 1, time, product]; and each channel's power."""
    n_planes, n_samples, n_products, n_channels = transient.shape
    means = np.zeros((n_planes + 1, n_samples, n_products), np.float32)
    channel_power = np.zeros((n_products, n_channels), np.float32)
    second = np.float32(n_planes - 1)
    for row in range(n_samples):
        for product in range(n_products):
            real, imaginary = transient[0, row, product], transient[-1, row, product]
            scales, powers = scale[product], channel_power[product]
            real_sum = imaginary_sum = power_sum = _ZERO
            for lane in range(n_channels):
                x, y = _known(real[lane] * scales[lane]), _known(imaginary[lane] * scales[lane]) * second
                x, y, power = _clipped(x, y, np.sqrt(x * x + y * y), real[lane] * scales[lane])
                real_sum, imaginary_sum, power_sum = real_sum + x, imaginary_sum + y, power_sum + power
                powers[lane] += power * np.float32(1 / n_samples)
            means[n_planes - 1, row, product] = imaginary_sum / n_channels
            means[0, row, product] = real_sum / n_channels
            means[n_planes, row, product] = power_sum / n_channels
    return means, channel_power


@kernel(fastmath=KEEP_NAN)
def _run(
    scene: TileFeatures,
    reservoir: ReservoirWeights,
    sources: np.ndarray,
    weights: np.ndarray,
    readout: Readout,
    picked: np.ndarray,
    read_out: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits if `read_out`, and the readout's inputs at the sorted (sample, channel) `picked`."""
    _, n_samples, n_channels = scene.transient.shape
    n_columns, n_neurons = -(-n_channels // WIDE), len(reservoir.bias)
    stride = (n_columns | 1) * WIDE  # rows a multiple of 4 KiB apart would evict each other
    features = _aligned_zeros(_KEPT * _N_PIXEL, stride).reshape(_KEPT, _N_PIXEL, stride)
    work = _aligned_zeros(_N_WORK, stride + 2 * _PAD + 16)
    context = _aligned_zeros(scene.context.shape[1], stride)
    # What each column of WIDE channels keeps from sample to sample lies together.
    states, currents = _columns(n_columns, 2 * n_neurons), _columns(n_columns, n_neurons)
    offsets, hidden = (
        _columns(n_columns, len(readout.b_first)),
        _columns(2, len(readout.b_first) + len(readout.b_second)),
    )
    inputs = _aligned_zeros(_N_PIXEL + 2 * n_neurons + len(context), WIDE)
    first_bias, second_bias = _in_lanes(readout.b_first), _in_lanes(readout.b_second)
    result = np.empty((n_samples if read_out else 0, stride), np.float32)
    recorded, n_recorded = np.empty((len(picked), _N_PIXEL + 2 * n_neurons), np.float32), 0
    for row in range(1 - _KEPT, n_samples):
        newest = row + _KEPT - 1
        _pixel_features(scene, min(newest, n_samples - 1), work, features[newest % _KEPT])
        if row < 0:
            continue
        current, block = features[row % _KEPT], scene.grid.block[row]
        _step_reservoir(reservoir, _rows_heard(sources, row), weights, features, currents, states, inputs)
        while n_recorded < len(picked) and picked[n_recorded, 0] == row:
            channel = picked[n_recorded, 1]
            copy(current[:, channel], recorded[n_recorded])
            copy(states[channel // WIDE, :, channel % WIDE], recorded[n_recorded, _N_PIXEL:])
            n_recorded += 1
        if read_out:
            if row == scene.grid.edges[block]:
                _context_offsets(scene.context[block], readout, first_bias, context, inputs, offsets)
            _read_out(readout, second_bias, current, states, offsets, inputs, hidden, result[row])
    return result[:, :n_channels], recorded


@kernel(fastmath=KEEP_NAN)
def _columns(n_columns: int, n_rows: int) -> np.ndarray:
    return _aligned_zeros(n_columns * n_rows, WIDE).reshape(n_columns, n_rows, WIDE)


@kernel(fastmath=KEEP_NAN)
def _in_lanes(values: np.ndarray) -> np.ndarray:
    rows = _aligned_zeros(len(values), WIDE)
    for index in range(len(values)):
        _fill(rows[index], values[index])
    return rows


@kernel(fastmath=KEEP_NAN)
def _aligned_zeros(n_rows: int, stride: int) -> np.ndarray:
    """Return zeros that start on a cache line: a vector that straddles two takes twice as long to load."""
    store = np.zeros(n_rows * stride + 16, np.float32)
    first = -np.int64(store.ctypes.data) % 64 // 4
    return store[first : first + n_rows * stride].reshape(n_rows, stride)


@kernel(allocates=False, fastmath=KEEP_NAN)
def _pixel_features(scene: TileFeatures, row: int, work: np.ndarray, out: np.ndarray) -> None:
    """Write the `PIXEL_FEATURES` of one sample. The rows of `work` stay zero beyond the band."""
    n_channels = scene.transient.shape[2]
    _transient_features(scene, row, work[_WORK.x, _PAD:], work[_WORK.y, _PAD:], work[_WORK.power, _PAD:], out)
    _narrow_features(scene, row, out)
    padded, smaller = work[_WORK.padded], out[_FEATURE.narrow_neighbour_min]  # the second call's is kept
    _neighbours(out[_FEATURE.transient, :n_channels], padded, out[_FEATURE.transient_neighbour_max], smaller)
    _neighbours(out[_FEATURE.narrow, :n_channels], padded, out[_FEATURE.narrow_neighbour_max], smaller)
    for series in range(_WORK.power + 1):
        if series != _WORK.y or len(scene.transient) == 2:
            _sums_of_eight(work[series], 1, work[_WORK.x_8 + series, : n_channels + 2 * _PAD])
            _sums_of_eight(work[_WORK.x_8 + series], 8, work[_WORK.x_64 + series, :n_channels])
    _coherent_features(work, n_channels, out)
    _unshared_feature(scene, row, work, out[_FEATURE.transient_less_around])
    _power_features(work, n_channels, out)
    coherent, power = scene.rows[0, row], scene.rows[1, row]
    _fill(out[_FEATURE.row_coherent, :n_channels], coherent)
    _fill(out[_FEATURE.row_power, :n_channels], power)


@kernel(allocates=False, fastmath=KEEP_NAN)
def _transient_features(
    scene: TileFeatures,
    row: int,
    clipped_x: np.ndarray,
    clipped_y: np.ndarray,
    power: np.ndarray,
    out: np.ndarray,
) -> None:
    real, imaginary, scale = scene.transient[0, row], scene.transient[-1, row], scene.transient_scale
    second, sizes, signed = (
        np.float32(len(scene.transient) - 1),
        out[_FEATURE.transient],
        out[_FEATURE.transient_signed],
    )
    for lane in range(len(real)):
        x, y = _known(real[lane] * scale[lane]), _known(imaginary[lane] * scale[lane]) * second
        size = np.sqrt(x * x + y * y)
        sizes[lane], signed[lane] = _squash(size), _squash(x)
        clipped_x[lane], clipped_y[lane], power[lane] = _clipped(x, y, size, real[lane] * scale[lane])


@kernel(allocates=False, fastmath=KEEP_NAN)
def _narrow_features(scene: TileFeatures, row: int, out: np.ndarray) -> None:
    real, imaginary, scale = scene.transient[0, row], scene.transient[-1, row], scene.narrow_scale
    before, after, weight = scene.grid.before[row], scene.grid.after[row], scene.grid.weight[row]
    x_before, x_after = scene.steady[0, before], scene.steady[0, after]
    y_before, y_after = scene.steady[-1, before], scene.steady[-1, after]
    towards_x, towards_y = scene.standing[0, scene.grid.block[row]], scene.standing[-1, scene.grid.block[row]]
    second, sizes, along = (
        np.float32(len(scene.transient) - 1),
        out[_FEATURE.narrow],
        out[_FEATURE.narrow_along_steady],
    )
    for lane in range(len(real)):
        steady_x = _known(between(x_before[lane], x_after[lane], weight) * scale[lane])
        steady_y = _known(between(y_before[lane], y_after[lane], weight) * scale[lane]) * second
        x = _known(real[lane] * scale[lane] + steady_x)
        y = _known(imaginary[lane] * scale[lane] + steady_y) * second
        sizes[lane] = _squash(np.sqrt(x * x + y * y))
        along[lane] = _squash(_along(x, y, towards_x[lane], towards_y[lane] * second))


@kernel(allocates=False, fastmath=KEEP_NAN)
def _neighbours(values: np.ndarray, padded: np.ndarray, larger: np.ndarray, smaller: np.ndarray) -> None:
    copy(values, padded[1:])
    below, above = padded, padded[2:]
    for lane in range(len(values)):
        larger[lane] = below[lane] if below[lane] > above[lane] else above[lane]
        smaller[lane] = above[lane] if below[lane] > above[lane] else below[lane]


@kernel(allocates=False, fastmath=KEEP_NAN)
def _unshared_feature(scene: TileFeatures, row: int, work: np.ndarray, out: np.ndarray) -> None:
    real, imaginary, scale = scene.transient[0, row], scene.transient[-1, row], scene.transient_scale
    second, around_x, around_y = (
        np.float32(len(scene.transient) - 1),
        work[_WORK.around_x],
        work[_WORK.around_y],
    )
    for lane in range(len(real)):
        x = _known(real[lane] * scale[lane]) - around_x[lane] * np.float32(1 / 8)
        y = _known(imaginary[lane] * scale[lane]) * second - around_y[lane] * np.float32(1 / 8)
        out[lane] = _squash(np.sqrt(x * x + y * y))


@kernel(allocates=False, fastmath=KEEP_NAN)
def _coherent_features(work: np.ndarray, n_channels: int, out: np.ndarray) -> None:
    x, y = work[_WORK.x, _PAD:], work[_WORK.y, _PAD:]
    x_8, y_8, x_9th, y_9th = work[_WORK.x_8, _PAD - 4 :], work[_WORK.y_8, _PAD - 4 :], x[4:], y[4:]
    near, along, around_x, around_y = (
        out[_FEATURE.coherent_9],
        out[_FEATURE.along_coherent_9],
        work[_WORK.around_x],
        work[_WORK.around_y],
    )
    for lane in range(n_channels):
        around_x[lane] = x_8[lane] + x_9th[lane] - x[lane]
        around_y[lane] = y_8[lane] + y_9th[lane] - y[lane]
    for lane in range(n_channels):
        near[lane] = np.sqrt(around_x[lane] * around_x[lane] + around_y[lane] * around_y[lane]) * np.float32(
            1 / 4
        )
        along[lane] = _along(x[lane], y[lane], around_x[lane], around_y[lane])
    x_64, y_64, x_65th, y_65th, far = (
        work[_WORK.x_64],
        work[_WORK.y_64],
        x[_PAD:],
        y[_PAD:],
        out[_FEATURE.coherent_65],
    )
    for lane in range(n_channels):
        far_x, far_y = x_64[lane] + x_65th[lane], y_64[lane] + y_65th[lane]
        far[lane] = _squash(np.sqrt(far_x * far_x + far_y * far_y) * np.float32(1 / 8))


@kernel(allocates=False, fastmath=KEEP_NAN)
def _power_features(work: np.ndarray, n_channels: int, out: np.ndarray) -> None:
    below, above, power_64, power_65th = (
        work[_WORK.power_8, _PAD - 8 :],
        work[_WORK.power_8, _PAD + 1 :],
        work[_WORK.power_64],
        work[_WORK.power, 2 * _PAD :],
    )
    smaller, larger, far = out[_FEATURE.power_side_min], out[_FEATURE.power_side_max], out[_FEATURE.power_65]
    for lane in range(n_channels):
        left, right = _squash(below[lane] * np.float32(1 / 4)), _squash(above[lane] * np.float32(1 / 4))
        smaller[lane], larger[lane] = (left, right) if left < right else (right, left)
        far[lane] = _squash((power_64[lane] + power_65th[lane]) * np.float32(1 / 12))


@kernel(allocates=False, fastmath=KEEP_NAN)
def _sums_of_eight(values: np.ndarray, step: int, sums: np.ndarray) -> None:
    a, b, c, d = values, values[step:], values[2 * step :], values[3 * step :]
    e, f, g, h = values[4 * step :], values[5 * step :], values[6 * step :], values[7 * step :]
    for lane in range(len(sums)):
        sums[lane] = a[lane] + b[lane] + c[lane] + d[lane] + e[lane] + f[lane] + g[lane] + h[lane]


@kernel(allocates=False, fastmath=KEEP_NAN)
def _step_reservoir(
    reservoir: ReservoirWeights,
    sources: np.ndarray,
    weights: np.ndarray,
    features: np.ndarray,
    currents: np.ndarray,
    states: np.ndarray,
    last: np.ndarray,
) -> None:
    """Take a step of Rockpool's `LIFTorch`. `states` holds potentials, then spikes; `last` is scratch."""
    n_neurons, stride = currents.shape[1], features.shape[2]
    for column in range(len(states)):
        state, current = states[column], currents[column]
        for neuron in range(n_neurons):
            store(last, neuron * WIDE, load_wide(state, (n_neurons + neuron) * WIDE))
        for neuron in range(n_neurons):
            at, total = neuron * WIDE, load_wide(current, neuron * WIDE)
            for synapse in range(FAN_IN):
                heard = sources[neuron, synapse] * stride + column * WIDE
                total = total + weights[neuron, synapse] * load_wide(features, heard)
            for synapse in range(FAN_IN, 2 * FAN_IN):
                total = total + weights[neuron, synapse] * load_wide(last, sources[neuron, synapse] * WIDE)
            total = total * reservoir.beta[neuron]
            charged = load_wide(state, at) * reservoir.alpha[neuron] + total + reservoir.bias[neuron]
            fired = floor(max(charged, _ZERO))
            store(current, at, total)
            store(state, at, charged - fired)
            store(state, n_neurons * WIDE + at, fired)


@kernel(fastmath=KEEP_NAN)
def _rows_heard(sources: np.ndarray, row: int) -> np.ndarray:
    """Return `sources`, with each row of `w_in` replaced by the kept row that now holds its feature."""
    heard = sources.copy()
    for neuron in range(len(sources)):
        for synapse in range(FAN_IN):
            lead, feature = divmod(sources[neuron, synapse], _N_PIXEL)
            heard[neuron, synapse] = (row + LEADS[lead]) % _KEPT * _N_PIXEL + feature
    return heard


@kernel(allocates=False, fastmath=KEEP_NAN)
def _fill(values: np.ndarray, value: np.float32) -> None:
    for index in range(len(values)):
        values[index] = value


@kernel(allocates=False, fastmath=KEEP_NAN)
def _context_offsets(
    features: np.ndarray,
    readout: Readout,
    bias: np.ndarray,
    padded: np.ndarray,
    inputs: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Work out the first layer's share from the context, which holds for a whole block."""
    for index in range(len(features)):
        copy(features[index], padded[index])
    for column in range(len(offsets)):
        _gather(padded, column, inputs)
        _layer(readout.w_context, inputs, bias, -np.inf, offsets[column])


@kernel(allocates=False, fastmath=KEEP_NAN)
def _read_out(
    readout: Readout,
    second_bias: np.ndarray,
    features: np.ndarray,
    states: np.ndarray,
    offsets: np.ndarray,
    inputs: np.ndarray,
    hidden: np.ndarray,
    out: np.ndarray,
) -> None:
    for column in range(len(states)):
        _gather(features, column, inputs)
        _gather(states[column], 0, inputs[_N_PIXEL:])
        _layer(readout.w_pixel, inputs, offsets[column], 0.0, hidden[0])
        _layer(readout.w_second, hidden[0], second_bias, 0.0, hidden[1])
        total = readout.b_out[0] + readout.w_out[0] * load_wide(hidden[1], 0)
        for unit in range(1, len(readout.w_out)):
            total = total + readout.w_out[unit] * load_wide(hidden[1], unit * WIDE)
        store(out, column * WIDE, total)


@kernel(allocates=False, fastmath=KEEP_NAN)
def _gather(rows: np.ndarray, column: int, out: np.ndarray) -> None:
    for index in range(len(rows)):
        store(out, index * WIDE, load_wide(rows, index * rows.shape[1] + column * WIDE))


@kernel(allocates=False, fastmath=KEEP_NAN)
def _layer(weights: np.ndarray, inputs: np.ndarray, bias: np.ndarray, least: float, out: np.ndarray) -> None:
    """Set `out = max(bias + weights @ inputs, least)` for a column, with four units' sums in registers."""
    for unit in range(0, len(weights), 4):
        at = unit * WIDE
        a, b = load_wide(bias, at), load_wide(bias, at + WIDE)
        c, d = load_wide(bias, at + 2 * WIDE), load_wide(bias, at + 3 * WIDE)
        w_a, w_b, w_c, w_d = weights[unit], weights[unit + 1], weights[unit + 2], weights[unit + 3]
        for index in range(weights.shape[1]):
            x = load_wide(inputs, index * WIDE)
            a, b, c, d = a + w_a[index] * x, b + w_b[index] * x, c + w_c[index] * x, d + w_d[index] * x
        store(out, at, max(a, least))
        store(out, at + WIDE, max(b, least))
        store(out, at + 2 * WIDE, max(c, least))
        store(out, at + 3 * WIDE, max(d, least))


@kernel(allocates=False, fastmath=KEEP_NAN)
def _squash_all(values: np.ndarray) -> None:
    for index in range(len(values)):
        values[index] = _squash(_known(values[index]))


@kernel(allocates=False, fastmath=KEEP_NAN)
def _known(value: np.float32) -> np.float32:
    value = _HUGE if value > _HUGE else value
    value = -_HUGE if value < -_HUGE else value
    return value if value == value else _ZERO


@kernel(allocates=False, fastmath=KEEP_NAN)
def _squash(value: np.float32) -> np.float32:
    return value * _SQUASH / (_SQUASH + abs(value))


@kernel(allocates=False, fastmath=KEEP_NAN)
def _clipped(x: np.float32, y: np.float32, size: np.float32, raw: np.float32) -> tuple:
    """Return a residual cut to `CLIP_SIGMA`, and its power beyond the noise's; 0 where `raw` is NaN."""
    kept = size if size < _CLIP else _CLIP
    share = kept / (size + _TINY)
    return x * share, y * share, kept * kept - _ONE if raw == raw else _ZERO


@kernel(allocates=False, fastmath=KEEP_NAN)
def _along(x: np.float32, y: np.float32, towards_x: np.float32, towards_y: np.float32) -> np.float32:
    return (x * towards_x + y * towards_y) / (np.sqrt(towards_x * towards_x + towards_y * towards_y) + _VAGUE)
