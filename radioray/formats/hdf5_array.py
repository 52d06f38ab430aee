"""Reads a box out of an HDF5 dataset, fetching and decoding as little as its layout allows."""

import itertools
import math
from collections.abc import Iterator

import h5py
import numpy as np

from radioray.formats import bitshuffle, limits
from radioray.formats.hdf5 import Hdf5File
from radioray.formats.source import LocalSource, read_runs

Box = tuple[slice, ...]
Corner = tuple[int, ...]


class Hdf5Array:
    def __init__(self, file: Hdf5File, name: str) -> None:
        self._file, self._name = file, name
        self._dataset = file.dataset(name)
        self.shape, self.dtype, self.chunks = self._dataset.shape, self._dataset.dtype, self._dataset.chunks
        self._codec = None
        if self.chunks:
            chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
            limits.require(f"the size in bytes of a chunk of {name}", chunk_bytes, limits.CHUNK_BYTES)
            self._codec = self._bitshuffle_codec()

    def read(self, box: Box) -> np.ndarray:
        """`box` has a slice with both its ends, inside the dataset, for every axis."""
        if self._codec:
            return self._read_bitshuffled(box, self._codec)
        if not self.chunks:
            return self._read_contiguous(box)
        if isinstance(self._file.source, LocalSource):
            return self._read_by_hdf5(box)
        places = (self._file.locate(self._dataset, corner) for corner in self._corners(box))
        with self._file.prefetched([place for place in places if place]):
            return self._read_by_hdf5(box)

    def _bitshuffle_codec(self) -> bitshuffle.Codec | None:
        properties = self._dataset.id.get_create_plist()
        filters = [properties.get_filter(index) for index in range(properties.get_nfilters())]
        for code, _, _, label in filters:
            if not h5py.h5z.filter_avail(code):
                raise ValueError(f"{self._name} needs HDF5 filter {code} {label!r}, which is not installed")
        if len(filters) != 1 or filters[0][0] != bitshuffle.FILTER_ID or not self._is_stored_as_in_memory():
            return None
        return bitshuffle.Codec.from_filter(filters[0][2], self.dtype.itemsize, math.prod(self.chunks))

    def _is_stored_as_in_memory(self) -> bool:
        return not self.dtype.hasobject and self._dataset.id.get_type() == h5py.h5t.py_create(
            self.dtype, True
        )

    def _read_by_hdf5(self, box: Box) -> np.ndarray:
        try:
            return self._dataset[box]
        except OSError as error:
            if "filter returned failure" not in str(error):
                raise
            raise ValueError(f"a chunk of {self._name} is corrupt: it does not decompress") from error

    def _read_contiguous(self, box: Box) -> np.ndarray:
        allocated = self._dataset.id.get_storage_size() > 0
        offset = self._dataset.id.get_offset() if allocated else None
        if offset is None or not self._is_stored_as_in_memory():
            return self._read_by_hdf5(box)
        shape = _shape(box)
        # A run is as much as lies together: the last axis that is cut, and the whole ones after it.
        axis = max((i for i, size in enumerate(shape) if size < self.shape[i]), default=0)
        firsts = np.ix_(*(np.arange(s.start, s.stop if i < axis else s.start + 1) for i, s in enumerate(box)))
        starts = offset + np.ravel_multi_index(firsts, self.shape).ravel() * self.dtype.itemsize
        runs = read_runs(self._file.source, starts, math.prod(shape[axis:]) * self.dtype.itemsize)
        return runs.view(self.dtype).reshape(shape)

    def _read_bitshuffled(self, box: Box, codec: bitshuffle.Codec) -> np.ndarray:
        out = np.empty(_shape(box), self.dtype)
        parts = []
        for corner in self._corners(box):
            part = _ChunkPart(corner, self.chunks, box, codec)
            if stored := self._file.locate(self._dataset, corner):
                first, last = codec.bytes_to_fetch(part.start, part.stop, stored[1] - stored[0])
                parts.append(((stored[0] + first, stored[0] + last), stored, part))
            else:
                out[part.in_box] = self._read_by_hdf5(part.in_dataset)
        parts.sort(key=lambda item: item[0])
        scratch = np.empty(codec.chunk_items, self.dtype)
        contents = self._file.source.ranges([wanted for wanted, _, _ in parts])
        for (wanted, stored, part), content in zip(parts, contents, strict=True):
            place = out[part.in_box]
            direct = place.size == part.stop - part.start and place.flags.c_contiguous
            run = place if direct else scratch[part.start : part.stop]
            try:
                if wanted[0] == stored[0]:
                    codec.decode_from_head(content, part.start, run)
                elif not codec.decode_from_tail(content, part.start, run):
                    codec.decode_from_head(next(self._file.source.ranges([stored])), part.start, run)
            except bitshuffle.CorruptChunk as error:
                raise ValueError(f"the chunk of {self._name} at {part.corner} is corrupt: {error}") from error
            if not direct:
                place[...] = scratch.reshape(self.chunks)[part.in_chunk]
        return out

    def _corners(self, box: Box) -> Iterator[Corner]:
        axes = (
            range(s.start - s.start % size, s.stop, size) for s, size in zip(box, self.chunks, strict=True)
        )
        return itertools.product(*axes)


class _ChunkPart:
    """Where a chunk and a box overlap, as an index into each, and the run of the chunk that covers it."""

    def __init__(self, corner: Corner, chunks: tuple[int, ...], box: Box, codec: bitshuffle.Codec) -> None:
        self.corner = corner
        in_dataset, in_box, in_chunk = [], [], []
        first = last = 0
        for at, size, wanted in zip(corner, chunks, box, strict=True):
            start, stop = max(at, wanted.start), min(at + size, wanted.stop)
            in_dataset.append(slice(start, stop))
            in_box.append(slice(start - wanted.start, stop - wanted.start))
            in_chunk.append(slice(start - at, stop - at))
            first, last = first * size + start - at, last * size + stop - at - 1
        self.in_dataset, self.in_box, self.in_chunk = tuple(in_dataset), tuple(in_box), tuple(in_chunk)
        self.start, self.stop = codec.blocks_around(first, last + 1)


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in box)
