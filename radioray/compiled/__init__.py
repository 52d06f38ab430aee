"""What Numba kernels are built from: short vectors, the one decorator, and the cache on disk."""
