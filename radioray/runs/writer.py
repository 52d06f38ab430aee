"""Writing a run so that any process can repeat any step, or die in it, and no row is lost or doubled.

There is no lock. Every file has a name and a content that follow from its input, and appears in one step.
"""

import contextlib
import functools
import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import pyarrow as pa

from radioray import __version__
from radioray.errors import UsageError
from radioray.runs.input_versions import Input
from radioray.runs.run import FORMAT_VERSION, RECORD, SWEPT_TABLES, Run
from radioray.settings import SearchSettings
from radioray.storage import stores
from radioray.storage.model_folder import StoredModel, save_model
from radioray.storage.parquet import parquet_bytes, read_parquet
from radioray.tables import OBSERVATIONS

Method = TypeVar("Method", bound=Callable[..., Any])
Models = dict[str, StoredModel | None]

# Gives a table its columns while it has no rows. Readers take them from the first file, as this one is.
EMPTY_FILE = "0-columns.parquet"


def _on_store(method: Method) -> Method:
    """Wait for a store that does not answer; any other failure of it is a `StoreError`."""

    @functools.wraps(method)
    def guarded(writer: "RunWriter", *arguments: Any) -> Any:
        try:
            return stores.with_retries(lambda: method(writer, *arguments), writer.url)
        except OSError as error:
            cause = error.strerror or str(error)
            raise stores.StoreError(stores.redact(f"can't write to {writer.url}: {cause}")) from error

    return guarded  # type: ignore[return-value]


class RunWriter:
    def __init__(self, url: str) -> None:
        if not url:
            raise UsageError("--out is empty")
        try:
            self.url = stores.absolute(url)
            stores.locate(self.url)
        except (ValueError, ImportError) as error:
            raise UsageError(stores.redact(f"{url}: {error}")) from None

    def check(self, settings: SearchSettings, models: Models) -> None:
        """Refuse a folder that holds anything but a run of these settings and models."""
        name = stores.redact(self.url)
        try:
            is_vacant = stores.with_retries(self._is_vacant, self.url, stores.FIRST_PATIENCE_S)
            is_run = not is_vacant and stores.exists(f"{self.url}/{RECORD}")
        except Exception as error:  # Each store has errors of its own.
            raise UsageError(stores.redact(f"can't use --out {name}: {error}")) from None
        if not (is_vacant or is_run):
            raise UsageError(f"{name} already holds something that is not a run; choose another --out")
        if is_run and (changes := _differences(Run(self.url).record, _record(settings, models))):
            raise UsageError(
                f"{name} was swept with other settings ({'; '.join(changes)}); choose another --out"
            )

    def create(self, settings: SearchSettings, models: Models) -> None:
        """Make the run, or complete one whose making was cut short."""
        self._write_record(_record(settings, models))
        self.check(settings, models)  # Another sweep may have come first.
        self._write_fixtures(models)

    @_on_store
    def done_versions(self) -> set[str]:
        """The `Input.version` of each observation that is complete, from listings alone."""
        rows = set(stores.list_names(f"{self.url}/observations"))
        markers = stores.list_names(f"{self.url}/done")
        return {version for version in markers if f"{version.partition('.')[0]}.parquet" in rows}

    @_on_store
    def failures(self, done_versions: set[str]) -> list[dict[str, Any]]:
        """The failed rows of `observations`, without reading those that are done."""
        done = {f"{version.partition('.')[0]}.parquet" for version in done_versions}
        others = [name for name in stores.list_names(f"{self.url}/observations") if name not in done]
        tables = [read_parquet(f"{self.url}/observations/{name}") for name in others if name[0] != "."]
        return [row for table in tables for row in table.to_pylist() if row["status"] == "failed"]

    @_on_store
    def is_done(self, source: Input) -> bool:
        marker, row = f"{self.url}/done/{source.version}", self._file("observations", source)
        return stores.exists(marker) and stores.exists(row)

    @_on_store
    def reopen(self, version: str) -> None:
        """Mark an observation as no longer complete. Its rows stay until they are replaced."""
        stores.remove(f"{self.url}/done/{version}")

    @_on_store
    def stage(self, source: Input, shard: str, content: bytes) -> None:
        stores.write_atomic(f"{self._staging(source)}/{shard}", content)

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
    def read_staged(self, source: Input, shard: str) -> bytes:
        return stores.read_bytes(f"{self._staging(source)}/{shard}")

    @_on_store
    def clear_staged(self, versions: Iterable[str]) -> None:
        for version in versions:
            stores.remove_folder(f"{self.url}/staging/{version}")

    @_on_store
    def publish(self, source: Input, row: dict[str, Any], hits: bytes | None, flags: bytes | None) -> None:
        """Put an observation's Parquet files (None for no rows) in the tables, and then mark it done."""
        self._write_rows(source, hits, flags, {"status": "done", **row})
        stores.write_atomic(f"{self.url}/done/{source.version}", b"", self._staging(source))
        stores.remove_if_empty(self._staging(source))

    @_on_store
    def fail(self, source: Input, error: str) -> None:
        """Its staged shards are kept for the next try."""
        self._write_rows(source, None, None, {"status": "failed", "error": error})
        self.reopen(source.version)
        stores.remove_if_empty(self._staging(source))

    @_on_store
    def forget(self, source: Input) -> None:
        self._write_file("observations", source, None)
        stores.remove_if_empty(self._staging(source))

    def _write_rows(
        self, source: Input, hits: bytes | None, flags: bytes | None, row: dict[str, Any]
    ) -> None:
        identity = {"observation": source.name, "size_bytes": source.size_bytes, "stamp": source.stamp}
        table = pa.Table.from_pylist([{**identity, **row, "radioray_version": __version__}], OBSERVATIONS)
        for name, content in (("hits", hits), ("flags", flags), ("observations", parquet_bytes(table))):
            self._write_file(name, source, content)

    def _write_file(self, table: str, source: Input, content: bytes | None) -> None:
        """An old file is emptied and never removed, since a reader may have just listed it."""
        url = self._file(table, source)
        if content is not None or stores.exists(url):
            stores.write_atomic(url, content or _no_rows(table), self._staging(source))

    def _file(self, table: str, source: Input) -> str:
        return f"{self.url}/{table}/{source.key}.parquet"

    def _staging(self, source: Input) -> str:
        return f"{self.url}/staging/{source.version}"

    def _is_vacant(self) -> bool:
        store, path = stores.locate(self.url)
        with contextlib.suppress(FileNotFoundError):
            if store.info(path)["type"] != "directory":
                return False
        return all(name.startswith(".") or name == "lost+found" for name in stores.list_names(self.url))

    @_on_store
    def _write_record(self, record: dict[str, Any]) -> None:
        stores.write_once(f"{self.url}/{RECORD}", json.dumps(record, indent=2).encode() + b"\n")

    @_on_store
    def _write_fixtures(self, models: Models) -> None:
        for table in SWEPT_TABLES:
            if not stores.exists(url := f"{self.url}/{table}/{EMPTY_FILE}"):
                stores.write_atomic(url, _no_rows(table), self.url)
        for role, model in models.items():
            if model and not stores.exists(f"{self.url}/models/{role}/model.json"):
                save_model(model, f"{self.url}/models/{role}")


def _no_rows(table: str) -> bytes:
    return parquet_bytes(SWEPT_TABLES[table].empty_table())


def _record(settings: SearchSettings, models: Models) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "radioray_version": __version__,
        "settings": {
            name: stores.redact(value) if name in models else value
            for name, value in settings.model_dump(mode="json").items()
        },
        "models": {
            role: model and {"kind": model.kind, "sha256": model.sha256} for role, model in models.items()
        },
    }


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """A model counts by its weights, wherever its folder now lies."""
    changes = []
    for name, now in new["settings"].items():
        was, weights = old["settings"].get(name), [record["models"].get(name) for record in (old, new)]
        if weights[0] != weights[1] or (was != now and not weights[0]):
            hashes = [f" with weights {model['sha256'][:8]}" if model else "" for model in weights]
            changes.append(f"{name} was {_shown(was)}{hashes[0]}, and is now {_shown(now)}{hashes[1]}")
    return changes


def _shown(setting: Any) -> str:
    return "unset" if setting is None else str(setting)
