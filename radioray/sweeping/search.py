"""Both models on one shard's pixels, each pixel decoded once."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from radioray.flagging.protection import unprotected
from radioray.formats.reader import Observation
from radioray.geometry import Geometry
from radioray.models import Flagger
from radioray.runs.rectangles import rectangles_to_scores, stacked_rectangles
from radioray.storage import stores
from radioray.sweeping.loaded_models import LoadedModels
from radioray.sweeping.shards import Layout, Read
from radioray.tables import RECTANGLES
from radioray.tiling import Tile

# `product` is an index into the observation's products, which keeps their order and takes little room.
SHARD_FLAGS = pa.schema([*RECTANGLES, ("is_new", pa.bool_()), ("product", pa.int32())])

# Pixels in use and pixels being fetched. With a model's work on a tile, they fit in 1.5 GiB.
MOST_HELD_PIXELS = 5 * 2**24

# A worker's other threads only wait for stores. One at a time runs a model.
_COMPUTING = threading.Lock()

Fetched = tuple[Read, np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class ShardResult:
    """What was found in a shard. `findings` has the detector's own columns, or none if it saw no tile."""

    findings: pa.Table
    flags: pa.Table
    searched_pixels: int

    def to_bytes(self) -> bytes:
        """Pack the result, to be staged."""
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        for table in (self.findings, self.flags, pa.table({"searched_pixels": [self.searched_pixels]})):
            with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
                stream.write_table(table.combine_chunks())
        return sink.getvalue().to_pybytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> "ShardResult":
        """Unpack what `to_bytes` made."""
        source, options = pa.BufferReader(content), pa.ipc.IpcReadOptions(use_threads=False)
        findings, flags, counts = (pa.ipc.open_stream(source, options=options).read_all() for _ in range(3))
        return cls(findings, flags, counts["searched_pixels"][0].as_py())


def search_shard(observation: Observation, layout: Layout, shard: int, loaded: LoadedModels) -> ShardResult:
    """Run the detector and the flagger on each of their tiles in a shard."""
    indices = {product: index for index, product in enumerate(observation.products)}
    findings, flags, searched_pixels = [], [SHARD_FLAGS.empty_table()], 0
    for read, pixels, earlier in _fetched(observation, layout.reads(shard)):
        geometry = observation.products[read.products[0]]
        products = np.array([indices[product] for product in read.products], np.int32)
        with _COMPUTING:
            for tile in read.to_search:
                assert loaded.detector
                found, searched = loaded.detector.search(
                    pixels[0][tile.read.within(read.window)], tile, geometry
                )
                findings.append(found)
                searched_pixels += (
                    searched * layout.selection.n_pixels(geometry, tile.owned) // tile.owned.n_pixels
                )
            for tile in read.to_flag:
                old = None if earlier is None else earlier[:, *tile.owned.within(read.window)]
                found_flags = _flags(
                    loaded, pixels[:, *tile.read.within(read.window)], old, tile, geometry, products
                )
                flags += [layout.selection.of_rectangles(each, geometry, tile.owned) for each in found_flags]
        del pixels, earlier  # Before the next are read.
    return ShardResult(
        pa.concat_tables(findings) if findings else pa.table({}), pa.concat_tables(flags), searched_pixels
    )


def _flags(
    loaded: LoadedModels,
    pixels: np.ndarray,
    earlier: np.ndarray | None,
    tile: Tile,
    geometry: Geometry,
    products: np.ndarray,
) -> list[pa.Table]:
    """Return a tile's new flags, outside the protected bands, and then those that the file already had."""
    assert loaded.flagger
    old = []
    if earlier is None:
        rectangles = loaded.flagger.flag(pixels[0], tile, geometry)
        new = _shard_flags(rectangles, products.repeat(len(rectangles)), is_new=True)
    else:
        scores = _scores_together(loaded.flagger, pixels, tile, geometry)
        if earlier.any():
            scores = np.where(earlier, np.float32(0), scores)
            rectangles, owners = stacked_rectangles(earlier, tile.owned)
            old = [_shard_flags(rectangles, products[owners], is_new=False)]
        rectangles, owners = stacked_rectangles(scores, tile.owned)
        new = _shard_flags(rectangles, products[owners], is_new=True)
    return [unprotected(new, tile.owned, geometry, loaded.settings.protect), *old]


def _scores_together(flagger: Flagger, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> np.ndarray:
    """Score the flagged pixels of several products: all at once if the flagger can, or else one by one."""
    if hasattr(flagger, "flag_together"):
        return flagger.flag_together(pixels, tile, geometry)
    return np.array([rectangles_to_scores(flagger.flag(each, tile, geometry), tile.owned) for each in pixels])


def _shard_flags(rectangles: pa.Table, products: np.ndarray, is_new: bool) -> pa.Table:
    return pa.table([*rectangles.columns, np.full(len(products), is_new), products], schema=SHARD_FLAGS)


def _read(observation: Observation, read: Read) -> Fetched:
    """Read pixels as [product, time, channel]; for visibilities, with the file's flags, which become NaN."""
    if not observation.holds_visibilities:
        return read, observation.read(read.window, read.products[0])[None], None
    shape = len(read.products), *read.window.shape
    pixels, earlier = np.empty(shape, np.complex64), np.empty(shape, bool)
    for index, product in enumerate(read.products):
        pixels[index], earlier[index] = observation.read_with_flags(read.window, product)
    if earlier.any():
        np.copyto(pixels, complex(np.nan, np.nan), where=earlier)
    return read, pixels, earlier


def _fetched(observation: Observation, reads: Iterable[Read]) -> Iterator[Fetched]:
    """Read in turn. From a remote store, the next pixels are fetched while these are in use."""

    def fetch(read: Read) -> Fetched:
        return stores.with_retries(lambda: _read(observation, read), observation.url)

    if stores.is_local(observation.url):
        yield from map(fetch, reads)
        return
    with ThreadPoolExecutor(1) as reader:
        coming: list[Future] = []
        earlier_pixels = 0
        for read in reads:
            if coming and earlier_pixels + read.n_pixels > MOST_HELD_PIXELS:
                yield coming.pop().result()
            coming.append(reader.submit(fetch, read))
            earlier_pixels = read.n_pixels
            if len(coming) > 1:
                yield coming.pop(0).result()
        if coming:
            yield coming.pop().result()
