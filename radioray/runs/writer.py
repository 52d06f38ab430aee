"""Writing a run so that any process can repeat any step, or die in it, and no row is lost or doubled.

There is no lock. Every file has a name and a content that follow from its input, and appears in one step.
"""

import functools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import pyarrow as pa

from radioray import __version__
from radioray.runs.identity import Listing
from radioray.runs.input_versions import Input
from radioray.runs.markers import Marker
from radioray.runs.places import Places
from radioray.runs.record import RECORD, Models, new_record, why_not_resumable
from radioray.runs.run import EMPTY_KEY, SWEPT_TABLES, Run, table_keys
from radioray.settings import SearchSettings
from radioray.storage import stores
from radioray.storage.model_folder import StoredModel, save_model
from radioray.storage.output_folder import OutputFolder
from radioray.storage.parquet import DamagedFile, parquet_bytes, read_parquet
from radioray.tables import OBSERVATIONS

Method = TypeVar("Method", bound=Callable[..., Any])
Row = dict[str, Any]

LOGS = "logs"
CHECKSUM_BYTES = 4


def _on_store(method: Method) -> Method:
    """Wait for a store that does not answer; any other failure of it is a `StoreError`."""

    @functools.wraps(method)
    def guarded(writer: "RunWriter", *arguments: Any) -> Any:
        with stores.writing(writer.url):
            return stores.with_retries(lambda: method(writer, *arguments), writer.url)

    return guarded  # type: ignore[return-value]


class RunWriter:
    def __init__(self, url: str) -> None:
        self.folder = OutputFolder.at(url, RECORD, "a run")
        self.url = self.folder.url
        self.places = Places(self.url)

    def check(self, settings: SearchSettings, models: Models) -> None:
        """Refuse a folder that holds anything but a run of this version, settings and models."""
        if self.folder.earlier_record() is None:
            return
        if reason := why_not_resumable(Run(self.url).record, new_record(settings, models)):
            raise self.folder.refusal(reason)

    def create(self, settings: SearchSettings, models: Models) -> None:
        """Make the run, or complete one whose making was cut short."""
        self.folder.write_record(new_record(settings, models), replace=False)
        self.check(settings, models)  # Another sweep may have come first.
        self._write_fixtures(models)

    @_on_store
    def listing(self) -> Listing:
        """List what the run holds, without reading any file."""
        markers = defaultdict(list)
        for marker in map(Marker.named, stores.list_names(f"{self.url}/done")):
            if marker.content and marker.key:
                markers[marker.key].append(marker)
        keys = {table: set(table_keys(self.url, table)) - {EMPTY_KEY} for table in SWEPT_TABLES}
        return Listing(dict(markers), keys["observations"], set.intersection(*keys.values()))

    def rows(self, keys: Iterable[str]) -> dict[str, Row]:
        """Read these inputs' rows of `observations`, leaving out any that is gone or damaged."""
        keys = list(keys)
        return {key: row for key, row in zip(keys, stores.each(self.row, keys, self.url), strict=True) if row}

    @_on_store
    def row(self, key: str) -> Row | None:
        try:
            return next(iter(read_parquet(self._file("observations", key)).to_pylist()), None)
        except (FileNotFoundError, DamagedFile):
            return None

    @_on_store
    def is_done(self, source: Input) -> bool:
        return stores.exists(self._marker(source.marker)) and stores.exists(
            self._file("observations", source.key)
        )

    @_on_store
    def reopen(self, markers: Iterable[Marker]) -> None:
        """Mark observations as no longer complete. Their rows stay until they are replaced."""
        for marker in markers:
            stores.remove(self._marker(marker))

    @_on_store
    def stage(self, source: Input, shard: str, content: bytes) -> None:
        stores.write_atomic(f"{self._staging(source)}/{shard}", _checksum(content) + content)

    @_on_store
    def is_staged(self, source: Input, shard: str) -> bool:
        return stores.exists(f"{self._staging(source)}/{shard}")

    @_on_store
    def staged(self, source: Input) -> set[str]:
        return set(stores.list_names(self._staging(source)))

    @_on_store
    def staged_versions(self) -> set[str]:
        return set(stores.list_names(f"{self.url}/staging"))

    @_on_store
    def read_staged(self, source: Input, shard: str) -> bytes | None:
        """Return a staged shard, or None if it is damaged."""
        stored = stores.read_bytes(f"{self._staging(source)}/{shard}")
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        return content if content and checksum == _checksum(content) else None

    @_on_store
    def clear_staged(self, versions: Iterable[str]) -> None:
        for version in versions:
            stores.remove_folder(f"{self.url}/staging/{version}")

    @_on_store
    def publish(self, source: Input, row: Row, hits: bytes | None, flags: bytes | None) -> None:
        """Put an observation's Parquet files (None for no rows) in the tables, and then mark it done."""
        self.reopen(source.earlier_markers)
        for table, content in (("hits", hits), ("flags", flags)):
            stores.write_atomic(
                self._file(table, source.key), content or _no_rows(table), self._staging(source)
            )
        self._write_row(source, {"status": "done", **row})
        stores.write_atomic(self._marker(source.marker), b"", self._staging(source))
        stores.remove_if_empty(self._staging(source))

    @_on_store
    def fail(self, source: Input, error: str) -> bool:
        """Record a failure, unless the input has finished rows: then keep those, and return False.

        Its staged shards are kept for the next try.
        """
        if (self.row(source.key) or {}).get("status") == "done":
            return False
        # Files without a finished row are either what a killed sweep left, or all that is left of the input.
        self._write_row(source, {"status": "failed", "error": error})
        self.reopen([*source.earlier_markers, source.marker])
        stores.remove_if_empty(self._staging(source))
        return True

    @_on_store
    def forget(self, key: str, markers: Iterable[Marker] = ()) -> None:
        """Take an input out of the tables. Its files are emptied, as a reader may have just listed them."""
        for table in SWEPT_TABLES:
            if stores.exists(url := self._file(table, key)):
                stores.write_atomic(url, _no_rows(table), self.url)
        self.reopen(markers)

    @_on_store
    def keep_log(self, name: str, text: str) -> None:
        stores.write_atomic(f"{self.url}/{LOGS}/{name}", stores.redact(text).encode())

    def _write_row(self, source: Input, row: Row) -> None:
        identity = {"observation": source.name, "size_bytes": source.size_bytes, "stamp": source.stamp}
        table = pa.Table.from_pylist([{**identity, **row, "radioray_version": __version__}], OBSERVATIONS)
        stores.write_atomic(
            self._file("observations", source.key), parquet_bytes(table), self._staging(source)
        )

    def _file(self, table: str, key: str) -> str:
        return f"{self.url}/{table}/{key}.parquet"

    def _marker(self, marker: Marker) -> str:
        return f"{self.url}/done/{marker.name}"

    def _staging(self, source: Input) -> str:
        return f"{self.url}/staging/{source.version}"

    @_on_store
    def _write_fixtures(self, models: Models) -> None:
        self.places.record_home()
        for table in SWEPT_TABLES:
            if not stores.exists(url := self._file(table, EMPTY_KEY)):
                stores.write_atomic(url, _no_rows(table), self.url)
        for role, model in models.items():
            if isinstance(model, StoredModel) and not stores.exists(f"{self.url}/models/{role}/model.json"):
                save_model(model, f"{self.url}/models/{role}")


@functools.cache
def _no_rows(table: str) -> bytes:
    return parquet_bytes(SWEPT_TABLES[table].empty_table())


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)
