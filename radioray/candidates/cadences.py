"""`radioray cadence`: groups a run's scans, follows every signal through them, and writes `events`."""

import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from radioray.candidates.bands import Band, split_into_bands
from radioray.candidates.barycentre import site_deg
from radioray.candidates.beams import Beam
from radioray.candidates.events import EVENTS, judge_band
from radioray.candidates.grouping import Cadence, Scan, find_cadences, named_cadence
from radioray.candidates.ranking import ranked
from radioray.candidates.scan_hits import ScanHits
from radioray.cluster.map import in_tasks, map_items
from radioray.cluster.placement import check_visible
from radioray.cluster.session import WORTH_RAY_S, is_shared, is_worth_ray, ray_session
from radioray.errors import InputError, UsageError
from radioray.formats.reader import find_observations
from radioray.formats.registry import format_named
from radioray.runs.cuts import Cuts
from radioray.runs.pixels import geometry_of
from radioray.runs.run import Run
from radioray.storage import stores
from radioray.storage.credentials import public_name
from radioray.storage.stores import writing
from radioray.storage.yaml_file import validated

CADENCES = pa.schema(
    {
        "cadence": pa.int64(),
        "status": pa.string(),
        "problem": pa.string(),
        "source_name": pa.string(),
        "targets": pa.list_(pa.string()),
        "are_beams": pa.bool_(),
        "start_mjd": pa.float64(),
        "low_mhz": pa.float64(),
        "high_mhz": pa.float64(),
        "scan_observation": pa.list_(pa.string()),
        "scan_source_name": pa.list_(pa.string()),
        "scan_is_on": pa.list_(pa.bool_()),
        "cuts": pa.string(),
        "run_digest": pa.string(),
    }
)
# A core measures about this many patches of pixels a second.
PATCHES_PER_S = 500
TASK_S = 0.5
# A small table's buffers weigh more than its rows, so this many are merged into one.
TABLES_AT_ONCE = 256

Inputs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True, eq=False)
class CadenceResult:
    """The two tables as they were written. A cadence's `status` is done, incomplete or failed."""

    events: pa.Table
    cadences: pa.Table


def cadence(
    run: Run | str | os.PathLike[str],
    *,
    on: str | Sequence[str] = (),
    groups: Sequence[Inputs] = (),
    max_curvature: float | None = None,
    address: str | None = None,
    cpus: int | None = None,
    **cuts: Any,
) -> CadenceResult:
    """Write a run's `events` and `cadences`.

    `on` names the ON sources, and each of `groups` the files of one cadence, where time, source and band
    don't tell. `max_curvature` is in Hz/s²; by default there is no limit. `cuts`, such as
    `min_snr=20` or `band="1400:1500"`, choose the events that are kept; every hit still counts as evidence.
    """
    run, chosen = run if isinstance(run, Run) else Run(run), validated(Cuts, cuts, "cadence")
    if run.settings.detector == "none":
        raise UsageError(f"{stores.redact(run.url)} was swept with no detector, so it has no hits to follow")
    if max_curvature is not None and not 0 <= max_curvature < math.inf:
        raise UsageError(f"max_curvature must be zero or more, but is {max_curvature}")
    cadences, unsearched = _group(run, [on] if isinstance(on, str) else on, groups)
    events, failures = _gathered(_map_bands(run, _bands(run, cadences, max_curvature), address, cpus))
    events = ranked(events.filter(chosen.keeps(events)), cadences, run)
    table = _cadence_table(cadences, failures, unsearched, {"cuts": str(chosen), "run_digest": run.digest})
    if failures and _has_whole_analysis(run):
        raise InputError(f"{next(iter(failures.values()))} (the events of the earlier analysis are kept)")
    with writing(run.url):
        run.write_table("events", events)
        run.write_table("cadences", table)
    return CadenceResult(events, table)


def _gathered(results: Iterable[tuple[int, pa.Table | str]]) -> tuple[pa.Table, dict[int, str]]:
    """Return the events of the cadences that could be read, and why each of the others could not."""
    failures: dict[int, str] = {}
    merged, recent = [], [EVENTS.empty_table()]
    for number, result in results:
        if isinstance(result, str):
            failures[number] = result
        else:
            recent.append(result)
        if len(recent) > TABLES_AT_ONCE:
            merged.append(pa.concat_tables(recent[1:]).combine_chunks())
            del recent[1:]
    events = pa.concat_tables([*merged, *recent])
    return events.filter(~np.isin(events["cadence"].to_numpy(), list(failures))), failures


def _has_whole_analysis(run: Run) -> bool:
    """Tell whether the run has current events, which can't be made again once their scans are deleted."""
    rows = run.table("cadences").to_pylist() if run.has_table("cadences") else []
    return not run.has_stale_events and {"done", "failed"} & {row["status"] for row in rows} == {"done"}


def _group(run: Run, on: Sequence[str], groups: Sequence[Inputs]) -> tuple[list[Cadence], list[str]]:
    """Group a run's scans. Also list the inputs that could have been scans, but were not searched."""
    scans: dict[str, Scan] = {}
    has_spectra: dict[str, bool] = {}
    for row in (row for part in run.parts("observations") for row in part.to_pylist()):
        has_spectra[row["observation"]] = not (
            row["format"] and format_named(row["format"]).holds_visibilities
        )
        if row["status"] == "done" and row["searched_fraction"]:
            scans[row["observation"]] = _scan(row)
    sources = sorted({scan.geometry.source_name for scan in scans.values()})
    for name in on:
        if name.casefold() not in map(str.casefold, sources):
            raise UsageError(f"no scan is of the source {name!r}; the run has {', '.join(sources[:20])}")
    if not groups:
        unsearched = sorted(name for name in has_spectra.keys() - scans.keys() if has_spectra[name])
        return find_cadences(list(scans.values()), on), unsearched
    cadences, unsearched = [], []
    for group in groups:
        names = [public_name(name) for name in find_observations(group)]
        if unknown := [name for name in names if name not in has_spectra]:
            raise UsageError(f"{unknown[0]} is not in the run")
        if not (members := [scans[name] for name in names if name in scans]):
            raise UsageError(f"{names[0]} was not searched, and nor was any other file of its group")
        cadences.append(named_cadence(members, on))
        unsearched += [name for name in names if name not in scans]
    return cadences, unsearched


def _scan(row: dict[str, Any]) -> Scan:
    """Describe a row of `observations` as a scan."""
    header = json.loads(row["header"])
    return Scan(row["observation"], geometry_of(row), Beam.of(row["format"], header), site_deg(header))


def _bands(run: Run, cadences: list[Cadence], max_curvature: float | None) -> Iterator[Band]:
    for number, group in enumerate(cadences):
        if not group.problem:
            scans = [ScanHits.of(scan, run.hits_of(scan.observation), group) for scan in group.scans]
            yield from split_into_bands(number, group, scans, max_curvature)


def _map_bands(
    run: Run, bands: Iterator[Band], address: str | None, cpus: int | None
) -> Iterator[tuple[int, pa.Table | str]]:
    first: list[Band] = []
    n_patches = 0
    while (len(first) < 2 or n_patches <= WORTH_RAY_S * PATCHES_PER_S) and (band := next(bands, None)):
        first.append(band)
        n_patches += band.n_patches
    if not is_worth_ray(n_patches / PATCHES_PER_S, len(first), address, cpus):
        yield from map(_judged, itertools.chain(first, bands))
        return
    is_joined = is_shared(address)
    with ray_session(address, cpus):
        if is_joined:
            check_visible(run.url, [scan.observation for band in first for scan in band.cadence.scans])
        for results in map_items(
            lambda task: list(map(_judged, task)),
            in_tasks(itertools.chain(first, bands), lambda band: band.n_patches, TASK_S * PATCHES_PER_S),
            if_crashed=lambda task: [(band.number, "its worker kept dying") for band in task],
        ):
            yield from results


def _judged(band: Band) -> tuple[int, pa.Table | str]:
    """Return the band's cadence, and its events or why a scan could not be read."""
    try:
        return band.number, stores.with_retries(lambda: judge_band(band), band.cadence.first_on.observation)
    except stores.StoreError:
        raise
    except InputError as error:
        return band.number, str(error)


def _cadence_table(
    cadences: list[Cadence], failures: dict[int, str], unsearched: list[str], shared: dict[str, str]
) -> pa.Table:
    """Return a row for each cadence, and one for all of the inputs that were not searched."""
    rows: list[dict[str, Any]] = [
        {
            "cadence": number,
            "status": "failed" if number in failures else "incomplete" if group.problem else "done",
            "problem": failures.get(number, group.problem),
            "source_name": group.first_on.geometry.source_name,
            "targets": [group.scans[is_on.index(True)].geometry.source_name for is_on in group.targets],
            "are_beams": group.are_beams,
            "start_mjd": group.first_on.geometry.start_mjd,
            "low_mhz": group.first_on.band_mhz[0],
            "high_mhz": group.first_on.band_mhz[1],
            "scan_observation": [scan.observation for scan in group.scans],
            "scan_source_name": [scan.geometry.source_name for scan in group.scans],
            "scan_is_on": list(group.is_on),
        }
        for number, group in enumerate(cadences)
    ]
    if unsearched:
        row = {"status": "incomplete", "problem": "not searched by the sweep", "scan_observation": unsearched}
        rows.append(row | {"cadence": len(rows)})
    return pa.Table.from_pylist([row | shared for row in rows], schema=CADENCES)
