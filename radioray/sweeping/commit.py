"""A sweep's last step: an observation's shards, once they are all in, become its rows."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from radioray.formats.reader import Observation
from radioray.runs.input_versions import Input
from radioray.runs.rectangles import flagged_pixels, rfi_fraction
from radioray.runs.writer import RunWriter
from radioray.storage import stores
from radioray.sweeping.hit_columns import identified
from radioray.sweeping.loaded_models import LoadedModels
from radioray.sweeping.search import ShardResult
from radioray.sweeping.shards import Layout
from radioray.tables import FLAGS, HITS, SIGNALS

STRONGEST_HITS = 10
# Rows are given their observation's name, which is longer than all their other columns, this many at a time.
ROW_GROUP = 2**17
FLAG_ORDER = [(column, "ascending") for column in ("product", "time_start", "channel_start")]
HIT_ORDER = [(column, "ascending") for column in ("frequency_mhz", "drift_hz_s", "snr")]


@dataclass(frozen=True)
class Published:
    """What the driver is told of an observation. Its size does not depend on the number of hits.

    `flagged_pixels` includes those that the file had flagged already, and `new_flagged_pixels` does not.
    """

    n_hits: int
    n_pixels: int
    flagged_pixels: int
    new_flagged_pixels: int
    notes: list[str]
    strongest: list[dict[str, Any]]


def commit(
    writer: RunWriter,
    source: Input,
    observation: Observation,
    layout: Layout,
    loaded: LoadedModels,
    result_of: Callable[[int], ShardResult],
) -> Published:
    """Write an observation's rows, from the results of all its shards.

    The flags are taken a row of shards at a time, since a long observation's may not fit in memory.
    """
    findings, packed_flags, searched = [], [], 0
    for first in range(0, layout.n_shards, layout.n_columns):
        results = [result_of(shard) for shard in range(first, first + layout.n_columns)]
        findings += [result.findings for result in results if result.findings.num_columns]
        searched += sum(result.searched_pixels for result in results)
        packed_flags.append(_packed(pa.concat_tables([result.flags for result in results]), layout))
    signals = _signals(findings, layout, loaded)
    remarks = {key.decode(): value.decode() for key, value in (signals.schema.metadata or {}).items()}
    notes = [*layout.notes, *filter(None, [remarks.get("note")])]
    signals = signals.replace_schema_metadata()
    in_rfi, flagged, new = np.zeros(len(signals)), 0, 0
    for flags in map(_unpacked, packed_flags):
        flagged += flagged_pixels(flags)
        new += flagged_pixels(flags.filter(flags["is_new"]))
        if len(signals) and len(flags):
            in_rfi += rfi_fraction(signals, flags, layout.geometry)
    hits = signals.append_column("rfi_fraction", pa.array(np.minimum(in_rfi, 1)))
    hits = identified(hits, observation, source.name)
    writer.publish(
        source,
        _row(observation, layout, notes, len(hits), searched, flagged)
        | {"n_dc_spikes": int(remarks.get("n_dc_spikes", 0)), "new_flagged_fraction": new / layout.n_pixels},
        _parquet(HITS, (_named(rows, source) for rows in _in_groups([hits]))),
        _parquet(FLAGS, _flag_rows(map(_unpacked, packed_flags), source, observation)),
    )
    strongest = hits.take(np.argsort(-hits["snr"].to_numpy(), kind="stable")[:STRONGEST_HITS])
    return Published(
        len(hits), layout.n_selected_pixels, flagged, new, notes, _named(strongest, source).to_pylist()
    )


def _packed(flags: pa.Table, layout: Layout) -> pa.Table | bytes:
    """Sort flags, and compress them if there are further rows of shards to hold beside it."""
    flags = flags.sort_by(FLAG_ORDER)
    return flags if layout.n_shards == layout.n_columns else ShardResult(pa.table({}), flags, 0).to_bytes()


def _unpacked(flags: pa.Table | bytes) -> pa.Table:
    return ShardResult.from_bytes(flags).flags if isinstance(flags, bytes) else flags


def _signals(findings: list[pa.Table], layout: Layout, loaded: LoadedModels) -> pa.Table:
    if not (findings and loaded.detector):
        return SIGNALS.empty_table()
    signals = loaded.detector.finish(pa.concat_tables(findings), layout.geometry)
    return layout.selection.of_signals(signals).sort_by(HIT_ORDER)


def _in_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    return (table.slice(start, ROW_GROUP) for table in tables for start in range(0, len(table), ROW_GROUP))


def _named(rows: pa.Table, source: Input) -> pa.Table:
    return rows.add_column(0, "observation", pa.repeat(source.name, len(rows)))


def _flag_rows(tables: Iterable[pa.Table], source: Input, observation: Observation) -> Iterator[pa.Table]:
    products = pa.array(observation.products, pa.string())
    for flags in _in_groups(tables):
        rows = flags.drop_columns("product").add_column(0, "product", products.take(flags["product"]))
        yield _named(rows, source)


def _parquet(schema: pa.Schema, groups: Iterator[pa.Table]) -> bytes | None:
    """Return a Parquet file's bytes, or None where there are no rows."""
    if (first := next(groups, None)) is None:
        return None
    sink = pa.BufferOutputStream()
    repeated = [field.name for field in schema if field.type == pa.string() and field.name != "id"]
    with pq.ParquetWriter(
        sink, schema, compression="zstd", use_dictionary=repeated, write_page_checksum=True
    ) as file:
        for group in itertools.chain([first], groups):
            file.write_table(group)
    return sink.getvalue().to_pybytes()


def _row(
    observation: Observation, layout: Layout, notes: list[str], n_hits: int, searched: int, flagged: int
) -> dict[str, Any]:
    return vars(layout.geometry) | {
        "notes": stores.redact("; ".join(notes)),
        "n_hits": n_hits,
        "searched_fraction": searched / layout.n_pixels,
        "searched_bandwidth_mhz": searched / layout.geometry.n_samples * abs(layout.geometry.foff_hz) / 1e6,
        "flagged_fraction": flagged / layout.n_pixels,
        "n_samples": max(geometry.n_samples for geometry in observation.products.values()),
        "n_products": len(observation.products),
        "n_pixels": layout.n_pixels,
        "format": observation.format,
        "header": json.dumps(observation.header, sort_keys=True),
    }
