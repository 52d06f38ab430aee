"""What cadence, export and inject print."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from radioray.cli.summaries import MOST_LINES, many, print_error, print_table, printable
from radioray.storage.stores import redact

if TYPE_CHECKING:
    import pyarrow as pa

    from radioray.candidates.cadences import CadenceResult
    from radioray.candidates.limits.measure import InjectionRun
    from radioray.runs.exports.files import Export

MOST_NAMED_SCANS = 6
CANDIDATE_COLUMNS = {
    "rank": "d",
    "frequency_mhz": ".6f",
    "drift_hz_s": "+.4f",
    "on_snr": ".1f",
    "off_snr": ".1f",
    "off_expected_snr": ".1f",
    "n_on": "d",
    "n_off": "d",
    "other_sources": "d",
    "source_name": "",
}


def print_cadence(result: CadenceResult) -> None:
    """Print the count of each verdict, the cadences that were not analysed, and the best signals."""
    cadences, verdicts = result.cadences.to_pylist(), Counter(result.events["verdict"].to_pylist())
    unfinished = [row for row in cadences if row["status"] != "done"]
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    n_done = len(cadences) - len(unfinished)
    followed = f"Followed {many(len(result.events), 'signal')} through {many(n_done, 'cadence')}"
    print(f"{followed}: {counts}." if counts else f"{followed}.")
    if cadences and cadences[0]["cuts"]:
        print(f"Only events with these were kept: {cadences[0]['cuts']}.")
    if not n_done:
        print("No scans could be compared, so the lack of candidates says nothing about the sky.")
    for row in unfinished[:MOST_LINES]:
        _print_unfinished(row)
    if len(unfinished) > MOST_LINES:
        print(f"and {len(unfinished) - MOST_LINES:,} more, in the cadences table")
    _print_events("The best candidates:", result.events.slice(0, verdicts["candidate"]))
    _print_events(
        "The best unverified signals, which are in every ON scan but too faint for the OFF scans to show:",
        result.events.slice(verdicts["candidate"], verdicts["unverified"]),
    )


def _print_unfinished(row: dict[str, Any]) -> None:
    """Say which files gave no events, and why."""
    names = row["scan_observation"]
    files = ", ".join(names[:MOST_NAMED_SCANS]) + f" and {len(names) - MOST_NAMED_SCANS:,} more" * (
        len(names) > MOST_NAMED_SCANS
    )
    if row["status"] == "failed":
        print_error(f"failed cadence of {row['source_name']} at MJD {row['start_mjd']:.5f}: {row['problem']}")
    else:
        print(printable(f"Nothing could be made of {files}: {row['problem']}."))


def _print_events(title: str, events: pa.Table) -> None:
    if best := events.slice(0, MOST_LINES).to_pylist():
        print(f"\n{title}")
        cells = ([format(row[name], style) for name, style in CANDIDATE_COLUMNS.items()] for row in best)
        print_table(list(CANDIDATE_COLUMNS), cells)


def print_export(result: Export, out: str) -> None:
    print(f"Wrote {many(len(result.files), 'file')} to {redact(out)}.")
    for line in _first(result.skipped):
        print(f"No file for {printable(line)}")
    for line in _first(result.errors):
        print_error(line)


def print_injection(result: InjectionRun) -> None:
    recovered = sum(result.injections["recovered"].to_pylist())
    print(f"Recovered {recovered:,} of {many(len(result.injections), 'injected tone')}.\n")
    cells = (
        [
            f"{row['low']:.1f} to {row['high']:.1f}",
            f"{row['n_recovered']}/{row['n_injected']}",
            f"{row['completeness']:.1%}",
            f"{row['completeness_low']:.1%} to {row['completeness_high']:.1%}",
        ]
        for row in result.completeness.to_pylist()
        if row["by"] == result.level
    )
    print_table([result.level, "recovered", "completeness", "68% interval"], cells)
    print("\nThe power above which so many come back:")
    print_table(
        ["drift in Hz/s", "share", "strength", "flux in W/m^2", "EIRP in W"],
        map(_limit_cells, result.limits.to_pylist()),
    )
    print(
        f"\nTables and plot: {redact(result.url)}/{{injections,completeness,limits,completeness.png}}",
        flush=True,
    )
    for line in _first(result.errors):
        print_error(line)


def _limit_cells(row: dict[str, Any]) -> list[str]:
    powers = (
        "-" if row[name] is None else f"{row[name]:.3g}" for name in ("strength", "flux_w_m2", "eirp_w")
    )
    return [f"{row['low_drift_hz_s']:g} to {row['high_drift_hz_s']:g}", f"{row['completeness']:.0%}", *powers]


def _first(lines: list[str]) -> list[str]:
    return lines[:MOST_LINES] + [f"{len(lines) - MOST_LINES:,} more inputs"] * (len(lines) > MOST_LINES)
