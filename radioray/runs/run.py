"""A sweep's output, as users and later commands read it. docs/tables.md gives the layout."""

import hashlib
import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from os import PathLike, fspath
from typing import Any

import numpy as np
import pyarrow as pa

from radioray.errors import InputError, UsageError
from radioray.runs.markers import Marker, name_hash
from radioray.runs.places import Places
from radioray.runs.record import FORMAT_VERSION, RECORD
from radioray.settings import SearchSettings
from radioray.spectrogram import Spectrogram
from radioray.storage import stores
from radioray.storage.credentials import public_name
from radioray.storage.model_folder import StoredModel, load_model
from radioray.storage.parquet import parquet_bytes, read_parquet
from radioray.storage.retries import FIRST_PATIENCE_S
from radioray.tables import FLAGS, HITS, OBSERVATIONS
from radioray.tiling import Window

SWEPT_TABLES = {"hits": HITS, "flags": FLAGS, "observations": OBSERVATIONS}
# The column of `observations` that tells whether an input has rows in each other table.
ROW_COUNTS = {"hits": "n_hits", "flags": "flagged_fraction"}
# A file of this name gives a table its columns while it has no rows. It sorts first, where readers look.
EMPTY_KEY = "0-columns"
# Each small table costs kilobytes beside its rows, so this many are merged at a time.
MERGED_PARTS = 1024


def table_keys(run_url: str, table: str) -> list[str]:
    """List the names, less their extension, of a table's files."""
    folder = f"{run_url}/{table}"
    names = stores.with_retries(lambda: stores.list_names(folder), folder)
    return [name.removesuffix(".parquet") for name in names if name.endswith(".parquet") and name[0] != "."]


class Run:
    """The folder that a sweep writes, on any store. A table is read afresh each time it is asked for."""

    def __init__(self, url: str | PathLike[str]) -> None:
        self.url = stores.absolute(fspath(url))
        self._places = Places(self.url)

    def __repr__(self) -> str:
        return f"Run({stores.redact(self.url)!r})"

    @cached_property
    def record(self) -> dict[str, Any]:
        """Read the settings, the version and the models' hashes. Refuse a folder that is not a run."""
        name, url = stores.redact(self.url), f"{self.url}/{RECORD}"
        try:
            record = json.loads(stores.with_retries(lambda: stores.read_bytes(url), url, FIRST_PATIENCE_S))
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
        """Load the run's own copy of its "detector" or "flagger", if that is a model folder."""
        model = self.record["models"][role]
        return load_model(f"{self.url}/models/{role}") if model and model["kind"] != "user" else None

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
        """Paint an observation's flags as bool[time, channel]; for a large one, give a `window`."""
        from radioray.runs.pixels import flag_mask

        (row,) = self._rows_of("observations", observation).to_pylist()
        return flag_mask(row, self.flags_of(observation), product, window)

    def pixels(self, hit: Mapping[str, Any] | pa.Table, margin_channels: int | None = None) -> Spectrogram:
        """Read the pixels around a row of `hits` from its observation."""
        from radioray.runs.pixels import hit_pixels

        return hit_pixels(hit, margin_channels)

    @property
    def digest(self) -> str:
        """Hash the inputs as they were swept. It changes whenever a sweep adds one or does one again."""
        columns = ["observation", "status", "size_bytes", "stamp"]
        stored = self._each(partial(self._stored, "observations", columns), "observations")
        rows = _merged(stored).sort_by("observation")
        return hashlib.sha256(repr(rows.to_pydict()).encode()).hexdigest()[:16]

    @property
    def has_stale_events(self) -> bool:
        """Tell whether a sweep has changed the run since `cadence` wrote its events."""
        digests = (
            self.table("cadences", ["run_digest"])[0][:1].to_pylist() if self.has_table("cadences") else []
        )
        return any(digest != self.digest for digest in digests)

    def has_table(self, name: str) -> bool:
        _ = self.record
        return bool(table_keys(self.url, name))

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Read a whole table; those of the sweep in order of `observation`."""
        if not self.has_table(name):
            raise UsageError(f"{stores.redact(self.url)} has no {name} table")
        if name == "events" and self.has_stale_events:
            message = f"{stores.redact(self.url)} was swept since its events were made: run cadence again"
            warnings.warn(message, stacklevel=2)
        return _merged(self.parts(name, columns), by_observation=name in SWEPT_TABLES)

    def parts(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Read a table file by file, for one too large for memory. A file holds one observation's rows."""
        if name in ROW_COUNTS:
            without_file = set(table_keys(self.url, "observations")) - set(table_keys(self.url, name))
            list(stores.each(partial(self._check_has_none, name), sorted(without_file), self.url))
        return self._each(partial(self._read, name, columns), name)

    def write_table(self, name: str, table: pa.Table) -> None:
        """Add a further table, or replace it, in one step."""
        if name in SWEPT_TABLES:
            raise ValueError(f"only a sweep writes {name}")
        self._places.record_home()
        stores.write_atomic(self._file(name, name), parquet_bytes(table), scratch=self.url)

    def _each(self, read: Callable[[str], pa.Table], name: str) -> Iterator[pa.Table]:
        _ = self.record
        return stores.each(read, table_keys(self.url, name), self.url)

    def _file(self, name: str, key: str) -> str:
        return f"{self.url}/{name}/{key}.parquet"

    def _stored(self, name: str, columns: Sequence[str] | None, key: str) -> pa.Table:
        """Read one file of a table. Columns that an older format lacks are null."""
        if name not in SWEPT_TABLES or self.record["format_version"] == FORMAT_VERSION:
            return read_parquet(self._file(name, key), columns)
        stored, schema = read_parquet(self._file(name, key)), SWEPT_TABLES[name]
        table = pa.concat_tables([schema.empty_table(), stored], promote_options="default")
        return table.select(columns or schema.names)

    def _read(self, name: str, columns: Sequence[str] | None, key: str) -> pa.Table:
        """Read one file of a table, with its inputs named by where they lie now."""
        table = self._stored(name, columns, key)
        for index, column in enumerate(table.column_names if len(table) and self._places.has_moved else ()):
            if column == "observation" and name in SWEPT_TABLES:
                present = self._places.present(table[column][0].as_py())
                table = table.set_column(index, column, pa.repeat(present, len(table)))
            elif column == "scan_observation":
                scans = [list(map(self._places.present, names)) for names in table[column].to_pylist()]
                table = table.set_column(
                    index, table.field(column), pa.array(scans, table.field(column).type)
                )
        return table

    def _rows_of(self, name: str, observation: str) -> pa.Table:
        key = self._key_of(public_name(stores.absolute(fspath(observation))))
        try:
            return self._read(name, None, key)
        except FileNotFoundError:
            self._check_has_none(name, key)
            return SWEPT_TABLES[name].empty_table()

    def _key_of(self, observation: str) -> str:
        for key in map(name_hash, (observation, *self._places.earlier(observation))):
            if stores.exists(self._file("observations", key)) and len(
                self._stored("observations", ["status"], key)
            ):
                return key
        if linked := self._keys_by_place.get(name_hash(os.path.realpath(observation))):
            return linked
        raise UsageError(f"{observation} is not in the run {stores.redact(self.url)}")

    @cached_property
    def _keys_by_place(self) -> dict[str, str]:
        markers = map(Marker.named, stores.list_names(f"{self.url}/done"))
        return {marker.place: marker.key for marker in markers}

    def _check_has_none(self, name: str, key: str) -> None:
        """Refuse to take a missing file for an input without rows, unless `observations` says so too."""
        for row in self._read("observations", ["observation", ROW_COUNTS[name]], key).to_pylist():
            if row[ROW_COUNTS[name]]:
                missing = stores.redact(self._file(name, key))
                raise InputError(
                    f"the {name} of {row['observation']} are missing ({missing}): sweep it again"
                )


def _merged(parts: Iterator[pa.Table], by_observation: bool = False) -> pa.Table:
    """Join a table's files. Each holds one observation, so ordering them takes no sort of the rows."""
    groups, starts, names, n_rows = [], [], [], 0
    while batch := list(itertools.islice(parts, MERGED_PARTS)):
        for part in filter(len, batch if by_observation and "observation" in batch[0].column_names else ()):
            starts.append(n_rows)
            names.append(part["observation"][0].as_py())
            n_rows += len(part)
        groups.append(pa.concat_tables(batch).combine_chunks())
    table, stops = pa.concat_tables(groups), [*starts[1:], n_rows]
    order = sorted(range(len(names)), key=names.__getitem__)
    if len(order) < 2:
        return table.combine_chunks()
    slices = (table.slice(starts[index], stops[index] - starts[index]) for index in order)
    return _merged(slices)
