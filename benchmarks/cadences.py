"""Crowded synthetic cadences through radioray and through turboSETI's strictest filter, side by side.

python -m benchmarks.cadences [--cadences 50] [--first-seed 1000] [--wander HZ] [--no-peer]
"""

import argparse
import contextlib
import io
import logging
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from radioray.candidates.cadences import cadence
from radioray.formats.writer import write_filterbank
from radioray.sweeping.driver import sweep
from radioray.synthesis.cadences import SKY, crowded_cadence
from radioray.synthesis.noise import GBT_TSAMP_S

# Wide enough for turboSETI, which places a smeared tone less well.
MATCH_HZ, MATCH_HZ_S = 60.0, 0.15
SCAN_S = 15 * GBT_TSAMP_S


def radioray_events(paths, folder, detector):
    run = sweep(paths, folder / "run", detector=detector, flagger="none", cpus=1)
    return cadence(run, cpus=1).events.to_pylist()


def turboseti_candidates(paths, folder):
    """List what turboSETI keeps at its usual S/N of 10: in every ON scan and no OFF, and drifting."""
    from turbo_seti.find_doppler.find_doppler import FindDoppler
    from turbo_seti.find_event.find_event_pipeline import find_event_pipeline

    logging.disable(logging.ERROR)
    with contextlib.redirect_stdout(io.StringIO()):
        for path in paths:
            FindDoppler(
                str(path), max_drift=4, snr=10, out_dir=str(folder), n_coarse_chan=1, blank_dc=False
            ).search()
        (listing := folder / "dat.lst").write_text("".join(f"{path.with_suffix('.dat')}\n" for path in paths))
        found = find_event_pipeline(str(listing), filter_threshold=3, saving=False)
    rows = [] if found is None else found[found["status"] == "on_table_1"].to_dict("records")
    # It lists one signal many times; each is counted once.
    return [
        {"frequency_mhz": f, "drift_hz_s": d} for f, d in {(row["Freq"], row["DriftRate"]) for row in rows}
    ]


def matches(row, signal):
    start_hz, end_hz = signal.wander_hz(np.array([0, SCAN_S])) if signal.wander_hz else (0, 0)
    near = abs((row["frequency_mhz"] - signal.tone.frequency_mhz) * 1e6 - start_hz) < MATCH_HZ
    return (
        near and abs(row["drift_hz_s"] - signal.tone.drift_hz_s - (end_hz - start_hz) / SCAN_S) < MATCH_HZ_S
    )


def score(candidates, signals):
    sky = [signal for signal in signals if signal.role == SKY]
    counts = Counter(
        kept=sum(any(matches(row, signal) for row in candidates) for signal in sky), sky=len(sky)
    )
    for row in candidates:
        if not any(matches(row, signal) for signal in sky):
            counts.update(["false", "false: " + next((s.role for s in signals if matches(row, s)), "other")])
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cadences", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--detector", default="cascade")
    parser.add_argument("--wander", type=float, default=0, help="r.m.s. Hz of every drifting signal")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    totals, seconds = {"radioray": Counter(), "turboSETI": Counter()}, Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.cadences):
        planted = crowded_cadence(seed, wander_hz=arguments.wander)
        with tempfile.TemporaryDirectory() as name:
            paths = [Path(name, f"scan{index}.h5") for index in range(len(planted.scans))]
            for scan, path in zip(planted.scans, paths, strict=True):
                write_filterbank(scan, path)
            started = time.process_time()
            events = radioray_events(paths, Path(name), arguments.detector)
            seconds["radioray"] += time.process_time() - started
            totals["radioray"] += score([e for e in events if e["verdict"] == "candidate"], planted.signals)
            for signal in (signal for signal in planted.signals if signal.role == SKY):
                verdicts = sorted(event["verdict"] for event in events if matches(event, signal))
                totals["radioray"]["lost: " + "+".join(verdicts)] += "candidate" not in verdicts
            if not arguments.no_peer:
                started = time.process_time()
                totals["turboSETI"] += score(turboseti_candidates(paths, Path(name)), planted.signals)
                seconds["turboSETI"] += time.process_time() - started
    for tool in seconds:
        counts = totals[tool]
        print(
            f"{tool}: kept {counts['kept']}/{counts['sky']}, {counts['false']} false, {seconds[tool]:.0f} s"
        )
        print("  ", {key: count for key, count in sorted(counts.items()) if ":" in key and count})


if __name__ == "__main__":
    main()
