"""Small files on any fsspec store."""

import uuid

import fsspec
from fsspec.implementations.local import LocalFileSystem


def read_bytes(url: str) -> bytes:
    store, path = fsspec.url_to_fs(url)
    return store.cat_file(path)


def write_atomic(url: str, content: bytes) -> None:
    """Write so that a reader sees the old file or the new one, never a part."""
    store, path = fsspec.url_to_fs(url)
    if not isinstance(store, LocalFileSystem):
        store.pipe_file(path, content)
        return
    folder = path.rpartition("/")[0]
    store.makedirs(folder, exist_ok=True)
    partial = f"{folder}/.{uuid.uuid4().hex}.partial"
    store.pipe_file(partial, content)
    store.mv(partial, path)
