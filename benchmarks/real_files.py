"""Every real file, as groups of products that share their axes; and their obvious and quiet pixels."""

import os
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import scipy.ndimage

from radioray.formats.reader import open_observation
from radioray.geometry import Geometry
from radioray.spectrogram import Spectrogram
from radioray.tiling import Window

DATA = Path(os.environ.get("RADIORAY_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
TELESCOPES = {
    "HERA": ["zen.*.uvh5"],
    "MWA": ["mwa.ms.tar.gz", "mwa_many_baselines.uvh5", "mwa_tv_spectrum.h5"],
    "VLA": ["vla.ms.tar.gz"],
    "LWA": ["lwa.ms.tar.gz"],
    "SZA": ["sza_*.uvh5"],
    "ATA": ["ata_*.uvh5"],
    "Parkes": ["parkes_*"],
    "GBT": ["gbt_noise.fil", "voyager_*.fil"],
}
MOST_SAMPLES, MOST_PRODUCTS = 512, 400  # of a file; AOFlagger runs on each many times
OBVIOUS_SIGMA, QUIET_SIGMA = 100, 5
NEIGHBOURS, FAR_NEIGHBOURS = 21, 201  # the second sees a television channel whole


class Group(NamedTuple):
    file: str
    products: list[str]
    pixels: np.ndarray  # [product, time, channel], NaN where the file has a flag
    geometry: Geometry


def groups_of(*patterns):
    return [
        group for pattern in patterns for path in sorted(DATA.glob(pattern)) for group in read_groups(path)
    ]


def read_groups(path):
    if path.name == "mwa_tv_spectrum.h5":
        return [mwa_tv_spectrum()]
    if not path.name.endswith(".tar.gz"):
        return _groups_in(path, path.name)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
        return _groups_in(next(Path(folder).glob("[!.]*.ms")), path.name)


def mwa_tv_spectrum():
    """Read amplitudes averaged over baselines, from a UVFlag file that radioray takes only as an array."""
    with h5py.File(DATA / "mwa_tv_spectrum.h5") as file:
        pixels = np.moveaxis(file["Data/metric_array"][()].squeeze(), 2, 0).astype(np.float32)
        frequencies_hz = file["Header/freq_array"][()].ravel()
    pixels[pixels == 0] = np.nan
    geometry = Geometry(
        *pixels.shape[1:], frequencies_hz[0] / 1e6, frequencies_hz[1] - frequencies_hz[0], 2.0
    )
    return Group("mwa_tv_spectrum.h5", [f"sum:{index}" for index in range(4)], pixels, geometry)


def _groups_in(path, name):
    with open_observation(path) as observation:
        alike = defaultdict(list)
        for product in list(observation.products)[:MOST_PRODUCTS]:
            alike[observation.products[product]].append(product)
        groups = []
        for geometry, products in alike.items():
            window = Window(0, min(geometry.n_samples, MOST_SAMPLES), 0, geometry.n_channels)
            pixels, flags = np.swapaxes(
                [observation.read_with_flags(window, product) for product in products], 0, 1
            )
            if not flags.all():  # A file that is wholly flagged is used as it is stored.
                pixels = np.array([observation.read(window, product) for product in products])
            groups.append(
                Group(name, products, pixels, Spectrogram.cut_from(geometry, 0, 0, pixels[0]).geometry)
            )
        return groups


def parts(geometry):
    """List each scan of each spectral window, as an index into [product, time, channel]."""
    scans = np.split(np.arange(geometry.n_samples), geometry.scan_starts)
    windows = np.split(np.arange(geometry.n_channels), geometry.window_starts)
    return [
        np.s_[:, scan[0] : scan[-1] + 1, window[0] : window[-1] + 1] for scan in scans for window in windows
    ]


def noise(group):
    """Return each channel's noise in each scan: from steps in time, or with few samples in frequency."""
    sigma = np.empty(group.pixels.shape, np.float32)
    for part in parts(group.geometry):
        amplitudes = np.ma.masked_invalid(
            np.abs(group.pixels[part]) if np.iscomplexobj(group.pixels) else group.pixels[part]
        )
        amplitudes = np.ma.masked_equal(amplitudes, 0) if np.iscomplexobj(group.pixels) else amplitudes
        if amplitudes.shape[1] >= 4:
            steps = np.ma.diff(amplitudes, axis=1) / 2**0.5
        elif amplitudes.shape[2] >= 4:
            steps = (amplitudes - (np.roll(amplitudes, 1, 2) + np.roll(amplitudes, -1, 2)) / 2) / 1.5**0.5
        else:  # One pixel a product: its noise is about the amplitude of most.
            steps = amplitudes * 0 + np.ma.median(amplitudes) / 2
        is_coarse = np.mean(steps == 0) > 0.2
        spread = steps.std(axis=1) if is_coarse else np.ma.median(np.abs(steps), axis=1) * 1.4826
        sigma[part] = running_median(spread.filled(np.nan)[:, None], 2 * NEIGHBOURS + 1)
    return sigma


def running_median(values, size):
    """Return the median along frequency, with what is missing interpolated first."""
    places = np.arange(values.shape[-1])
    rows = [
        np.interp(places, places[known], row[known]) if (known := np.isfinite(row)).any() else row
        for row in values.reshape(-1, len(places))
    ]
    return np.reshape(
        [scipy.ndimage.median_filter(row, min(size, len(row) | 1), mode="nearest") for row in rows],
        values.shape,
    )


def excess_sigma(group, neighbours=NEIGHBOURS):
    """Return how far each amplitude stands above the median of the channels around it."""
    amplitudes = np.abs(group.pixels) if np.iscomplexobj(group.pixels) else group.pixels
    around = np.empty(amplitudes.shape)
    for part in parts(group.geometry):
        around[part] = running_median(amplitudes[part], neighbours)
    with np.errstate(all="ignore"):
        return (amplitudes - around) / noise(group)


def _roughness(excess):
    return np.fmax(1.4826 * running_median(np.abs(excess), FAR_NEIGHBOURS), 1)


def obvious_and_quiet(group):
    """Mark the pixels 100 σ above their neighbours; and those with no 5 σ outlier in or beside them.

    For the second, a rough bandpass counts as noise.
    """
    excess = excess_sigma(group)
    is_measured = np.isfinite(excess) & ((group.pixels != 0) | (not np.iscomplexobj(group.pixels)))
    is_outlier = [
        np.abs(each) > QUIET_SIGMA * _roughness(each)
        for each in (excess, excess_sigma(group, FAR_NEIGHBOURS))
    ]
    is_near = scipy.ndimage.maximum_filter1d(np.any(is_outlier, axis=0), 3)
    return is_measured & (excess > OBVIOUS_SIGMA), is_measured & ~is_near
