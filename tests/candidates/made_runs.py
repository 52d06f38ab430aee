"""Small cadences with chosen signals, swept."""

import dataclasses

import h5py
import numpy as np

from radioray.candidates.cadences import cadence
from radioray.formats.writer import write_filterbank
from radioray.sweeping.driver import sweep
from radioray.synthesis.cadences import IS_ON, PlantedSignal, plant
from radioray.synthesis.noise import gbt_geometry
from radioray.synthesis.signals import Tone

GEOMETRY = gbt_geometry(8192)


def signal(channel, drift_hz_s, snrs, offset_hz=0.0, **shape):
    """Describe a signal. `snrs` has a value for each scan, or one for the ON scans and one for the OFF."""
    tone = Tone(GEOMETRY.frequency_mhz(channel) + offset_hz / 1e6, drift_hz_s, **shape)
    return PlantedSignal("", tone, tuple(np.where(IS_ON, *snrs) if len(snrs) == 2 else snrs))


def write_cadence(folder, signals, sources="ABACAD", day=0, rising=False, **options):
    """Write scans, whose names are in another order than their times. `options` are those of `plant`."""
    geometry = dataclasses.replace(GEOMETRY, start_mjd=60000.0 + day)
    scans = plant(signals, geometry, sources, np.random.default_rng(day), **options).scans
    paths = [folder / f"day{day}_{name}.h5" for name in "qzamcbyd"[: len(sources)]]
    for scan, path in zip(scans, paths, strict=True):
        if rising:
            last_mhz = geometry.frequency_mhz(geometry.n_channels - 1)
            scan = dataclasses.replace(
                scan, data=scan.data[:, ::-1], fch1_mhz=last_mhz, foff_hz=-scan.foff_hz
            )
        write_filterbank(scan, path)
    return paths


def write_scans(folder, scans):
    for index, scan in enumerate(scans):
        write_filterbank(scan, folder / f"{index}.h5")


def write_seven_beams(folder, signals):
    """Write beam 0, and beams 1 to 6 in a ring around it."""
    rng = np.random.default_rng(0)
    each = [[PlantedSignal("", s.tone, s.snrs[beam:]) for s in signals] for beam in range(7)]
    write_scans(folder, [plant(own, GEOMETRY, ["field"], rng).scans[0] for own in each])
    for beam in range(7):
        offset = 0.1 * np.exp(1j * np.pi / 3 * beam) * (beam > 0)
        with h5py.File(folder / f"{beam}.h5", "r+") as file:
            file["data"].attrs.update(
                ibeam=beam, src_raj=5 + offset.real / 15 / 0.5, src_dej=60 + offset.imag
            )


def events_of(folder, signals, **options):
    write_cadence(folder, signals, **options)
    return cadence(swept(folder)).events.to_pylist()


def verdicts(events):
    return [event["verdict"] for event in events]


def by_channel(events):
    return sorted(events, key=lambda event: -event["frequency_mhz"])


def swept(folder, **settings):
    return sweep(
        f"{folder}/*.h5", folder / "run", **{"detector": "dedoppler", "flagger": "none", "cpus": 1} | settings
    )
