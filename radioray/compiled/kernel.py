"""How the detector's kernels are compiled."""

from functools import partial
from typing import Any

from numba import njit

# A float32 scalar. Loops vectorize only if no float64 gets in, a difference that mypy cannot follow.
Single = Any

# Division by zero gives inf or NaN, as in NumPy: missing pixels then flow through, and loops vectorize.
# Kernels release the GIL, so that a worker reads its next shard while it searches.
kernel = partial(njit, cache=True, error_model="numpy", nogil=True, no_cfunc_wrapper=True)
# For kernels that allocate nothing: counting references to every row's view costs as much as a short loop.
inner_kernel = partial(kernel, _nrt=False)
