"""Small files on any fsspec store,."""

import contextlib
import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from http import HTTPStatus
from typing import Any, TypeVar

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from radioray.errors import InputError
from radioray.storage.credentials import redact
from radioray.storage.retries import StoreError, http_status, with_retries

Item = TypeVar("Item")
Result = TypeVar("Result")

# Enough small requests at once to hide an object store's latency.
CONCURRENT_REQUESTS = 16
_S3_LOGIN_KEYS = {"anon", "key", "profile", "session", "client_kwargs"}


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    """Return the store behind a URL and the path in it. Cached listings are dropped: others write too."""
    store, path = fsspec.url_to_fs(url, **store_options(url))
    store.invalidate_cache()
    return store, path


def store_options(url: str) -> dict[str, Any]:
    """Return what a store needs beyond its own settings: S3 refuses even a public bucket unless told."""
    if not url.startswith(("s3://", "s3a://")) or fsspec.config.conf.get("s3", {}).keys() & _S3_LOGIN_KEYS:
        return {}
    variables = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return {} if _has_aws_credentials(variables) else {"anon": True}


@lru_cache(maxsize=1)
def _has_aws_credentials(variables: tuple[tuple[str, str], ...]) -> bool:
    """Look wherever S3's client would, once for each state of the `AWS_` variables."""
    import botocore.session

    return botocore.session.get_session().get_credentials() is not None


def is_local(url: str) -> bool:
    return "::" not in url and fsspec.core.split_protocol(url)[0] in (None, "file", "local")


def absolute(url: str) -> str:
    """Return a name that means the same in any working directory, and so on any worker."""
    return (locate(url)[1] or "/") if is_local(url) else url.rstrip("/")


def exists(url: str) -> bool:
    """Tell whether a file is there. Unlike fsspec, this does not take a store's failure for absence."""
    store, path = locate(url)
    try:
        store.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def list_names(folder: str) -> list[str]:
    """List the names in a folder, sorted; none if it is absent."""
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
    if not isinstance(store, LocalFileSystem):
        store.pipe_file(path, content, mode="create")
        return
    with _partial_file(os.path.dirname(path), content) as partial:
        try:
            os.link(partial, path)
        except OSError:
            # Portable disks and many network ones have no hard links. There, the last of two writers wins.
            if not os.path.exists(path):
                os.replace(partial, path)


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
    except StoreError:
        raise
    except Exception as error:
        raise InputError(redact(f"{url}: {' '.join(_cause(url, error).split())}")) from error


def _cause(url: str, error: Exception) -> str:
    """Say what went wrong. A web server's every refusal reaches us as a missing file, so ask its status."""
    status, text = http_status(error), getattr(error, "strerror", None) or str(error) or type(error).__name__
    if status in (401, 403) or (isinstance(error, PermissionError) and not is_local(url)):
        payer = ", and whether the requester must pay" if url.startswith(("s3", "gs")) else ""
        refusal = HTTPStatus(status).phrase if status in (401, 403) else text
        return f"access is refused ({refusal}): check the credentials{payer}"
    if not isinstance(error, FileNotFoundError):
        return text
    if status not in (None, 404):
        return f"the server answers with status {status}"
    return "no such file" if error.errno or text in url or url in text else text


def each(function: Callable[[Item], Result], items: Iterable[Item], url: str) -> Iterator[Result]:
    """Map a function that asks the store of `url`: several requests at once, unless the store is a disk."""
    if is_local(url):
        yield from map(function, items)
        return
    remaining = iter(items)
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        # A few rounds at a time, which bounds the replies that are held.
        while batch := list(itertools.islice(remaining, 4 * CONCURRENT_REQUESTS)):
            yield from pool.map(function, batch)
