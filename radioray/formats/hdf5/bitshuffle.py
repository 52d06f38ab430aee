"""Decodes any run of a bitshuffle chunk, with hdf5plugin's own library.

A chunk is a 12-byte header and then blocks of about 8 KiB, each compressed alone and prefixed with its
length. HDF5's filter decodes them all, into a buffer of its own, and trusts the lengths, so that a corrupt
chunk can crash the process. Here the lengths are checked, only the wanted blocks are fetched and decoded,
and they go straight to their place.
"""

import ctypes
import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import hdf5plugin
import numpy as np

FILTER_ID = 32008
HEADER_BYTES = 12
DEFAULT_BLOCK_BYTES = 8192
_DECODERS = {2: "bshuf_decompress_lz4", 3: "bshuf_decompress_zstd"}
_read_length = struct.Struct(">I").unpack_from


class CorruptChunk(ValueError):
    """A stored chunk does not decode."""


@dataclass(frozen=True)
class Codec:
    """How one dataset's chunks are compressed. Runs are counted in items, and start on a block."""

    decoder: Any
    item_bytes: int
    chunk_items: int
    block_items: int

    @classmethod
    def from_filter(cls, options: tuple[int, ...], item_bytes: int, chunk_items: int) -> "Codec | None":
        """Make the codec of a filter's options, or None for the forms that are left to HDF5."""
        if len(options) < 5 or options[2] != item_bytes or options[3] % 8 or options[4] not in _DECODERS:
            return None
        decoder = _decoder(_DECODERS[options[4]])
        block_items = options[3] or DEFAULT_BLOCK_BYTES // item_bytes
        return cls(decoder, item_bytes, chunk_items, block_items) if decoder else None

    def blocks_around(self, start: int, stop: int) -> tuple[int, int]:
        """Widen a run of items to whole blocks."""
        size = self.block_items
        return start - start % size, min(stop + -stop % size, self.chunk_items)

    def bytes_to_fetch(self, start: int, stop: int, stored_bytes: int) -> tuple[int, int]:
        """Choose the head or the tail of the stored chunk, whichever is shorter, that must hold the run."""
        if stop - start == self.chunk_items:
            return 0, stored_bytes
        head = HEADER_BYTES + self._most_bytes(stop)
        tail = self._most_bytes(self.chunk_items - start)
        if tail < min(head, stored_bytes // 4):  # Searching a longer tail costs more than fetching it all.
            return stored_bytes - tail, stored_bytes
        return 0, min(head, stored_bytes)

    def decode_from_head(self, head: np.ndarray, start: int, out: np.ndarray) -> None:
        """Decode a run from a chunk's first bytes."""
        if len(head) < HEADER_BYTES or struct.unpack_from(">QI", head.data) != (
            self.chunk_items * self.item_bytes,
            self.block_items * self.item_bytes,
        ):
            raise CorruptChunk("its header is wrong")
        self._decode(head, _skip(head, HEADER_BYTES, start // self.block_items), out)

    def decode_from_tail(self, tail: np.ndarray, start: int, out: np.ndarray) -> bool:
        """Decode a run from a chunk's tail. Return False where that does not show where its blocks begin.

        A block begins at a place whose length points at the next block. The true place is always one such,
        so where there is only one, it is the true one.
        """
        n_blocks, raw_bytes = self._layout(self.chunk_items - start)
        lengths = np.ndarray(len(tail) - 3, ">u4", tail, strides=(1,))
        places = np.flatnonzero(lengths < self._most_bytes(self.block_items))
        ends = places + 4 + lengths[places]
        at = len(tail) - raw_bytes
        for _ in range(n_blocks):
            before = places[(ends == at) & (ends > places + 4)]
            if len(before) != 1:
                return False
            at = int(before[0])
        self._decode(tail, at, out)
        return True

    def _decode(self, stored: np.ndarray, at: int, out: np.ndarray) -> None:
        n_blocks, raw_bytes = self._layout(out.size)
        if _skip(stored, at, n_blocks) + raw_bytes > len(stored):
            raise CorruptChunk("its blocks run past its end")
        source = stored.ctypes.data + at
        if self.decoder(source, out.ctypes.data, out.size, self.item_bytes, self.block_items) < 0:
            raise CorruptChunk("a block does not decompress")

    def _layout(self, n_items: int) -> tuple[int, int]:
        """Return a run's blocks, and the bytes of a chunk's last few items, which are stored as they are."""
        return -(-(n_items - n_items % 8) // self.block_items), n_items % 8 * self.item_bytes

    def _most_bytes(self, n_items: int) -> int:
        """Return more bytes than LZ4 or Zstandard can take for data that does not compress."""
        return n_items * self.item_bytes * 129 // 128 + 80 * (n_items // self.block_items + 1)


def _skip(stored: np.ndarray, at: int, n_blocks: int) -> int:
    view = stored.data
    try:
        for _ in range(n_blocks):
            at += 4 + _read_length(view, at)[0]
    except struct.error:
        raise CorruptChunk("its blocks run past its end") from None
    return at


@cache
def _decoder(name: str) -> Any:
    """None where this build of the library does not export it."""
    library = hdf5plugin.get_config().registered_filters.get("bshuf", "unknown")
    function = getattr(ctypes.CDLL(library), name, None) if library != "unknown" else None
    if function:
        function.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_size_t] * 3
        function.restype = ctypes.c_int64
    return function
