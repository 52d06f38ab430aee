"""Say which injected tones were recovered, and the share of them by S/N, drift and frequency."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from radioray.geometry import Geometry
from radioray.synthesis.injection import Injection

INJECTIONS = pa.schema(
    {
        "observation": pa.string(),
        **dict.fromkeys(["frequency_mhz", "drift_hz_s", "width_hz", "snr"], pa.float64()),
        "recovered": pa.bool_(),
        **dict.fromkeys(["found_frequency_mhz", "found_drift_hz_s", "found_snr"], pa.float64()),
    }
)
COMPLETENESS = pa.schema(
    {
        "by": pa.string(),
        **dict.fromkeys(["low", "high", "least_snr"], pa.float64()),
        **dict.fromkeys(["n_injected", "n_recovered"], pa.int64()),
        **dict.fromkeys(["completeness", "completeness_low", "completeness_high"], pa.float64()),
    }
)
N_BINS = {"snr": 16, "drift_hz_s": 8, "frequency_mhz": 12}
# A hit is on a tone if both its ends lie within this many channels of it, plus the tone's width and smear.
MATCH_CHANNELS = 3.0
# A hit that was there before the injection counts only if the injection raised its S/N by this factor.
LEAST_GAIN = 1.5
# Error bars are Wilson's interval at this many standard deviations: 68%.
INTERVAL_SIGMAS = 1.0


def recovery(
    injections: Sequence[Injection], hits: pa.Table, earlier_hits: pa.Table, geometry: Geometry
) -> Iterator[dict[str, Any]]:
    """Yield rows of `INJECTIONS`, less the observation. `earlier_hits` are from the untouched pixels."""
    for injection in injections:
        found, earlier = (_strongest_on(injection, table, geometry) for table in (hits, earlier_hits))
        if found and earlier and found["snr"] < LEAST_GAIN * earlier["snr"]:
            found = {}
        tone = injection.tone
        yield {
            "frequency_mhz": tone.frequency_mhz,
            "drift_hz_s": tone.drift_hz_s,
            "width_hz": tone.width_hz,
            "snr": injection.snr,
            "recovered": bool(found),
        } | {f"found_{name}": value for name, value in found.items()}


def _strongest_on(injection: Injection, hits: pa.Table, geometry: Geometry) -> dict[str, float]:
    tone = injection.tone
    columns = {name: hits[name].to_numpy() for name in ("frequency_mhz", "drift_hz_s", "snr")}
    start_hz = (columns["frequency_mhz"] - tone.frequency_mhz) * 1e6
    end_hz = (
        start_hz + (columns["drift_hz_s"] - tone.drift_hz_s) * (geometry.n_samples - 1) * geometry.tsamp_s
    )
    reach_hz = (
        MATCH_CHANNELS * abs(geometry.foff_hz) + tone.width_hz + abs(tone.drift_hz_s) * geometry.tsamp_s
    )
    near = np.flatnonzero(np.maximum(np.abs(start_hz), np.abs(end_hz)) < reach_hz)
    if not len(near):
        return {}
    best = near[columns["snr"][near].argmax()]
    return {name: float(values[best]) for name, values in columns.items()}


def completeness(injections: pa.Table, snr_range: tuple[float, float]) -> pa.Table:
    """Tabulate the share recovered. By drift and frequency, only the brighter half of the tones count."""
    snr, recovered = injections["snr"].to_numpy(), injections["recovered"].to_numpy()
    rows = []
    for by, n_bins in N_BINS.items():
        least_snr = snr_range[0] if by == "snr" else float(np.sqrt(np.prod(snr_range)))
        counted = snr >= least_snr * (1 - 1e-9)
        values = injections[by].to_numpy()[counted]
        is_range = by == "snr" and snr_range[0] < snr_range[1]
        injected, edges = np.histogram(values, np.geomspace(*snr_range, n_bins + 1) if is_range else n_bins)
        found = np.histogram(values[recovered[counted]], edges)[0]
        for index in np.flatnonzero(injected):
            counts = int(injected[index]), int(found[index])
            cells = by, edges[index], edges[index + 1], least_snr, *counts, *_wilson(*counts)
            rows.append(dict(zip(COMPLETENESS.names, cells, strict=True)))
    return pa.Table.from_pylist(rows, schema=COMPLETENESS)


def _wilson(n_injected: int, n_recovered: int) -> tuple[float, float, float]:
    share, pull = n_recovered / n_injected, INTERVAL_SIGMAS**2 / n_injected
    centre = (share + pull / 2) / (1 + pull)
    half = (pull * share * (1 - share) + pull**2 / 4) ** 0.5 / (1 + pull)
    return share, min(max(centre - half, 0), share), max(min(centre + half, 1), share)
