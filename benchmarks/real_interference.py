"""Faint peaks and dips injected into real HERA and Parkes data: what the flagger and AOFlagger recover.

    python -m benchmarks.real_interference [MODEL_DIR]

The shapes are plain rectangles at 2 to 6 times each channel's noise, drawn here and not as in training.
A false flag is one on a pixel that was not injected, among those that the HERA collaboration left
unflagged, or in the quiet part of the Parkes band. AOFlagger is given its best setting at each rate.
"""

import itertools
import os
import sys
from pathlib import Path

import numpy as np

from radioray.flagging.compact.flagger import CompactFlagger
from radioray.flagging.metrics import Tally
from radioray.flagging.peers import aoflagger_mask
from radioray.formats.reader import open_observation
from radioray.models import stored_model

DATA = Path(os.environ.get("RADIORAY_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
HERA_FILE = "zen.2458101.46106.xx.HH.OCR_53x_54x_only.uvh5"
PARKES_QUIET = slice(0, 380)
KINDS = ("peaks", "dips")
# Ranges of (samples, channels): lines, bursts, patches and single pixels.
SHAPES = (((10, 60), (1, 3)), ((1, 3), (20, 200)), ((3, 10), (3, 12)), ((1, 2), (1, 2)))
SHAPES_PER_PIXEL = 3e-4
RATES = (0.001, 0.005, 0.03)
PEER_SETTINGS = list(itertools.product((0.8, 1, 1.25, 1.5, 2, 2.5, 3, 5), (0, 0.2), (False, True)))


def injected(pixels, rng):
    """The pixels with interference that changes their amplitude, and its kinds: 1 for peaks, 2 for dips."""
    amplitudes = np.abs(pixels)
    steps = np.ma.masked_invalid(np.abs(np.diff(amplitudes, axis=0)))
    sigma = np.ma.median(steps, axis=0).filled(0) * 1.4826 / np.sqrt(2)
    change = np.zeros(pixels.shape, np.float32)
    for index in range(round(SHAPES_PER_PIXEL * pixels.size)):
        sizes = [rng.integers(*limits) for limits in SHAPES[index % len(SHAPES)]]
        starts = [rng.integers(length - size + 1) for length, size in zip(pixels.shape, sizes, strict=True)]
        region = tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
        change[region] = rng.choice([-1, 1]) * 2 * 3 ** rng.random()
    changed = np.maximum(amplitudes + change * sigma, amplitudes / 100)
    with np.errstate(invalid="ignore", divide="ignore"):
        return (pixels * (changed / amplitudes)).astype(pixels.dtype), (change > 0) + 2 * (change < 0)


def hera_spectrograms(repeats=4):
    with open_observation(DATA / HERA_FILE) as observation:
        return [observation.read(product=product) for product in observation.products] * repeats


def parkes_spectrograms():
    with open_observation(DATA / "parkes_8bit_1.fil") as observation:
        return np.split(observation.read()[:, PARKES_QUIET], 8)


def tally(flag, cases, threshold=0.5):
    known = (np.isfinite(pixels) for pixels, _ in cases)
    return sum(
        Tally.of(flag(pixels)[keep], kinds[keep], threshold)
        for (pixels, kinds), keep in zip(cases, known, strict=True)
    )


def compare(flagger, spectrograms, peer_settings=PEER_SETTINGS):
    """Our tally, and AOFlagger's by setting."""
    rng = np.random.default_rng(0)
    cases = [injected(pixels, rng) for pixels in spectrograms]
    peers = {
        setting: tally(lambda pixels, setting=setting: aoflagger_mask(pixels, *setting), cases)
        for setting in peer_settings
    }
    return tally(flagger.scores, cases, flagger.network.threshold), peers


def best_peer(peers, false_flag_rate):
    """The setting with the best recall at no more than this rate, and its tally."""
    within = (item for item in peers.items() if item[1].false_flag_rate <= false_flag_rate)
    return max(within, key=lambda item: item[1].recall)


def recall_at(ours, false_flag_rate):
    """With the threshold on the scores lowered until this share of the clean pixels is flagged."""
    clean, hit = np.cumsum(ours.by_score[:, ::-1], axis=1)
    return hit[clean <= false_flag_rate * clean[-1]].max(initial=0) / hit[-1]


def show(name, result):
    recalls = ", ".join(f"{kind} {recall:.3f}" for kind, recall in result.recall_by_kind(KINDS).items())
    print(f"  {name:52} false flags {result.false_flag_rate:.3%}, recall {result.recall:.3f} ({recalls})")


def main():
    flagger = CompactFlagger(stored_model(sys.argv[1] if len(sys.argv) > 1 else "lsm"))
    for name, spectrograms in (("HERA", hera_spectrograms()), ("Parkes", parkes_spectrograms())):
        ours, peers = compare(flagger, spectrograms)
        print(name)
        show("radioray, default", ours)
        for setting in dict.fromkeys([*(best_peer(peers, rate)[0] for rate in RATES), (1, 0.2, True)]):
            show(f"AOFlagger (threshold, dilation, rms) = {setting}", peers[setting])
            print(f"    radioray at that rate: recall {recall_at(ours, peers[setting].false_flag_rate):.3f}")


if __name__ == "__main__":
    main()
