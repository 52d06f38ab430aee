"""Fuzzes the SIGPROC reader. With atheris installed:

python -m tests.formats.fuzz_sigproc -max_total_time=600 -timeout=5 -rss_limit_mb=512
"""

import json
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np

from radioray.formats import limits
from radioray.formats.sigproc import file as sigproc
from radioray.formats.sigproc import header as sigproc_header
from radioray.storage.byte_ranges import LocalSource
from radioray.tiling import Window
from tests.formats import made_files

TABLE = b"".join(made_files.text("fchannel") + struct.pack("<d", 1400 - i) for i in range(8))
SEEDS = [
    made_files.sigproc_header(**made_files.AXES, **layout) + bytes(range(128))
    for layout in (
        {"nchans": 8, "nbits": 32, "nifs": 1, "nfpc": 4, "nsamples": 9},
        {"nchans": 16, "nbits": 2, "nifs": 4, "signed": b"\1", "observer": "x", "gain": 1.0},
        {"nbits": 8, "FREQUENCY_START": TABLE, "FREQUENCY_END": b""},
    )
]


class BytesSource(LocalSource):
    def __init__(self, content):
        self.content, self.size = content, len(content)

    def read_into(self, start, buffer):
        target = np.frombuffer(buffer, np.uint8)
        target[:] = np.frombuffer(self.content[start : start + len(target)], np.uint8)


def open_bytes(content):
    """The reader may refuse a header in its own words, but a file that it accepts must read to its end."""
    try:
        file = sigproc.SigprocFile(BytesSource(content), content[: sigproc_header.MAX_HEADER_BYTES])
    except ValueError as error:
        if type(error) is not ValueError or error.args[0].startswith(("cannot", "could not", "invalid")):
            raise
        return "refused"
    json.dumps(file.header, allow_nan=False)
    geometry = file.geometry
    samples = file.samples(Window.whole(geometry), file.n_ifs)
    assert samples.shape == (geometry.n_samples, file.n_ifs, geometry.n_channels)
    assert samples.nbytes <= 8 * len(content)
    return "read"


def main():
    import atheris

    for module in (limits, sigproc, sigproc_header):
        for owner in (module, getattr(module, "SigprocFile", None)):
            for function in vars(owner).values() if owner else ():
                if hasattr(function, "__code__") and function.__module__ == module.__name__:
                    atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "keywords")
        corpus.mkdir()
        for index, seed in enumerate(SEEDS):
            (corpus / str(index)).write_bytes(seed)
        words.write_text(
            "".join(f'"\\x{len(key):02x}\\x00\\x00\\x00{key}"\n' for key in sigproc_header.TYPES)
        )
        atheris.Setup([*sys.argv, f"-dict={words}", str(corpus)], open_bytes)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
