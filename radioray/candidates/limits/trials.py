"""What a worker does for `inject`: searches the sweep's own tiles with tones in them, and judges the hits."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from radioray import models
from radioray.candidates.bands import split_into_bands
from radioray.candidates.events import EVENTS, judge_band
from radioray.candidates.grouping import Scan
from radioray.candidates.limits.completeness import recovery
from radioray.candidates.limits.plan import Trial, on_span
from radioray.candidates.scan_hits import ScanHits
from radioray.detection.layout import bandpass_reach
from radioray.detection.noise.normalize import Normalized, normalize
from radioray.errors import InputError
from radioray.formats.reader import Observation, open_observation
from radioray.geometry import Geometry
from radioray.settings import SearchSettings
from radioray.storage import stores
from radioray.sweeping.loaded_models import one_thread
from radioray.synthesis.injection import Injection, Population, injected
from radioray.tiling import Tile, Tiling, Window

# The next trial is most often in the same tiles, of which so many pixels are kept.
KEPT_PIXELS, USUAL_TILE_CHANNELS = 2**25, 2**16


@dataclass(frozen=True)
class TrialSettings:
    """What every trial has in common. `job_id` keeps a worker from using another job's detector."""

    settings: SearchSettings
    model: models.ChosenModel = field(compare=False)
    population: Population
    seed: int
    device: str = "cpu"
    job_id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class Outcome:
    """A trial's rows of `injections`, or why it has none."""

    trial: Trial
    rows: list[dict[str, Any]]
    error: str = ""


Untouched = Callable[[str, Geometry, Tile], tuple[np.ndarray, Normalized, pa.Table]]


def run_trials(shared: TrialSettings, urls: dict[str, str], trials: list[Trial]) -> list[Outcome]:
    """Run some trials. `urls` gives the URL, with its credentials, of any scan whose name is not that."""
    with one_thread():
        detector = _detector(shared)
        assert detector
        n_samples = trials[0].cadence.first_on.geometry.n_samples
        n_tiles = max(KEPT_PIXELS // (n_samples * max(len(trials[0].channels), USUAL_TILE_CHANNELS)), 1)
        untouched = lru_cache(maxsize=n_tiles)(partial(_untouched, detector, urls))
        return [_outcome(shared, detector, untouched, urls, trial) for trial in trials]


@lru_cache(maxsize=1)
def _detector(shared: TrialSettings) -> models.Detector | None:
    """Build the detector, once for all of a worker's tasks."""
    return models.build_detector(shared.settings, shared.model, shared.device)


def _untouched(
    detector: models.Detector, urls: dict[str, str], name: str, geometry: Geometry, tile: Tile
) -> tuple[np.ndarray, Normalized, pa.Table]:
    """Return a tile's pixels, their noise, and what the detector finds in them as they are."""

    def read() -> np.ndarray:
        with open_observation(urls.get(name, name)) as observation:
            return observation.read(tile.read)

    pixels = stores.with_retries(read, name)
    return pixels, normalize(pixels, bandpass_reach(geometry)), detector.search(pixels, tile, geometry)[0]


def _outcome(
    shared: TrialSettings, detector: models.Detector, untouched: Untouched, urls: dict[str, str], trial: Trial
) -> Outcome:
    cadence, first = trial.cadence, trial.cadence.first_on
    rng = np.random.default_rng([shared.seed, trial.number])
    tones = shared.population.draw(first.geometry, on_span(cadence), trial.channels, trial.n_tones, rng)
    in_scans = {
        scan: [tone.seen_in(scan.geometry, first.geometry) for tone in tones] for scan in cadence.scans
    }
    lit = {
        scan.observation: in_scans[scan]
        for scan, is_on in zip(cadence.scans, cadence.is_on, strict=True)
        if is_on
    }
    try:
        hits = {
            scan: _hits(detector, untouched, scan, in_scans[scan], scan.observation in lit)
            for scan in cadence.scans
        }
        earlier_hits = _hits(detector, untouched, first, tones, is_lit=False)
        events = _events(trial, hits, partial(_opened_with_tones, urls, lit)) if len(hits) > 1 else None
    except stores.StoreError:
        raise
    except InputError as error:
        return Outcome(trial, [], str(error))
    shared_columns = {"observation": first.observation, "n_scans": len(hits)}
    rows = recovery(tones, hits[first], earlier_hits, events, first.geometry)
    return Outcome(trial, [shared_columns | row for row in rows])


def _hits(
    detector: models.Detector, untouched: Untouched, scan: Scan, tones: list[Injection], is_lit: bool
) -> pa.Table:
    """Search the tiles of a scan that the tones pass through: with them if `is_lit`, else as they are."""
    geometry, tiling, findings = scan.geometry, detector.tiling(scan.geometry), []
    assert tiling
    for tile in _tiles_of(tones, tiling, geometry):
        pixels, noise, found = untouched(scan.observation, geometry, tile)
        if is_lit:
            changed = injected(pixels, noise.sigma, noise.usable, tile.read, geometry, tones)
            found = detector.search(changed, tile, geometry)[0]
        findings.append(found)
    return detector.finish(pa.concat_tables(findings), geometry)


def _events(trial: Trial, hits: dict[Scan, pa.Table], open_scan: Callable[..., Any]) -> pa.Table:
    """Judge the hits as `cadence` does."""
    scans = [ScanHits.of(scan, found, trial.cadence) for scan, found in hits.items()]
    bands = split_into_bands(0, trial.cadence, scans, None)
    judged = (
        stores.with_retries(partial(judge_band, band, open_scan), scans[0].scan.observation) for band in bands
    )
    return pa.concat_tables([EVENTS.empty_table(), *judged])


@dataclass(frozen=True)
class _WithTones:
    """An open scan, whose pixels come with the tones in them."""

    observation: Observation
    tones: list[Injection]

    @property
    def products(self) -> Any:
        return self.observation.products

    def read(self, window: Window) -> np.ndarray:
        pixels, geometry = self.observation.read(window), self.observation.geometry()
        noise = normalize(pixels, bandpass_reach(geometry))
        return injected(pixels, noise.sigma, noise.usable, window, geometry, self.tones)


@contextmanager
def _opened_with_tones(
    urls: dict[str, str], lit: dict[str, list[Injection]], name: str, geometry: Geometry
) -> Iterator[Observation | _WithTones]:
    with open_observation(urls.get(name, name)) as observation:
        yield _WithTones(observation, lit[name]) if name in lit else observation


def _tiles_of(tones: list[Injection], tiling: Tiling, geometry: Geometry) -> Iterator[Tile]:
    """Yield the tiles that own a tone: in each span of time, those that hold its middle."""
    for start in range(0, geometry.n_samples, tiling.samples):
        middle = np.array((start + min(start + tiling.samples, geometry.n_samples) - 1) / 2)
        channels = np.clip(
            [each.tone.channels(geometry, middle) for each in tones], 0, geometry.n_channels - 1
        )
        for first in np.unique(channels // tiling.channels).astype(int) * tiling.channels:
            yield from tiling.tiles(geometry, Window(start, start + 1, int(first), int(first) + 1))
