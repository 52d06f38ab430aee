"""A recipe's measurements, each made once and kept."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from radioray.cluster.map import map_items
from radioray.storage import stores


def measure_once(folder: str, tasks: Mapping[str, Callable[[], Any]], gpus: float = 0) -> list[Any]:
    """Run the tasks that have no result yet, and return every result in order. They are kept as JSON."""
    urls = {f"{folder}/{re.sub(r'[^A-Za-z0-9.]+', '-', name)}.json": task for name, task in tasks.items()}
    present = {f"{folder}/{name}" for name in stores.list_names(folder)}
    list(map_items(_measure, [(url, task) for url, task in urls.items() if url not in present], gpus=gpus))
    return [json.loads(stores.read_bytes(url)) for url in urls]


def _measure(item: tuple[str, Callable[[], Any]]) -> None:
    url, task = item
    stores.write_atomic(url, json.dumps(task()).encode())
