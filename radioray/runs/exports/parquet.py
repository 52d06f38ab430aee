"""A run's tables as a few large Parquet files, with the hits sorted for queries by frequency."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from radioray.runs.run import MERGED_PARTS

# A query reads whole row groups, and skips the others by their least and greatest frequency.
GROUP_ROWS = 2**17
# Rows that are sorted in memory at once: about 200 MiB. More are first dealt into bands of frequency on disk.
SORTED_ROWS = 2**20
# Frequencies kept from each sorted batch, by which the bands are chosen.
SAMPLED_ROWS = 1024


def write_parquet(parts: Iterable[pa.Table], path: Path) -> None:
    """Write a table's parts as one file, in their own order."""
    groups = _batches(parts, GROUP_ROWS)
    first = next(groups)
    with pq.ParquetWriter(path, first.schema, compression="zstd") as file:
        for group in itertools.chain([first], groups):
            file.write_table(group, GROUP_ROWS)


def write_sorted(parts: Iterable[pa.Table], path: Path) -> None:
    """Write hits as one file in order of frequency, in bounded memory."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        spills = []
        for index, batch in enumerate(_batches(parts, SORTED_ROWS)):
            spills.append(Path(scratch, f"{index}.parquet"))
            pq.write_table(_by_frequency(batch), spills[-1], row_group_size=SORTED_ROWS // SAMPLED_ROWS * 4)
        write_parquet(_bands(spills), path)


def _bands(spills: list[Path]) -> Iterator[pa.Table]:
    """Yield sorted bands of frequency, each about as large as one spill and gathered from all of them."""
    step = max(SORTED_ROWS // SAMPLED_ROWS, 1)
    samples = [
        pq.read_table(spill, columns=["frequency_mhz"])[0].to_numpy()[::step].copy() for spill in spills
    ]
    inner = np.unique(np.sort(np.concatenate(samples))[SAMPLED_ROWS::SAMPLED_ROWS])
    for low, high in itertools.pairwise([-np.inf, *inner, np.inf]):
        inside = [("frequency_mhz", ">=", low), ("frequency_mhz", "<", high)]
        yield _by_frequency(pa.concat_tables(pq.read_table(spill, filters=inside) for spill in spills))


def _by_frequency(hits: pa.Table) -> pa.Table:
    return hits.sort_by([("frequency_mhz", "ascending"), ("observation", "ascending")])


def _batches(parts: Iterable[pa.Table], n_rows: int) -> Iterator[pa.Table]:
    """Join parts into tables of at least `n_rows`, but for the last. There is always one."""
    waiting: list[pa.Table] = []
    count = 0
    for part in parts:
        if count >= n_rows:
            yield pa.concat_tables(waiting)
            waiting, count = [], 0
        waiting.append(part)
        count += len(part)
        if len(waiting) == MERGED_PARTS:
            waiting = [pa.concat_tables(waiting).combine_chunks()]
    yield pa.concat_tables(waiting)
