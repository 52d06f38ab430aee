"""Holds back a candidate that is only a fainter line of a transmitter seen in the OFF scans.

A satellite in the sidelobes can be far brighter in the ON scans, by the luck of where the dish points. Its
strongest lines still show in the OFF scans, and tell how faint its other lines must be there.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from radioray.candidates.scan_hits import ScanHits
from radioray.candidates.verdicts import CANDIDATE, IN_OFF, UNVERIFIED, Judgement, rules_out
from radioray.runs.families import BLEND_WIDTHS, BROAD_CHANNELS

# Hits look alike if they part by less than this many channels in a scan, or half their width if that is
# more, and if their widths are within this factor.
SAME_SHIFT_CHANNELS, SAME_WIDTH = 1.5, 1.6
# A transmitter is known by this many of its brightest lines, if so many of them are seen in the OFF scans.
BRIGHTEST_LINES, LEAST_IN_OFF = 8, 3
# A line that has no hit in a scan is given half of a detector's usual threshold there.
SNR_WITHOUT_HIT = 3.5


def held_back(
    judgements: Sequence[Judgement],
    hit_arcs: np.ndarray,
    hit_widths_hz: np.ndarray,
    scans: Sequence[ScanHits],
) -> list[Judgement]:
    """Make `unverified` each candidate that the OFF scans would miss if it faded as its look-alikes do.

    The `hit_` arrays are [track, scan, ...], with a track for each judgement.
    """
    snrs = np.array([judgement.snrs for judgement in judgements])
    in_off = np.array([judgement.verdict == IN_OFF for judgement in judgements])
    results = list(judgements)
    for row, own in enumerate(judgements):
        if own.verdict != CANDIDATE:
            continue
        is_on = own.is_on
        best = int(np.argmax(np.where(is_on & np.isfinite(hit_widths_hz[row]), own.snrs, -np.inf)))
        for alike in _alike(hit_arcs[:, best, 1], hit_widths_hz[:, best], row, scans[best]):
            brightest = alike[np.argsort(-snrs[alike, best])[:BRIGHTEST_LINES]]
            known = brightest[in_off[brightest]]
            if len(brightest) < BRIGHTEST_LINES or len(known) < LEAST_IN_OFF:
                continue
            faded = _faded(own, snrs[known], best, is_on)
            if not rules_out(own.snrs[~is_on], faded[~is_on]):
                expected = np.where(is_on, own.expected_snrs, np.minimum(faded, own.expected_snrs))
                results[row] = replace(own, verdict=UNVERIFIED, expected_snrs=expected)
    return results


def _faded(own: Judgement, lines: np.ndarray, best: int, is_on: np.ndarray) -> np.ndarray:
    """Return the S/N that a candidate would have in each scan as one of `lines`, which is [line, scan] S/N.

    It is scaled to the ON scan in which it is faintest beside them, since in the others a line of another
    transmitter may lie on it.
    """
    ratios = np.nan_to_num(lines, nan=SNR_WITHOUT_HIT).clip(1) / lines[:, best, None]
    low, high = np.quantile(ratios, [0.25, 0.75], axis=0)
    # Where the candidate's own pixels are noisier than in its best scan, it is fainter still.
    depths = np.fmin(own.expected_snrs / own.expected_snrs[best], 1)
    return low * depths * np.min((own.snrs / high / depths)[is_on])


def _alike(drift_hz_s: np.ndarray, width_hz: np.ndarray, row: int, scan: ScanHits) -> list[np.ndarray]:
    """List the tracks that have this one's drift and width in a scan, and those that could blend into it."""
    blurred_hz = scan.blurred_hz(width_hz, drift_hz_s)
    same_width = np.abs(np.log(blurred_hz / blurred_hz[row])) < np.log(SAME_WIDTH)
    parting_hz = np.abs(drift_hz_s - drift_hz_s[row]) * scan.duration_s
    same_drift = parting_hz < max(SAME_SHIFT_CHANNELS * scan.channel_hz, blurred_hz[row] / 2)
    # Where the broad lines of several combs blend, a broad hit has the width and the drift of none of them.
    is_broad = width_hz > BROAD_CHANNELS * scan.channel_hz
    could_blend = (
        is_broad & is_broad[row] & (parting_hz < BLEND_WIDTHS * np.fmax(blurred_hz, blurred_hz[row]))
    )
    is_other = np.arange(len(width_hz)) != row
    return [np.flatnonzero(each & is_other) for each in (same_width & same_drift, could_blend)]
