"""One reader for every format, which is told from a file's first bytes and never from its name."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from radioray.errors import UsageError
from radioray.formats.hdf5.file import is_from_hdf5
from radioray.formats.interface import Format, InputFile, Place, Reader
from radioray.formats.registry import extensions, formats
from radioray.geometry import Geometry
from radioray.spectrogram import Spectrogram
from radioray.storage import stores
from radioray.storage.inputs import Name, Recognizer, expand_inputs
from radioray.storage.stores import reading, redact
from radioray.tiling import Window

# The first block of a FITS file, whose keywords say what kind it is.
MARKED_BYTES = 2880


class Observation:
    """An open file of any format. Its members are those of `Reader`, with windows and errors checked."""

    def __init__(self, url: str, format: Format, file: Reader) -> None:
        self.url, self._file = url, file
        self.format, self.holds_visibilities = format.name, format.holds_visibilities
        self.header, self.notes = dict(file.header), list(file.notes)
        self.products, self.batches, self.chunk_shape = file.products, file.batches, file.chunk_shape

    def read(self, window: Window | None = None, product: str = "") -> np.ndarray:
        """Read a new [time, channel] array: float32 power or complex64, with NaN where flagged before."""
        window = self._checked(window, product)
        with input_errors(self.url):
            return self._file.read(window, product)

    def read_with_flags(
        self, window: Window | None = None, product: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read the pixels as stored, flagged or not, and the file's own flags. A filterbank has none."""
        window = self._checked(window, product)
        with input_errors(self.url):
            return self._file.read_with_flags(window, product)

    def spectrogram(self, window: Window | None = None, product: str = "") -> Spectrogram:
        """Read pixels together with their axes."""
        window = self._checked(window, product)
        pixels = self.read(window, product)
        return Spectrogram.cut_from(self.products[product], window.time_start, window.channel_start, pixels)

    def place(self, product: str) -> Place:
        """Say where a product of visibilities is stored."""
        with input_errors(self.url):
            return self._file.place(product)

    def geometry(self, product: str = "") -> Geometry:
        """Return a product's axes."""
        if product not in self.products:
            first = next(iter(self.products))
            raise UsageError(redact(f"{self.url} has no product {product!r}; its first is {first!r}"))
        return self.products[product]

    def _checked(self, window: Window | None, product: str) -> Window:
        geometry = self.geometry(product)
        window = window or Window.whole(geometry)
        if not (
            0 <= window.time_start < window.time_stop <= geometry.n_samples
            and 0 <= window.channel_start < window.channel_stop <= geometry.n_channels
        ):
            raise IndexError(redact(f"{window} is empty or lies outside {self.url}"))
        return window


@contextmanager
def open_observation(url: str | os.PathLike[str], data_column: str | None = None) -> Iterator[Observation]:
    """Open a file and read its header.

    Any failure, now or in `read`, is an `InputError` that names the file and the cause.
    """
    url, known = os.fspath(url), formats()
    with ExitStack() as opened:
        with input_errors(url):
            observation = _open(InputFile(url, opened, data_column), known)
        yield observation


@contextmanager
def input_errors(url: str) -> Iterator[None]:
    """Turn any failure to read a file into an `InputError`, and say so where HDF5 found the file damaged."""
    with reading(url):
        try:
            yield
        except Exception as error:
            if is_from_hdf5(error):
                cause = getattr(error, "strerror", None) or error
                raise ValueError(f"is an HDF5 file that is corrupt or cut short: {cause}") from error
            raise


def find_observations(inputs: Name | Iterable[Name]) -> list[str]:
    """List the observations that files, folders, globs, URLs and @lists name, each once."""
    return expand_inputs(inputs, Recognizer(extensions(), _begins_like_observation, _is_observation_folder))


def folder_format(url: str) -> Format | None:
    """Find the format of an observation that is a folder. For a file, or any other folder, there is none."""
    store, path = stores.locate(url)
    return _format_of_folder(url, stores.list_names(url)) if store.isdir(path) else None


def _format_of_folder(url: str, names: Collection[str]) -> Format | None:
    return next((each for each in formats() if each.is_folder and each.is_folder(url, names)), None)


def _is_observation_folder(url: str, names: Collection[str]) -> bool:
    return _format_of_folder(url, names) is not None


def _begins_like_observation(url: str) -> bool:
    with ExitStack() as opened:
        head = InputFile(url, opened).read(0, MARKED_BYTES)
    return any(
        head.startswith(each.signatures) or any(mark in head for mark in each.marks) for each in formats()
    )


def _open(file: InputFile, known: Iterable[Format]) -> Observation:
    try:
        _ = file.source
    except ValueError:  # A folder has no bytes. Asking first would cost every remote file a request.
        if not (format := folder_format(file.url)):
            raise
        known = [format]
    else:
        known = [each for each in known if not each.is_folder]
    for format in known:
        if (reader := format.open(file)) is not None:
            return Observation(file.url, format, reader)
    if file.hdf5:
        raise ValueError("is HDF5, but neither a filterbank (no dataset data) nor UVH5 (no Data/visdata)")
    raise ValueError(_why_unknown(file.head))


def _why_unknown(head: bytes) -> str:
    if not head:
        return "the file is empty"
    if head.startswith((b"\x1f\x8b", b"BZh", b"PK\3\4", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        return "is a compressed archive: unpack it first"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data: run git lfs pull"
    return "is not a SIGPROC filterbank, FBH5, UVH5 or PSRFITS file"
