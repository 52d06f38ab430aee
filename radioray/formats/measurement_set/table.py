"""A Measurement Set's rows as products: one for each baseline, polarization and data description."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from radioray.formats import limits
from radioray.formats.measurement_set.folder import (
    DESCRIPTION,
    PARTS,
    SUBTABLES,
    damage_named,
    linked_copy,
    open_table,
    try_in_another_process,
)
from radioray.formats.measurement_set.versions import version
from radioray.formats.visibilities.axes import frequency_axis
from radioray.formats.visibilities.index import SECONDS_IN_DAY, Columns, Plane, RowIndex, Setup
from radioray.formats.visibilities.reader import Visibilities

# casacore's Stokes types, by the names that UVH5 products have.
POLARIZATIONS = dict(enumerate("pI pQ pU pV rr rl lr ll xx xy yx yy".split(), 1))  # noqa: SIM905
DEFAULT_COLUMN = "DATA"
# A table's description names its type within this many bytes.
TYPE_BYTES = 64
_ELSEWHERE = "only points to the rows of other sets: sweep those, or a deep copy of this one"

# A worker opens a set again for each shard, and sorting its rows can take longer than a shard does.
_last_index: dict[tuple[Path, tuple[int, str], str], RowIndex] = {}


class MeasurementSet(Visibilities):
    """An open set. `table` is casacore's, and is closed with `opened`."""

    def __init__(self, folder: Path, opened: ExitStack, column: str | None, writable: bool = False) -> None:
        _check_files(folder)
        key = folder, version(str(folder)), column or DEFAULT_COLUMN
        self._copy, self._column = opened.enter_context(linked_copy(folder, shares_locks=writable)), key[2]
        index = _last_index.get(key)
        with damage_named(self._copy):
            if not index:
                try_in_another_process(self._copy)
            self.table = opened.enter_context(open_table(self._copy, writable))
            self._check_table()
            sources = self._subtable("FIELD", "NAME")
            if not index:
                _last_index.clear()
                index = _last_index[key] = self._sort_rows(sources)
        self.header = {"data_column": self._column, "n_rows": self.table.nrows(), "sources": sources}
        super().__init__(index)

    def read_rows(self, rows: np.ndarray, setup: Setup, channels: slice) -> tuple[np.ndarray, np.ndarray]:
        corners = [channels.start, 0], [channels.stop - 1, setup.n_polarizations - 1]
        with self.table.selectrows(rows) as chosen, damage_named(self._copy):
            pixels = chosen.getcolslice(self._column, *corners)
            has_flags = chosen.iscelldefined("FLAG", 0)
            flags = chosen.getcolslice("FLAG", *corners) if has_flags else np.zeros(pixels.shape, bool)
            flags[chosen.getcol("FLAG_ROW")] = True
        return pixels, flags

    def _check_table(self) -> None:
        if not all(
            Path(part).resolve().is_relative_to(self._copy.resolve()) for part in self.table.partnames()
        ):
            raise ValueError(_ELSEWHERE)
        columns = self.table.colnames()
        if self._column not in columns or self.table.isscalarcol(self._column):
            others = [name for name in columns if self.table.coldatatype(name) in ("complex", "dcomplex")]
            raise ValueError(
                f"has no column {self._column}; --data-column can be {', '.join(others) or 'none'}"
            )
        limits.require("the number of rows", self.table.nrows(), limits.MEASUREMENT_SET_ROWS)

    def _subtable(self, name: str, column: str) -> list[Any]:
        """Read a column of a subtable, whose cells can differ in shape."""
        with open_table(self._copy / name) as table:
            return [table.getcell(column, row) for row in range(table.nrows())]

    def _sort_rows(self, sources: list[str]) -> RowIndex:
        read = self.table.getcol
        times_s, descriptions = read("TIME"), read("DATA_DESC_ID")
        if not np.isfinite(times_s).all():
            raise ValueError("TIME holds a value that is not finite")
        columns = Columns(
            antennas=np.stack([read("ANTENNA1"), read("ANTENNA2")]),
            times_mjd=times_s / SECONDS_IN_DAY,
            integrations_s=_integrations_s(read("INTERVAL"), times_s),
            setups=descriptions,
            sources=read("FIELD_ID"),
            scans=read("SCAN_NUMBER"),
        )
        return RowIndex(columns, self._setups(descriptions), dict(enumerate(sources)))

    def _setups(self, descriptions: np.ndarray) -> dict[int, Setup]:
        """Describe each data description that has rows. If there are several, products carry its number."""
        windows, feeds = (
            self._subtable("DATA_DESCRIPTION", f"{name}_ID") for name in ("SPECTRAL_WINDOW", "POLARIZATION")
        )
        centres_hz, widths_hz = (
            self._subtable("SPECTRAL_WINDOW", name) for name in ("CHAN_FREQ", "CHAN_WIDTH")
        )
        codes = self._subtable("POLARIZATION", "CORR_TYPE")
        numbers, first_rows = (each.tolist() for each in np.unique(descriptions, return_index=True))
        setups = {}
        for number, row in zip(numbers, first_rows, strict=True):
            limits.require("DATA_DESC_ID", number, (0, len(windows) - 1))
            limits.require("SPECTRAL_WINDOW_ID", window := windows[number], (0, len(centres_hz) - 1))
            limits.require("POLARIZATION_ID", feeds[number], (0, len(codes) - 1))
            suffix = f":{number}" if len(numbers) > 1 else ""
            labels = [f"{POLARIZATIONS.get(code, code)}{suffix}" for code in codes[feeds[number]].tolist()]
            setups[number] = self._setup(row, centres_hz[window], float(widths_hz[window][0]), labels)
        return setups

    def _setup(self, row: int, centres_hz: np.ndarray, width_hz: float, labels: list[str]) -> Setup:
        if not self.table.iscelldefined(self._column, row):
            raise ValueError(f"row {row} of {self._column} has never been written")
        shape, stored = (len(centres_hz), len(labels)), self.table.getcell(self._column, row).shape
        if stored != shape:
            raise ValueError(f"row {row} of {self._column} is {stored}, but its description says {shape}")
        axis, channels = frequency_axis(centres_hz, np.zeros(shape[0]), width_hz), np.arange(shape[0])
        planes = [Plane(label, position, channels, axis) for position, label in enumerate(labels)]
        return Setup(*shape, planes, self._tile_rows(shape))

    def _tile_rows(self, shape: tuple[int, int]) -> int:
        """Return how many rows of this shape are stored together. casacore lists axes in reverse."""
        cubes = self.table.getdminfo(self._column)["SPEC"].get("HYPERCUBES", {}).values()
        alike = (cube for cube in cubes if tuple(cube["CellShape"][::-1]) == shape)
        return max((int(cube["TileShape"][-1]) for cube in alike), default=1)


def _check_files(folder: Path) -> None:
    """Refuse a set that lacks a table, or that only points to the rows of another."""
    for name in (DESCRIPTION, *(f"{subtable}/{DESCRIPTION}" for subtable in SUBTABLES)):
        if not (folder / name).is_file():
            raise ValueError(f"is an incomplete Measurement Set: it has no {name}")
        with (folder / name).open("rb") as description:
            head = description.read(TYPE_BYTES)
        if b"RefTable" in head or (b"ConcatTable" in head and not (folder / PARTS).is_dir()):
            raise ValueError(_ELSEWHERE)


def _integrations_s(intervals_s: np.ndarray, times_s: np.ndarray) -> np.ndarray:
    """Fill in the intervals that a writer left at 0 or -1, with the usual step in time, or else a second."""
    if (intervals_s > 0).all():
        return intervals_s
    steps_s = np.diff(np.unique(times_s))
    return np.where(intervals_s > 0, intervals_s, np.median(steps_s) if len(steps_s) else 1.0)
