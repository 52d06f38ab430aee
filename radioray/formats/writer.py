"""Writes a spectrogram as a filterbank that blimpy and turboSETI read."""

import os
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from radioray.errors import UsageError
from radioray.formats.sigproc.header import format_header
from radioray.spectrogram import Spectrogram

CHUNK_PIXELS = 1 << 20


def write_filterbank(spectrogram: Spectrogram, path: str | os.PathLike[str]) -> None:
    """Write 32-bit SIGPROC for `.fil`, and for `.h5` FBH5 as Breakthrough Listen compresses and chunks it."""
    path = Path(path)
    writer = {".fil": _write_sigproc, ".h5": _write_fbh5}.get(path.suffix.lower())
    if writer is None or np.iscomplexobj(spectrogram.data):
        raise UsageError(f"{path}: a filterbank holds real powers, and its name ends in .fil or .h5")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        writer(partial, filterbank_header(spectrogram), np.ascontiguousarray(spectrogram.data, "<f4"))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def filterbank_header(spectrogram: Spectrogram) -> dict[str, Any]:
    """Make the keywords. blimpy refuses `nfpc` in SIGPROC, so it is there only if the spectrogram has one."""
    geometry = spectrogram.geometry
    return {
        "telescope_id": 0,
        "machine_id": 0,
        "data_type": 1,
        "source_name": geometry.source_name or "unknown",
        "src_raj": 0.0,
        "src_dej": 0.0,
        "tstart": float(geometry.start_mjd),
        "tsamp": geometry.tsamp_s,
        "fch1": geometry.fch1_mhz,
        "foff": geometry.foff_hz / 1e6,
        "nchans": geometry.n_channels,
        "nifs": 1,
        "nbits": 32,
    } | ({"nfpc": geometry.nfpc} if geometry.nfpc else {})


def _write_sigproc(path: Path, header: dict[str, Any], pixels: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(format_header(header))
        file.write(pixels.data)


def _write_fbh5(path: Path, header: dict[str, Any], pixels: np.ndarray) -> None:
    n_samples, n_channels = pixels.shape
    width = min(n_channels, CHUNK_PIXELS)
    chunks = min(n_samples, CHUNK_PIXELS // width), 1, width
    with h5py.File(path, "w") as file:
        file.attrs.update({"CLASS": "FILTERBANK", "VERSION": "1.0"})
        data = file.create_dataset("data", data=pixels[:, None], chunks=chunks, **hdf5plugin.Bitshuffle())
        data.attrs.update(header)
