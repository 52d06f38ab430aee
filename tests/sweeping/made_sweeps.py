"""Observations with known tones, and the comparison of two runs, for the tests and drills of the sweep."""

import itertools
import os
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pyarrow as pa

from radioray import Run, Spectrogram
from radioray.formats.writer import write_filterbank
from radioray.synthesis.noise import degrees_of_freedom, gbt_geometry, gbt_noise, noise_std
from radioray.synthesis.signals import Tone, add_tone

# These tell of the file and not of what is in it.
STORAGE_COLUMNS = ["observation", "format", "header", "size_bytes", "stamp"]


def scan(n_channels, tones=(), n_samples=16, seed=0, nfpc=None):
    """GBT noise with tones given as (first channel, drift in Hz/s), and a burst for the flagger to find."""
    geometry = gbt_geometry(n_channels, n_samples, nfpc)
    pixels = gbt_noise(geometry, np.random.default_rng(seed))
    sigma = noise_std(degrees_of_freedom(geometry))
    for channel, drift_hz_s in tones:
        add_tone(pixels, geometry, Tone(geometry.frequency_mhz(channel), drift_hz_s), sigma, snr=60)
    pixels[n_samples // 3, n_channels // 8 : n_channels // 2] *= 1.3
    axes = geometry.fch1_mhz, geometry.foff_hz, geometry.tsamp_s
    return Spectrogram(pixels, *axes, geometry.start_mjd, geometry.source_name, nfpc)


def write_scan(path, n_channels=4096, tones=((1000, 0.5),), **options):
    write_filterbank(scan(n_channels, tones, **options), path)
    return str(path)


def write_archive(folder, n_files, n_channels):
    """Files that differ from each other, with a tone in every 2¹⁴ channels."""
    tones = [(channel + 3000, 0.5) for channel in range(0, n_channels, 2**14)]
    return [write_scan(Path(folder, f"scan_{n}.h5"), n_channels, tones, seed=n) for n in range(n_files)]


def write_repeated(path, frame, down=1, across=1):
    """A large compressed file, made in moments from copies of the frame's chunks."""
    write_filterbank(frame, small := Path(path).with_suffix(".small.h5"))
    with h5py.File(small) as source, h5py.File(path, "w") as target:
        data, (n_samples, n_channels) = source["data"], frame.data.shape
        shape = (down * n_samples, 1, across * n_channels)
        copy = target.create_dataset("data", shape, "f4", chunks=data.chunks, **hdf5plugin.Bitshuffle())
        copy.attrs.update({**data.attrs, "nchans": shape[2]})
        chunks = {
            rows.start: data.id.read_direct_chunk((rows.start, 0, 0))[1] for rows, *_ in data.iter_chunks()
        }
        for first, (sample, chunk), column in itertools.product(range(down), chunks.items(), range(across)):
            copy.id.write_direct_chunk((first * n_samples + sample, 0, column * n_channels), chunk)
    small.unlink()
    return str(path)


def linked(path, folder, count):
    """`count` inputs that take the room of one."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        os.link(path, Path(folder, f"{number:05}{Path(path).suffix}"))
    return folder


def contents(run):
    """A run's tables, less the columns that depend on where and how its inputs were stored."""
    run = run if isinstance(run, Run) else Run(run)
    tables = {}
    for name in ("hits", "flags", "observations"):
        table = run.table(name)
        stems = pa.array([Path(url).stem for url in table["observation"].to_pylist()], pa.string())
        kept = [column for column in table.column_names if column not in STORAGE_COLUMNS]
        tables[name] = table.select(kept).append_column("stem", stems)
    return tables


def assert_same_tables(run, expected):
    """Row for row and bit for bit."""
    found, wanted = contents(run), contents(expected)
    for name, table in wanted.items():
        assert len(table), f"an empty {name} table proves nothing"
        assert found[name].equals(table), f"{name} differ:\n{found[name].to_pandas()}\n{table.to_pandas()}"


def staged_files(run):
    return [path for path in Path(run, "staging").rglob("*") if path.is_file()]
