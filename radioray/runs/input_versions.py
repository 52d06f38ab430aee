"""Each input's size and stamp, by which a later sweep tells whether it has changed."""

import os
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlsplit

from radioray.errors import InputError
from radioray.formats.reader import folder_format, input_errors, open_observation
from radioray.runs.markers import Marker, name_hash
from radioray.storage import stores
from radioray.storage.byte_ranges import is_url
from radioray.storage.credentials import public_name
from radioray.storage.retries import FIRST_PATIENCE_S, with_retries

# What the stores call the mark of a file's content or of its last change, best first.
STAMP_KEYS = ("ETag", "etag", "mtime", "LastModified", "updated", "last_modified", "Last-Modified", "created")
# With this many inputs in one folder of an object store, listing the folder is quicker than asking for each.
WORTH_LISTING = 100


@dataclass(frozen=True)
class Input:
    """One version of a file. With an `error`, the file could not even be looked at.

    The other fields say what a run already has of it: see `identity`.
    """

    url: str
    size_bytes: int | None = None
    stamp: str | None = None
    error: str | None = None
    adopted_key: str = ""
    earlier_markers: tuple[Marker, ...] = ()
    has_row: bool = False

    @cached_property
    def name(self) -> str:
        """Return the `observation` of its rows."""
        return public_name(self.url)

    @cached_property
    def place(self) -> str:
        """Return its path with links resolved, or its name on another store."""
        return self.name if is_url(self.url) else os.path.realpath(self.url)

    @cached_property
    def marker(self) -> Marker:
        """Return what marks this version of the file as done."""
        content = name_hash(repr((self.size_bytes, self.stamp)))[:12]
        return Marker(self.adopted_key or name_hash(self.name), content, name_hash(self.place))

    @property
    def key(self) -> str:
        """Return the name of its file in each table."""
        return self.marker.key

    @property
    def version(self) -> str:
        """Return the key, and after a dot a hash that changes when the file does."""
        return f"{self.key}.{self.marker.content}"


def require_unchanged(source: Input) -> None:
    """Raise `InputError` if a file is no longer the version that `source` describes."""
    with input_errors(source.url):
        now = _version(source.url, with_retries(lambda: _info(*stores.locate(source.url)), source.url))
    if (now.size_bytes, now.stamp) != (source.size_bytes, source.stamp):
        raise InputError(f"{source.name}: it changed while it was being swept")


def current_versions(urls: list[str]) -> list[Input]:
    """Look up each input's size and stamp, with few requests."""
    folders = defaultdict(list)
    for url in urls:
        if not stores.is_local(url) and not url.startswith("http"):
            folders[url.rpartition("/")[0]].append(url)
    silent: dict[str, InputError] = {}
    found: dict[str, Input] = {}
    for folder, inside in folders.items():
        if len(inside) >= WORTH_LISTING:
            found |= _listed(folder, inside, silent)
    remote = [url for url in urls if url not in found and not stores.is_local(url)]
    with ThreadPoolExecutor(stores.CONCURRENT_REQUESTS) as pool:
        found |= zip(remote, pool.map(partial(_looked_up, silent=silent), remote), strict=True)
    return [found.get(url) or _looked_up(url, silent) for url in urls]


def _listed(folder: str, urls: list[str], silent: dict[str, InputError]) -> dict[str, Input]:
    try:
        entries = _ask(folder, lambda store, path: store.ls(path, detail=True), silent)
    except InputError:
        return {}  # A store may let files be read and not listed.
    infos = {f"{folder}/{entry['name'].rpartition('/')[2]}": entry for entry in entries}
    return {url: _described(url, infos[url]) for url in urls if url in infos}


def _looked_up(url: str, silent: dict[str, InputError]) -> Input:
    try:
        return _version(url, _ask(url, _info, silent))
    except InputError as error:
        is_silent = urlsplit(url).netloc in silent
        return Input(url, error=stores.redact(str(error if is_silent else _why_unreadable(url) or error)))


def _info(store: Any, path: str) -> dict[str, Any]:
    return store.info(path)


def _version(url: str, info: dict[str, Any]) -> Input:
    return (
        _of_folder(url, info)
        if info["type"] == "directory" and stores.is_local(url)
        else _described(url, info)
    )


def _of_folder(url: str, info: dict[str, Any]) -> Input:
    """Ask a folder's format for its version, since a folder's own size and time say nothing of its files."""
    with input_errors(url):
        format = folder_format(url)
        if format and format.folder_version:
            return Input(url, *format.folder_version(url))
    return _described(url, info)


def _ask(url: str, question: Callable[[Any, str], Any], silent: dict[str, InputError]) -> Any:
    """Put a question to a store. One that has stayed silent once is not waited for again."""
    host = urlsplit(url).netloc
    with input_errors(url):
        if host in silent:
            raise ValueError("the store does not answer")
        try:
            return stores.with_retries(lambda: question(*stores.locate(url)), url, FIRST_PATIENCE_S)
        except stores.StoreError as error:
            silent[host] = error
    raise silent[host]


def _why_unreadable(url: str) -> InputError | None:
    try:
        with open_observation(url):
            return None
    except InputError as error:
        return error


def _described(url: str, info: dict[str, Any]) -> Input:
    stamp = next((str(info[key]).strip('"') for key in STAMP_KEYS if info.get(key) is not None), "")
    return Input(url, int(info.get("size") or 0), stamp)
