import random

import pytest

from radioray.candidates.beams import Beam
from radioray.candidates.grouping import Scan, find_cadences, named_cadence
from radioray.geometry import Geometry


def scans(names, start_s=0, fch1_mhz=8400.0, label=""):
    """Make scans of these sources in turn. A dot is a scan that is missing."""
    return [
        Scan(
            f"{label}{index}",
            Geometry(16, 1 << 20, fch1_mhz, -2.79, 18.25, 6e4 + (start_s + 330 * index) / 86400, name),
        )
        for index, name in enumerate(names)
        if name != "."
    ]


def spelled(cadence):
    """Spell a cadence for each target, with OFF sources in lower case; in brackets if it has a problem."""
    turns = (
        "".join(
            scan.source.upper() if on else scan.source for scan, on in zip(cadence.scans, is_on, strict=True)
        )
        for is_on in cadence.targets or [cadence.is_on]
    )
    return ("({})" if cadence.problem else "{}").format("/".join(turns))


def grouped(found, on=()):
    random.Random(0).shuffle(found)
    return " ".join(map(spelled, find_cadences(found, on)))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("ABACAD", "AbAcAd"),
        ("ABABAB", "AbAbAb/aBaBaB"),
        ("BACADA", "bAcAdA"),
        ("ABACADEFEGEH", "AbAcAd EfEgEh"),
        ("ABABABCDCDCD", "AbAbAb/aBaBaB CdCdCd/cDcDcD"),
        ("ABACADABACAD", "AbAcAd AbAcAd"),
        ("ABACADBABCBD", "AbAcAd BaBcBd"),
        ("XYABACADZ", "Xy/xY AbAcAd (Z)"),
        ("ABABABAB", "AbAbAbAb/aBaBaBaB"),
        ("AB", "Ab/aB"),
        ("ABAB", "AbAb/aBaB"),
        ("ABAC", "AbAc"),
        ("ABACDEDF", "AbAc DeDf"),
        ("ABABCDCD", "AbAb/aBaB CdCd/cDcD"),
        ("ABCDE", "Ab/aB Cde/cDe/cdE"),
        ("AABB", "AAbb/aaBB"),
        (".BACAD", "bAcAd"),
        ("A.ACAD", "AAcAd"),
        ("AB.CAD", "AbcAd"),
        ("ABA.AB", "AbAAb/aBaaB"),
        ("ABAC.D", "AbAcd"),
        ("ABACA.EFEGEH", "AbAcA EfEgEh"),
        ("ABAC.DEFEGEH", "AbAcd EfEgEh"),
        ("ABACAD.FEGEH", "AbAcAd fEgEh"),
        ("ABACA.EFEFEF", "AbAcA EfEfEf/eFeFeF"),
        ("ABA.....C", "AbA/aBa (C)"),
        ("AAAAAA", "(AAAAAA)"),
    ],
)
def test_scans_in_any_order_are_grouped_by_time_and_source(names, expected):
    assert grouped(scans(names)) == expected


def test_each_band_and_each_night_is_a_cadence_of_its_own():
    found = scans("ABACAD") + scans("ABACAD", fch1_mhz=8403.0, label="b") + scans("ABABAB", 86400, label="c")
    assert grouped(found) == "AbAcAd AbAcAd AbAbAb/aBaBaB"


def test_the_on_source_can_be_named_or_be_told_by_its_partner_s_name():
    assert grouped(scans("BABABA"), on=["a"]) == "bAbAbA"
    assert grouped(scans("ABACAD"), on=["a", "C"]) == "AbAcAd/abaCad"
    assert grouped(scans(["x_off", "x"] * 3)) == "x_offX" * 3


def test_a_scan_kept_in_two_files_counts_once():
    assert grouped(scans("ABACAD") + scans("A", label="copy")) == "AbAcAd (a)"


def test_a_named_group_needs_no_names_and_finds_its_on_source_as_grouping_does():
    assert spelled(named_cadence(scans("AAAAAA"))) == "AaAaAa"
    assert spelled(named_cadence(scans("BACADA"))) == "bAcAdA"
    assert spelled(named_cadence(scans("AB"))) == "Ab/aB"
    assert "compare with" in named_cadence(scans("A")).problem
    assert "bands" in named_cadence(scans("ABA") + scans("CAD", 990, 1400.0)).problem


def beams(*headers, start_s=0):
    (scan,) = scans("A", start_s)
    return [Scan(f"{start_s}/{index}", scan.geometry, Beam(*each)) for index, each in enumerate(headers)]


def test_files_of_one_time_are_beams_if_their_numbers_or_their_positions_differ():
    assert grouped(beams((1, None), (2, None))) == "Aa/aA"
    assert grouped(beams((1, (10, 5)), (1, (10, 5.1)), (1, (10, 5.00001)))) == "Aa/aA (a)"
    assert grouped(beams((1, None), (2, None)) + beams((1, None), (2, None), start_s=330)) == "Aa/aA Aa/aA"
    assert named_cadence(beams((1, None), (2, None))).are_beams


def test_beams_touch_their_nearest_neighbours_only_also_across_zero_hours():
    row = [(None, ((359.8 + 0.2 * step) % 360, 60.0)) for step in range(3)]
    (cadence,) = find_cadences(beams(*row, (None, (0.0, 60.1))))
    assert cadence.touching().astype(int).tolist() == [[0, 1, 0, 0], [1, 0, 1, 1], [0, 1, 0, 0], [0, 1, 0, 0]]
    assert not find_cadences(beams((1, (0, 0)), (2, (0, 0))))[0].touching().any()
