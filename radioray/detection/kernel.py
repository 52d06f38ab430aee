"""How the detector's kernels are compiled."""

from functools import partial

from numba import njit

# Division by zero gives inf or NaN, as in NumPy: missing pixels then flow through, and loops vectorize.
# Kernels release the GIL, so that a worker reads its next shard while it searches.
kernel = partial(njit, cache=True, error_model="numpy", nogil=True)
