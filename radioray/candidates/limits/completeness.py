"""Which injected tones were recovered, the share of them by each quantity, and the limits that follow."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.optimize import isotonic_regression

from radioray.candidates.verdicts import CANDIDATE
from radioray.geometry import Geometry
from radioray.synthesis.injection import Injection, Population

POWERS = ("strength", "flux_w_m2", "eirp_w")
INJECTIONS = pa.schema(
    {
        "observation": pa.string(),
        "n_scans": pa.int64(),
        **dict.fromkeys(["frequency_mhz", "drift_hz_s", "width_hz", "snr", *POWERS], pa.float64()),
        "recovered": pa.bool_(),
        "verdict": pa.string(),
        **dict.fromkeys(["found_frequency_mhz", "found_drift_hz_s", "found_snr"], pa.float64()),
    }
)
COMPLETENESS = pa.schema(
    {
        "by": pa.string(),
        **dict.fromkeys(["low", "high", "least_snr", "least_strength"], pa.float64()),
        **dict.fromkeys(["n_injected", "n_recovered"], pa.int64()),
        **dict.fromkeys(["completeness", "completeness_low", "completeness_high"], pa.float64()),
    }
)
LIMITS = pa.schema(
    {
        **dict.fromkeys(["low_drift_hz_s", "high_drift_hz_s", "completeness"], pa.float64()),
        "n_injected": pa.int64(),
        **dict.fromkeys(POWERS, pa.float64()),
    }
)
N_BINS = {"strength": 16, "snr": 16, "drift_hz_s": 8, "frequency_mhz": 12}
# Limits are given for these shares of the fastest drift, since the loss sets in at slow ones.
DRIFT_SHARES = (0, 1 / 16, 1 / 4, 1 / 2, 1)
LIMIT_COMPLETENESS = (0.5, 0.9)
# A limit needs this many tones above it, or it would rest on a few lucky ones.
LEAST_TONES_ABOVE = 10
# A hit is on a tone if both its ends lie within this many channels of it, plus the tone's width and smear.
MATCH_CHANNELS = 3.0
# A hit that was there before the injection counts only if the injection raised its S/N by this factor.
LEAST_GAIN = 1.5
# Error bars are Wilson's interval at this many standard deviations: 68%.
INTERVAL_SIGMAS = 1.0


def recovery(
    injections: Sequence[Injection],
    hits: pa.Table,
    earlier_hits: pa.Table,
    events: pa.Table | None,
    geometry: Geometry,
) -> Iterator[dict[str, Any]]:
    """Say what became of each tone. `earlier_hits` are those of the same pixels left alone.

    In a lone scan, which has no `events`, a hit is a recovery. In a cadence it takes a candidate.
    """
    for injection in injections:
        found, earlier = (_strongest_on(injection, table, "snr", geometry) for table in (hits, earlier_hits))
        is_old = bool(earlier) and found.get("snr", 0) < LEAST_GAIN * earlier["snr"]
        event = {} if events is None or is_old else _strongest_on(injection, events, "on_snr", geometry)
        found, tone = {} if is_old else found, injection.tone
        yield {
            "frequency_mhz": tone.frequency_mhz,
            "drift_hz_s": tone.drift_hz_s,
            "width_hz": tone.width_hz,
            "snr": injection.snr,
            "strength": injection.strength,
            "recovered": bool(found) if events is None else event.get("verdict") == CANDIDATE,
            "verdict": event.get("verdict"),
        } | {f"found_{name}": found.get(name) for name in ("frequency_mhz", "drift_hz_s", "snr")}


def _strongest_on(injection: Injection, rows: pa.Table, snr: str, geometry: Geometry) -> dict[str, Any]:
    """Return the hit or event with the highest `snr` that lies on a tone; nothing if none does."""
    tone = injection.tone
    start_hz = (rows["frequency_mhz"].to_numpy() - tone.frequency_mhz) * 1e6
    span_s = (geometry.n_samples - 1) * geometry.tsamp_s
    end_hz = start_hz + (rows["drift_hz_s"].to_numpy() - tone.drift_hz_s) * span_s
    reach_hz = (
        MATCH_CHANNELS * abs(geometry.foff_hz) + tone.width_hz + abs(tone.drift_hz_s) * geometry.tsamp_s
    )
    near = np.flatnonzero(np.maximum(np.abs(start_hz), np.abs(end_hz)) < reach_hz)
    return rows.slice(near[rows[snr].to_numpy()[near].argmax()], 1).to_pylist()[0] if len(near) else {}


def completeness(injections: pa.Table, population: Population) -> pa.Table:
    """Bin the recovered share by each quantity. By drift and frequency, only the brighter half count."""
    recovered, middle = injections["recovered"].to_numpy(), float(np.sqrt(np.prod(population.level_range)))
    rows = []
    for by, n_bins in N_BINS.items() if len(injections) else ():
        is_level, values = by in ("strength", "snr"), injections[by].to_numpy()
        least = population.level_range[0] if is_level else middle
        counted = injections[population.level].to_numpy() >= least * (1 - 1e-9)
        low, high = population.level_range if by == population.level else (values.min(), values.max())
        bins = np.geomspace(low, high, n_bins + 1) if is_level and low < high else n_bins
        injected, edges = np.histogram(values[counted], bins)
        found = np.histogram(values[counted & recovered], edges)[0]
        for index in np.flatnonzero(injected):
            counts = int(injected[index]), int(found[index])
            row = {
                "by": by,
                "low": edges[index],
                "high": edges[index + 1],
                f"least_{population.level}": least,
            }
            rows.append(row | dict(zip(COMPLETENESS.names[-5:], (*counts, *_wilson(*counts)), strict=True)))
    return pa.Table.from_pylist(rows, schema=COMPLETENESS)


def drift_groups(injections: pa.Table) -> Iterator[tuple[float, float, pa.Table]]:
    """Yield each range of drift, of either sign, with its tones; and last the whole range."""
    speeds = np.abs(injections["drift_hz_s"].to_numpy())
    fastest = float(f"{speeds.max(initial=0):.2g}")
    edges = [fastest * share for share in DRIFT_SHARES] if fastest else []
    for low, high in itertools.pairwise(edges):
        yield low, high, injections.filter((speeds >= low) & ((speeds < high) | (high == fastest)))
    yield 0.0, fastest, injections


def limits(injections: pa.Table) -> pa.Table:
    """Find, for each range of drift, the power above which half, and nine tenths, of the tones come back."""
    rows = [
        {"low_drift_hz_s": low, "high_drift_hz_s": high, "completeness": share, "n_injected": len(tones)}
        | {name: _reached(tones[name].to_numpy(), tones["recovered"].to_numpy(), share) for name in POWERS}
        for low, high, tones in drift_groups(injections)
        for share in LIMIT_COMPLETENESS
    ]
    return pa.Table.from_pylist(rows, schema=LIMITS)


def _reached(powers: np.ndarray, recovered: np.ndarray, share: float) -> float | None:
    """Return the power at which a rising fit to the recoveries reaches `share`; None if none does."""
    order = np.argsort(powers)
    is_complete = isotonic_regression(recovered[order].astype(float)).x >= share if len(order) else order
    if np.count_nonzero(is_complete) < LEAST_TONES_ABOVE or np.isnan(powers).any():
        return None
    return float(powers[order][is_complete.argmax()])


def _wilson(n_injected: int, n_recovered: int) -> tuple[float, float, float]:
    share, pull = n_recovered / n_injected, INTERVAL_SIGMAS**2 / n_injected
    centre = (share + pull / 2) / (1 + pull)
    half = (pull * share * (1 - share) + pull**2 / 4) ** 0.5 / (1 + pull)
    return share, min(max(centre - half, 0), share), max(min(centre + half, 1), share)
