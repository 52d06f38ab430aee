"""Data sets: Parquet parts that Ray Data makes once, and that every later command finds again."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from radioray.cluster.map import map_items
from radioray.formats.data_set import FORMAT_VERSION, Arrays, write_part
from radioray.learning.job import Job, as_json, fingerprint
from radioray.storage import stores


def generate_parts(
    job: Job, name: str, settings: Any, n_parts: int, make: Callable[[int], Arrays]
) -> list[str]:
    """Make the missing parts of a data set, and return the URLs of them all.

    `make(index)` must depend on `settings` and the index alone. The folder is named from the settings, so
    recipes that ask for the same data can share it.
    """
    card = {"format_version": FORMAT_VERSION, "settings": json.loads(as_json(settings)), "n_parts": n_parts}
    folder = f"{job.data}/{name}-{fingerprint(card)}"
    urls = [f"{folder}/part-{index:05}.parquet" for index in range(n_parts)]
    present = set(stores.list_names(folder))
    missing = [index for index, url in enumerate(urls) if url.rpartition("/")[2] not in present]
    if missing:
        stores.write_atomic(f"{folder}/_data_set.json", as_json(card))
        list(map_items(partial(_make_part, make, urls), missing))
    return urls


def _make_part(make: Callable[[int], Arrays], urls: list[str], index: int) -> int:
    write_part(urls[index], make(index))
    return index
