"""The decorator that compiles every kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit

from radioray.compiled.cache import SourceCache

# A float32 scalar. Loops vectorize only if no float64 gets in, a difference that mypy cannot follow.
Single = Any

# Every `fastmath` freedom but the assumption that there are no NaN, which mark missing pixels.
KEEP_NAN = {"contract", "reassoc", "arcp", "nsz"}


def kernel(function: Callable[..., Any] | None = None, *, allocates: bool = True, **options: Any) -> Any:
    """Compile a function with Numba on first use, and cache it on disk. `options` are those of `njit`.

    Division by zero gives inf or NaN, as in NumPy: missing pixels then flow through, and loops vectorize.
    The GIL is released, so that a worker reads its next pixels meanwhile. With `allocates=False` no
    references are counted, which for every row's view costs as much as a short loop.
    """
    if function is None:
        return partial(kernel, allocates=allocates, **options)
    options |= {} if allocates else {"_nrt": False}
    compiled: Any = njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True, **options)(function)
    compiled._cache = SourceCache(function)
    compiled.compile = compiled._cache.releasing(compiled.compile)
    return compiled
