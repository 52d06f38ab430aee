"""How well hits are grouped into families, and how fast: `python -m benchmarks.families`."""

import resource
import time

import numpy as np
import pyarrow as pa

from radioray.geometry import Geometry
from radioray.runs.families import family_numbers
from radioray.synthesis.transmitters import transmitter_hits

SEEDS = range(1000, 1010)
# With five kinds of interference: 400 transmitters, and 80 lone signals.
OF_EACH_KIND = 80


def l_band(n_channels):
    return Geometry(16, n_channels, 1875.0, -2.794, 18.25)


def accuracy(geometry):
    counts = np.zeros(5)
    for seed in SEEDS:
        hits = transmitter_hits(geometry, OF_EACH_KIND, seed)
        families, transmitters = family_numbers(hits, geometry), hits["transmitter"].to_numpy()
        is_lone = hits["role"].to_numpy() == "lone"
        parts = set(zip(transmitters[~is_lone], families[~is_lone], strict=True))
        alone = np.bincount(families)[families[is_lone]] == 1
        counts += (
            len(parts),
            len(set(families[~is_lone])),
            len(set(transmitters[~is_lone])),
            alone.sum(),
            len(alone),
        )
    parts, n_families, n_transmitters, n_alone, n_lone = counts
    print(f"In {geometry.n_channels * abs(geometry.foff_hz) / 1e6:.0f} MHz:")
    print(f"  {parts / n_transmitters:.2f} families for each transmitter")
    print(f"  {parts / n_families:.2f} transmitters in each family")
    print(f"  {n_alone / n_lone:.1%} of lone signals alone")


def speed():
    hits = transmitter_hits(geometry := l_band(1 << 28), 16 * OF_EACH_KIND, 0)
    shifted = [hits["frequency_mhz"].to_numpy() + 0.7531 * copy for copy in range(20)]
    hits = pa.concat_tables(hits.set_column(0, "frequency_mhz", pa.array(each)) for each in shifted)
    started = time.process_time()
    family_numbers(hits, geometry)
    gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(hits):,} hits in one observation: {time.process_time() - started:.0f} CPU s, {gib:.1f} GiB")


if __name__ == "__main__":
    accuracy(l_band(1 << 28))
    accuracy(l_band(1 << 22))
    speed()
