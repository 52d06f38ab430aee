"""Search the sweep's own tiles with and without tones in them: a worker's part of `inject`."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from radioray import models
from radioray.candidates.completeness import recovery
from radioray.detection.layout import bandpass_reach
from radioray.detection.noise.normalize import Normalized, normalize
from radioray.errors import InputError
from radioray.formats.reader import open_observation
from radioray.geometry import Geometry
from radioray.settings import SearchSettings
from radioray.storage import stores
from radioray.storage.credentials import public_name
from radioray.sweeping.loaded_models import one_thread
from radioray.synthesis.injection import Injection, Population, injected
from radioray.tiling import Tile, Tiling, Window


@dataclass(frozen=True)
class TrialSettings:
    """What every trial has in common. `job_id` keeps a worker from using another job's detector."""

    settings: SearchSettings
    model: models.ChosenModel = field(compare=False)
    population: Population = field(compare=False)
    seed: int
    device: str
    job_id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class Trial:
    """So many tones injected at once among these channels. They depend only on the seed and `number`."""

    number: int
    url: str
    geometry: Geometry
    channels: range
    n_tones: int

    @property
    def n_pixels(self) -> int:
        return self.geometry.n_samples * len(self.channels)


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    rows: list[dict[str, Any]]
    error: str = ""


Untouched = Callable[[str, Geometry, Tile], tuple[np.ndarray, Normalized, pa.Table]]


def run_trials(trial_settings: TrialSettings, trials: list[Trial]) -> list[Outcome]:
    with one_thread():
        detector = _detector(trial_settings)
        assert detector
        untouched = lru_cache(maxsize=1)(partial(_untouched, detector))
        return [_outcome(trial_settings, detector, untouched, trial) for trial in trials]


@lru_cache(maxsize=1)
def _detector(trial_settings: TrialSettings) -> models.Detector | None:
    """Build the detector, once for all of a worker's tasks."""
    return models.build_detector(trial_settings.settings, trial_settings.model, trial_settings.device)


def _untouched(
    detector: models.Detector, url: str, geometry: Geometry, tile: Tile
) -> tuple[np.ndarray, Normalized, pa.Table]:
    """Return a tile's pixels, their noise, and what the detector finds in them as they are."""

    def read() -> np.ndarray:
        with open_observation(url) as observation:
            return observation.read(tile.read)

    pixels = stores.with_retries(read, url)
    return pixels, normalize(pixels, bandpass_reach(geometry)), detector.search(pixels, tile, geometry)[0]


def _outcome(
    trial_settings: TrialSettings, detector: models.Detector, untouched: Untouched, trial: Trial
) -> Outcome:
    geometry, rng = trial.geometry, np.random.default_rng([trial_settings.seed, trial.number])
    tones, tiling = (
        trial_settings.population.draw(geometry, trial.channels, trial.n_tones, rng),
        detector.tiling(geometry),
    )
    assert tiling
    before, after = [], []
    try:
        for tile in _tiles_of(tones, tiling, geometry):
            pixels, noise, findings = untouched(trial.url, geometry, tile)
            changed = injected(pixels, noise.sigma, noise.usable, tile.read, geometry, tones)
            before.append(findings)
            after.append(detector.search(changed, tile, geometry)[0])
    except stores.StoreError:
        raise
    except InputError as error:
        return Outcome(trial, [], str(error))
    hits, earlier_hits = (detector.finish(pa.concat_tables(found), geometry) for found in (after, before))
    name = {"observation": public_name(trial.url)}
    return Outcome(trial, [name | row for row in recovery(tones, hits, earlier_hits, geometry)])


def _tiles_of(tones: list[Injection], tiling: Tiling, geometry: Geometry) -> Iterator[Tile]:
    """Yield the tiles that own a tone: in each span of time, those that hold its middle."""
    for start in range(0, geometry.n_samples, tiling.samples):
        middle = np.array((start + min(start + tiling.samples, geometry.n_samples) - 1) / 2)
        channels = np.clip(
            [each.tone.channels(geometry, middle) for each in tones], 0, geometry.n_channels - 1
        )
        for first in np.unique(channels // tiling.channels).astype(int) * tiling.channels:
            yield from tiling.tiles(geometry, Window(start, start + 1, int(first), int(first) + 1))
