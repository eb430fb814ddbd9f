"""The backend of portable XLA operations, which supports every device and dtype."""

import jax
import jax.numpy as jnp

from migraph.sparse.backends.interface import Backend
from migraph.sparse.csr import Csr
from migraph.sparse.segments import SUM, gather_rows


def multiply_matrix(matrix: Csr, z: jax.Array) -> jax.Array:
    """Return `matrix @ z` without scatter, which is slow and nondeterministic on accelerators."""
    values, rows, columns, offsets = map(jnp.asarray, matrix)

    def gather_terms(entry_indices: jax.Array) -> jax.Array:
        weights = gather_rows(values, entry_indices)[..., None]
        return weights * gather_rows(jnp.asarray(z), gather_rows(columns, entry_indices))

    return SUM.reduce_rows(gather_terms, rows, offsets)


BACKEND = Backend("xla", multiply_matrix)
