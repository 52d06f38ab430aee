"""Detectors that give any number of hits, made to answer the CNN paper's question: where are its signals?"""

import contextlib
import io
import itertools
import logging
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from radioray import api
from radioray.formats.writer import write_filterbank
from radioray.spectrogram import Spectrogram
from radioray.synthesis.paper_frames import N_CHANNELS, N_SAMPLES, frame_spectrogram

# Just over the drift that crosses a whole frame.
MAX_DRIFT_HZ_S = 32.0
TURBOSETI_SNR = 10.0
# Noise alone passes this in most frames, so there is nearly always a best track to report.
ANY_TRACK_SNR = 4.0

# Rows of (frequency in MHz, drift in Hz/s, S/N).
Search = Callable[[Spectrogram], np.ndarray]


def radioray_hits(frame: Spectrogram, **settings: object) -> np.ndarray:
    hits = api.detect(frame, device="cpu", max_drift=MAX_DRIFT_HZ_S, **settings)
    return np.column_stack([hits[name].to_numpy() for name in ("frequency_mhz", "drift_hz_s", "snr")])


def turboseti_hits(frame: Spectrogram) -> np.ndarray:
    """Run turboSETI on a frame, written as a file with the descending channels that it is made for."""
    from turbo_seti.find_doppler.find_doppler import FindDoppler

    top_mhz = frame.geometry.frequency_mhz(N_CHANNELS - 1)
    descending = replace(frame, data=frame.data[:, ::-1], fch1_mhz=top_mhz, foff_hz=-frame.foff_hz)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        write_filterbank(descending, f"{folder}/frame.h5")
        FindDoppler(
            f"{folder}/frame.h5",
            max_drift=MAX_DRIFT_HZ_S,
            snr=TURBOSETI_SNR,
            out_dir=folder,
            n_coarse_chan=1,
            blank_dc=False,
            log_level_int=logging.ERROR,
        ).search()
        rows = [row.split() for row in Path(folder, "frame.dat").read_text().splitlines() if row[0] != "#"]
    return np.array([(row[3], row[1], row[2]) for row in rows], float).reshape(-1, 3)


def located(search: Search, frames: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Locate signals, as channels like `truth` [frame, signal, (start, end)]; NaN where there is no hit.

    A frame's strongest hits count, as many as it has signals. The truth serves only to put them in order.
    """
    channels = np.full(truth.shape, np.nan)
    for pixels, lines, true_lines in zip(frames, channels, truth, strict=True):
        frame = frame_spectrogram(pixels)
        hits = search(frame)
        frequency_mhz, drift_hz_s, _ = hits[np.argsort(-hits[:, 2])[: len(lines)]].T
        start = frame.geometry.channel_at(frequency_mhz)
        lines[: len(start)] = np.c_[start, start + drift_hz_s / frame.geometry.unit_drift_hz_s * N_SAMPLES]
        orders = np.array(list(itertools.permutations(lines)))
        lines[:] = orders[np.nansum((orders - true_lines) ** 2, axis=(1, 2)).argmin()]
    return channels
