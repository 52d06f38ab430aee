"""An event's scans as a few kilobytes of numbers, which the page draws: templates/panels.js."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from radioray.candidates.views import TOO_LARGE, Request, View, cell_starts, guide_hz, pooled, read_views
from radioray.errors import InputError
from radioray.geometry import Geometry
from radioray.runs.pixels import open_swept
from radioray.runs.tracks import TrackedSignal

# An event's scans share this many rows, within these limits for each.
EVENT_ROWS, LEAST_ROWS, MOST_ROWS = 128, 4, 32
CLOSE_COLUMNS, WIDE_COLUMNS, PROFILE_POINTS, TRACK_POINTS = 128, 256, 96, 5
# The wide view reaches this many close margins beyond the whole track: 1,000 channels for a narrow line.
# It reaches less far where a scan would then have more pixels than this.
WIDE_MARGINS, MOST_WIDE_PIXELS = 25, 1 << 22
# A cell is stored as the byte ZERO + STEPS * asinh(sigmas / KNEE): in steps of half a sigma in the noise,
# and of 28% far above it. Byte 0 is a cell with no pixels, and byte 1 is -1 sigma or less.
SCALE = {"zero": 3, "steps": 4, "knee": 2}

Panel = dict[str, Any]


@dataclass(frozen=True)
class _Wanted:
    """A panel to be filled, with its signal and half of its close view's width."""

    panel: Panel
    signal: TrackedSignal
    close_reach_hz: float


def read_panels(signals: Sequence[TrackedSignal]) -> list[list[Panel]]:
    """Return a panel for each scan of each signal. One that can't be drawn has only an `error`.

    Each file is opened once, and only one window of it is held at a time.
    """
    panels: list[list[Panel]] = [[{} for _ in signal.urls] for signal in signals]
    by_scan: dict[tuple[str, Geometry], dict[Request, _Wanted]] = defaultdict(dict)
    for signal, own in zip(signals, panels, strict=True):
        reach_hz, span_hz = _close_reach_hz(signal), _wide_span_hz(signal)
        scans = zip(signal.urls, signal.geometries, signal.tracks, own, strict=True)
        for url, geometry, track, panel in scans:
            if (request := Request(geometry, track, span_hz)).is_too_large:
                panel["error"] = f"{url}: {TOO_LARGE}"
            else:
                by_scan[url, geometry][request] = _Wanted(panel, signal, reach_hz)
    for (url, geometry), wanted in by_scan.items():
        _fill_panels(url, geometry, wanted)
    return panels


def _fill_panels(url: str, geometry: Geometry, wanted: dict[Request, _Wanted]) -> None:
    """Fill the panels of one scan. Those that are left when it can't be read get the error."""
    try:
        with open_swept(url, geometry) as observation:
            for request, view in read_views(observation, list(wanted)):
                each = wanted.pop(request)
                each.panel.update(
                    _panel(view, each.signal, each.close_reach_hz), beam=observation.header.get("ibeam")
                )
    except InputError as error:
        for each in wanted.values():
            each.panel["error"] = str(error)


def _close_reach_hz(signal: TrackedSignal) -> float:
    """Return half of the close view's width, which is the same in every scan."""
    return max(map(np.ptp, signal.tracks_hz())) / 2 + signal.margin_hz


def _wide_span_hz(signal: TrackedSignal) -> tuple[float, float]:
    n_samples = max(geometry.n_samples for geometry in signal.geometries)
    affordable_hz = MOST_WIDE_PIXELS / n_samples / 2 * signal.channel_hz
    wanted_hz = WIDE_MARGINS * signal.margin_hz
    return signal.span_hz(max(min(wanted_hz, affordable_hz), _close_reach_hz(signal)))


def _panel(wide: View, signal: TrackedSignal, close_reach_hz: float) -> Panel:
    """Return one scan's close view, which is centred on the track, its wide view and its spectrum."""
    close = wide.around((wide.track_hz.min() + wide.track_hz.max()) / 2, close_reach_hz)
    n_rows = int(np.clip(EVENT_ROWS // len(signal.urls), LEAST_ROWS, MOST_ROWS))
    close_cells = pooled(pooled(close.values, n_rows, axis=0), CLOSE_COLUMNS, axis=1)
    sigmas = pooled(wide.profile(signal.margin_hz)[1], PROFILE_POINTS, axis=0)
    return {
        "close": _picture(close, close_cells, signal),
        "wide": _picture(wide, _brightest(pooled(wide.values, n_rows, axis=0), signal), signal),
        "profile": [round(sigma, 1) if sigma == sigma else None for sigma in sigmas.tolist()],
        "profile_hz": round(signal.margin_hz, 2),
    }


def _brightest(values: np.ndarray, signal: TrackedSignal) -> np.ndarray:
    """Keep the brightest line in each column, less what noise gives. A sum would drown a narrow one."""
    line_channels = max(int(max(signal.line_hz, signal.smear_hz) / signal.channel_hz), 1)
    lines = pooled(values, max(values.shape[1] // line_channels, WIDE_COLUMNS), axis=1)
    starts = cell_starts(lines.shape[1], WIDE_COLUMNS)
    counts = np.diff(starts, append=lines.shape[1])
    # Blom's formula for the expected largest of so many normal values.
    return np.fmax.reduceat(lines, starts, axis=1) - ndtri((counts - 0.375) / (counts + 0.25))


def _picture(view: View, cells: np.ndarray, signal: TrackedSignal) -> dict[str, Any]:
    """Pack a view. The `track` has points of (Hz from the event's first frequency, share of the time)."""
    origin_hz, (low_hz, high_hz) = signal.tracks[0].frequency_mhz * 1e6, view.edges_hz
    levels = np.rint(SCALE["zero"] + SCALE["steps"] * np.arcsinh(cells / SCALE["knee"])).clip(1, 255)
    # Noise has no repeats to look for.
    packer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    packed = (
        packer.compress(np.where(np.isnan(levels), 0, levels).astype(np.uint8).tobytes()) + packer.flush()
    )
    samples = np.linspace(0, len(view.track_hz) - 1, TRACK_POINTS).round().astype(int)
    return {
        "columns": cells.shape[1],
        "cells": base64.b64encode(packed).decode(),
        "edges_hz": [round(low_hz - origin_hz, 2), round(high_hz - origin_hz, 2)],
        "guide_hz": round(guide_hz(signal, high_hz - low_hz), 2),
        "track": np.c_[view.track_hz[samples] - origin_hz, (samples + 0.5) / len(view.track_hz)]
        .round(3)
        .tolist(),
    }
