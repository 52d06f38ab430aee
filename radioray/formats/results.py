"""Writing the results of the commands that follow a sweep, so that a full or forbidden store is one line."""

from collections.abc import Iterator
from contextlib import contextmanager

from radioray.formats import storage


@contextmanager
def writing(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise storage.StoreError(storage.redact(f"can't write {url}: {error.strerror or error}")) from error


def write_result(url: str, content: bytes) -> None:
    with writing(url):
        storage.patiently(lambda: storage.write_atomic(url, content), url)
