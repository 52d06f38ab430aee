import random

import pytest

from radioray.candidates.grouping import Scan, find_cadences, named_cadence
from radioray.geometry import Geometry


def scans(names, start_s=0, fch1_mhz=8400.0, label=""):
    """A dot is a scan that is missing."""
    return [
        Scan(
            f"{label}{index}",
            Geometry(16, 1 << 20, fch1_mhz, -2.79, 18.25, 6e4 + (start_s + 330 * index) / 86400, name),
        )
        for index, name in enumerate(names)
        if name != "."
    ]


def grouped(found, on=()):
    """Each cadence as its sources, the OFF ones in lower case; one that is incomplete in brackets."""
    random.Random(0).shuffle(found)
    texts = []
    for cadence in find_cadences(found, on):
        names = "".join(
            s.source.upper() if on else s.source for s, on in zip(cadence.scans, cadence.is_on, strict=True)
        )
        texts.append(f"({names})" if cadence.problem else names)
    return " ".join(texts)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("ABACAD", "AbAcAd"),
        ("ABABAB", "AbAbAb"),
        ("BACADA", "bAcAdA"),
        ("ABACADEFEGEH", "AbAcAd EfEgEh"),
        ("ABABABCDCDCD", "AbAbAb CdCdCd"),
        ("ABACADABACAD", "AbAcAd AbAcAd"),
        ("ABACADBABCBD", "AbAcAd BaBcBd"),
        ("XYABACADZ", "(Xy) AbAcAd (Z)"),
        ("ABABABAB", "AbAbAbAb"),
        ("ABAC", "(AbAc)"),
        ("AB.CAD", "(AbcAd)"),
        ("ABA.AB", "(AbAAb)"),
        ("ABACA.EFEGEH", "(AbAcA) EfEgEh"),
        ("ABACA.EFEFEF", "(AbAcA) EfEfEf"),
        ("ABA.....CAD", "(AbA) (Cad)"),
        ("AAAAAA", "(AAAAAA)"),
    ],
)
def test_scans_in_any_order_are_grouped_by_time_and_source(names, expected):
    assert grouped(scans(names)) == expected


def test_each_band_and_each_night_is_a_cadence_of_its_own():
    found = scans("ABACAD") + scans("ABACAD", fch1_mhz=8403.0, label="b") + scans("ABABAB", 86400, label="c")
    assert grouped(found) == "AbAcAd AbAcAd AbAbAb"


def test_the_on_source_can_be_named_or_be_told_by_its_partner_s_name():
    assert grouped(scans("BABABA"), on=["a"]) == "bAbAbA"
    assert grouped(scans(["x_off", "x"] * 3)) == "x_offX" * 3


def test_a_scan_kept_in_two_files_counts_once():
    assert grouped(scans("ABACAD") + scans("A", label="copy")) == "AbAcAd (a)"


def test_a_named_group_needs_no_names_and_no_third_pair():
    assert named_cadence(scans("AAAAAA")).is_on == (True, False) * 3
    assert not named_cadence(scans("ABAB")).problem
    assert "two ON" in named_cadence(scans("AB")).problem
    assert "bands" in named_cadence(scans("ABA") + scans("CAD", 990, 1400.0)).problem
