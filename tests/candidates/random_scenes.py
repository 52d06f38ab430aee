"""Cadences of random shapes and backgrounds, each with signals on random paths."""

import dataclasses

import numpy as np

from radioray.geometry import Geometry
from radioray.synthesis.cadences import IS_ON, PlantedSignal, orbit, plant, random_wander
from radioray.synthesis.draws import log_uniform
from radioray.synthesis.noise import gbt_geometry
from radioray.synthesis.signals import Tone

# Each signal has this many channels to itself.
LANE = 2048
PATHS = (
    "straight",
    "curved",
    "wandering",
    "wandering in place",
    "jittering",
    "orbiting",
    "scintillating",
    "wide",
)
BACKGROUNDS = ("flat", "humps", "broad lines", "noisy OFF")
# A channel in Hz, a sample in seconds, and the samples of the ON and of the OFF scans.
PRODUCTS = ((2.794, 18.25, 16, 16), (2.794, 18.25, 16, 8), (1.907, 8.39, 36, 36), (7.45, 10.0, 48, 24))


def random_signal(path, hz, geometry, rng):
    """Draw a signal near a frequency, whose path stays within its lane. Its `snrs` are left to be set."""
    channel_hz, scan_s = abs(geometry.foff_hz), geometry.duration_s
    unit, sign = channel_hz / scan_s, rng.choice([-1, 1])
    drift, shape, more = rng.uniform(-60, 60) * unit, {}, {}
    match path:
        case "curved":
            shape["curvature_hz_s2"] = sign * log_uniform(rng, 3, 100) * unit / scan_s
        case "wandering" | "wandering in place":
            drift *= path == "wandering"
            turn = log_uniform(rng, 0.5, 2)
            more["wander_hz"] = random_wander(log_uniform(rng, 2, 40) * channel_hz, turn * scan_s, rng)
        case "jittering":
            turn = log_uniform(rng, 0.1, 0.4)
            more["wander_hz"] = random_wander(log_uniform(rng, 1, 6) * channel_hz, turn * scan_s, rng)
        case "orbiting":
            period = log_uniform(rng, 0.7, 12)
            amplitude_hz = log_uniform(rng, 3, 25) * period * channel_hz
            more["wander_hz"] = orbit(amplitude_hz, period * scan_s, rng.uniform(0, 2 * np.pi))
        case "scintillating":
            fading = random_wander(1, rng.uniform(0.05, 0.3) * scan_s, rng)
            more["gain"] = lambda t: np.exp(fading(t))
        case "wide":
            shape["width_hz"] = log_uniform(rng, 2, 7) * channel_hz
    # The path is centred on the middle of the cadence.
    middle_s, curvature = 2.7 * scan_s, shape.get("curvature_hz_s2", 0)
    start_hz = hz - drift * middle_s + curvature * middle_s**2 / 2
    return PlantedSignal(path, Tone(start_hz / 1e6, drift - curvature * middle_s, **shape), (), **more)


def random_background(kind, lanes_hz, geometry, rng):
    """Draw what multiplies the noise: `plant`'s `background`."""
    channel_hz = abs(geometry.foff_hz)
    widths_hz, heights = rng.uniform(60, 600, len(lanes_hz)) * channel_hz, rng.uniform(0.1, 1, len(lanes_hz))
    drift, gains = rng.uniform(-80, 80) * channel_hz / geometry.duration_s, rng.uniform(0.2, 1.5, len(IS_ON))

    def background(scan, seconds, hz):
        if kind == "humps":
            return 1 + heights @ np.exp(-(((hz - lanes_hz[:, None]) / widths_hz[:, None]) ** 4))
        if kind == "broad lines":
            channels = (hz - drift * seconds) / channel_hz % 400 - 200
            return 1 + gains[scan] * np.exp(-((channels / 15) ** 2))
        return 2.0 if kind == "noisy OFF" and not IS_ON[scan] else 1.0

    return background


def random_scene(seed, snrs_of, paths=PATHS):
    """Plant a signal of each path in a lane of its own. `snrs_of(lane)` gives its S/N in each scan."""
    rng = np.random.default_rng(seed)
    channel_hz, tsamp_s, n_on, n_off = PRODUCTS[seed % len(PRODUCTS)]
    geometry = dataclasses.replace(
        gbt_geometry(LANE * len(paths), n_on), foff_hz=rng.choice([-1, 1]) * channel_hz, tsamp_s=tsamp_s
    )
    lanes_hz = geometry.frequency_mhz((np.arange(len(paths)) + 0.5) * LANE) * 1e6
    signals = [
        dataclasses.replace(random_signal(path, hz, geometry, rng), snrs=tuple(snrs_of(lane)))
        for lane, (path, hz) in enumerate(zip(paths, lanes_hz, strict=True))
    ]
    kind = BACKGROUNDS[(seed + seed // len(PRODUCTS)) % len(BACKGROUNDS)]
    lengths = np.where(IS_ON, n_on, n_off).tolist()
    return plant(signals, geometry, "ABACAD", rng, lengths, random_background(kind, lanes_hz, geometry, rng))


def lane_of(event, geometry: Geometry):
    """Return the lane that an event lies in, in its middle ON scan."""
    return int(geometry.channel_at(event["scan_frequency_mhz"][2]) // LANE)
