"""Measure the default detector on the ladder, the crowd, the CNN paper's frames and pure noise.

python -m benchmarks.sensitivity [--seed N] [--noise-gigapixels N] [--detector NAME] [PART...]
"""

import argparse

import numpy as np

from radioray import models
from radioray.api import run_detector
from radioray.detection.cascade import Cascade
from radioray.settings import SearchSettings
from radioray.synthesis.emitters import FAMILIES
from radioray.synthesis.noise import apply_filterbank, gbt_geometry, radiometer_noise
from tests.detection import trials


def ladder(rng, options):
    strengths = [18, 20, 22, 24, 26, 28, 32, 40, 60]
    results = [[trials.ladder(s, 512, rng, detector=options.detector) for _ in range(4)] for s in strengths]
    found, false = np.mean(results, 1)[:, 0], np.sum(results, 1)[:, 1]
    print("ladder, 2048 tones a step:", dict(zip(strengths, found.round(3).tolist(), strict=True)))
    print(
        f"  half are found at strength {np.interp(0.5, found, strengths):.1f}; {false.sum():.0f} other hits"
    )


def crowd(rng, options):
    drifters, steady, other = trials.crowd(1000, rng, detector=options.detector)
    print(f"crowd, 1000 pairs: {drifters:.1%} of drifters, {steady:.1%} of steady tones, {other} other hits")


def brightness(rng, options):
    for strength in 10.0 ** np.arange(2, 8):
        found, other = trials.ladder(strength, 256, rng, detector=options.detector)
        print(f"strength {strength:.0e}, 256 tones: {found:.1%} found, {other} other hits")


def estimates(rng, options):
    print("median measured / true S/N (and width), 64 tones of S/N 30 each")
    for width_hz in (0, 8, 30, 150):
        ratios = {
            d: trials.estimates(30, d, width_hz, 64, rng, detector=options.detector) for d in (0, 0.1, 1, 3.9)
        }
        cells = [
            f"{d} Hz/s: {snr:.2f}" + (f" ({width:.2f})" if width_hz else "")
            for d, (snr, width) in ratios.items()
        ]
        print(f"  width {width_hz:3} Hz:", ", ".join(cells))


def paper(rng, options):
    for n_signals, levels in ((1, (5, 10, 15, 20, 25)), (2, (10, 15, 20, 25))):
        for snr_db in levels:
            # At 5 dB the test is of the best track in each frame, whether or not it passes the threshold.
            settings = {"detector": options.detector, "min_snr": 4.0 if snr_db < 10 else None}
            errors = np.array([trials.paper_errors(snr_db, n_signals, rng, **settings) for _ in range(400)])
            found = np.isfinite(errors).mean(0).round(3)
            print(
                f"paper, {n_signals} at {snr_db:2} dB: median {np.median(errors, 0).round(3)}, found {found}"
            )


def noise(rng, options):
    """Count hits in noise, also at a higher rate, which shows whether the formula holds on the way down."""
    for n_samples, dof in ((16, 204), (32, 8), (16, 2)):
        geometry = gbt_geometry(2**24 // n_samples, n_samples, nfpc=2**18)
        n_frames = round(options.noise_gigapixels * 1e9 / 2**24 / (1 if dof == 204 else 5))
        cascade = Cascade(SearchSettings(), models.stored_model(options.detector))
        counts = dict.fromkeys((1e-9, 1e-10), 0)
        for _ in range(n_frames):
            pixels = radiometer_noise((n_samples, geometry.n_channels), dof, rng)
            apply_filterbank(pixels, geometry.nfpc)
            for cascade.rate in counts:
                n_hits = len(run_detector(cascade, trials.frame_of(pixels, geometry)))
                counts[cascade.rate] += n_hits
                if not n_hits:
                    break
        allowed = ", ".join(
            f"{count} (allowed {rate * n_frames * 2**24:.3g})" for rate, count in counts.items()
        )
        print(
            f"noise, {n_samples} samples, {dof} degrees of freedom, {n_frames * 2**24:.2g} pixels: {allowed}"
        )


def brightening(rng, options):
    """Count the signals of each family that are found at each S/N, and those lost as they brighten."""
    print("found at S/N", trials.BRIGHTENING_SNRS)
    for family in FAMILIES:
        draws = [trials.brightening(family, rng) for _ in range(options.draws)]
        plain, kept = (np.concatenate(snrs, axis=1) for snrs in zip(*draws, strict=True))
        lost = (np.maximum.accumulate(kept > 0) & (kept == 0)).any(0).sum()
        dropped = ((plain > 20) & (kept == 0)).any(0).sum()
        print(
            f"  {family}: {(kept > 0).sum(1)} of {kept.shape[1]}; {lost} lost; {dropped} dropped by the CNN"
        )


PARTS = {part.__name__: part for part in (ladder, crowd, brightness, estimates, paper, noise, brightening)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--detector", default="cascade")
    parser.add_argument("--noise-gigapixels", type=float, default=10)
    parser.add_argument("--draws", type=int, default=10)
    options = parser.parse_args()
    for name in options.parts:
        PARTS[name](np.random.default_rng([options.seed, list(PARTS).index(name)]), options)
