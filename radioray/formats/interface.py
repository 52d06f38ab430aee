"""What a format must offer, whether it is one of radioray's or a plug-in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from radioray.formats.hdf5.file import Hdf5File, is_hdf5
from radioray.geometry import Geometry
from radioray.storage.byte_ranges import Source, open_source, read_range
from radioray.tiling import Window

# Every format can be told from this much of the start of a file.
HEAD_BYTES = 1 << 16


class Place(NamedTuple):
    """Where a product of visibilities is stored: the row of each sample, and its indices in that row."""

    rows: np.ndarray
    channels: np.ndarray
    polarization: int


class Reader(ABC):
    """An open file. A subclass sets `products` and defines `read`; the rest have defaults.

    `products` gives each product's geometry: one named "" for spectra, or one for each baseline and
    polarization. `header` holds what JSON can. `notes` says what was odd. `chunk_shape` is the
    (samples, channels) that are stored together.
    """

    products: Mapping[str, Geometry]
    header: Mapping[str, Any] = {}
    notes: Sequence[str] = ()
    chunk_shape: tuple[int, int] = (1, 1)

    @cached_property
    def batches(self) -> list[list[str]]:
        """Group the products that are decoded together. Each group of visibilities is a shard."""
        return [list(self.products)]

    @abstractmethod
    def read(self, window: Window, product: str) -> np.ndarray:
        """Return a new [time, channel] array: float32 power, or complex64 with NaN where flagged before."""

    def read_with_flags(self, window: Window, product: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels as stored, flagged or not, and the file's own flags."""
        pixels = self.read(window, product)
        return pixels, np.zeros(pixels.shape, bool)

    def place(self, product: str) -> Place:
        """Say where a product is stored. Only a format whose flags can be exported or applied needs this."""
        raise ValueError("its format does not say where a product is stored")


class FlagSet(NamedTuple):
    """The flags that a run gave one input: where the run lay, and a hash of the flags."""

    run: str
    digest: str


# Gives a window of one product's flags, as bool[time, channel].
Painter = Callable[[Window], np.ndarray]


class FlagWriter(Protocol):
    """An input that is open for `radioray apply`, which is its only writer. Each step can be repeated."""

    products: Mapping[str, Geometry]

    def applied(self) -> list[FlagSet]:
        """List what has been added, wholly or in part, and not removed."""

    def add(self, flag_set: FlagSet, painters: Mapping[str, Painter]) -> int:
        """Add flags to some of the products, and count the pixels that had none before."""

    def remove(self, flag_sets: list[FlagSet]) -> int:
        """Take added flags out again, and count the pixels that are left with none."""


class InputFile:
    """An input whose format is not known yet. Its parts are opened on first use, and closed with `opened`.

    `data_column` is the user's choice, for formats that hold several columns of pixels.
    """

    def __init__(self, url: str, opened: ExitStack, data_column: str | None = None) -> None:
        self.url, self.opened, self.data_column = url, opened, data_column

    @cached_property
    def source(self) -> Source:
        """Open the file's bytes, on whatever store."""
        return self.opened.enter_context(closing(open_source(self.url)))

    @cached_property
    def head(self) -> bytes:
        """Read the start of the file."""
        return self.read(0, HEAD_BYTES)

    @cached_property
    def hdf5(self) -> Hdf5File | None:
        """Open the file as HDF5, if it is that."""
        if not is_hdf5(self.head):
            return None
        return self.opened.enter_context(closing(Hdf5File(self.source, self.head)))

    def read(self, start: int, stop: int) -> bytes:
        """Read a range of bytes, or as much of it as lies inside the file."""
        return read_range(self.source, start, stop)


@dataclass(frozen=True)
class Format:
    """All that the rest of radioray knows of a format.

    `open` returns None for a file of another format, and raises for a broken one of its own. In a folder,
    a file is an input if it has one of the `extensions` or begins with one of the `signatures`, or has one of
    the `marks` in its first 2880 bytes. Visibilities are flagged and not searched. `position_deg` finds right
    ascension and declination in a header.
    `pyuvdata_type` is pyuvdata's name for the format, if its flags can be exported as UVFlag.

    An observation can be a folder. Then `is_folder` tells it from its URL and the names in it, `open` is
    given only such folders, and `folder_version` returns the size of one on a disk, and a stamp that changes
    with its data. `open_flags` is for a format that `radioray apply` can write to.
    """

    name: str
    open: Callable[[InputFile], Reader | None]
    extensions: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()
    holds_visibilities: bool = False
    position_deg: Callable[[Mapping[str, Any]], tuple[float, float] | None] = lambda header: None
    pyuvdata_type: str = ""
    marks: tuple[bytes, ...] = ()
    is_folder: Callable[[str, Collection[str]], bool] | None = None
    folder_version: Callable[[str], tuple[int, str]] | None = None
    open_flags: Callable[[str], AbstractContextManager[FlagWriter]] | None = None
