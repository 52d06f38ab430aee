"""One reader for every format, which is told from a file's first bytes and never from its name."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from radioray.errors import UsageError
from radioray.formats.fbh5 import Fbh5File
from radioray.formats.filterbank import Filterbank
from radioray.formats.hdf5.file import SIGNATURE, Hdf5File, is_from_hdf5, is_hdf5
from radioray.formats.sigproc.file import SigprocFile
from radioray.formats.sigproc.header import MAGIC, MAX_HEADER_BYTES
from radioray.formats.uvh5 import Visibilities
from radioray.geometry import Geometry
from radioray.spectrogram import Spectrogram
from radioray.storage.byte_ranges import open_source, read_range
from radioray.storage.inputs import Name, Recognizer, expand_inputs
from radioray.storage.stores import reading, redact
from radioray.tiling import Window

EXTENSIONS = (".fil", ".h5", ".hdf5", ".uvh5")


class Observation:
    """An open file.

    `products` gives each product's geometry: one named "" for a filterbank, or one for each baseline and
    polarization. `batches` lists the products that are decoded together, and so are best read in a row.
    `chunk_shape` is the (samples, channels) that are stored together. `notes` says what was odd.
    """

    def __init__(self, url: str, file: Filterbank | Visibilities) -> None:
        self.url, self._file = url, file
        self.format, self.header, self.notes = file.format, file.header, file.notes
        self.products, self.batches, self.chunk_shape = file.products, file.batches, file.chunk_shape

    def read(self, window: Window | None = None, product: str = "") -> np.ndarray:
        """A new [time, channel] array: float32 total power, or complex64 with NaN where flagged before."""
        window = self._checked(window, product)
        with input_errors(self.url):
            return self._file.read(window, product)

    def read_with_flags(
        self, window: Window | None = None, product: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pixels as stored, flagged or not, and the file's own flags. A filterbank has none."""
        if isinstance(self._file, Filterbank):
            pixels = self.read(window, product)
            return pixels, np.zeros(pixels.shape, bool)
        window = self._checked(window, product)
        with input_errors(self.url):
            return self._file.read_with_flags(window, product)

    def spectrogram(self, window: Window | None = None, product: str = "") -> Spectrogram:
        window = self._checked(window, product)
        pixels = self.read(window, product)
        return Spectrogram.cut_from(self.products[product], window.time_start, window.channel_start, pixels)

    def geometry(self, product: str = "") -> Geometry:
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
def open_observation(url: str | os.PathLike[str]) -> Iterator[Observation]:
    """Reads the header only. Any failure, now or in `read`, is an `InputError` that names file and cause."""
    url = os.fspath(url)
    with ExitStack() as opened:
        with input_errors(url):
            file = _open(url, opened)
        yield Observation(url, file)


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
    return expand_inputs(inputs, Recognizer(EXTENSIONS, _begins_like_observation))


def _begins_like_observation(url: str) -> bool:
    with closing(open_source(url)) as source:
        return read_range(source, 0, len(MAGIC)).startswith((MAGIC, SIGNATURE))


def _open(url: str, opened: ExitStack) -> Filterbank | Visibilities:
    source = opened.enter_context(closing(open_source(url)))
    head = read_range(source, 0, MAX_HEADER_BYTES)
    if head.startswith(MAGIC):
        return Filterbank(SigprocFile(source, head))
    if not is_hdf5(head):
        raise ValueError(_why_unknown(head))
    file = opened.enter_context(closing(Hdf5File(source, head)))
    if "data" in file.root:
        return Filterbank(Fbh5File(file))
    if "Data/visdata" in file.root and "Header" in file.root:
        return Visibilities(file)
    raise ValueError("is HDF5, but neither a filterbank (no dataset data) nor UVH5 (no Data/visdata)")


def _why_unknown(head: bytes) -> str:
    if not head:
        return "the file is empty"
    if head.startswith((b"\x1f\x8b", b"BZh", b"PK\3\4", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        return "is a compressed archive: unpack it first"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data: run git lfs pull"
    return "is not a SIGPROC filterbank, FBH5 or UVH5 file"
