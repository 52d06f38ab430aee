"""HDF5 on any store: opens a file, refuses one that points to others, and finds where its chunks lie."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  Registers the compression filters.
import numpy as np

from radioray.formats.source import LocalSource, Range, Source, read_range

SIGNATURE = b"\x89HDF\r\n\x1a\n"
# HDF5 reads its own structures a few hundred bytes at a time. From a remote store they come in pages.
PAGE_BYTES = 1 << 14
KEPT_PAGES = 1024


def is_hdf5(head: bytes) -> bool:
    """The signature may follow a user block, whose size is a power of two from 512."""
    return any(head.startswith(SIGNATURE, at) for at in (0, *(512 << n for n in range(7))))


class Hdf5File:
    def __init__(self, source: Source, head: bytes) -> None:
        self.source = source
        self._stream = _Stream(source, head)
        try:
            self.root = h5py.File(self._stream, "r")
        except OSError as error:
            if "truncated file" in str(error):
                raise ValueError(f"is an HDF5 file cut short, at {source.size} bytes") from error
            if str(error).startswith("Unable to"):  # HDF5's own words, and not a store's.
                raise ValueError(f"is an HDF5 file that is corrupt or cut short: {error}") from error
            raise
        try:
            _refuse_other_files(self.root)
        except BaseException:
            self.close()
            raise

    def dataset(self, name: str) -> h5py.Dataset:
        dataset = self.root.get(name)
        if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
            raise ValueError(f"has no dataset {name}")
        return dataset

    def locate(self, dataset: h5py.Dataset, corner: tuple[int, ...]) -> Range | None:
        """The bytes of a chunk; None if it was never written, or was stored without its filters.

        HDF5's own call for this walks the dataset's whole index, which is hundreds of requests for a large
        file. Reading a chunk does not. So this asks to read it, and notes where the stream is sent.
        """
        try:
            skipped_filters, content = dataset.id.read_direct_chunk(corner, out=self._stream.decoy(dataset))
        except (RuntimeError, ValueError):
            return None
        stop = self._stream.tell()
        return None if skipped_filters or stop > self.source.size else (stop - len(content), stop)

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
        self.root.close()


class _Stream(io.RawIOBase):
    """A source, as the file object that h5py reads."""

    def __init__(self, source: Source, head: bytes) -> None:
        self.chunks: dict[int, np.ndarray] = {}
        self._source = source
        self._at = 0
        self._pages = {at: head[at : at + PAGE_BYTES] for at in range(0, len(head), PAGE_BYTES)}
        self._decoy = np.empty(0, np.uint8)

    def decoy(self, dataset: h5py.Dataset) -> np.ndarray:
        """A buffer with room for any of the dataset's chunks, which `readinto` only pretends to fill."""
        size = 2 * int(np.prod(dataset.chunks)) * dataset.dtype.itemsize + 1024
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


def _refuse_other_files(root: h5py.File) -> None:
    """Such a file could make a sweep read, and then publish, any file that its workers can see."""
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
