"""Observing patterns other than ABACAD: short ones, targets that take turns, and beams."""

import dataclasses

import numpy as np
import pytest

from radioray.candidates.cadences import cadence
from radioray.cli.candidate_summaries import print_cadence
from tests.candidates.made_runs import (
    by_channel,
    events_of,
    signal,
    swept,
    verdicts,
    write_cadence,
    write_seven_beams,
)


def in_scans(channel, drift_hz_s, snrs, **shape):
    return dataclasses.replace(signal(channel, drift_hz_s, (0, 0), **shape), snrs=tuple(snrs))


@pytest.mark.parametrize("sources", ["AB", "ABAB", "ABABABAB", "ABCAD", "BACA"])
def test_any_pattern_gives_events_that_say_how_many_scans_they_rest_on(tmp_path, sources):
    is_on = np.array(list(sources)) == "A"
    signals = [in_scans(3000, 0.3, 30 * is_on), in_scans(6000, -0.2, np.full(len(sources), 30))]
    events = by_channel(events_of(tmp_path, signals, sources=sources))
    assert verdicts(events) == ["candidate", "seen_in_off"]
    assert [events[0][name] for name in ("source_name", "n_on", "n_off")] == [
        "A",
        is_on.sum(),
        (~is_on).sum(),
    ]


def test_two_targets_that_take_turns_are_each_other_s_off_scans(tmp_path):
    write_cadence(
        tmp_path,
        [signal(2000, 0.3, (30, 0)), signal(4000, 0.1, (0, 30)), signal(6000, 0, (50, 50))],
        "ABABAB",
    )
    run = swept(tmp_path)

    def found(**options):
        return [
            (e["source_name"], e["verdict"]) for e in by_channel(cadence(run, **options).events.to_pylist())
        ]

    assert found() == found(on=["A", "B"]) == [("A", "candidate"), ("B", "candidate"), ("A", "seen_in_off")]
    assert found(on="B") == [("B", "candidate"), ("B", "seen_in_off")]


def test_a_cadence_goes_on_without_a_broken_scan_and_what_is_left_out_is_named(tmp_path, capsys):
    broken = write_cadence(tmp_path, [signal(4000, 0.3, (30, 0))])[2]
    broken.write_text("no")
    (lone,) = write_cadence(tmp_path, [], "E", day=1)
    with pytest.warns(UserWarning, match="failed"):
        result = cadence(run := swept(tmp_path))
    assert result.events.select(["verdict", "n_on"]).to_pylist() == [{"verdict": "candidate", "n_on": 2}]
    print_cadence(result)
    printed = capsys.readouterr().out
    assert f"{broken}: not searched" in printed
    assert f"{lone}: no scan of another source" in printed
    print_cadence(cadence(run, groups=[lone]))
    assert "says nothing about the sky" in capsys.readouterr().out


def test_a_candidate_is_in_one_beam_or_in_beams_that_all_touch(tmp_path):
    cases = [
        ((0, 0, 0, 40, 0, 0, 0), "candidate", 3),
        ((15, 0, 40, 0, 0, 0, 0), "candidate", 2),
        ((60, 0, 0, 0, 20, 5, 0), "candidate", 0),
        ((0, 40, 0, 0, 30, 0, 0), "seen_in_off", 1),
        ((60, 30, 0, 30, 0, 0, 0), "seen_in_off", 0),
        ((40, 40, 40, 40, 40, 40, 60), "seen_in_off", 6),
        ((3.5, 3.5, 3.5, 3.5, 3.5, 40, 3.5), "seen_in_off", 5),
        ((15, 1e5, 15, 15, 15, 15, 15), "candidate", 1),
    ]
    write_seven_beams(tmp_path, [in_scans(500 + 1000 * n, 0.2, case[0]) for n, case in enumerate(cases)])
    result = cadence(swept(tmp_path))
    events = by_channel(result.events.to_pylist())
    assert [(event["verdict"], event["beam"]) for event in events] == [case[1:] for case in cases]
    assert np.flatnonzero(events[2]["scan_is_on"]).tolist() == [0, 4, 5]
    assert result.cadences["are_beams"].to_pylist() == [True]
