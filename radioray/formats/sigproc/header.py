"""The SIGPROC header: length-prefixed keywords, each followed by a value whose type only its name tells."""

import re
import struct
from collections.abc import Mapping
from typing import Any

from radioray.formats.limits import plain

MAGIC = b"\x0c\0\0\0HEADER_START"
MAX_HEADER_BYTES = 1 << 16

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
_KEYWORD = re.compile(rb"[A-Za-z][\w.\-]{0,79}")
_CONTROL = re.compile(rb"[\0-\x08]")


def parse_header(head: bytes) -> tuple[dict[str, Any], int]:
    """The keywords at the start of a file, and the offset of its first sample."""
    header: dict[str, Any] = {}
    frequencies_mhz: list[float] = []
    key, at = "HEADER_START", len(MAGIC)
    while True:
        previous, key = key, _keyword(head, at)
        if not key:
            raise ValueError(_why_unfinished(head, at, previous))
        at += 4 + len(key)
        if key == "HEADER_END":
            return header | _frequency_axis(frequencies_mhz), at
        value, at = _value(head, at, key)
        if key == "fchannel":
            frequencies_mhz.append(value)
        elif value is not None:
            header[key] = plain(value)


def format_header(header: Mapping[str, Any]) -> bytes:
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
    """The keyword that starts here, or "" if none does."""
    text = _text(head, at)
    return text.decode() if text and _KEYWORD.fullmatch(text) else ""


def _value(head: bytes, at: int, key: str) -> tuple[Any, int]:
    """Writers add keywords of their own. The type of one is the first that leads on to another keyword."""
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


def _frequency_axis(frequencies_mhz: list[float]) -> dict[str, Any]:
    """Old files list every channel's frequency in place of fch1 and foff."""
    if len(frequencies_mhz) < 2:
        return {}
    first, count = frequencies_mhz[0], len(frequencies_mhz)
    step = (frequencies_mhz[-1] - first) / (count - 1)
    if not all(abs(f - first - i * step) < abs(step) / 10 for i, f in enumerate(frequencies_mhz)):
        raise ValueError("its table of channel frequencies is not evenly spaced")
    return {"fch1": plain(first), "foff": plain(step), "nchans": count}
