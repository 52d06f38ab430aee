import numpy as np
import pyarrow as pa
import pytest

import radioray
from radioray.geometry import Geometry
from radioray.runs.families import family_numbers
from radioray.synthesis.cadences import PlantedSignal, plant
from radioray.synthesis.noise import gbt_geometry
from radioray.synthesis.signals import Tone
from radioray.synthesis.transmitters import KINDS, transmitter_hits

L_BAND = Geometry(16, 1 << 28, 1875.0, -2.794, 18.25)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_band_of_mixed_transmitters_has_about_one_family_for_each(seed):
    hits = transmitter_hits(L_BAND, 80, seed)
    hits = hits.take(np.random.default_rng(seed).permutation(len(hits)))
    families = family_numbers(hits, L_BAND)
    transmitters, roles = hits["transmitter"].to_numpy(), hits["role"].to_numpy()
    for kind in KINDS:
        pairs = set(zip(transmitters[roles == kind], families[roles == kind], strict=True))
        assert len(pairs) <= 1.2 * 80, kind
    assert np.mean(np.bincount(families)[families[roles == "lone"]] == 1) >= 0.98
    assert len(set(zip(transmitters, families, strict=True))) < 1.05 * len(set(families))


def test_two_combs_of_one_period_are_two_families_and_tones_among_them_stay_alone():
    geometry, rng = gbt_geometry(16384), np.random.default_rng(0)

    def line(channel, drift_hz_s, width_hz):
        return PlantedSignal(
            "", Tone(geometry.frequency_mhz(channel), drift_hz_s, width_hz), (rng.uniform(15, 80),)
        )

    combs = [
        line(start + 400 * n, drift, 30) for start, drift in ((100, -0.3), (280, -0.36)) for n in range(39)
    ]
    tones = [line(2210, -0.3, 0), line(7000, 0.5, 0), line(12200, -0.1, 0)]
    hits = radioray.detect(plant(combs + tones, geometry, "A", rng).scans[0], detector="dedoppler")
    sizes = np.bincount(family_numbers(hits, geometry))
    assert sorted(sizes) == [1, 1, 1, 39, 39]


def test_a_tone_between_the_lines_of_a_comb_that_it_looks_like_stays_alone():
    offsets_mhz = [*np.arange(50) * 1e-3, 0.02037]
    row = dict.fromkeys(["drift_error_hz_s", "curvature_hz_s2", "time_start", "time_stop"], np.nan)
    row |= {"drift_hz_s": 0.2, "width_hz": 2.8}
    hits = pa.Table.from_pylist([row | {"frequency_mhz": 1400 + offset} for offset in offsets_mhz])
    narrow = Geometry(16, 1 << 24, 1420.0, -2.794, 18.25)
    assert family_numbers(hits, narrow).tolist() == [0] * 50 + [1]
    assert [family_numbers(hits[:count], narrow).tolist() for count in (0, 1)] == [[], [0]]


def test_a_comb_stays_one_family_across_blocks(monkeypatch):
    monkeypatch.setattr("radioray.runs.families.BLOCK_HITS", 100)
    monkeypatch.setattr("radioray.runs.families.OVERLAP_HITS", 20)
    row = dict.fromkeys(["drift_error_hz_s", "curvature_hz_s2", "time_start", "time_stop"], np.nan)
    row |= {"drift_hz_s": 0.2, "width_hz": 2.8}
    hits = pa.Table.from_pylist([row | {"frequency_mhz": 1400 + line * 1e-3} for line in range(350)])
    assert not family_numbers(hits, L_BAND).any()
