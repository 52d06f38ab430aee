"""Tells signed samples from unsigned ones. `signed` is +1 for unsigned in SIGPROC, and signed in PRESTO."""

import numpy as np

# With fewer samples than this, chance would decide.
FEWEST_SAMPLES = 1024
# One reading wins if its evidence is this many times the other's, or more by this many standard errors.
DECISIVE, SIGNIFICANT = 3, 5


def are_signed(codes: np.ndarray, bits: int, default: bool) -> bool:
    """Judge by samples that were read as unsigned `codes`. Where they can't tell, return `default`.

    Noise runs on across the step from −1 to 0 only if it is signed, and across the middle code only if it is
    not. Where it reaches neither, bright signals tell: misread, they wrap round to far below the noise;
    and the brightest pile up at the highest code.
    """
    if codes.size < FEWEST_SAMPLES or bits == 1:
        return default
    counts = np.bincount(codes.ravel(), minlength=2**bits)
    as_signed = np.roll(counts, len(counts) // 2)
    counts[0] *= bits <= 2  # Blanked samples say nothing, where there are codes to spare.
    as_signed[len(counts) // 2] = counts[0]
    signed, unsigned = _crossing_the_middle(as_signed), _crossing_the_middle(counts)
    if _is_decisive(signed, unsigned) or abs(signed - unsigned) > SIGNIFICANT * (signed + unsigned) ** 0.5:
        return signed > unsigned
    signed, unsigned = _deepest_dip(as_signed), _deepest_dip(counts)
    if _is_decisive(signed, unsigned):
        return signed < unsigned
    signed, unsigned = (each[-1] / (each[-2] + 1) + 1 for each in (as_signed, counts))
    return bool(signed > unsigned) if _is_decisive(signed, unsigned) else default


def _is_decisive(one: float, other: float) -> bool:
    return max(one, other) > DECISIVE * min(one, other)


def _crossing_the_middle(counts: np.ndarray) -> int:
    """Count the samples on the emptier side of the middle code, but for the two where clipping piles up."""
    middle, clipped, reach = len(counts) // 2, int(len(counts) > 4), max(len(counts) // 64, 1)
    below, above = (
        counts[middle - clipped - reach : middle - clipped],
        counts[middle + clipped : middle + clipped + reach],
    )
    return int(min(below.sum(), above.sum()))


def _deepest_dip(counts: np.ndarray) -> int:
    """Measure how many codes the lowest sample lies below the median."""
    return int(np.searchsorted(np.cumsum(counts), counts.sum() / 2) - np.argmax(counts > 0))
