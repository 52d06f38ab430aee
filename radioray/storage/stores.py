"""Small files on any fsspec store, and what to do when a store stops answering."""

import contextlib
import errno
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from typing import TypeVar

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from radioray.errors import InputError

Result = TypeVar("Result")

# Long enough for a server to restart or fail over. After that the sweep stops, and can be resumed.
PATIENCE_S = 120.0
# A store that has not answered yet is more likely misspelt than restarting.
FIRST_PATIENCE_S = 15.0
LONGEST_PAUSE_S = 4.0
# Enough small requests at once to hide an object store's latency.
CONCURRENT_REQUESTS = 16

# The connection errors of Python, botocore and aiohttp, by name, since a local run imports neither library.
_OUTAGES = {
    "ConnectionError",
    "TimeoutError",
    "HTTPClientError",
    "ClientConnectionError",
    "ClientPayloadError",
}
_OUTAGES |= {"IncompleteReadError", "FSTimeoutError"}
# What s3fs makes of "service unavailable", "slow down" and "internal error".
_BUSY_ERRNOS = {errno.EBUSY, getattr(errno, "EREMOTEIO", errno.EIO)}

# A password may hold a slash, as S3's keys do. Digits before one are a port.
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/\s:]*:(?!\d+/)[^\s@]*@(?:[^\s/@]*@)*")
_SECRET_PARAMETER = re.compile(
    r"([?&][\w-]*(?:sig|token|(?:access|api).?key|credential|secret|passw|auth)[\w-]*=)[^&\s'\"]*", re.I
)


class StoreError(InputError):
    """A store is full, forbidden or silent. That is no one input's fault, so the whole job stops."""


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    """The store behind a URL and the path in it. Cached listings are dropped: other machines write too."""
    store, path = fsspec.url_to_fs(url)
    store.invalidate_cache()
    return store, path


def is_local(url: str) -> bool:
    return "::" not in url and fsspec.core.split_protocol(url)[0] in (None, "file", "local")


def absolute(url: str) -> str:
    """A name that means the same in any working directory, and so on any worker."""
    return (locate(url)[1] or "/") if is_local(url) else url.rstrip("/")


def redact(text: str) -> str:
    """Text fit to be stored: without the passwords and signatures that URLs in it carry, and valid UTF-8."""
    if "://" in text:
        text = _SECRET_PARAMETER.sub(r"\1...", _USER_AND_PASSWORD.sub("", text))
    return text.encode(errors="backslashreplace").decode()


def exists(url: str) -> bool:
    """Unlike fsspec's `exists`, this does not take a store's failure for an absent file."""
    store, path = locate(url)
    try:
        store.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def list_names(folder: str) -> list[str]:
    """The sorted names in a folder; none if it is absent."""
    store, path = locate(folder)
    try:
        return sorted(filter(None, (name.rpartition("/")[2] for name in store.ls(path, detail=False))))
    except FileNotFoundError:
        return []


def read_bytes(url: str) -> bytes:
    store, path = locate(url)
    return store.cat_file(path)


def write_atomic(url: str, content: bytes, scratch: str | None = None) -> None:
    """Write so that a reader sees the old file or the new one, never a part.

    On a disk the file is first written to `scratch`, by default its own folder.
    """
    store, path = locate(url)
    if not isinstance(store, LocalFileSystem):
        store.pipe_file(path, content)
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with _partial_file(absolute(scratch) if scratch else os.path.dirname(path), content) as partial:
        os.replace(partial, path)


def write_once(url: str, content: bytes) -> None:
    """Write a whole file unless it exists. Of two writers at one moment, exactly one succeeds."""
    store, path = locate(url)
    try:
        if not exists(url):
            _create(store, path, content)
    except OSError:
        if not exists(url):
            raise


def _create(store: AbstractFileSystem, path: str, content: bytes) -> None:
    if isinstance(store, LocalFileSystem):
        # exFAT, as on most portable disks, has no hard links.
        with _partial_file(os.path.dirname(path), content) as partial, contextlib.suppress(PermissionError):
            os.link(partial, path)
            return
    store.pipe_file(path, content, mode="create")


@contextlib.contextmanager
def _partial_file(folder: str, content: bytes) -> Iterator[str]:
    os.makedirs(folder, exist_ok=True)
    partial = f"{folder}/.{uuid.uuid4().hex}.partial"
    try:
        with open(partial, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield partial
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def remove(url: str) -> None:
    """Remove a file if it is there."""
    store, path = locate(url)
    with contextlib.suppress(FileNotFoundError):
        store.rm_file(path)


def remove_folder(folder: str) -> None:
    """Remove a folder of files, leaving any that another process adds meanwhile."""
    for name in list_names(folder):
        remove(f"{folder}/{name}")
    remove_if_empty(folder)


def remove_if_empty(folder: str) -> None:
    """Remove an empty folder from a disk. An object store has none."""
    if is_local(folder):
        with contextlib.suppress(OSError):
            os.rmdir(absolute(folder))


def is_outage(error: BaseException | None) -> bool:
    """Whether an error, or one that led to it, is a store failing to answer, which waiting may cure."""
    if error is None or isinstance(error, StoreError):
        return False
    if _OUTAGES & {kind.__name__ for kind in type(error).__mro__}:
        return True
    return getattr(error, "errno", None) in _BUSY_ERRNOS or is_outage(error.__cause__ or error.__context__)


def with_retries(action: Callable[[], Result], url: str, patience_s: float = PATIENCE_S) -> Result:
    """Do something that can safely be repeated, trying again while the store of `url` does not answer."""
    deadline, pause_s = None, 1.0
    while True:
        try:
            return action()
        except Exception as error:
            if not is_outage(error):
                raise
            deadline = deadline or time.monotonic() + patience_s
            if time.monotonic() >= deadline:
                raise StoreError(redact(f"{url}: the store does not answer ({error})")) from None
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, LONGEST_PAUSE_S)


@contextlib.contextmanager
def writing(url: str) -> Iterator[None]:
    """Turn a full or forbidden store's error into a one-line `StoreError`."""
    try:
        yield
    except OSError as error:
        raise StoreError(redact(f"can't write {url}: {error.strerror or error}")) from error


def write_result(url: str, content: bytes) -> None:
    """Write a whole file, waiting for a store that does not answer."""
    with writing(url):
        with_retries(lambda: write_atomic(url, content), url)


@contextlib.contextmanager
def reading(url: str) -> Iterator[None]:
    """Turn whatever a store or a library raises into an `InputError` that names the file and the cause."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(redact(f"{url}: {' '.join(cause.split())}")) from error
