"""Byte ranges of an input file, on a local disk or on any fsspec store."""

import os
import stat
from collections.abc import Iterator, Sequence
from glob import has_magic

import numpy as np

from radioray.storage import stores
from radioray.storage.web import is_web, require_ranges

Range = tuple[int, int]

# A request costs about as much as this many bytes, so ranges are joined across gaps ...
JOINABLE_GAP_BYTES = 1 << 20
# ... as long as the gaps add no more than this share to what is wanted.
WASTED_SHARE = 0.1
# Requests stay small enough for several to be in flight, and a round of them small beside a worker's memory.
REQUEST_BYTES = 8 << 20
ROUND_BYTES = 64 << 20
# A file no larger than this is fetched whole, as its own header, so its server need not serve ranges.
SMALL_FILE_BYTES = 1 << 16


class LocalSource:
    def __init__(self, path: str) -> None:
        if not os.path.lexists(path):
            raise _missing(path)
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode):
            raise ValueError(_FOLDER if stat.S_ISDIR(mode) else "is not a regular file")
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self.size = os.fstat(self._file.fileno()).st_size

    def read_into(self, start: int, buffer: np.ndarray | memoryview) -> None:
        view = buffer.data.cast("B") if isinstance(buffer, np.ndarray) else buffer
        self._file.seek(start)
        while len(view):
            count = self._file.readinto(view)
            if not count:
                raise ValueError(_SHORT)
            view = view[count:]

    def ranges(self, ranges: Sequence[Range]) -> Iterator[np.ndarray]:
        """Yield each range's bytes, valid until the next is asked for."""
        buffer = np.empty(max((stop - start for start, stop in ranges), default=0), np.uint8)
        for start, stop in ranges:
            self.read_into(start, buffer[: stop - start])
            yield buffer[: stop - start]

    def close(self) -> None:
        self._file.close()


class RemoteSource:
    def __init__(self, url: str) -> None:
        self._store, self._path = stores.locate(url)
        try:
            info = self._store.info(self._path)
        except FileNotFoundError as error:
            raise self._why_missing() from error
        if info["type"] == "directory":
            raise ValueError(_FOLDER)
        if info["size"] is None:
            raise ValueError("the server does not give the file's size")
        self.size = int(info["size"])
        if is_web(url) and self.size > SMALL_FILE_BYTES:
            require_ranges(url)

    def read_into(self, start: int, buffer: np.ndarray | memoryview) -> None:
        target = np.frombuffer(buffer, np.uint8)
        pieces = range(0, len(target), REQUEST_BYTES)
        ranges = [(start + at, start + min(at + REQUEST_BYTES, len(target))) for at in pieces]
        for at, content in zip(pieces, self.ranges(ranges), strict=True):
            target[at : at + len(content)] = content

    def ranges(self, ranges: Sequence[Range]) -> Iterator[np.ndarray]:
        """Yield each range's bytes, fetched by few requests at once. Best given in the file's order."""
        for requests in _rounds(_requests(ranges)):
            starts, stops = [request[0][0] for request in requests], [request[-1][1] for request in requests]
            replies = self._store.cat_ranges([self._path] * len(requests), starts, stops, on_error="return")
            for request, first, last, reply in zip(requests, starts, stops, replies, strict=True):
                if isinstance(reply, BaseException):
                    raise reply
                if len(reply) != last - first:
                    raise ValueError(
                        _SHORT if len(reply) < last - first else "the server ignores byte ranges"
                    )
                content = np.frombuffer(reply, np.uint8)
                yield from (content[start - first : stop - first] for start, stop in request)

    def close(self) -> None:
        """Do nothing: fsspec keeps the connection for the next file."""

    def _why_missing(self) -> FileNotFoundError:
        bucket = self._path.partition("/")[0]
        if hasattr(self._store, "split_path") and "/" in self._path and not self._store.exists(bucket):
            return FileNotFoundError(f"there is no bucket {bucket}")
        return _missing(self._path)


Source = LocalSource | RemoteSource

_FOLDER = "is a folder with no observations in it"
_SHORT = "is cut short: its data run past its end"


def is_url(name: str) -> bool:
    return "://" in name


def open_source(url: str) -> Source:
    path = url.removeprefix("file://")
    return RemoteSource(url) if is_url(path) else LocalSource(os.path.expanduser(path))


def read_range(source: Source, start: int, stop: int) -> bytes:
    """Read the part of the range that lies inside the file."""
    content = bytearray(max(min(stop, source.size) - start, 0))
    source.read_into(start, memoryview(content))
    return bytes(content)


def read_runs(source: Source, starts: np.ndarray, run_bytes: int) -> np.ndarray:
    """Read `run_bytes` from each of the ascending `starts`, as uint8 [run, byte]."""
    runs = np.empty((len(starts), run_bytes), np.uint8)
    if starts[-1] - starts[0] == runs.size - run_bytes:
        source.read_into(int(starts[0]), runs)
    elif isinstance(source, LocalSource):
        for start, run in zip(starts.tolist(), runs, strict=True):
            source.read_into(start, run)
    else:
        ranges = [(start, start + run_bytes) for start in starts.tolist()]
        for run, content in zip(runs, source.ranges(ranges), strict=True):
            run[:] = content
    return runs


def _missing(path: str) -> FileNotFoundError:
    return FileNotFoundError("no file matches this pattern" if has_magic(path) else "no such file")


def _requests(ranges: Sequence[Range]) -> list[list[Range]]:
    """Group the ranges that are worth fetching as one."""
    spare_bytes = max(WASTED_SHARE * sum(stop - start for start, stop in ranges), 1 << 16)
    requests: list[list[Range]] = []
    for start, stop in ranges:
        gap = start - requests[-1][-1][1] if requests else -1
        if 0 <= gap <= min(JOINABLE_GAP_BYTES, spare_bytes) and stop - requests[-1][0][0] <= REQUEST_BYTES:
            requests[-1].append((start, stop))
            spare_bytes -= gap
        else:
            requests.append([(start, stop)])
    return requests


def _rounds(requests: list[list[Range]]) -> Iterator[list[list[Range]]]:
    first, size = 0, 0
    for index, request in enumerate(requests, 1):
        size += request[-1][1] - request[0][0]
        if size >= ROUND_BYTES or index == len(requests):
            yield requests[first:index]
            first, size = index, 0
