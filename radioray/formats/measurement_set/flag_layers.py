"""Adds a run's flags to a set's FLAG, and takes them out again, so that a kill at any moment loses nothing.

Before FLAG is touched, a layer is stored inside the set: a bit for each pixel that the run flags, and that
had no flag but from other layers. Applying sets those bits. Undoing clears those that no other layer has, and
only then removes the layer. Both can be repeated, and layers can be undone in any order.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

import numpy as np

from radioray.formats.interface import FlagSet, FlagWriter, Painter
from radioray.formats.measurement_set.folder import SUBTABLES, stored_files
from radioray.formats.measurement_set.table import MeasurementSet
from radioray.formats.measurement_set.versions import KEPT, stamp_kept
from radioray.formats.visibilities.index import Setup
from radioray.storage import stores
from radioray.tiling import Window

FORMAT_VERSION = 1
ABOUT = "about.json"
# A layer has this name while it is being made, and again while it is being removed.
UNFINISHED = ".unfinished"
BLOCK_PIXELS = 1 << 24
# These overwrite flags where they lie. Others move data and rewrite an index, which a kill could tear.
SAFE_MANAGERS = ("StandardStMan", "TiledCellStMan", "TiledColumnStMan", "TiledDataStMan", "TiledShapeStMan")
ROW_IDENTITY = ("TIME", "ANTENNA1", "ANTENNA2", "DATA_DESC_ID")


@contextmanager
def open_flags(url: str) -> Iterator[FlagWriter]:
    """Open a set as its only writer."""
    folder = Path(stores.absolute(url))
    if not os.access(folder, os.W_OK):
        raise ValueError("is read-only" if folder.exists() else "no such Measurement Set")
    with ExitStack() as opened:
        yield FlagLayers(folder, MeasurementSet(folder, opened, "FLAG", writable=True))


class FlagLayers(FlagWriter):
    """The layers of a locked set. Each is a folder, with bits [row, byte] for each data description."""

    def __init__(self, folder: Path, measurement_set: MeasurementSet) -> None:
        self._folder, self._table, self._index = folder, measurement_set.table, measurement_set.index
        self.products = measurement_set.products
        descriptions = self._table.getcol("DATA_DESC_ID")
        self._numbers = {setup: int(descriptions[rows[0]]) for rows, setup in self._index.baselines}
        self._rows = {
            setup: np.flatnonzero(descriptions == number) for setup, number in self._numbers.items()
        }
        self._flag_files = self._find_flag_files()
        self._identity = self._hash_rows()

    def applied(self) -> list[FlagSet]:
        return list(self._layers().values())

    def add(self, flag_set: FlagSet, painters: Mapping[str, Painter]) -> int:
        layer = self._folder / KEPT / hashlib.sha256(json.dumps(flag_set).encode()).hexdigest()[:16]
        if layer not in self._layers():
            self._make_layer(flag_set, painters).rename(layer)
            _sync(layer.parent, self._folder)
        return self._change_flags(lambda flags, setup, block: flags | self._unpacked([layer], setup, block))

    def remove(self, flag_sets: list[FlagSet]) -> int:
        layers = self._layers()
        leaving = [layer for layer in layers if layers[layer] in flag_sets]
        staying = [layer for layer in layers if layer not in leaving]

        def without(flags: np.ndarray, setup: Setup, block: slice) -> np.ndarray:
            return flags & (~self._unpacked(leaving, setup, block) | self._unpacked(staying, setup, block))

        n_changed = self._change_flags(without)
        for layer in leaving:
            shutil.rmtree(layer.rename(self._vacant_draft()))
        return n_changed

    def _find_flag_files(self) -> list[str]:
        """List the files that a change to FLAG can touch, or refuse a FLAG that can't be changed safely."""
        manager = self._table.getdminfo("FLAG")
        if manager["TYPE"] not in SAFE_MANAGERS:
            raise ValueError(f"its FLAG is stored by {manager['TYPE']}, which a kill could leave corrupt")
        names = [name for name in stored_files(self._folder) if name.parent.name not in SUBTABLES]
        return [str(name) for name in names if re.fullmatch(rf"table\.f{manager['SEQNR']}(\D.*)?", name.name)]

    def _hash_rows(self) -> str:
        """Hash what each row stands for. A layer fits a set for as long as this is the same."""
        digest = hashlib.sha256(
            repr([(each.n_channels, each.n_polarizations) for each in self._rows]).encode()
        )
        for name in ROW_IDENTITY:
            digest.update(self._table.getcol(name))
        return digest.hexdigest()

    def _layers(self) -> dict[Path, FlagSet]:
        """Map each finished layer to the flags that it holds."""
        layers = {}
        for layer in sorted((self._folder / KEPT).glob("[!.]*/")):
            about = json.loads((layer / ABOUT).read_bytes())
            if about["format_version"] != FORMAT_VERSION:
                raise ValueError(f"{layer} was written by a newer radioray")
            if about["rows"] != self._identity:
                raise ValueError(f"its rows have changed since flags were applied, so {layer} no longer fits")
            layers[layer] = FlagSet(about["run"], about["digest"])
        return layers

    def _vacant_draft(self) -> Path:
        """Clear away what a killed writer left unfinished, and return its place."""
        draft = self._folder / KEPT / UNFINISHED
        if draft.exists():
            shutil.rmtree(draft)
        return draft

    def _make_layer(self, flag_set: FlagSet, painters: Mapping[str, Painter]) -> Path:
        """Store the bits that a run will own, in a draft that is safely on the disk."""
        draft, others = self._vacant_draft(), list(self._layers())
        draft.mkdir(parents=True)
        for setup, block in self._blocks():  # Written out, so that a full disk is an error here.
            with self._file(draft, setup).open("ab") as file:
                file.write(bytes(len(self._rows[setup][block]) * _row_bytes(setup)))
        for number, products in self._by_baseline(painters).items():
            self._paint(draft, number, products)
        for setup, block in self._blocks():
            with self._table.selectrows(self._rows[setup][block]) as chosen:
                is_free = ~chosen.getcol("FLAG") | self._unpacked(others, setup, block)
            self._bits(draft, setup, "r+")[block] &= np.packbits(is_free.reshape(len(is_free), -1), axis=1)
        about = {"format_version": FORMAT_VERSION, **flag_set._asdict(), "rows": self._identity}
        (draft / ABOUT).write_text(json.dumps(about, indent=2))
        _sync(*draft.iterdir(), draft)
        return draft

    def _by_baseline(self, painters: Mapping[str, Painter]) -> dict[int, dict[int, Painter]]:
        """Sort painters by the number of their baseline, and then by polarization."""
        baselines: dict[int, dict[int, Painter]] = {}
        for product, painter in painters.items():
            number, plane = self._index.places[product]
            baselines.setdefault(number, {})[plane.polarization] = painter
        return baselines

    def _paint(self, draft: Path, number: int, painters: Mapping[int, Painter]) -> None:
        rows, setup = self._index.baselines[number]
        for block in _slices(len(rows), setup):
            mask = np.zeros((block.stop - block.start, setup.n_channels, setup.n_polarizations), bool)
            for polarization, painter in painters.items():
                mask[:, :, polarization] = painter(Window(block.start, block.stop, 0, setup.n_channels))
            places = np.searchsorted(self._rows[setup], rows[block])
            self._bits(draft, setup, "r+")[places] = np.packbits(mask.reshape(len(mask), -1), axis=1)

    def _change_flags(self, change: Callable[[np.ndarray, Setup, slice], np.ndarray]) -> int:
        """Pass FLAG through `change`, block by block, and count the pixels that it changed."""
        n_changed = 0
        with stamp_kept(self._folder, self._flag_files):
            for setup, block in self._blocks():
                with self._table.selectrows(self._rows[setup][block]) as chosen:
                    old = chosen.getcol("FLAG")
                    new = change(old, setup, block)
                    if count := int(np.count_nonzero(new != old)):
                        chosen.putcol("FLAG", new)
                        n_changed += count
            self._table.flush(recursive=False)
            _sync(*(self._folder / name for name in self._flag_files))
        return n_changed

    def _blocks(self) -> Iterator[tuple[Setup, slice]]:
        """Yield slices of each setup's rows, in the order in which they are stored."""
        return ((setup, block) for setup, rows in self._rows.items() for block in _slices(len(rows), setup))

    def _file(self, layer: Path, setup: Setup) -> Path:
        return layer / f"{self._numbers[setup]}.bits"

    def _bits(self, layer: Path, setup: Setup, mode: Literal["r", "r+"] = "r") -> np.ndarray:
        """Map a layer's bits. They are mapped anew for each block, so that they don't pile up in memory."""
        return np.memmap(
            self._file(layer, setup), np.uint8, mode, shape=(len(self._rows[setup]), _row_bytes(setup))
        )

    def _unpacked(self, layers: list[Path], setup: Setup, block: slice) -> np.ndarray:
        """Return bool[row, channel, polarization], true where any of the layers has a bit."""
        packed = np.zeros((block.stop - block.start, _row_bytes(setup)), np.uint8)
        for layer in layers:
            packed |= self._bits(layer, setup)[block]
        bits = np.unpackbits(packed, axis=1, count=setup.row_pixels).view(bool)
        return bits.reshape(-1, setup.n_channels, setup.n_polarizations)


def _row_bytes(setup: Setup) -> int:
    return -(-setup.row_pixels // 8)


def _slices(n_rows: int, setup: Setup) -> Iterator[slice]:
    step = max(BLOCK_PIXELS // setup.row_pixels, 1)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def _sync(*paths: Path) -> None:
    """Wait until files or folders are on the disk, so that the order of the steps survives a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
