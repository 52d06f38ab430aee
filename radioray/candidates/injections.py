"""`radioray inject`: adds tones to real observations, in memory, and counts how many the detector finds."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from radioray import __version__, models
from radioray.candidates.completeness import INJECTIONS, completeness
from radioray.candidates.injection_trials import Outcome, Trial, TrialSettings, run_trials
from radioray.candidates.plots import plot_completeness
from radioray.cluster import placement, session
from radioray.cluster.map import map_items
from radioray.errors import InputError
from radioray.formats.reader import find_observations, open_observation
from radioray.geometry import Geometry
from radioray.storage import stores
from radioray.storage.inputs import Name
from radioray.storage.output_folder import OutputFolder
from radioray.storage.parquet import parquet_bytes
from radioray.storage.stores import write_result
from radioray.sweeping.plan import COST_PER_S
from radioray.sweeping.settings import SweepSettings
from radioray.synthesis.injection import Population
from radioray.user_models.loading import UserModel

RECORD, FORMAT_VERSION = "inject.json", 1
# From well below the default threshold to well above it.
DEFAULT_SNR_RANGE = (4.0, 40.0)
# Tones come in clusters of this many, so that a large archive is sampled without all of it being searched.
CLUSTER_TONES = 8
TASK_PIXELS = 1 << 24
MOST_NAMED_ERRORS = 20


class InjectSettings(SweepSettings):
    """A sweep's settings, so that one file serves both. Flags remove no hit, so no flagger is run."""

    signals: int = Field(2000, ge=1, le=10**8)
    snr_low: float | None = Field(None, gt=0)
    snr_high: float | None = Field(None, gt=0)
    width: float = Field(0.0, ge=0, le=1e6, description="FWHM in Hz; 0 for an unresolved tone.")
    seed: int = Field(0, ge=0)

    @property
    def snr_range(self) -> tuple[float, float]:
        low, high = DEFAULT_SNR_RANGE
        usual_low = self.min_snr / 2 if self.min_snr else low
        first = self.snr_low or min(usual_low, (self.snr_high or math.inf) / 2)
        return first, self.snr_high or first * high / low

    @model_validator(mode="after")
    def _can_be_measured(self) -> "InjectSettings":
        if self.detector == "none":
            raise ValueError("there must be a detector to measure")
        if self.snr_range[0] > self.snr_range[1]:
            raise ValueError("snr_low must not exceed snr_high")
        return self


@dataclass(frozen=True, eq=False)
class InjectionRun:
    """The tables as they were written under `url`, and the cause for each input that failed."""

    url: str
    injections: pa.Table
    completeness: pa.Table
    errors: list[str]


def inject(
    inputs: Name | Iterable[Name], out: Name, *, config: Name | None = None, **options: Any
) -> InjectionRun:
    """Measure completeness on these inputs, which are only read. The options are the command's."""
    settings = InjectSettings.chosen(config, options, "inject")
    model = models.chosen_model(settings.detector)
    detector = models.build_detector(settings.search, model)
    assert detector
    urls = find_observations(inputs)
    record = _record(settings, model.sha256 if model else None, urls)
    folder = OutputFolder.at(out, RECORD, "an injection")
    _check_same_measurement(folder, record)
    errors: dict[str, str] = {}
    files = dict(_searchable(urls, detector, errors))
    if not files:
        raise InputError("\n".join(list(errors.values())[:MOST_NAMED_ERRORS]))
    population = Population(settings.snr_range, settings.max_drift, settings.width)
    trials = _plan(files, population, settings.signals, settings.seed)
    shared = TrialSettings(settings.search, model, population, settings.seed, "cpu")
    folder.write_record(record)
    outcomes = sorted(
        _do(trials, shared, settings, getattr(detector, "wants_gpu", False), folder.url),
        key=lambda outcome: outcome.trial.number,
    )
    errors |= {outcome.trial.url: outcome.error for outcome in outcomes if outcome.error}
    rows = [row for outcome in outcomes if outcome.trial.url not in errors for row in outcome.rows]
    injections = pa.Table.from_pylist(rows, schema=INJECTIONS)
    result = InjectionRun(
        folder.url, injections, completeness(injections, settings.snr_range), list(errors.values())
    )
    _publish(result, record)
    return result


def _record(settings: InjectSettings, model_hash: str | None, urls: list[str]) -> dict[str, Any]:
    kept = settings.model_dump(include={"max_drift", "min_snr", "signals", "width", "seed"})
    return {
        "format_version": FORMAT_VERSION,
        "radioray_version": __version__,
        "settings": kept
        | {"snr_range": list(settings.snr_range), "detector": model_hash or settings.detector},
        "inputs": [stores.redact(url) for url in urls],
    }


def _check_same_measurement(folder: OutputFolder, record: dict[str, Any]) -> None:
    earlier = folder.earlier_record()
    if earlier and any(earlier.get(key) != record[key] for key in ("format_version", "settings", "inputs")):
        raise folder.refusal("already holds an injection with other settings or inputs")


def _searchable(
    urls: list[str], detector: models.Detector, errors: dict[str, str]
) -> Iterator[tuple[str, tuple[Geometry, int]]]:
    """Yield each input that the detector can search, with its geometry and the channels in a tile."""
    for url in urls:
        try:
            with open_observation(url) as observation:
                geometry = observation.products.get("")
        except InputError as error:
            errors[url] = str(error)
            continue
        if geometry and (tiling := detector.tiling(geometry)):
            yield url, (geometry, tiling.channels)
        else:
            why = "its channels are too wide for any drift to show" if geometry else "it is not a filterbank"
            errors[url] = f"{stores.redact(url)}: is not searched for signals: {why}"


def _plan(
    files: dict[str, tuple[Geometry, int]], population: Population, n_tones: int, seed: int
) -> list[Trial]:
    """Place clusters of tones at even steps through all the inputs' channels, so each counts by its size."""
    urls, sizes = list(files), np.array([geometry.n_channels for geometry, _ in files.values()])
    n_clusters = math.ceil(n_tones / CLUSTER_TONES)
    places = (
        (np.arange(n_clusters) + np.random.default_rng(seed).random(n_clusters)) / n_clusters * sizes.sum()
    )
    starts, counts = np.cumsum(sizes) - sizes, Counter[tuple[str, int]]()
    for number, place in enumerate(places):
        index = np.searchsorted(starts, place, "right") - 1
        tile = int(place - starts[index]) // files[urls[index]][1]
        counts[urls[index], tile] += min(CLUSTER_TONES, n_tones - number * CLUSTER_TONES)
    trials: list[Trial] = []
    for (url, tile), count in counts.items():
        geometry, width = files[url]
        channels = range(tile * width, min((tile + 1) * width, geometry.n_channels))
        for share in np.array_split(
            range(count), math.ceil(count / population.capacity(geometry, len(channels)))
        ):
            trials.append(Trial(len(trials), url, geometry, channels, len(share)))
    return trials


def _tasks(trials: list[Trial]) -> Iterator[list[Trial]]:
    task: list[Trial] = []
    n_pixels = 0
    for trial in trials:
        task.append(trial)
        n_pixels += trial.n_pixels
        if n_pixels >= TASK_PIXELS or trial is trials[-1]:
            yield task
            task, n_pixels = [], 0


def _do(
    trials: list[Trial], shared: TrialSettings, settings: InjectSettings, wants_gpu: bool, folder: str
) -> Iterator[Outcome]:
    tasks = list(_tasks(trials))
    # Each tile is searched twice, without its tones and with them.
    work_s = 2 * sum(trial.n_pixels for trial in trials) / COST_PER_S
    if not session.is_worth_ray(work_s, len(tasks), settings.address, settings.cpus):
        yield from run_trials(
            replace(shared, device=placement.local_device(settings.device, wants_gpu)), trials
        )
        return
    is_shared = session.is_shared(settings.address)
    model = shared.model.for_workers(is_shared) if isinstance(shared.model, UserModel) else shared.model
    with session.ray_session(settings.address, settings.cpus):
        device, gpus = placement.cluster_device(settings.device, wants_gpu)
        if is_shared:
            placement.check_visible(folder, [trial.url for trial in trials])
        work = partial(run_trials, replace(shared, model=model, device=device))
        for outcomes in map_items(work, tasks, gpus=gpus, if_crashed=_crashed):
            yield from outcomes


def _crashed(trials: list[Trial]) -> list[Outcome]:
    return [Outcome(trial, [], f"{stores.redact(trial.url)}: its worker kept dying") for trial in trials]


def _publish(result: InjectionRun, record: dict[str, Any]) -> None:
    write_result(f"{result.url}/injections/injections.parquet", parquet_bytes(result.injections))
    write_result(f"{result.url}/completeness/completeness.parquet", parquet_bytes(result.completeness))
    write_result(f"{result.url}/completeness.png", plot_completeness(result.completeness).png())
    write_result(f"{result.url}/{RECORD}", json.dumps(record | {"errors": result.errors}, indent=2).encode())
