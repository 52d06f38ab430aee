"""What is added to events once they are judged: look-alikes elsewhere, barycentric values, and cuts."""

import h5py
import numpy as np
import pyarrow as pa
import pytest

from radioray.candidates.barycentre import SITES_DEG, doppler_factors
from radioray.candidates.cadences import cadence
from radioray.candidates.events import EVENTS
from radioray.candidates.grouping import Cadence, Scan
from radioray.candidates.recurrence import MOST_SOURCES, recurrence_columns
from radioray.errors import UsageError
from radioray.tables import HITS
from tests.candidates.made_runs import GEOMETRY, events_of, signal, swept, verdicts, write_cadence


def test_a_family_that_shows_toward_another_star_at_another_frequency_ranks_below_a_lone_signal(tmp_path):
    def comb(channel, drift_hz_s, step):
        return [signal(channel + step * n, drift_hz_s, (90, 0)) for n in range(4)]

    write_cadence(tmp_path, comb(5000, -0.5, 50), "EFEGEH", day=1)
    events = events_of(tmp_path, [*comb(2000, 0.2, 50), *comb(3500, 0.6, 70), signal(7000, -0.1, (15, 0))])
    own = [event for event in events if event["source_name"] == "A"]
    assert [(round(e["drift_hz_s"], 1), e["family_hits"], e["other_sources"]) for e in own] == [
        *[(0.6, 4, 0)] * 4,
        (-0.1, 1, 0),
        *[(0.2, 4, 1)] * 4,
    ]
    assert [name[:10] for name in own[-1]["look_alikes"]] == ["E at 8421."]


def test_other_sources_are_counted_once_each_and_only_so_far():
    n_sources = 3 * MOST_SOURCES
    cadences = [Cadence((Scan(f"{n}", GEOMETRY),), ((True,),)) for n in range(n_sources)]
    common = {"cadence": 0, "source_name": "S0", "drift_hz_s": 0.1, "scan_has_hit": [True], "scan_snr": [9.0]}
    rows = [common | {"frequency_mhz": mhz, "scan_frequency_mhz": [mhz]} for mhz in (1000.0, 1001.0, 1002.5)]

    def hits(number, source):
        frequencies = [1000.0] + [1001.0] * (number % 100 == 99) + [1002.5] * (number == 0)
        row = {"observation": f"{number}", "source_name": source, "drift_hz_s": 0.1, "width_hz": 3.0}
        return pa.Table.from_pylist([row | {"frequency_mhz": mhz} for mhz in frequencies], HITS)

    parts = [hits(n, f"S{n}") for n in range(n_sources)] + [hits(99, "s99"), hits(199, "s0")]
    found = recurrence_columns(pa.Table.from_pylist(rows, EVENTS), cadences, lambda name: parts[0], parts)
    assert found["other_sources"] == [MOST_SOURCES, 3, 0]
    assert found["look_alikes"][1] == [f"S{n} at 1001.000000 MHz" for n in (99, 199, 299)]


def astropy_factors(site_deg, position_deg, mjd):
    coordinates, time = pytest.importorskip("astropy.coordinates"), pytest.importorskip("astropy.time")
    with pytest.importorskip("astropy.utils.iers").conf.set_temp("auto_download", False):
        speed = coordinates.SkyCoord(*position_deg, unit="deg").radial_velocity_correction(
            obstime=time.Time(mjd, format="mjd"), location=coordinates.EarthLocation.from_geodetic(*site_deg)
        )
    return 1 / (1 + speed.to_value("m/s") / 299_792_458)


@pytest.mark.parametrize(("telescope", "position_deg"), [(4, (217.4, -62.7)), (21, (83.6, 22.0))])
def test_doppler_factors_are_astropy_s_to_a_tenth_of_a_metre_a_second(telescope, position_deg):
    arguments = SITES_DEG[telescope], position_deg, np.linspace(57000, 60500, 9)
    assert doppler_factors(*arguments) == pytest.approx(astropy_factors(*arguments), abs=0.1 / 3e8, rel=0)


def test_a_tone_that_is_steady_at_the_barycentre_has_no_barycentric_drift(tmp_path):
    mjd = 60000 + np.array([0.5, 15.5]) * GEOMETRY.tsamp_s / 86400
    factors, mhz = astropy_factors(SITES_DEG[6], (90.0, 10.0), mjd), GEOMETRY.frequency_mhz(4000)
    drift_hz_s = mhz * 1e6 * (factors[0] / factors[1] - 1) / (15 * GEOMETRY.tsamp_s)
    for path in write_cadence(tmp_path, [signal(4000, drift_hz_s, (100, 0))]):
        with h5py.File(path, "r+") as file:
            file["data"].attrs.update(telescope_id=6, src_raj=6.0, src_dej=10.0)
    write_cadence(tmp_path, [signal(2000, 0.3, (30, 0))], day=1)
    known, unknown = cadence(swept(tmp_path)).events.to_pylist()
    assert abs(known["drift_hz_s"]) > 0.3
    assert known["barycentric_drift_hz_s"] == pytest.approx(0, abs=0.005)
    assert known["barycentric_frequency_mhz"] == pytest.approx(mhz * factors[0], abs=4e-6, rel=0)
    assert unknown["barycentric_frequency_mhz"] is None


def test_cuts_choose_events_and_leave_fainter_hits_their_veto(tmp_path):
    write_cadence(
        tmp_path, [signal(2000, 0.3, (90, 12)), signal(4000, 0.3, (15, 0)), signal(6000, 0, (90, 0))]
    )
    result = cadence(run := swept(tmp_path), min_snr=50, min_drift=0.1)
    assert verdicts(result.events.to_pylist()) == ["seen_in_off"]
    assert "S/N at least 50" in result.cadences["cuts"][0].as_py()
    assert len(cadence(run, band="1:2").events) == 0
    with pytest.raises(UsageError, match="min_snrs"):
        cadence(run, min_snrs=5)
