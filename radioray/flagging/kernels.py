"""The compact flagger on a CPU. Every inner loop runs across channels, so that it vectorises.

`twin` says the same in plain torch, and is the place to start reading.
"""

import numpy as np

from radioray.flagging.features import CLIP_SIGMA, PIXEL_FEATURES, SQUASH_SIGMA, Grid, Scene
from radioray.flagging.network import FAN_IN, Readout, Reservoir
from radioray.flagging.robust import block_middle, copy, inner_kernel, kernel, running_middle

__all__ = ["block_middle", "running_middle"]

xp = np

_N_PIXEL = len(PIXEL_FEATURES)
_LANES = 256  # channels whose readout inputs fit the first-level cache
_PAD = 32  # channels to each side of the widest mean
_ZERO, _ONE = np.float32(0), np.float32(1)
_TINY, _HUGE = np.float32(1e-12), np.float32(1e9)
_CLIP, _SQUASH = np.float32(CLIP_SIGMA), np.float32(SQUASH_SIGMA)
_NOTHING_PICKED = np.empty((0, 2), np.int64)


def on_device(array: np.ndarray, device: str) -> np.ndarray:
    return array


def on_host(array: np.ndarray) -> np.ndarray:
    return array


def squashed(features: list) -> np.ndarray:
    """[block, feature, channel] from features that broadcast to the first one's shape; NaN becomes 0."""
    n_blocks, n_channels = features[0].shape
    stacked = np.empty((n_blocks, len(features), n_channels), np.float32)
    for index, feature in enumerate(features):
        stacked[:, index] = feature
    _squash_all(stacked.reshape(-1))
    return stacked


def logits(scene: Scene, reservoir: Reservoir, readout: Readout) -> np.ndarray:
    """float32[time, channel]."""
    return _run(scene, reservoir, *_synapses(reservoir), readout, _NOTHING_PICKED, True)[0]


def readout_inputs(scene: Scene, reservoir: Reservoir, picked: np.ndarray) -> np.ndarray:
    """[pixel, input] where the mask `picked` is true: pixel features, potentials, spikes and context."""
    pixels = np.ascontiguousarray(np.argwhere(picked))
    unused = Readout(*(np.empty((0,) * rank, np.float32) for rank in (2, 2, 1, 2, 1, 1, 1)))
    inputs = _run(scene, reservoir, *_synapses(reservoir), unused, pixels, False)[1]
    return np.hstack([inputs, scene.context[scene.grid.block[pixels[:, 0]], :, pixels[:, 1]]])


def _synapses(reservoir: Reservoir) -> tuple[np.ndarray, np.ndarray]:
    """For each neuron, which of the readout's inputs feed it, and with what weights."""
    features = np.argsort(reservoir.w_in == 0, axis=0, kind="stable")[:FAN_IN]
    neurons = np.argsort(reservoir.w_rec == 0, axis=0, kind="stable")[:FAN_IN]
    each = np.arange(len(reservoir.bias))
    weights = np.vstack([reservoir.w_in[features, each], reservoir.w_rec[neurons, each]])
    return np.vstack([features, _N_PIXEL + len(each) + neurons]).T.copy(), weights.T.copy()


@kernel
def less_background(planes: np.ndarray, level: np.ndarray, grid: Grid) -> np.ndarray:
    residuals = np.empty_like(planes)
    for plane in range(len(planes)):
        for row in range(planes.shape[1]):
            pixels, residual = planes[plane, row], residuals[plane, row]
            before, after = level[plane, grid.before[row]], level[plane, grid.after[row]]
            weight = grid.weight[row]
            for lane in range(len(pixels)):
                residual[lane] = pixels[lane] - _between(before[lane], after[lane], weight)
    return residuals


@kernel
def row_means(transient: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """[plane + 1, time]: each sample's mean clipped residual in each plane, and then its mean excess power."""
    n_planes, n_samples, n_channels = transient.shape
    means = np.zeros((n_planes + 1, n_samples), np.float32)
    for row in range(n_samples):
        real, imaginary = transient[0, row], transient[-1, row]
        second = np.float32(n_planes - 1)
        real_sum = imaginary_sum = power_sum = _ZERO
        for lane in range(n_channels):
            x, y = _known(real[lane] * scale[lane]), _known(imaginary[lane] * scale[lane]) * second
            x, y, power = _clipped(x, y, np.sqrt(x * x + y * y))
            real_sum, imaginary_sum, power_sum = real_sum + x, imaginary_sum + y, power_sum + power
        means[n_planes - 1, row] = imaginary_sum / n_channels
        means[0, row], means[n_planes, row] = real_sum / n_channels, power_sum / n_channels
    return means


@kernel
def _run(
    scene: Scene,
    reservoir: Reservoir,
    sources: np.ndarray,
    weights: np.ndarray,
    readout: Readout,
    picked: np.ndarray,
    read_out: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The logits if `read_out`, and the readout's inputs at the (sample, channel) pairs `picked`, in order."""
    _, n_samples, n_channels = scene.transient.shape
    n_neurons, n_hidden = len(reservoir.bias), len(readout.b_first)
    width = (n_channels + 15) // 16 * 16
    stride = width | 16  # rows a multiple of 4 KiB apart would evict each other
    # Samples use the two halves in turn: `other` has the next sample's features and the last one's state.
    inputs = np.zeros((2, _N_PIXEL + 2 * n_neurons, stride), np.float32)
    currents = np.zeros((n_neurons, stride), np.float32)
    work = np.zeros((12, stride + 2 * _PAD + 16), np.float32)
    context = np.zeros((scene.context.shape[1], stride), np.float32)
    offsets = np.zeros((n_hidden, stride), np.float32)
    hidden = np.zeros((n_hidden + len(readout.b_second), _LANES), np.float32)
    result = np.empty((n_samples if read_out else 0, n_channels), np.float32)
    recorded, n_recorded = np.empty((len(picked), inputs.shape[1]), np.float32), 0
    _pixel_features(scene, 0, work, inputs[0])
    for row in range(n_samples):
        current, other = inputs[row % 2], inputs[1 - row % 2]
        _pixel_features(scene, min(row + 1, n_samples - 1), work, other)
        copy(other[0], current[_N_PIXEL - 2])
        copy(other[2], current[_N_PIXEL - 1])
        _step_reservoir(reservoir, sources, weights, currents, other, current, width)
        while n_recorded < len(picked) and picked[n_recorded, 0] == row:
            for index in range(len(current)):
                recorded[n_recorded, index] = current[index, picked[n_recorded, 1]]
            n_recorded += 1
        if read_out:
            if row == scene.grid.edges[scene.grid.block[row]]:
                _context_offsets(scene.context[scene.grid.block[row]], readout, context, offsets)
            for first in range(0, n_channels, _LANES):
                _read_out(
                    readout, current, offsets, first, min(_LANES, width - first), hidden, result[row, first:]
                )
    return result, recorded


@inner_kernel
def _pixel_features(scene: Scene, row: int, work: np.ndarray, out: np.ndarray) -> None:
    """All but the last two `PIXEL_FEATURES` of one sample. The rows of `work` stay zero beyond the band."""
    n_channels = scene.transient.shape[2]
    _transient_features(scene, row, work[0, _PAD:], work[1, _PAD:], work[2, _PAD:], out)
    _narrow_features(scene, row, out)
    copy(out[2, :n_channels], work[3, 1:])
    below, above, larger, smaller = work[3], work[3, 2:], out[4], out[5]
    for lane in range(n_channels):
        larger[lane] = below[lane] if below[lane] > above[lane] else above[lane]
        smaller[lane] = above[lane] if below[lane] > above[lane] else below[lane]
    for series in range(3):
        if series != 1 or len(scene.transient) == 2:
            _sums_of_eight(work[series], 1, work[4 + series, : n_channels + 2 * _PAD])
            _sums_of_eight(work[4 + series], 8, work[7 + series, :n_channels])
    _coherent_features(work, n_channels, out)
    _power_features(work, n_channels, out)
    _fill(out[12, :n_channels], scene.rows[0, row])
    _fill(out[13, :n_channels], scene.rows[1, row])


@inner_kernel
def _transient_features(
    scene: Scene, row: int, clipped_x: np.ndarray, clipped_y: np.ndarray, power: np.ndarray, out: np.ndarray
) -> None:
    real, imaginary, scale = scene.transient[0, row], scene.transient[-1, row], scene.transient_scale
    second, sizes, signed = np.float32(len(scene.transient) - 1), out[0], out[1]
    for lane in range(len(real)):
        x, y = _known(real[lane] * scale[lane]), _known(imaginary[lane] * scale[lane]) * second
        size = np.sqrt(x * x + y * y)
        sizes[lane], signed[lane] = _squash(size), _squash(x)
        clipped_x[lane], clipped_y[lane], power[lane] = _clipped(x, y, size)


@inner_kernel
def _narrow_features(scene: Scene, row: int, out: np.ndarray) -> None:
    real, imaginary, scale = scene.transient[0, row], scene.transient[-1, row], scene.narrow_scale
    before, after, weight = scene.grid.before[row], scene.grid.after[row], scene.grid.weight[row]
    x_before, x_after = scene.steady[0, before], scene.steady[0, after]
    y_before, y_after = scene.steady[-1, before], scene.steady[-1, after]
    second, sizes, along = np.float32(len(scene.transient) - 1), out[2], out[3]
    for lane in range(len(real)):
        steady_x = _known(_between(x_before[lane], x_after[lane], weight) * scale[lane])
        steady_y = _known(_between(y_before[lane], y_after[lane], weight) * scale[lane]) * second
        x = _known(real[lane] * scale[lane] + steady_x)
        y = _known(imaginary[lane] * scale[lane] + steady_y) * second
        sizes[lane] = _squash(np.sqrt(x * x + y * y))
        along[lane] = _squash(_along(x, y, steady_x, steady_y))


@inner_kernel
def _coherent_features(work: np.ndarray, n_channels: int, out: np.ndarray) -> None:
    x, y = work[0, _PAD:], work[1, _PAD:]
    x_8, y_8, x_9th, y_9th = work[4, _PAD - 4 :], work[5, _PAD - 4 :], x[4:], y[4:]
    near, along = out[6], out[7]
    for lane in range(n_channels):
        around_x, around_y = x_8[lane] + x_9th[lane] - x[lane], y_8[lane] + y_9th[lane] - y[lane]
        near[lane] = np.sqrt(around_x * around_x + around_y * around_y) * np.float32(1 / 4)
        along[lane] = _along(x[lane], y[lane], around_x, around_y)
    x_64, y_64, x_65th, y_65th, far = work[7], work[8], x[_PAD:], y[_PAD:], out[8]
    for lane in range(n_channels):
        around_x, around_y = x_64[lane] + x_65th[lane], y_64[lane] + y_65th[lane]
        far[lane] = _squash(np.sqrt(around_x * around_x + around_y * around_y) * np.float32(1 / 8))


@inner_kernel
def _power_features(work: np.ndarray, n_channels: int, out: np.ndarray) -> None:
    below, above, power_64, power_65th = (
        work[6, _PAD - 8 :],
        work[6, _PAD + 1 :],
        work[9],
        work[2, 2 * _PAD :],
    )
    smaller, larger, far = out[9], out[10], out[11]
    for lane in range(n_channels):
        left, right = _squash(below[lane] * np.float32(1 / 4)), _squash(above[lane] * np.float32(1 / 4))
        smaller[lane], larger[lane] = (left, right) if left < right else (right, left)
        far[lane] = _squash((power_64[lane] + power_65th[lane]) * np.float32(1 / 12))


@inner_kernel
def _sums_of_eight(values: np.ndarray, step: int, sums: np.ndarray) -> None:
    a, b, c, d = values, values[step:], values[2 * step :], values[3 * step :]
    e, f, g, h = values[4 * step :], values[5 * step :], values[6 * step :], values[7 * step :]
    for lane in range(len(sums)):
        sums[lane] = a[lane] + b[lane] + c[lane] + d[lane] + e[lane] + f[lane] + g[lane] + h[lane]


@inner_kernel
def _step_reservoir(
    reservoir: Reservoir,
    sources: np.ndarray,
    weights: np.ndarray,
    currents: np.ndarray,
    last: np.ndarray,
    now: np.ndarray,
    width: int,
) -> None:
    """One step of Rockpool's `LIFTorch`, with features from `now` and the state from `last`."""
    n_neurons = len(currents)
    for neuron in range(n_neurons):
        a, b = now[sources[neuron, 0]], now[sources[neuron, 1]]
        c, d = last[sources[neuron, 2]], last[sources[neuron, 3]]
        w_a, w_b, w_c, w_d = weights[neuron, 0], weights[neuron, 1], weights[neuron, 2], weights[neuron, 3]
        alpha, beta, bias = reservoir.alpha[neuron], reservoir.beta[neuron], reservoir.bias[neuron]
        current, old = currents[neuron], last[_N_PIXEL + neuron]
        potential, spikes = now[_N_PIXEL + neuron], now[_N_PIXEL + n_neurons + neuron]
        for lane in range(width):
            current[lane] = (
                current[lane] + w_a * a[lane] + w_b * b[lane] + w_c * c[lane] + w_d * d[lane]
            ) * beta
        for lane in range(width):
            charged = old[lane] * alpha + current[lane] + bias
            fired = np.floor(charged) if charged >= _ONE else _ZERO
            potential[lane], spikes[lane] = charged - fired, fired


@inner_kernel
def _fill(values: np.ndarray, value: np.float32) -> None:
    for index in range(len(values)):
        values[index] = value


@inner_kernel
def _context_offsets(features: np.ndarray, readout: Readout, padded: np.ndarray, offsets: np.ndarray) -> None:
    """The first layer's share from the context, which holds for a whole block."""
    for index in range(len(features)):
        copy(features[index], padded[index])
    for unit in range(len(offsets)):
        _fill(offsets[unit], readout.b_first[unit])
    _add_product(readout.w_context, padded, 0, padded.shape[1], offsets)


@inner_kernel
def _read_out(
    readout: Readout,
    inputs: np.ndarray,
    offsets: np.ndarray,
    first: int,
    n_lanes: int,
    hidden: np.ndarray,
    out: np.ndarray,
) -> None:
    first_layer, second_layer = hidden[: len(offsets)], hidden[len(offsets) :]
    for unit in range(len(first_layer)):
        copy(offsets[unit, first : first + n_lanes], first_layer[unit])
    _add_product(readout.w_pixel, inputs, first, n_lanes, first_layer)
    for unit in range(len(first_layer)):
        layer = first_layer[unit]
        for lane in range(n_lanes):
            layer[lane] = layer[lane] if layer[lane] > _ZERO else _ZERO
    for unit in range(len(second_layer)):
        _fill(second_layer[unit, :n_lanes], readout.b_second[unit])
    _add_product(readout.w_second, first_layer, 0, n_lanes, second_layer)
    out = out[:n_lanes]
    _fill(out, readout.b_out[0])
    for unit in range(len(second_layer)):
        layer, weight = second_layer[unit], readout.w_out[unit]
        for lane in range(len(out)):
            out[lane] += weight * (layer[lane] if layer[lane] > _ZERO else _ZERO)


@inner_kernel
def _add_product(weights: np.ndarray, inputs: np.ndarray, first: int, n_lanes: int, out: np.ndarray) -> None:
    """`out += weights @ inputs[:, first:]`, 2 rows by 8 at a time: twice as fast as BLAS at these sizes."""
    for unit in range(0, len(weights), 2):
        upper, lower = out[unit], out[unit + 1]
        for start in range(0, weights.shape[1], 8):
            upper_weights, lower_weights = _eight(weights[unit, start:]), _eight(weights[unit + 1, start:])
            rows = inputs[start:]
            for lane in range(n_lanes):
                upper_sum, lower_sum = upper[lane], lower[lane]
                for row in range(8):
                    value = rows[row, np.uint64(first + lane)]
                    upper_sum += upper_weights[row] * value
                    lower_sum += lower_weights[row] * value
                upper[lane], lower[lane] = upper_sum, lower_sum


@inner_kernel
def _eight(values: np.ndarray) -> tuple:
    return values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7]


@inner_kernel
def _squash_all(values: np.ndarray) -> None:
    for index in range(len(values)):
        values[index] = _squash(_known(values[index]))


@inner_kernel
def _between(before: np.float32, after: np.float32, weight: np.float32) -> np.float32:
    """Interpolate; where one end is missing, take the other."""
    before, after = before if before == before else after, after if after == after else before
    return before + weight * (after - before)


@inner_kernel
def _known(value: np.float32) -> np.float32:
    value = _HUGE if value > _HUGE else value
    value = -_HUGE if value < -_HUGE else value
    return value if value == value else _ZERO


@inner_kernel
def _squash(value: np.float32) -> np.float32:
    return value * _SQUASH / (_SQUASH + abs(value))


@inner_kernel
def _clipped(x: np.float32, y: np.float32, size: np.float32) -> tuple:
    """A residual cut to `CLIP_SIGMA`, and its power beyond the noise's; 0 for a missing pixel."""
    kept = size if size < _CLIP else _CLIP
    share = kept / (size + _TINY)
    return x * share, y * share, kept * kept - _ONE if size > _ZERO else _ZERO


@inner_kernel
def _along(x: np.float32, y: np.float32, towards_x: np.float32, towards_y: np.float32) -> np.float32:
    return (x * towards_x + y * towards_y) / (np.sqrt(towards_x * towards_x + towards_y * towards_y) + _TINY)
