"""The CNN paper's frames as a data set, and as each worker's batches."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from radioray.errors import InputError, UsageError
from radioray.formats.data_set import Arrays, read_part
from radioray.formats.reader import open_observation
from radioray.learning.job import Job
from radioray.learning.loop import Worker
from radioray.recipes.cnn_localization.recipe import Data, Regime
from radioray.recipes.data_sets import generate_parts
from radioray.synthesis import paper_frames
from radioray.synthesis.paper_frames import FrameSet, Split
from radioray.tiling import Tiling, Window

# 31 MB, and a whole number of each S/N level.
PART_FRAMES = 240
BRIGHT_DB = 10
# A whole coarse channel of the GBT, so that no compressed chunk is decoded twice.
READ_CHANNELS = 2**20

Batch = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Feed:
    """Training frames: from the parts at `urls`, or made as they are asked for where there are none."""

    data: Data
    frames: FrameSet
    urls: list[str]

    def training(self, regime: Regime, batch_size: int, worker: Worker, epoch: int) -> Iterator[Batch]:
        indices = np.arange(self.data.validation_frames, self.data.train_frames)
        if self.data.stream:
            indices += epoch * len(indices)
        shuffled = _shuffled_by_part(
            _in_regime(indices, regime), np.random.default_rng([self.data.seed, epoch])
        )
        return self._batches(shuffled, batch_size, worker)

    def validation(self, regime: Regime, batch_size: int, worker: Worker) -> Iterator[Batch]:
        return self._batches(_in_regime(np.arange(self.data.validation_frames), regime), batch_size, worker)

    def _batches(self, indices: np.ndarray, batch_size: int, worker: Worker) -> Iterator[Batch]:
        """Yield a worker's batches: one stretch of the indices, so that it reads few parts but its own."""
        share = np.array_split(np.resize(indices, max(len(indices), worker.count)), worker.count)[worker.rank]
        read = lru_cache(maxsize=2)(read_part)
        for batch in np.array_split(share, max(len(indices) // max(batch_size, worker.count), 1)):
            if self.urls:
                rows = [(read(self.urls[index // PART_FRAMES]), index % PART_FRAMES) for index in batch]
                arrays = {
                    name: np.stack([part[name][row] for part, row in rows]) for name in ("frame", "labels")
                }
            else:
                arrays = self.frames.make(batch)
            yield arrays["frame"], arrays["labels"]


def training_feed(job: Job, data: Data, signals: int) -> Feed:
    frames = FrameSet(signals, "train", data.seed, _noise_means(data.noise_from))
    return Feed(data, frames, [] if data.stream else frame_parts(job, data, signals, "train"))


def frame_parts(job: Job, data: Data, signals: int, split: Split) -> list[str]:
    frames = FrameSet(signals, split, data.seed, _noise_means(data.noise_from))
    n_frames = data.train_frames if split == "train" else data.test_frames
    noise = hashlib.sha256(frames.noise_means.tobytes()).hexdigest()
    settings = {
        "signals": signals,
        "split": split,
        "seed": data.seed,
        "frames": n_frames,
        "noise_means": noise,
    }
    name = f"{('one', 'two')[signals - 1]}-signal-{split}"
    return generate_parts(job, name, settings, -(-n_frames // PART_FRAMES), partial(_part, frames, n_frames))


def _part(frames: FrameSet, n_frames: int, index: int) -> Arrays:
    return frames.make(np.arange(index * PART_FRAMES, min((index + 1) * PART_FRAMES, n_frames)))


def _in_regime(indices: np.ndarray, regime: Regime) -> np.ndarray:
    return indices[paper_frames.level_db(indices) >= BRIGHT_DB] if regime == "bright" else indices


def _shuffled_by_part(indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle the parts, and the frames within each, so that a part is read once an epoch."""
    _, part = np.unique(indices // PART_FRAMES, return_inverse=True)
    return indices[np.lexsort((rng.random(len(indices)), rng.permutation(part.max() + 1)[part]))]


@lru_cache(maxsize=1)
def _noise_means(url: str | None) -> np.ndarray:
    if url is None:
        return paper_frames.gbt_noise_means()
    try:
        means = paper_frames.without_outliers(_observed_means(url))
    except InputError as error:
        raise UsageError(f"data.noise_from: {error}") from error
    if not means.size:
        raise UsageError(f"data.noise_from: {url} has no frame with a positive mean power")
    return means


def _observed_means(url: str) -> np.ndarray:
    """Measure the mean of each frame in the observation's first 32 samples."""
    with open_observation(url) as observation:
        if "" not in observation.products:
            raise InputError(f"{url} holds visibilities, not a filterbank")
        geometry = observation.products[""]
        tiles = Tiling(paper_frames.N_SAMPLES, READ_CHANNELS).tiles(
            geometry, Window(0, 1, 0, geometry.n_channels)
        )
        return np.concatenate([paper_frames.frame_means(observation.read(tile.owned)) for tile in tiles])
