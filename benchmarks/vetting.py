"""CPU time to picture a candidate for the report and as a figure, and the size of the page.

python -m benchmarks.vetting [--candidates 500]
"""

import argparse
import tempfile
from pathlib import Path

import radioray
from benchmarks.candidates_speed import COARSE, timed
from radioray.candidates.report.panels import read_panels
from radioray.candidates.waterfalls import plot_event
from radioray.formats.writer import write_filterbank
from radioray.runs.tracks import tracked_events
from radioray.synthesis.cadences import CROWD, crowded_cadence

N_SAMPLED = 10


def analysed(folder, n_candidates):
    """Return the run of a six-scan cadence of one GBT coarse channel, as compressed FBH5."""
    roles = dict.fromkeys(CROWD, 0) | {"sky": n_candidates, "persistent": n_candidates // 5}
    for index, scan in enumerate(crowded_cadence(0, COARSE, roles).scans):
        write_filterbank(scan, folder / f"scans/{index}.h5")
    run = radioray.sweep(folder / "scans", folder / "run", detector="dedoppler", flagger="none", cpus=1)
    radioray.cadence(run, cpus=1)
    return run


def measure(run):
    events = [event for event in run.table("events").to_pylist() if event["verdict"] == "candidate"]
    signals = tracked_events(events, run.table("cadences"), run.observations)
    step = max(len(events) // N_SAMPLED, 1)
    plot_event(run, events[0]).png()
    with timed(f"plot_event as a PNG, {len(events[::step])} candidates", len(events[::step]), "candidates"):
        for event in events[::step]:
            plot_event(run, event).png()
    with timed("the same for the page, each read alone", len(signals[::step]), "candidates"):
        for signal in signals[::step]:
            read_panels([signal])
    with timed(f"the whole report, {len(events)} candidates", len(events), "candidates"):
        report = Path(radioray.write_report(run))
    print(f"  the page has {report.stat().st_size / 1e6:.1f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=500)
    with tempfile.TemporaryDirectory() as folder:
        measure(analysed(Path(folder), parser.parse_args().candidates))


if __name__ == "__main__":
    main()
