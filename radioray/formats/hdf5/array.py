"""Reads a box out of an HDF5 dataset, fetching and decoding as little as its layout allows."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import h5py
import numpy as np

from radioray.formats import limits
from radioray.formats.hdf5 import bitshuffle
from radioray.formats.hdf5.file import Hdf5File
from radioray.storage.byte_ranges import LocalSource, Range, read_runs

Box = tuple[slice, ...]
# Keeping track of a chunk takes a kilobyte or more, however small the chunk is.
MOST_CHUNKS_AT_ONCE = 1 << 14


class _Part(NamedTuple):
    """Where a chunk and a box overlap. The `items` add up to the places of its two ends in the chunk."""

    corner: tuple[int, ...]
    in_dataset: Box
    in_box: Box
    in_chunk: Box
    first_items: tuple[int, ...]
    last_items: tuple[int, ...]


class _Fetch(NamedTuple):
    """The bytes `wanted`, of those that the chunk is `stored` in, hold the `run` of items around the part."""

    wanted: Range
    stored: Range
    run: tuple[int, int]
    part: _Part


class Hdf5Array:
    """One dataset of an open file."""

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
        """Read a box, which has a slice with both its ends, inside the dataset, for every axis."""
        if not self.chunks:
            return self._read_contiguous(box)
        counts = -(-np.array(_shape(box)) // self.chunks)
        if counts.prod() > MOST_CHUNKS_AT_ONCE:
            return self._read_in_halves(box, int(np.flatnonzero(counts > 1)[0]))
        if self._codec:
            return self._read_bitshuffled(box, self._codec)
        if isinstance(self._file.source, LocalSource):
            return self._read_by_hdf5(box)
        places = self._file.locate(self._dataset, (part.corner for part in _parts(box, self.chunks)))
        with self._file.prefetched([place for place in places if place]):
            return self._read_by_hdf5(box)

    def _read_in_halves(self, box: Box, axis: int) -> np.ndarray:
        start, stop, size = box[axis].start, box[axis].stop, self.chunks[axis]
        middle = (start // size + (stop - 1) // size + 1) // 2 * size
        halves = (
            (*box[:axis], half, *box[axis + 1 :]) for half in (slice(start, middle), slice(middle, stop))
        )
        return np.concatenate([self.read(half) for half in halves], axis)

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
        out, scratch = np.empty(_shape(box), self.dtype), np.empty(self.chunks, self.dtype)
        parts = _parts(box, self.chunks)
        places = self._file.locate(self._dataset, (part.corner for part in parts))
        fetches = []
        for part, stored in zip(parts, places, strict=True):
            if stored:
                run = codec.blocks_around(sum(part.first_items), sum(part.last_items) + 1)
                first, last = codec.bytes_to_fetch(*run, stored[1] - stored[0])
                fetches.append(_Fetch((stored[0] + first, stored[0] + last), stored, run, part))
            else:
                out[part.in_box] = self._read_by_hdf5(part.in_dataset)
        fetches.sort(key=lambda fetch: fetch.wanted)
        contents = self._file.source.ranges([fetch.wanted for fetch in fetches])
        for fetch, content in zip(fetches, contents, strict=True):
            place, (start, stop) = out[fetch.part.in_box], fetch.run
            if place.size == stop - start and place.flags.c_contiguous:
                self._decode(codec, fetch, content, place)
            else:
                self._decode(codec, fetch, content, scratch.ravel()[start:stop])
                place[...] = scratch[fetch.part.in_chunk]
        return out

    def _decode(self, codec: bitshuffle.Codec, fetch: _Fetch, content: np.ndarray, out: np.ndarray) -> None:
        try:
            if fetch.wanted[0] == fetch.stored[0]:
                codec.decode_from_head(content, fetch.run[0], out)
            elif not codec.decode_from_tail(content, fetch.run[0], out):
                codec.decode_from_head(next(self._file.source.ranges([fetch.stored])), fetch.run[0], out)
        except bitshuffle.CorruptChunk as error:
            raise ValueError(
                f"the chunk of {self._name} at {fetch.part.corner} is corrupt: {error}"
            ) from error


def _parts(box: Box, chunks: tuple[int, ...]) -> list[_Part]:
    axes = [list(_overlaps(box[i], size, math.prod(chunks[i + 1 :]))) for i, size in enumerate(chunks)]
    return [_Part._make(zip(*overlaps, strict=True)) for overlaps in itertools.product(*axes)]


def _overlaps(wanted: slice, size: int, stride: int) -> Iterator[tuple]:
    """Yield the fields of `_Part`, for each chunk along one axis."""
    for at in range(wanted.start - wanted.start % size, wanted.stop, size):
        start, stop = max(at, wanted.start), min(at + size, wanted.stop)
        indices = (slice(start - origin, stop - origin) for origin in (0, wanted.start, at))
        yield at, *indices, (start - at) * stride, (stop - 1 - at) * stride


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in box)
