"""The files that the speed benchmark sweeps: each product's shape, with roll-off, DC spikes and tones."""

from dataclasses import dataclass, replace

import h5py
import hdf5plugin
import numpy as np

from radioray.formats.writer import write_filterbank
from radioray.geometry import Geometry
from radioray.synthesis.noise import gbt_geometry
from radioray.synthesis.signals import Tone
from tests.detection.trials import scene

COARSE = 2**20


@dataclass(frozen=True)
class Case:
    geometry: Geometry
    n_tones: int
    n_files: int = 1
    max_drift: float = 4.0
    flagger: str = "lsm"
    eight_bits: bool = False

    @property
    def n_pixels(self):
        return self.n_files * self.geometry.n_samples * self.geometry.n_channels


def product(n_samples, n_channels, nfpc, foff_hz, tsamp_s):
    return replace(gbt_geometry(n_channels, n_samples, nfpc), foff_hz=foff_hz, tsamp_s=tsamp_s)


CASES = {
    "gbt": Case(gbt_geometry(16 * COARSE, nfpc=COARSE), 1600, n_files=4),
    "paper": Case(
        product(32, 2 * COARSE, COARSE, -1.3969838619232178, 1.4316557653333333), 200, max_drift=31
    ),
    "300-rows": Case(gbt_geometry(2**18, 300, nfpc=2**18), 25),
    "8-bit": Case(gbt_geometry(4 * COARSE, nfpc=COARSE), 400, eight_bits=True),
    "quiet": Case(gbt_geometry(4 * COARSE, nfpc=COARSE), 0),
    "crowded": Case(gbt_geometry(4 * COARSE, nfpc=COARSE), 40_000),
    "0002": Case(product(279, 2**16, 1024, -2861.02294921875, 1.073741824), 50, n_files=2, flagger="none"),
    "0001": Case(product(2**17, 512, 8, -366210.9375, 0.00034952533), 0, flagger="none"),
}


def files_of(name, folder, seed):
    """Made once, and kept in `folder`."""
    case = CASES[name]
    paths = [folder / f"{name}-{seed}-{index}.h5" for index in range(case.n_files)]
    for index, path in enumerate(paths):
        if not path.exists():
            _write(case, path, np.random.default_rng([seed, index]))
    return paths


def _write(case, path, rng):
    geometry, n = case.geometry, case.n_tones
    drifts = rng.uniform(-0.97, 0.97, n) * case.max_drift * (rng.random(n) < 0.7)
    tones = list(map(Tone, geometry.frequency_mhz(rng.uniform(0, geometry.n_channels, n)), drifts))
    write_filterbank(scene(geometry, rng, tones, snr=10 ** rng.uniform(1.2, 2.3, n)), path)
    if case.eight_bits:
        with h5py.File(path, "r+") as file:
            header, counts = (
                dict(file["data"].attrs),
                np.rint(file["data"][:] * 100).clip(0, 255).astype("u1"),
            )
            del file["data"]
            data = file.create_dataset("data", data=counts, chunks=(1, 1, COARSE), **hdf5plugin.Bitshuffle())
            data.attrs.update(header | {"nbits": 8})
