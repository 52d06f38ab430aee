"""Where `inject` puts its tones: in trials, each a stretch of one target's scans."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from radioray.candidates.grouping import Cadence, Scan, find_cadences
from radioray.geometry import Geometry
from radioray.spectrogram import SECONDS_IN_DAY
from radioray.synthesis.injection import Population

# Tones come in clusters of this many, so that a large archive is sampled without all of it being searched.
CLUSTER_TONES = 8


@dataclass(frozen=True)
class Trial:
    """So many tones injected at once among these channels. They depend only on the seed and `number`.

    `cadence` has one target, whose scans get the tones. A scan that is in no cadence is one of its own.
    """

    number: int
    cadence: Cadence
    channels: range
    n_tones: int

    @property
    def n_pixels(self) -> int:
        return sum(scan.geometry.n_samples for scan in self.cadence.scans) * len(self.channels)


def targets_of(scans: Sequence[Scan]) -> Iterator[Cadence]:
    """Group scans as `cadence` does, and yield each cadence once for each of its ON sources or beams."""
    for cadence in find_cadences(scans):
        if cadence.problem:
            yield from (Cadence((scan,), ((True,),)) for scan in cadence.scans)
        else:
            yield from (replace(cadence, targets=(target,)) for target in cadence.targets)


def on_span(cadence: Cadence) -> Geometry:
    """Return the axes of a target's first scan, lengthened to the end of its last."""
    ons = [scan.geometry for scan, is_on in zip(cadence.scans, cadence.is_on, strict=True) if is_on]
    later_s = (ons[-1].start_mjd - ons[0].start_mjd) * SECONDS_IN_DAY
    return replace(ons[0], n_samples=round((later_s + ons[-1].duration_s) / ons[0].tsamp_s))


def plan_trials(
    stretches: list[tuple[Cadence, range, int]], population: Population, n_tones: int, seed: int
) -> list[Trial]:
    """Place clusters of tones at even steps through all the channels, so that each part counts by its size.

    Each of `stretches` is a target, some of its channels, and the channels in one of the detector's tiles.
    """
    sizes = np.array([len(channels) for _, channels, _ in stretches])
    n_clusters = math.ceil(n_tones / CLUSTER_TONES)
    steps = np.arange(n_clusters) + np.random.default_rng(seed).random(n_clusters)
    starts, counts = np.cumsum(sizes) - sizes, Counter[tuple[int, int]]()
    for number, place in enumerate(steps / n_clusters * sizes.sum()):
        index = int(np.searchsorted(starts, place, "right")) - 1
        _, channels, width = stretches[index]
        tile = channels[int(place - starts[index])] // width
        counts[index, tile] += min(CLUSTER_TONES, n_tones - number * CLUSTER_TONES)
    trials: list[Trial] = []
    for (index, tile), count in counts.items():
        cadence, channels, width = stretches[index]
        inside = range(max(tile * width, channels.start), min((tile + 1) * width, channels.stop))
        n_trials = math.ceil(count / population.capacity(on_span(cadence), len(inside)))
        for share in np.array_split(range(count), n_trials):
            trials.append(Trial(len(trials), cadence, inside, len(share)))
    return trials
