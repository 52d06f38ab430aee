"""Training the readouts. The reservoir is fixed, so its states are taken once, at a sample of the pixels."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from radioray.flagging.compact import kernels
from radioray.flagging.compact.network import MODES, Mode
from radioray.flagging.compact.preparation import prepare
from radioray.flagging.compact.records import (
    CONTEXT_FEATURES,
    PIXEL_FEATURES,
    Readout,
    ReservoirWeights,
    TileFeatures,
)
from radioray.flagging.compact.settings import ReadoutSettings
from radioray.flagging.compact.twin import read_out

# Nearly all pixels are plainly clean. Those that aren't are picked this much more often, and weigh less.
_INTEREST_OF_TRUTH = 30
_INTEREST_OF_DOUBT = 20
# A lone pixel of interference counts as this many, or the readout spends nothing on so rare a thing.
_LONE_PIXELS = 8
_DOUBTFUL_SIGMA = 2.7
_DOUBTFUL_CONTEXT = {
    "steady": 1.0,
    "significance": 2.3,
    "restless": 1.2,
    "wide": 3.0,
    "slow": 3.0,
    "patch": 2.7,
}

Batch = dict[Mode, torch.Tensor]  # rows of the readout's inputs, followed by the truth and a weight


@dataclass(frozen=True, eq=False)
class Example:
    """A tile and its true mask. About `n_picks` of its pixels are used, and together they weigh as much."""

    pixels: np.ndarray
    truth: np.ndarray
    n_picks: float
    is_pooled: bool = False


class Readouts(torch.nn.Module):
    """A `Readout` for each mode, whose state dictionary has the names of the stored model."""

    def __init__(self, initial: dict[Mode, Readout], settings: ReadoutSettings) -> None:
        super().__init__()
        is_read = _is_read(settings, (initial[MODES[0]].w_pixel.shape[1] - len(PIXEL_FEATURES)) // 2)
        self.register_buffer("is_read", torch.tensor(is_read), persistent=False)
        for mode, readout in initial.items():
            # Weights of inputs that aren't read start at zero, and stay there for want of a gradient.
            arrays = readout._replace(w_pixel=readout.w_pixel * is_read)._asdict()
            self.add_module(
                mode, torch.nn.ParameterDict({name: torch.tensor(arrays[name]) for name in arrays})
            )

    def forward(self, batch: Batch) -> torch.Tensor:
        """Return the logits of all modes' rows, one mode after another."""
        return torch.cat([self._logits(mode, rows) for mode, rows in batch.items()])

    def _logits(self, mode: Mode, rows: torch.Tensor) -> torch.Tensor:
        tensors: dict[str, Any] = dict(self.get_submodule(mode).named_parameters())
        readout = Readout(**tensors)
        readout = readout._replace(w_pixel=readout.w_pixel * self.get_buffer("is_read"))
        n_pixel = readout.w_pixel.shape[1]
        return read_out(readout, rows[:, :n_pixel], rows[:, n_pixel:-2])


def random_readouts(settings: ReadoutSettings, n_neurons: int, seed: int) -> dict[Mode, Readout]:
    """Draw the weights from which training starts."""
    rng, n_pixel = np.random.default_rng(seed), len(PIXEL_FEATURES) + 2 * n_neurons
    n_inputs = n_pixel + len(CONTEXT_FEATURES)

    def drawn(*shape: int, fan_in: int) -> np.ndarray:
        return (rng.uniform(-1, 1, shape) / fan_in**0.5).astype(np.float32)

    return {
        mode: Readout(
            w_pixel=drawn(settings.hidden, n_pixel, fan_in=n_inputs),
            w_context=drawn(settings.hidden, len(CONTEXT_FEATURES), fan_in=n_inputs),
            b_first=np.full(settings.hidden, 0.3, np.float32),
            w_second=drawn(settings.second, settings.hidden, fan_in=settings.hidden),
            b_second=np.full(settings.second, 0.3, np.float32),
            w_out=drawn(settings.second, fan_in=settings.second),
            b_out=np.array([-3], np.float32),
        )
        for mode in MODES
    }


def trained_readouts(weights: dict[str, np.ndarray]) -> dict[Mode, Readout]:
    """Group the tensors of a `Readouts` by mode."""
    return {mode: Readout(*(weights[f"{mode}.{name}"] for name in Readout._fields)) for mode in MODES}


def sample_pixels(examples: Iterable[Example], reservoir: ReservoirWeights, seed: int) -> Batch:
    """Pick pixels from all examples, in float16 to halve the memory. A mode with none has no rows."""
    rng = np.random.default_rng(seed)
    width = len(PIXEL_FEATURES) + 2 * len(reservoir.bias) + len(CONTEXT_FEATURES) + 2
    rows = {mode: [torch.empty((0, width), dtype=torch.float16)] for mode in MODES}
    for example in examples:
        (prepared,) = prepare(example.pixels[None], example.is_pooled, kernels)
        mode, scene = prepared.mode, prepared.scene.of_product(0)
        picked, weights = _pick(scene, example, rng)
        columns = [kernels.readout_inputs(scene, reservoir, picked), example.truth[picked], weights]
        rows[mode].append(torch.from_numpy(np.column_stack(columns)).half())
    return {mode: torch.cat(parts) for mode, parts in rows.items()}


def fewest_rows(samples: Batch, n_workers: int) -> int:
    """Return the fewest rows of any worker, so that all take equally many steps."""
    count = torch.tensor(sum(map(len, samples.values())), device=samples[MODES[0]].device)
    if n_workers > 1:
        torch.distributed.all_reduce(count, torch.distributed.ReduceOp.MIN)
    return int(count)


def draw_batches(samples: Batch, batch_size: int, n_steps: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Draw random batches, in which each mode has its share of the samples."""
    total = sum(len(rows) for rows in samples.values())
    for _ in range(n_steps):
        yield {
            mode: _drawn(rows, math.ceil(batch_size * len(rows) / total), rng)
            for mode, rows in samples.items()
        }


def _drawn(rows: torch.Tensor, count: int, rng: np.random.Generator) -> torch.Tensor:
    indices = torch.from_numpy(rng.integers(max(len(rows), 1), size=count))
    return rows.index_select(0, indices.to(rows.device)).float()


def loss(module: torch.nn.Module, batch: Batch) -> torch.Tensor:
    """Return a batch's weighted cross-entropy."""
    return _cross_entropy(module(batch), *_truth_and_weights(batch))


def validate(module: torch.nn.Module, samples: Batch, threshold: float) -> dict[str, float]:
    """Estimate the loss and F1 over all pixels of the examples, from their weighted sample."""
    batch = {mode: rows.float() for mode, rows in samples.items()}
    logits, (truth, weights) = module(batch), _truth_and_weights(batch)
    flagged = weights * (logits.sigmoid() > threshold)
    f1 = 2 * (flagged * truth).sum() / (flagged + weights * truth).sum().clamp(min=1e-9)
    return {"val_loss": float(_cross_entropy(logits, truth, weights)), "val_f1": float(f1)}


def _truth_and_weights(batch: Batch) -> tuple[torch.Tensor, ...]:
    return torch.cat([rows[:, -2:] for rows in batch.values()]).unbind(1)


def _cross_entropy(logits: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, truth, weights)


def _is_read(settings: ReadoutSettings, n_neurons: int) -> np.ndarray:
    return np.repeat(
        np.array([1, settings.membrane, settings.spikes], np.float32),
        [len(PIXEL_FEATURES), n_neurons, n_neurons],
    )


def _pick(scene: TileFeatures, example: Example, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw a mask of pixels, and for each one a weight that undoes its chance of being picked."""
    touching = _beside_truth(example.truth)
    interest = _INTEREST_OF_DOUBT * (touching | _stands_out(scene)).astype(np.float32) + 1
    interest[example.truth] = _INTEREST_OF_TRUTH
    known = ~np.isnan(scene.transient[0])
    interest *= known
    chances = interest * np.float32(example.n_picks / max(interest.sum(), 1))
    counts = np.where(example.truth & ~touching, np.float32(_LONE_PIXELS), np.float32(1))
    chances = np.minimum(chances * counts, 1)
    picked = rng.random(chances.shape, np.float32) < chances
    weights = example.n_picks / max(int(known.sum()), 1) * counts[picked] / chances[picked]
    return picked, weights.astype(np.float32)


def _stands_out(scene: TileFeatures) -> np.ndarray:
    context = [
        scene.context[:, CONTEXT_FEATURES.index(name)] > limit for name, limit in _DOUBTFUL_CONTEXT.items()
    ]
    doubtful = np.any(context, axis=0)[scene.grid.block] | (scene.rows > _DOUBTFUL_SIGMA).any(axis=0)[:, None]
    doubtful |= np.square(scene.transient * scene.transient_scale).sum(axis=0) > _DOUBTFUL_SIGMA**2
    return doubtful


def _beside_truth(truth: np.ndarray) -> np.ndarray:
    padded = np.pad(truth, 1)
    return padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
