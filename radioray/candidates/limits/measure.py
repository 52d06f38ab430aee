"""`radioray inject`: adds tones to real observations, in memory, and counts how many the search finds."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from radioray import __version__, models
from radioray.candidates.beams import Beam
from radioray.candidates.grouping import Cadence, Scan
from radioray.candidates.limits.completeness import INJECTIONS, completeness, limits
from radioray.candidates.limits.flux import eirp_w, flux_w_m2
from radioray.candidates.limits.plan import Trial, plan_trials, targets_of
from radioray.candidates.limits.plot import plot_completeness
from radioray.candidates.limits.settings import InjectSettings
from radioray.candidates.limits.trials import Outcome, TrialSettings, run_trials
from radioray.cluster import placement, session
from radioray.cluster.map import in_tasks, map_items
from radioray.errors import InputError, UsageError
from radioray.formats.reader import find_observations, open_observation
from radioray.runs.selection import Selection
from radioray.storage.credentials import public_name
from radioray.storage.inputs import Name
from radioray.storage.output_folder import OutputFolder
from radioray.storage.parquet import parquet_bytes
from radioray.storage.stores import write_result
from radioray.sweeping.plan import COST_PER_S
from radioray.user_models.loading import UserModel

RECORD, FORMAT_VERSION = "inject.json", 2
RECORDED = {
    "max_drift",
    "min_snr",
    "band",
    "exclude",
    "signals",
    "width",
    "seed",
    "sefd",
    "polarizations",
    "distance",
}
MOST_NAMED_ERRORS = 20
TASK_PIXELS = 1 << 24


@dataclass(frozen=True, eq=False)
class InjectionRun:
    """The tables as they were written under `url`, and the cause for each input that failed.

    `level` is what the tones were set by: `strength` or `snr`.
    """

    url: str
    injections: pa.Table
    completeness: pa.Table
    limits: pa.Table
    errors: list[str]
    level: str


def inject(
    inputs: Name | Iterable[Name], out: Name, *, config: Name | None = None, **options: Any
) -> InjectionRun:
    """Measure completeness on these inputs, which are only read. The options are the command's."""
    settings = InjectSettings.chosen(config, options, "inject")
    model, population = models.chosen_model(settings.detector), settings.population
    detector = models.build_detector(settings.search, model)
    assert detector
    urls = {public_name(url): url for url in find_observations(inputs)}
    folder, record = OutputFolder.at(out, RECORD, "an injection"), _record(settings, model, list(urls))
    _check_same_measurement(folder, record)
    errors: dict[str, str] = {}
    if not (scans := list(_searchable(urls, detector, errors))):
        raise InputError("\n".join(list(errors.values())[:MOST_NAMED_ERRORS]))
    trials = plan_trials(_stretches(scans, detector, settings), population, settings.signals, settings.seed)
    folder.write_record(record)
    shared = TrialSettings(settings.search, model, population, settings.seed)
    outcomes = _do(trials, shared, urls, settings, getattr(detector, "wants_gpu", False), folder.url)
    injections = _injections(sorted(outcomes, key=lambda outcome: outcome.trial.number), settings, errors)
    tables = completeness(injections, population), limits(injections)
    result = InjectionRun(folder.url, injections, *tables, list(errors.values()), population.level)
    _publish(result, record, plot_completeness(injections, population).png())
    return result


def _record(settings: InjectSettings, model: models.ChosenModel, names: list[str]) -> dict[str, Any]:
    population = settings.population
    tones = {f"{population.level}_range": list(population.level_range)}
    detector = {"detector": model.sha256 if model else settings.detector}
    return {
        "format_version": FORMAT_VERSION,
        "radioray_version": __version__,
        "settings": settings.model_dump(mode="json", include=RECORDED) | tones | detector,
        "inputs": names,
    }


def _check_same_measurement(folder: OutputFolder, record: dict[str, Any]) -> None:
    earlier = folder.earlier_record()
    if earlier and any(earlier.get(key) != record[key] for key in ("format_version", "settings", "inputs")):
        raise folder.refusal("already holds an injection with other settings or inputs")


def _searchable(urls: dict[str, str], detector: models.Detector, errors: dict[str, str]) -> Iterator[Scan]:
    """Yield each input that the detector can search, and note in `errors` why it can't search the others."""
    for name, url in urls.items():
        try:
            with open_observation(url) as observation:
                geometry, beam = observation.products.get(""), Beam.of(observation.format, observation.header)
        except InputError as error:
            errors[name] = str(error)
            continue
        if geometry and detector.tiling(geometry):
            yield Scan(name, geometry, beam)
        else:
            why = "its channels are too wide for any drift to show" if geometry else "it is not a filterbank"
            errors[name] = f"{name}: is not searched for signals: {why}"


def _stretches(
    scans: list[Scan], detector: models.Detector, settings: InjectSettings
) -> list[tuple[Cadence, range, int]]:
    """List each target's selected channels, with the width of the detector's tiles there."""
    stretches = [
        (target, channels, tiling.channels)
        for target in targets_of(scans)
        if (tiling := detector.tiling(target.first_on.geometry))
        for channels in Selection(settings.band, settings.exclude).channels(target.first_on.geometry)
    ]
    if not stretches:
        raise UsageError("band and exclude leave no channel of any input")
    return stretches


def _do(
    trials: list[Trial],
    shared: TrialSettings,
    urls: dict[str, str],
    settings: InjectSettings,
    wants_gpu: bool,
    folder: str,
) -> Iterator[Outcome]:
    tasks = list(in_tasks(trials, lambda trial: trial.n_pixels, TASK_PIXELS))
    signed = {name: url for name, url in urls.items() if name != url}
    # Each tile is searched twice, without its tones and with them.
    work_s = 2 * sum(trial.n_pixels for trial in trials) / COST_PER_S
    if not session.is_worth_ray(work_s, len(tasks), settings.address, settings.cpus):
        device = placement.local_device(settings.device, wants_gpu)
        yield from run_trials(replace(shared, device=device), signed, trials)
        return
    is_shared = session.is_shared(settings.address)
    model = shared.model.for_workers(is_shared) if isinstance(shared.model, UserModel) else shared.model
    with session.ray_session(settings.address, settings.cpus):
        device, gpus = placement.cluster_device(settings.device, wants_gpu)
        if is_shared:
            placement.check_visible(folder, [urls[trial.cadence.first_on.observation] for trial in trials])
        work = partial(run_trials, replace(shared, model=model, device=device), signed)
        for outcomes in map_items(work, tasks, gpus=gpus, if_crashed=_crashed):
            yield from outcomes


def _crashed(trials: list[Trial]) -> list[Outcome]:
    return [
        Outcome(trial, [], f"{trial.cadence.first_on.observation}: its worker kept dying") for trial in trials
    ]


def _injections(outcomes: list[Outcome], settings: InjectSettings, errors: dict[str, str]) -> pa.Table:
    """Gather the tones of the targets that had no error, with their flux and power. Note the errors."""
    errors |= {each.trial.cadence.first_on.observation: each.error for each in outcomes if each.error}
    rows = []
    for outcome in outcomes:
        geometry = outcome.trial.cadence.first_on.geometry
        for row in (row for row in outcome.rows if row["observation"] not in errors):
            flux = settings.sefd and flux_w_m2(
                row["strength"], settings.sefd, settings.polarizations, geometry
            )
            power = flux and settings.distance and eirp_w(flux, settings.distance)
            rows.append(row | {"flux_w_m2": flux, "eirp_w": power})
    return pa.Table.from_pylist(rows, schema=INJECTIONS)


def _publish(result: InjectionRun, record: dict[str, Any], picture: bytes) -> None:
    for name in ("injections", "completeness", "limits"):
        write_result(f"{result.url}/{name}/{name}.parquet", parquet_bytes(getattr(result, name)))
    write_result(f"{result.url}/completeness.png", picture)
    write_result(f"{result.url}/{RECORD}", json.dumps(record | {"errors": result.errors}, indent=2).encode())
