"""The SIGPROC header: length-prefixed keywords, each followed by a value whose type only its name tells."""

import re
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from radioray.formats.limits import plain

MAGIC = b"\x0c\0\0\0HEADER_START"
# Without the table of channels, which may have any length.
MAX_HEADER_BYTES = 1 << 16
FIRST_TABLE_ENTRIES = 1 << 12

TEXT, NOTHING = "text", ""
# Values are `struct` codes.
TYPES = {
    **dict.fromkeys(["source_name", "rawdatafile"], TEXT),
    **dict.fromkeys(["HEADER_END", "FREQUENCY_START", "FREQUENCY_END"], NOTHING),
    **dict.fromkeys(["nchans", "nifs", "nbits", "nsamples", "nfpc", "nbeams", "ibeam", "refbeam"], "i"),
    **dict.fromkeys(["telescope_id", "machine_id", "data_type", "barycentric", "pulsarcentric"], "i"),
    **dict.fromkeys(["fch1", "foff", "fchannel", "tstart", "tsamp", "refdm", "period"], "d"),
    **dict.fromkeys(["src_raj", "src_dej", "az_start", "za_start"], "d"),
    "signed": "b",
}
_FCHANNEL = b"\x08\0\0\0fchannel"
_ENTRY = np.dtype([("keyword", f"S{len(_FCHANNEL)}"), ("mhz", "<f8")])
_KEYWORD = re.compile(rb"[A-Za-z][\w.\-]{0,79}")
_CONTROL = re.compile(rb"[\0-\x08]")


def parse_header(head: bytes, read: Callable[[int, int], bytes]) -> tuple[dict[str, Any], int]:
    """Return the keywords at the start of a file, and the offset of its first sample.

    A table of channels can be far longer than `head`, so it is fetched by `read(start, stop)` and cut out.
    """
    header: dict[str, Any] = {}
    key, at, table_bytes = "HEADER_START", len(MAGIC), 0
    frequencies_mhz = np.empty(0)
    while True:
        if head.startswith(_FCHANNEL, at) and len(table := _read_table(read, at + table_bytes)):
            frequencies_mhz, key = np.append(frequencies_mhz, table), "fchannel"
            table_bytes += len(table) * _ENTRY.itemsize
            head = head[:at] + read(at + table_bytes, MAX_HEADER_BYTES + table_bytes)
        previous, key = key, _keyword(head, at)
        if not key:
            raise ValueError(_why_unfinished(head, at, previous))
        at += 4 + len(key)
        if key == "HEADER_END":
            return header | _frequency_axis(frequencies_mhz), at + table_bytes
        value, at = _value(head, at, key)
        if value is not None:
            header[key] = plain(value)


def _read_table(read: Callable[[int, int], bytes], start: int) -> np.ndarray:
    """Read the frequencies of a run of `fchannel` keywords, in pieces that double in size."""
    pieces, n_entries = [], FIRST_TABLE_ENTRIES
    while True:
        content = read(start, start + n_entries * _ENTRY.itemsize)
        entries = np.frombuffer(content, _ENTRY, len(content) // _ENTRY.itemsize)
        n_found = int(np.append(entries["keyword"] == _FCHANNEL, False).argmin())
        pieces.append(entries["mhz"][:n_found])
        if n_found < n_entries:
            return np.concatenate(pieces)
        start, n_entries = start + len(content), 2 * n_entries


def format_header(header: Mapping[str, Any]) -> bytes:
    """Write keywords of known types as a header."""

    def text(value: str) -> bytes:
        return struct.pack("<i", len(value.encode())) + value.encode()

    fields = (
        text(key) + (text(value) if TYPES[key] == TEXT else struct.pack("<" + TYPES[key], value))
        for key, value in header.items()
    )
    return MAGIC + b"".join(fields) + text("HEADER_END")


def _text(head: bytes, at: int) -> bytes | None:
    stop = at + 4 + int.from_bytes(head[at : at + 4], "little")
    return head[at + 4 : stop] if stop <= len(head) else None


def _keyword(head: bytes, at: int) -> str:
    """Return the keyword that starts here, or "" if none does."""
    text = _text(head, at)
    return text.decode() if text and _KEYWORD.fullmatch(text) else ""


def _value(head: bytes, at: int, key: str) -> tuple[Any, int]:
    """Read a value. An unknown keyword's type is the first that leads on to another keyword."""
    if key in TYPES:
        types = ["b", "i"] if key == "signed" else [TYPES[key]]
    else:
        types = [NOTHING] if _keyword(head, at) in TYPES else [TEXT, "i", "d", "b", "h", NOTHING]
    for code in types:
        value, stop = _decode(head, at, code)
        binary = code == TEXT and key not in TYPES and _CONTROL.search(value or b"")
        if _keyword(head, stop) and not binary:
            return value, stop
    raise ValueError(_why_unfinished(head, at, key))


def _decode(head: bytes, at: int, code: str) -> tuple[Any, int]:
    if code == TEXT:
        text = _text(head, at)
        return text, len(head) if text is None else at + 4 + len(text)
    stop = at + struct.calcsize("<" + code)
    return struct.unpack("<" + code, head[at:stop])[0] if code and stop <= len(head) else None, stop


def _why_unfinished(head: bytes, at: int, key: str) -> str:
    if b"HEADER_END" not in head and len(head) < MAX_HEADER_BYTES:
        return f"is cut short inside its SIGPROC header, after {key}"
    if at > MAX_HEADER_BYTES - 128:
        return f"its SIGPROC header is longer than the limit of {MAX_HEADER_BYTES} bytes"
    return f"its SIGPROC header is corrupt at byte {at}, after {key}"


def _frequency_axis(frequencies_mhz: np.ndarray) -> dict[str, Any]:
    """Make fch1, foff and nchans of the table that some files have in their place."""
    if len(frequencies_mhz) < 2:
        return {}
    with np.errstate(all="ignore"):
        grid_mhz, step = np.linspace(
            frequencies_mhz[0], frequencies_mhz[-1], len(frequencies_mhz), retstep=True
        )
        if not (np.abs(frequencies_mhz - grid_mhz) < abs(step) / 10).all():
            raise ValueError("its table of channel frequencies is not evenly spaced")
    return {"fch1": plain(frequencies_mhz[0]), "foff": plain(step), "nchans": len(frequencies_mhz)}
