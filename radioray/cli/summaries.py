"""What demo, sweep, inspect and status print."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from radioray.cli.progress_bar import clock, describe, rate
from radioray.storage.stores import redact

if TYPE_CHECKING:
    from radioray.demo import Demo, Recovery
    from radioray.runs.status import Status
    from radioray.sweeping.inspection import Inspection
    from radioray.sweeping.tally import SweepTally

MOST_LINES = 20
HIT_COLUMNS = {
    "frequency_mhz": ".6f",
    "drift_hz_s": "+.4f",
    "snr": ".1f",
    "score": ".2f",
    "kind": "",
    "rfi_fraction": ".2f",
}


def print_error(message: str) -> None:
    print(f"radioray: {printable(redact(message))}", file=sys.stderr)


def print_sweep(tally: SweepTally) -> None:
    progress = tally.progress
    counts = [(progress.n_kept, "already done"), (progress.n_failed, "failed")]
    others = "".join(f", {count:,} {what}" for count, what in counts if count)
    print(f"Swept {progress.n_done:,} of {many(progress.n_inputs, 'input')}{others}.")
    if progress.n_done and progress.pixels:
        speed = (
            f"{clock(progress.working_s)} ({rate(progress)}), after {clock(progress.startup_s)} of start-up"
        )
        print(f"{progress.pixels:,} pixels in {speed}.")
        new, old = tally.flagged_fractions
        besides = f", besides {old:.2%} that the files had flagged" if old else ""
        print(f"{many(tally.n_hits, 'hit')}; {new:.2%} of the pixels flagged{besides}.")
    for note, count in tally.notes.most_common(MOST_LINES):
        more = f" and {count - 1:,} more" if count > 1 else ""
        print(printable(f"{tally.noted_inputs[note]}{more}: {note}"))
    if tally.strongest:
        print("\nThe strongest hits:")
        print_table([*HIT_COLUMNS, "observation"], map(_hit_cells, tally.strongest))
    print(f"\nTables: {redact(tally.run.url)}/{{hits,flags,observations}}", flush=True)
    for what in tally.stale:
        print(f"Now out of date: {printable(what)}")
    for line in _first_errors(list(tally.failures.values())):
        print_error(line)


def print_status(status: Status) -> None:
    latest = status.latest
    state = (
        "stopped before its end; the same command resumes it" if latest.state == "stopped" else latest.state
    )
    times = f"started {_when(latest.started)}, last heard of {_when(latest.updated)}"
    settings = ", ".join(f"{name} {value}" for name, value in status.run.settings if value not in (None, ()))
    observations = f"{status.n_done:,} done, {len(status.errors):,} failed"
    facts = {"state": state, "latest sweep": describe(latest), "": times, "observations": observations}
    _print_facts(redact(status.run.url), {**facts, "settings": settings}.items())
    for what in status.stale:
        print(f"  out of date: {printable(what)}")
    for line in _first_errors(status.errors):
        print(f"  failed: {printable(line)}")


def print_inspection(found: Inspection) -> None:
    layout, geometry = found.layout, found.layout.geometry
    low_mhz, high_mhz = sorted(geometry.frequency_mhz(channel) for channel in (0, geometry.n_channels - 1))
    facts = [
        ("format", found.format),
        ("source", f"{geometry.source_name or 'unnamed'}, from MJD {geometry.start_mjd:.6f}"),
        ("shape", f"{geometry.n_samples} samples x {geometry.n_channels} channels"),
        ("frequency", f"{low_mhz:.6f} to {high_mhz:.6f} MHz, in channels of {geometry.foff_hz:+.6g} Hz"),
        ("time", f"{geometry.duration_s:.6g} s, in samples of {geometry.tsamp_s:.6g} s"),
        ("drift resolution", f"{found.drift_step_hz_s:.4g} Hz/s"),
    ]
    if layout.is_filterbank:
        samples, channels = (
            min(layout.shape[0], geometry.n_samples),
            min(layout.shape[1], geometry.n_channels),
        )
        facts.append(("shards", f"{layout.n_shards}, of up to {samples} samples x {channels} channels"))
    else:
        facts.append(("products", f"{len(found.products)}, the first being {found.products[0]} as above"))
        facts.append(("shards", f"{layout.n_shards}, of whole baselines"))
    facts += [("note", note) for note in layout.notes]
    facts += [
        ("" if row else "header", f"{key} = {value}") for row, (key, value) in enumerate(found.header.items())
    ]
    _print_facts(found.name, facts)


def print_demo(demo: Demo) -> None:
    print("\nThe first scan, injected against found, and each signal's verdict through the cadence:")
    columns = ["injected", "MHz", "Hz/s", "S/N", "found MHz", "Hz/s", "S/N", "kind", "verdict"]
    print_table(columns, map(_recovery_cells, demo.recoveries))
    n_found = sum(recovery.hit is not None for recovery in demo.recoveries)
    others = many(demo.n_other_hits, "other hit")
    print(f"\nFound {n_found} of {len(demo.recoveries)} injected signals, and {others}.")
    print(f"Tables: {redact(demo.tally.run.url)}/{{hits,flags,observations,events}}")
    print(f"Open the report: {redact(demo.report_url)}")


def _hit_cells(hit: dict[str, Any]) -> list[str]:
    return [
        *(format(hit[name], form) for name, form in HIT_COLUMNS.items()),
        os.path.basename(hit["observation"]),
    ]


def _recovery_cells(recovery: Recovery) -> list[str]:
    signal, hit = recovery.signal, recovery.hit
    injected = [f"{signal.tone.frequency_mhz:.6f}", f"{signal.tone.drift_hz_s:+.3f}", f"{signal.snrs[0]:.0f}"]
    found = ["missed", "", "", ""]
    if hit:
        found = [f"{hit['frequency_mhz']:.6f}", f"{hit['drift_hz_s']:+.3f}", f"{hit['snr']:.0f}", hit["kind"]]
    return [signal.role, *injected, *found, recovery.event["verdict"] if recovery.event else ""]


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whole, whatever the terminal's width, so that numbers can be copied and searched for."""
    cells = [[printable(cell) for cell in row] for row in rows]
    alignment = [*["right"] * (len(columns) - 1), "left"] if cells else None
    print(textwrap.indent(tabulate(cells, columns, "plain", colalign=alignment, disable_numparse=True), "  "))


def _print_facts(title: str, facts: Iterable[tuple[str, str]]) -> None:
    print(printable(title))
    for name, value in facts:
        print(f"  {name:<17} {printable(value)}")


def _first_errors(errors: list[str]) -> list[str]:
    rest = len(errors) - MOST_LINES
    return errors[:MOST_LINES] + [f"and {rest:,} more, in the observations table"] * (rest > 0)


def printable(text: str) -> str:
    """Escape control characters: names and headers come from files, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _when(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
