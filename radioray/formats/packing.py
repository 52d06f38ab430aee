"""Reads a range of channels out of spectra that are stored one after another, at 1 to 64 bits a sample."""

import numpy as np

from radioray.storage.byte_ranges import REQUEST_BYTES, Source, read_runs

# Reading through a gap of up to this size costs less than another call to the disk, let alone a request.
SMALL_GAP_BYTES = 1 << 13


def read_spectra(
    source: Source, starts: np.ndarray, channels: slice, bits: int, dtype: np.dtype, lowest_first: bool = True
) -> np.ndarray:
    """Return [*starts.shape, channel], from the spectra that begin at the ascending bytes `starts`.

    Samples of under 8 bits come out as a byte each. `lowest_first` says which bits hold the first channel.
    """
    first_byte = channels.start * bits // 8
    n_bytes = -(-channels.stop * bits // 8) - first_byte
    stored = _read_across_gaps(source, starts.ravel() + first_byte, n_bytes).view(dtype)
    if bits < 8:
        skipped = channels.start % (8 // bits)
        stored = _unpack(stored, bits, lowest_first)[:, skipped : skipped + channels.stop - channels.start]
    return stored.reshape(*starts.shape, -1)


def _read_across_gaps(source: Source, starts: np.ndarray, n_bytes: int) -> np.ndarray:
    """Do what `read_runs` does, but read runs that lie close together as one."""
    gaps = np.diff(starts) - n_bytes
    if not ((gaps > 0) & (gaps <= SMALL_GAP_BYTES)).any():
        return read_runs(source, starts, n_bytes)
    breaks = np.flatnonzero((gaps > SMALL_GAP_BYTES) | (np.diff(starts // REQUEST_BYTES) > 0)) + 1
    groups, runs = np.split(starts, breaks), np.empty((len(starts), n_bytes), np.uint8)
    spans = source.ranges([(int(group[0]), int(group[-1]) + n_bytes) for group in groups])
    for group, out, span in zip(groups, np.split(runs, breaks), spans, strict=True):
        out[:] = np.lib.stride_tricks.sliding_window_view(span, n_bytes)[group - group[0]]
    return runs


def _unpack(packed: np.ndarray, bits: int, lowest_first: bool) -> np.ndarray:
    """Spread each byte over several. Shifting up and then down keeps a signed sample's sign."""
    every_byte, shifts = np.arange(256, dtype=np.uint8)[:, None], np.arange(0, 8, bits, dtype=np.uint8)
    table = (every_byte << (shifts[::-1] if lowest_first else shifts)).view(packed.dtype) >> (8 - bits)
    # Looked up as one integer a byte, which is several times faster than as a row of samples.
    return table.view(f"u{8 // bits}")[:, 0].take(packed.view(np.uint8)).view(packed.dtype)
