"""`read_tiles`: observations on any store, as a lazy Ray Dataset with a row for each tile."""

import atexit
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata
from ray.data.extensions import ArrowTensorArray

from radioray.cluster.session import is_connected, ray_session
from radioray.errors import UsageError
from radioray.formats.reader import Observation, find_observations, open_observation
from radioray.spectrogram import Spectrogram
from radioray.storage import stores
from radioray.storage.credentials import public_name
from radioray.storage.inputs import Name
from radioray.tiling import Tiling, Window

# A block of the Dataset is one read of about this many pixels: a coarse channel of the GBT's usual product.
BLOCK_PIXELS = 2**24
_AXES = ("fch1_mhz", "foff_hz", "tsamp_s", "start_mjd", "source_name")


@dataclass(frozen=True)
class _Block:
    """Whole tiles that are read together: a window of each of these products."""

    url: str
    windows: list[tuple[str, Window]]


def read_tiles(
    inputs: Name | Iterable[Name], samples: int = 32, channels: int = 1024, *, data_column: str | None = None
) -> ray.data.Dataset:
    """Cut files, folders, globs, URLs or @lists into tiles. Only their headers are read now.

    Each row has `pixels`, float32 [samples, channels] with NaN past the observation's edge; visibilities have
    a last axis of (real, imaginary). With it come `observation`, `product`, the tile's half-open place in the
    file (`time_start`, `time_stop`, `channel_start`, `channel_stop`) and the axes of its `Spectrogram`.

    If Ray is not running, the cluster in `RAY_ADDRESS` is joined, or an embedded Ray is started for as long
    as this process lives.
    """
    if not all(isinstance(size, int | np.integer) and size > 0 for size in (samples, channels)):
        raise UsageError(f"a tile needs whole numbers of samples and channels, not {samples} and {channels}")
    tiling = Tiling(int(samples), int(channels))
    with ThreadPoolExecutor(stores.CONCURRENT_REQUESTS) as pool:
        plans = list(pool.map(partial(_plan, tiling, data_column), find_observations(inputs)))
    if not is_connected():
        session = ExitStack()
        session.enter_context(ray_session(quiet=False))
        atexit.register(session.close)
    return ray.data.read_datasource(_Tiles(list(itertools.chain(*plans)), tiling, data_column))


class _Tiles(ray.data.Datasource):
    def __init__(self, blocks: list[_Block], tiling: Tiling, data_column: str | None) -> None:
        super().__init__()
        self._blocks, self._tiling, self._data_column = blocks, tiling, data_column

    def estimate_inmemory_data_size(self) -> int:
        return sum(self._metadata(block).size_bytes for block in self._blocks)

    def get_read_tasks(self, *arguments: Any, **options: Any) -> list[ray.data.ReadTask]:
        return [
            ray.data.ReadTask(partial(_read, block, self._tiling, self._data_column), self._metadata(block))
            for block in self._blocks
        ]

    def _metadata(self, block: _Block) -> Any:
        samples, channels = self._tiling.samples, self._tiling.channels
        n_rows = sum(
            -(-each.shape[0] // samples) * -(-each.shape[1] // channels) for _, each in block.windows
        )
        size_bytes = n_rows * samples * channels * np.dtype(np.float32).itemsize
        return BlockMetadata(num_rows=n_rows, size_bytes=size_bytes, exec_stats=None, input_files=None)


def _plan(tiling: Tiling, data_column: str | None, url: str) -> list[_Block]:
    def from_header() -> list[_Block]:
        with open_observation(url, data_column) as observation:
            return [block for batch in observation.batches for block in _blocks(observation, batch, tiling)]

    return stores.with_retries(from_header, url)


def _blocks(observation: Observation, products: list[str], tiling: Tiling) -> Iterator[_Block]:
    """Group a batch's tiles into blocks: side by side first, since files store rows."""
    most_tiles = max(BLOCK_PIXELS // (tiling.samples * tiling.channels), 1)
    windows: list[tuple[str, Window]] = []
    n_tiles = 0
    for product in products:
        geometry = observation.products[product]
        across = min(most_tiles, -(-geometry.n_channels // tiling.channels))
        down = min(most_tiles // across, -(-geometry.n_samples // tiling.samples))
        for part in Tiling(down * tiling.samples, across * tiling.channels).tiles(geometry):
            if n_tiles + down * across > most_tiles:
                yield _Block(observation.url, windows)
                windows, n_tiles = [], 0
            windows.append((product, part.owned))
            n_tiles += down * across
    yield _Block(observation.url, windows)


def _read(block: _Block, tiling: Tiling, data_column: str | None) -> list[pa.Table]:
    def read() -> pa.Table:
        with open_observation(block.url, data_column) as observation:
            parts = [_cut(observation, product, window, tiling) for product, window in block.windows]
        pixels = np.concatenate([pixels for pixels, _ in parts])
        table = pa.Table.from_pylist([row for _, rows in parts for row in rows])
        return table.add_column(0, "pixels", ArrowTensorArray.from_numpy(pixels))

    return [stores.with_retries(read, block.url)]


def _cut(
    observation: Observation, product: str, window: Window, tiling: Tiling
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """Return the window's tiles as [tile, time, channel], and the other columns of their rows."""
    pixels, geometry = observation.read(window, product), observation.products[product]
    places = [tile.owned for tile in tiling.tiles(geometry, window)]
    values = np.stack([pixels.real, pixels.imag], axis=-1) if np.iscomplexobj(pixels) else pixels
    tiles = np.full((len(places), tiling.samples, tiling.channels, *values.shape[2:]), np.nan, np.float32)
    rows, names = [], {"observation": public_name(observation.url), "product": product}
    for tile, place in zip(tiles, places, strict=True):
        tile[: place.shape[0], : place.shape[1]] = values[place.within(window)]
        frame = Spectrogram.cut_from(
            geometry, place.time_start, place.channel_start, pixels[place.within(window)]
        )
        rows.append(names | vars(place) | {name: getattr(frame, name) for name in _AXES})
    return tiles, rows
