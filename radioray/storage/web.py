"""What a plain web server needs that other stores don't: a check for byte ranges, and its folder pages."""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from radioray.storage import stores

# Deeper than any archive. A server may make up folders without end.
MOST_DEPTH = 12

_hosts_with_ranges: set[str] = set()


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def require_ranges(url: str) -> None:
    """Refuse a server that would send the whole file for each range, from its reply's status alone."""
    from fsspec.asyn import sync

    if (host := urlsplit(url).netloc) not in _hosts_with_ranges:
        store: Any = stores.locate(url)[0]
        if sync(store.loop, _status_of_range, store, url) != HTTPStatus.PARTIAL_CONTENT:
            raise ValueError("the server does not serve byte ranges: download the file, and sweep the copy")
        _hosts_with_ranges.add(host)


async def _status_of_range(store: Any, url: str) -> int:
    session, headers = await store.set_session(), store.kwargs.get("headers", {}) | {"Range": "bytes=0-0"}
    async with session.get(store.encode_url(url), **store.kwargs | {"headers": headers}) as reply:
        reply.raise_for_status()
        return reply.status


def is_web_folder(url: str) -> bool:
    """Tell whether a URL is a page that lists files."""
    if "?" in url:
        return False
    store, path = stores.locate(url)
    return url.endswith("/") or store.info(path).get("mimetype") == "text/html"


def web_files(folder: str, depth: int = MOST_DEPTH) -> Iterator[str]:
    """Yield the files that a folder's page links to, and those of its folders. No link out is followed."""
    folder = f"{folder.rstrip('/')}/"
    store, path = stores.locate(folder)
    links = stores.with_retries(lambda: store.ls(path, detail=False), folder)
    for link in sorted(set(links)):
        inside = link.removeprefix(folder).removeprefix("./")
        if inside == link or not inside or "?" in inside or "#" in inside or "/." in f"/{inside}":
            continue
        if not link.endswith("/"):
            yield folder + inside
        elif depth:
            yield from web_files(folder + inside, depth - 1)
