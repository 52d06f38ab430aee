"""Both models on one shard's pixels, each pixel decoded once."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from radioray.formats.reader import Observation
from radioray.storage import stores
from radioray.sweeping.loaded_models import LoadedModels
from radioray.sweeping.shards import Layout, Read
from radioray.tables import RECTANGLES

# `product` is an index into the observation's products, which keeps their order and takes little room.
SHARD_FLAGS = RECTANGLES.append(pa.field("product", pa.int32()))

# Pixels in use and pixels being fetched. With a model's work on a tile, they fit in 1.5 GiB.
MOST_HELD_PIXELS = 5 * 2**24

# A worker's other threads only wait for stores. One at a time runs a model.
_COMPUTING = threading.Lock()


@dataclass(frozen=True)
class ShardResult:
    """`findings` has the detector's own columns, or none if it saw no tile."""

    findings: pa.Table
    flags: pa.Table
    searched_pixels: int

    def to_bytes(self) -> bytes:
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        for table in (self.findings, self.flags, pa.table({"searched_pixels": [self.searched_pixels]})):
            with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
                stream.write_table(table.combine_chunks())
        return sink.getvalue().to_pybytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> "ShardResult":
        source, options = pa.BufferReader(content), pa.ipc.IpcReadOptions(use_threads=False)
        findings, flags, counts = (pa.ipc.open_stream(source, options=options).read_all() for _ in range(3))
        return cls(findings, flags, counts["searched_pixels"][0].as_py())


def search_shard(observation: Observation, layout: Layout, shard: int, loaded: LoadedModels) -> ShardResult:
    indices = {product: index for index, product in enumerate(observation.products)}
    findings, flags, searched_pixels = [], [SHARD_FLAGS.empty_table()], 0
    for read, pixels in _fetched(observation, layout.reads(shard)):
        geometry = observation.products[read.product]
        with _COMPUTING:
            for tile in read.to_search:
                assert loaded.detector
                found, searched = loaded.detector.search(
                    pixels[tile.read.within(read.window)], tile, geometry
                )
                findings.append(found)
                searched_pixels += searched
            for tile in read.to_flag:
                assert loaded.flagger
                rectangles = loaded.flagger.flag(pixels[tile.read.within(read.window)], tile, geometry)
                product = np.full(len(rectangles), indices[read.product], np.int32)
                flags.append(pa.table([*rectangles.columns, product], schema=SHARD_FLAGS))
        del pixels  # Before the next are read.
    return ShardResult(
        pa.concat_tables(findings) if findings else pa.table({}), pa.concat_tables(flags), searched_pixels
    )


def _fetched(observation: Observation, reads: Iterable[Read]) -> Iterator[tuple[Read, np.ndarray]]:
    """From a remote store, the next pixels are fetched while these are in use. A disk does so itself."""

    def fetch(read: Read) -> tuple[Read, np.ndarray]:
        return read, stores.with_retries(lambda: observation.read(read.window, read.product), observation.url)

    if stores.is_local(observation.url):
        yield from map(fetch, reads)
        return
    with ThreadPoolExecutor(1) as reader:
        coming: list[Future] = []
        earlier_pixels = 0
        for read in reads:
            if coming and earlier_pixels + read.window.n_pixels > MOST_HELD_PIXELS:
                yield coming.pop().result()
            coming.append(reader.submit(fetch, read))
            earlier_pixels = read.window.n_pixels
            if len(coming) > 1:
                yield coming.pop(0).result()
        if coming:
            yield coming.pop().result()
