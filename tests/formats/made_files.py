"""Files as other programs write them, made without radioray's own writer."""

import struct

import h5py
import hdf5plugin
import numpy as np

AXES = {"fch1": 8400.0, "foff": -2.79e-6, "tsamp": 18.25, "tstart": 60000.5, "source_name": "HIP 1"}
BITSHUFFLE = dict(hdf5plugin.Bitshuffle())


def text(value):
    return struct.pack("<i", len(value.encode())) + value.encode()


def sigproc_header(**header):
    """A value's Python type gives its stored type; bytes are written as they are, and None is left out."""
    encode = {str: text, int: struct.Struct("<i").pack, float: struct.Struct("<d").pack, bytes: bytes}
    fields = (text(key) + encode[type(value)](value) for key, value in header.items() if value is not None)
    return text("HEADER_START") + b"".join(fields) + text("HEADER_END")


def write_fil(path, samples, bits=None, **changes):
    """`samples` is [time, IF, channel]."""
    bits = bits or 8 * samples.itemsize
    header = AXES | {"nchans": samples.shape[2], "nifs": samples.shape[1], "nbits": bits} | changes
    if bits < 8:
        planes = np.unpackbits(samples.astype(np.uint8).reshape(-1, 1), axis=1, count=bits, bitorder="little")
        samples = np.packbits(planes.ravel(), bitorder="little")
    path.write_bytes(sigproc_header(**header) + samples.tobytes())
    return path


def write_h5(path, samples, storage=None, **changes):
    header = AXES | {"nchans": samples.shape[-1], "nifs": 1, "nbits": 32} | changes
    with h5py.File(path, "w") as file:
        data = file.create_dataset("data", data=samples, **(storage or {}))
        data.attrs.update({key: value for key, value in header.items() if value is not None})
    return path


def write_uvh5(path, visibilities, flags, rows, polarizations=(-5,), storage=None):
    """`rows` has (antenna 1, antenna 2, sample) for each row of the visibilities."""
    first, second, sample = np.transpose(rows)
    with h5py.File(path, "w") as file:
        file.create_dataset("Data/visdata", data=visibilities, **(storage or {}))
        file.create_dataset("Data/flags", data=flags, compression="lzf")
        file["Header/ant_1_array"], file["Header/ant_2_array"] = first, second
        file["Header/time_array"] = 2459000.5 + sample * 10 / 86400
        file["Header/integration_time"] = np.full(len(rows), 10.0)
        file["Header/freq_array"] = 1e8 + 1e5 * np.arange(visibilities.shape[-2])
        file["Header/channel_width"], file["Header/polarization_array"] = 1e5, polarizations
    return path


def powers(shape, seed=0):
    return np.random.default_rng(seed).chisquare(204, shape).astype(np.float32)
