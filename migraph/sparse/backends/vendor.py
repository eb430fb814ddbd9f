"""Sparse products with JAX's kernels, for inputs that the Numba and Triton kernels exclude.

This is the only module that imports `jax.experimental.sparse`, which is no longer developed.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import sparse

from migraph.sparse.backends import xla
from migraph.sparse.csr import Csr

# cuSPARSE is faster than XLA's gathers from this width, and from this many entries × width.
MIN_CUSPARSE_WIDTH = 32
MIN_CUSPARSE_TERMS = 2**25


def multiply_on_cpu(matrix: Csr, z: jax.Array) -> jax.Array:
    # JAX's kernel has no bounds checks.
    offsets = jnp.clip(matrix.offsets, 0, len(matrix.values))
    buffers = (matrix.values, jnp.clip(matrix.columns, 0, len(z) - 1), lax.cummax(offsets))
    return sparse.BCSR(buffers, shape=(matrix.num_rows, len(z))) @ z  # type: ignore[arg-type]


def multiply_on_gpu(matrix: Csr, z: jax.Array) -> jax.Array:
    """Use cuSPARSE for a large product if `matrix` is in canonical format, and XLA otherwise."""
    _, rows, columns, _ = matrix
    entry_count, width = len(rows), z.shape[1]
    is_large = width >= MIN_CUSPARSE_WIDTH and entry_count * width >= MIN_CUSPARSE_TERMS
    if not is_large or entry_count > matrix.num_rows * len(z):
        return xla.multiply_matrix(matrix, z)
    is_canonical = ((columns[1:] > columns[:-1]) | (rows[1:] > rows[:-1])).all()
    return lax.cond(is_canonical, multiply_with_cusparse, xla.multiply_matrix, matrix, z)


def multiply_with_cusparse(matrix: Csr, z: jax.Array) -> jax.Array:
    """Return `matrix @ z` with cuSPARSE, or with hipSPARSE on ROCm.

    `matrix` must be in canonical format: the columns of each row must be strictly increasing.
    """
    # BCSR lowers to cuSPARSE only if a global flag is set. CSR always does.
    buffers = (matrix.values, matrix.columns, matrix.offsets)
    return sparse.csr_matmat(sparse.CSR(buffers, shape=(matrix.num_rows, len(z))), z)
