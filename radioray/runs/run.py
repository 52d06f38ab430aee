"""A sweep's output, as users and later commands read it. docs/tables.md gives the layout."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from os import PathLike, fspath
from typing import Any

import numpy as np
import pyarrow as pa

from radioray.errors import UsageError
from radioray.settings import SearchSettings
from radioray.spectrogram import Spectrogram
from radioray.storage import stores
from radioray.storage.model_folder import StoredModel, load_model
from radioray.storage.parquet import parquet_bytes, read_parquet
from radioray.tables import FLAGS, HITS, OBSERVATIONS
from radioray.tiling import Window

FORMAT_VERSION = 2
RECORD = "run.json"
SWEPT_TABLES = {"hits": HITS, "flags": FLAGS, "observations": OBSERVATIONS}
# Bounds the raw bytes held while a table of many files is read.
FILES_AT_ONCE = 64


def observation_key(observation: str) -> str:
    """The name of an observation's file in each table. It stands for the whole path, folder and all."""
    return hashlib.sha256(observation.encode()).hexdigest()[:24]


class Run:
    """The folder that a sweep writes, on any store. A table is read afresh each time it is asked for."""

    def __init__(self, url: str | PathLike[str]) -> None:
        self.url = stores.absolute(fspath(url))

    def __repr__(self) -> str:
        return f"Run({stores.redact(self.url)!r})"

    @cached_property
    def record(self) -> dict[str, Any]:
        """The settings, the version and the models' hashes. A `UsageError` if the folder is not a run."""
        name, url = stores.redact(self.url), f"{self.url}/{RECORD}"
        try:
            record = json.loads(
                stores.with_retries(lambda: stores.read_bytes(url), url, stores.FIRST_PATIENCE_S)
            )
            version, _ = record["format_version"], record["settings"]
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(f"{name} is not a run: it has no {RECORD}") from None
        except stores.StoreError as error:
            raise UsageError(str(error)) from None
        except Exception as error:  # Each store has errors of its own.
            raise UsageError(stores.redact(f"{name}/{RECORD} can't be read as a run: {error}")) from error
        if version not in range(1, FORMAT_VERSION + 1):
            raise UsageError(f"{name} has run format {version}; this radioray reads up to {FORMAT_VERSION}")
        return record

    @property
    def settings(self) -> SearchSettings:
        return SearchSettings(**self.record["settings"])

    def model(self, role: str) -> StoredModel | None:
        """The run's own copy of its "detector" or "flagger", if that has weights."""
        return load_model(f"{self.url}/models/{role}") if self.record["models"][role] else None

    @property
    def hits(self) -> pa.Table:
        return self.table("hits")

    @property
    def flags(self) -> pa.Table:
        return self.table("flags")

    @property
    def observations(self) -> pa.Table:
        return self.table("observations")

    def hits_of(self, observation: str) -> pa.Table:
        return self._rows_of("hits", observation)

    def flags_of(self, observation: str) -> pa.Table:
        return self._rows_of("flags", observation)

    def mask(self, observation: str, product: str = "", window: Window | None = None) -> np.ndarray:
        """An observation's flags as bool[time, channel]; for a large one, give a `window`."""
        from radioray.runs.pixels import flag_mask

        (row,) = self._rows_of("observations", observation).to_pylist()
        return flag_mask(row, self.flags_of(observation), product, window)

    def pixels(self, hit: Mapping[str, Any] | pa.Table, margin_channels: int | None = None) -> Spectrogram:
        """The pixels around a row of `hits`, read from its observation."""
        from radioray.runs.pixels import hit_pixels

        return hit_pixels(hit, margin_channels)

    def has_table(self, name: str) -> bool:
        return bool(self._files(name))

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """A whole table; those of the sweep in order of `observation`."""
        parts = list(self.parts(name, columns))
        if not parts:
            raise UsageError(f"{stores.redact(self.url)} has no {name} table")
        if name in SWEPT_TABLES and "observation" in parts[0].column_names:
            parts.sort(key=lambda part: part["observation"][0].as_py() if len(part) else "")
        return pa.concat_tables(parts).combine_chunks()

    def parts(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """A table file by file, for one too large for memory. A file holds one observation's rows."""
        files = self._files(name)
        with ThreadPoolExecutor(stores.CONCURRENT_REQUESTS) as pool:
            each = map if stores.is_local(self.url) else pool.map
            for start in range(0, len(files), FILES_AT_ONCE):
                yield from each(
                    lambda url: self._read(name, url, columns), files[start : start + FILES_AT_ONCE]
                )

    def write_table(self, name: str, table: pa.Table) -> None:
        """Add a further table, or replace it, in one step."""
        if name in SWEPT_TABLES:
            raise ValueError(f"only a sweep writes {name}")
        stores.write_atomic(f"{self.url}/{name}/{name}.parquet", parquet_bytes(table), scratch=self.url)

    def _read(self, name: str, url: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Read one file of a table. Columns that an older format lacks are null."""
        if name not in SWEPT_TABLES or self.record["format_version"] == FORMAT_VERSION:
            return read_parquet(url, columns)
        stored, schema = read_parquet(url), SWEPT_TABLES[name]
        table = pa.concat_tables([schema.empty_table(), stored], promote_options="default")
        return table.select(columns or schema.names)

    def _files(self, name: str) -> list[str]:
        _ = self.record
        names = stores.list_names(f"{self.url}/{name}")
        return [f"{self.url}/{name}/{file}" for file in names if file.endswith(".parquet") and file[0] != "."]

    def _rows_of(self, name: str, observation: str) -> pa.Table:
        key = observation_key(stores.redact(stores.absolute(fspath(observation))))
        try:
            return self._read(name, f"{self.url}/{name}/{key}.parquet")
        except FileNotFoundError:
            if not stores.exists(f"{self.url}/observations/{key}.parquet"):
                raise UsageError(stores.redact(f"{observation} is not in the run {self.url}")) from None
            return SWEPT_TABLES[name].empty_table()
