"""Strong lines are kept whatever the CNN makes of them: a shape that is new to it may be the discovery."""

import numpy as np

from radioray.detection.classify.stamps import COLUMNS, ROWS

STRONG_SNR, MAX_FWHM = 20.0, 40.0
# An S/N of 3.4 in one pixel of a stamp.
LIT = 1.3
# With fewer samples than this, a few hot pixels can light as many rows as a signal.
MIN_SAMPLES = 8
# Rows of the stamp in which the line must stand out: more than a burst lasts if it is the strongest thing
# around, and nearly all if it has company that is at most so many times stronger.
ALONE_ROWS, IN_COMPANY_ROWS, MAX_COMPANY = 5, ROWS - 3, 10.0


def unmistakable(tracks: np.ndarray, stamps: np.ndarray, n_samples: int) -> np.ndarray:
    rows, neighbours = stamps[:, 0], tracks["neighbour"]
    centre = rows[..., COLUMNS // 2 - 2 : COLUMNS // 2 + 2].max(2)
    lit = np.count_nonzero(centre > np.maximum(rows.min(2), 0) + LIT, axis=1)
    needed = np.where(neighbours == 0, ALONE_ROWS, IN_COMPANY_ROWS)
    strong = (tracks["snr"] > np.maximum(STRONG_SNR, neighbours / MAX_COMPANY)) & (tracks["fwhm"] < MAX_FWHM)
    return strong & (lit >= needed) & (n_samples >= MIN_SAMPLES)
