"""HDF5 on any store: opens a file, refuses one that points to others, and finds where its chunks lie."""

import io
import math
import struct
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  Registers the compression filters.
import numpy as np

from radioray.storage.byte_ranges import LocalSource, Range, Source, read_range

SIGNATURE = b"\x89HDF\r\n\x1a\n"
# HDF5 reads its own structures a few hundred bytes at a time. From a remote store they come in pages.
PAGE_BYTES = 1 << 14
KEPT_PAGES = 1024
HEAP_SIGNATURE = b"GCOL\1\0\0\0"
MOST_CHECKED_HEAP_BYTES = 1 << 24


def is_hdf5(head: bytes) -> bool:
    """Look for the signature, which may follow a user block whose size is a power of two from 512."""
    return any(head.startswith(SIGNATURE, at) for at in (0, *(512 << n for n in range(7))))


def is_from_hdf5(error: BaseException) -> bool:
    """Tell whether the HDF5 library itself complains, and not the store or the code that it called."""
    frames = traceback.extract_tb(error.__traceback__)
    return bool(frames) and "h5py" in PurePath(frames[-1].filename).parts


class Hdf5File:
    """An open HDF5 file on any store. `root` is h5py's."""

    def __init__(self, source: Source, head: bytes) -> None:
        self.source = source
        self._stream = _Stream(source, head)
        try:
            self.root = h5py.File(self._stream, "r")
        except OSError as error:
            if "truncated file" in str(error):
                raise ValueError(f"is an HDF5 file cut short, at {source.size} bytes") from error
            raise
        try:
            _refuse_other_files(self.root)
        except BaseException:
            self.close()
            raise

    def dataset(self, name: str) -> h5py.Dataset:
        """Return a dataset that must be there."""
        dataset = self.root.get(name)
        if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
            raise ValueError(f"has no dataset {name}")
        return dataset

    def locate(self, dataset: h5py.Dataset, corners: Iterable[tuple[int, ...]]) -> list[Range | None]:
        """Find the bytes of each chunk; None if it was never written, or was stored without its filters.

        HDF5's own call for this walks the dataset's whole index, which is hundreds of requests for a large
        file. Reading a chunk does not. So this asks to read it, and notes where the stream is sent.
        """
        stream, read_chunk = self._stream, dataset.id.read_direct_chunk
        decoy = stream.decoy(2 * math.prod(dataset.chunks) * dataset.dtype.itemsize + 1024)
        places: list[Range | None] = []
        for corner in corners:
            try:
                skipped_filters, content = read_chunk(corner, out=decoy)
                stop = stream.tell()
                places.append(None if skipped_filters else (stop - len(content), stop))
            except (RuntimeError, ValueError):
                places.append(None)
        return places

    @contextmanager
    def prefetched(self, ranges: Sequence[Range]) -> Iterator[None]:
        """Fetch these chunks together, where HDF5 would ask for them one by one."""
        ranges = sorted(ranges)
        starts = [start for start, _ in ranges]
        self._stream.chunks = dict(zip(starts, self.source.ranges(ranges), strict=True))
        try:
            yield
        finally:
            self._stream.chunks = {}

    def close(self) -> None:
        """Close h5py's file, but not the source."""
        self.root.close()


class _Stream(io.RawIOBase):
    """A source, as the file object that h5py reads."""

    def __init__(self, source: Source, head: bytes) -> None:
        self.chunks: dict[int, np.ndarray] = {}
        self._source = source
        self._at = 0
        self._pages = {at: head[at : at + PAGE_BYTES] for at in range(0, len(head), PAGE_BYTES)}
        self._decoy = np.empty(0, np.uint8)

    def decoy(self, size: int) -> np.ndarray:
        """Return a buffer that `readinto` only pretends to fill."""
        if len(self._decoy) < size:
            self._decoy = np.empty(size, np.uint8)
        return self._decoy

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._source.size)[whence]
        return self._at

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: Any) -> int:
        target = np.frombuffer(buffer, np.uint8)
        if not np.may_share_memory(target, self._decoy):
            inside = max(self._source.size - self._at, 0)
            self._fill(target[:inside])
            target[inside:] = 0
            if target[: len(HEAP_SIGNATURE)].tobytes() == HEAP_SIGNATURE:
                _check_heap(self._source, self._at, target)
        self._at += len(target)
        return len(target)

    def _fill(self, target: np.ndarray) -> None:
        if not len(target):
            return
        if len(self.chunks.get(self._at, ())) == len(target):
            target[:] = self.chunks[self._at]
        elif isinstance(self._source, LocalSource) or len(target) > 2 * PAGE_BYTES:
            self._source.read_into(self._at, target)
        else:
            skipped = self._at % PAGE_BYTES
            pages = range(self._at - skipped, self._at + len(target), PAGE_BYTES)
            target[:] = np.frombuffer(b"".join(map(self._page, pages)), np.uint8, len(target), skipped)

    def _page(self, start: int) -> bytes:
        if start not in self._pages:
            if len(self._pages) >= KEPT_PAGES:
                self._pages.clear()
            self._pages[start] = read_range(self._source, start, start + PAGE_BYTES)
        return self._pages[start]


def _check_heap(source: Source, start: int, known: np.ndarray) -> None:
    """Refuse a heap of strings in which an entry's size has been zeroed, since HDF5 would loop for ever."""
    size = min(int.from_bytes(known[8:16].tobytes(), "little"), MOST_CHECKED_HEAP_BYTES)
    heap, at = known.tobytes() if size <= len(known) else read_range(source, start, start + size), 16
    while at + 16 <= min(size, len(heap)):
        index, length = struct.unpack_from("<H6xQ", heap, at)
        if length > source.size or not (index or length):
            raise ValueError(f"is a corrupt HDF5 file: its heap at byte {start} is damaged")
        at += 16 + length + -length % 8 if index else length


def _refuse_other_files(root: h5py.File) -> None:
    """Refuse pointers to other files, which could make a sweep read and publish any that its workers see."""
    links: list[tuple[bytes, int]] = []
    root.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    for name, kind in links:
        if kind == h5py.h5l.TYPE_SOFT:
            continue
        how = _storage_elsewhere(h5py.h5o.open(root.id, name)) if kind == h5py.h5l.TYPE_HARD else "link"
        if how:
            name_text = name.decode(errors="replace")
            raise ValueError(
                f"is refused because it points to other files: {name_text!r} is an external {how}"
            )


def _storage_elsewhere(item: Any) -> str:
    if not isinstance(item, h5py.h5d.DatasetID):
        return ""
    properties = item.get_create_plist()
    if properties.get_layout() == h5py.h5d.VIRTUAL:
        return "(virtual) dataset"
    return "storage dataset" if properties.get_external_count() else ""
