"""As much of FITS as PSRFITS needs: headers of 80-letter cards, and where a binary table's columns lie."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from radioray.formats import limits
from radioray.formats.interface import InputFile

MAGIC = b"SIMPLE  ="
BLOCK_BYTES, CARD_BYTES = 2880, 80
# PSRFITS headers take two or three blocks, and come in one read.
BLOCKS_AT_ONCE = 8
MOST_HEADER_BLOCKS = 1024
MOST_EXTENSIONS = 64
# The type of each letter of TFORM. X counts bits, and P and Q point to a heap.
TYPES = dict(zip("LXBAIJKEDCMPQ", "u1 u1 u1 S1 >i2 >i4 >i8 >f4 >f8 >c8 >c16 V8 V16".split(), strict=True))  # noqa: SIM905

Header = dict[str, Any]


class Column(NamedTuple):
    """Where a column lies in each row. A value is `zero` + `scale` × what is stored."""

    offset: int
    n_bytes: int
    dtype: np.dtype
    scale: float
    zero: float


def read_header(file: InputFile, start: int) -> tuple[Header, int]:
    """Read the header at a byte, and return it with the byte at which its data start."""
    header: Header = {}
    step = BLOCKS_AT_ONCE * BLOCK_BYTES
    for at in range(start, start + MOST_HEADER_BLOCKS * BLOCK_BYTES, step):
        cards = (
            file.head[at : at + step] if at + step <= len(file.head) else file.read(at, at + step)
        ).decode("latin-1")
        for offset in range(0, step, CARD_BYTES):
            card = cards[offset : offset + CARD_BYTES]
            if len(card) < CARD_BYTES:
                raise ValueError(f"is cut short inside a FITS header, at byte {file.source.size}")
            if not re.fullmatch(r"[ -~]{8}", card[:8]):
                raise ValueError(f"its FITS header is corrupt at byte {at + offset}")
            if card[:8] == "END     ":
                return header, _whole_blocks(at + offset + CARD_BYTES)
            if card[8] == "=" and (value := _value(card[9:].strip())) is not None:
                header[card[:8].strip()] = value
    raise ValueError(f"its FITS header at byte {start} has no end")


def find_table(file: InputFile, name: str, start: int) -> tuple[Header, int]:
    """Skip from the extension at `start` to the one of this name, and return what `read_header` does."""
    for _ in range(MOST_EXTENSIONS):
        if start >= file.source.size:
            break
        header, data_start = read_header(file, start)
        if header.get("EXTNAME") == name:
            return header, data_start
        start = data_start + data_bytes(header)
    raise ValueError(f"is cut short, or is not search-mode PSRFITS: it has no {name} table")


def data_bytes(header: Header) -> int:
    """Return the room that the data after a header take."""
    sizes = [count(header, f"NAXIS{axis + 1}") for axis in range(count(header, "NAXIS"))]
    n_values = (math.prod(sizes) if sizes else 0) + count(header, "PCOUNT", 0)
    return _whole_blocks(n_values * int(abs(limits.number(header, "BITPIX"))) // 8)


def columns(header: Header) -> dict[str, Column]:
    """Find a binary table's columns, by name."""
    found, offset = {}, 0
    for number in range(1, count(header, "TFIELDS") + 1):
        form = re.match(rf"(\d*)([{''.join(TYPES)}])", str(header.get(f"TFORM{number}")))
        if not form:
            raise ValueError(f"TFORM{number} is missing, or is no FITS type")
        repeats, dtype = int(form[1] or 1), np.dtype(TYPES[form[2]])
        n_bytes = -(-repeats // 8) if form[2] == "X" else repeats * dtype.itemsize
        scaling = limits.number(header, f"TSCAL{number}", 1), limits.number(header, f"TZERO{number}", 0)
        found[str(header.get(f"TTYPE{number}")).upper()] = Column(offset, n_bytes, dtype, *scaling)
        offset += n_bytes
    if offset != count(header, "NAXIS1"):
        raise ValueError(f"NAXIS1 is {header['NAXIS1']}, but the columns take {offset} bytes")
    return found


def count(header: Header, key: str, default: int | None = None) -> int:
    """Return a keyword that must be a whole number, and not negative."""
    value = limits.number(header, key, default)
    if value < 0 or not value.is_integer():
        raise ValueError(f"{key} is {header[key]}, which is not a count")
    return int(value)


def _value(text: str) -> Any:
    """Parse what follows a card's equals sign. PSRFITS writes a star for a value that is not set."""
    quoted = re.match(r"'((?:[^']|'')*)'", text)
    text = (quoted[1].replace("''", "'") if quoted else text.partition("/")[0]).strip()
    if not quoted and re.fullmatch(r"[+-]?\d+", text):
        return int(text)
    if not quoted and re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([ED][+-]?\d+)?", text, re.IGNORECASE):
        return limits.plain(float(text.upper().replace("D", "E")))
    return None if text in ("", "*") else text


def _whole_blocks(n_bytes: int) -> int:
    return n_bytes + -n_bytes % BLOCK_BYTES
