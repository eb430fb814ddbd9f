"""Compile the host loops of the pair features on first use."""

from collections.abc import Callable
from functools import cache


@cache
def compile_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Return `function` compiled by Numba, which may reorder sums to vectorize them."""
    import numba

    # With a disk cache, a corrupt file would make every later call raise.
    return numba.njit(function, fastmath={"reassoc"})
