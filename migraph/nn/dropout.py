"""Hash-based dropout, which is cheap and preserves the sparsity of its input."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from migraph.nn.layers import NodeFeatures
from migraph.sparse import Matrix
from migraph.utils.arrays import AnyArray


def dropout(key: jax.Array, x: NodeFeatures, rate: float) -> NodeFeatures:
    """Zero each entry of `x` with probability `rate`, and scale the others by 1 / (1 − `rate`).

    The mask is a hash of `key` and the entry's row and column. XLA fuses the hash into the
    surrounding arithmetic, whereas JAX's generator would take half of a deep model's step time.
    A sparse matrix, its stored transpose and its dense form all get the same mask.

    Args:
        key: a JAX random key.
        x: a dense or sparse matrix.
        rate: the dropout probability, in [0, 1).

    >>> np.unique(dropout(jax.random.key(0), np.ones((9, 9)), 0.5)).tolist()
    [0.0, 2.0]
    """
    if not 0 <= rate < 1:
        raise ValueError(f"The dropout rate is {rate}; it must be at least 0 and below 1.")
    if rate == 0:
        return x
    seeds = jax.random.key_data(key)

    def mask_entries(values: AnyArray, rows: AnyArray, columns: AnyArray) -> jax.Array:
        row_bits = _mix_bits(jnp.asarray(rows, jnp.uint32) ^ seeds[0]) + seeds[-1]
        bits = _mix_bits(row_bits + jnp.asarray(columns, jnp.uint32) * np.uint32(0x9E3779B9))
        return jnp.where(bits >= np.uint32(rate * 2**32), values * (1 / (1 - rate)), 0)

    if isinstance(x, Matrix):
        return x.map_entries(mask_entries)
    return mask_entries(x, lax.iota(jnp.uint32, len(x))[:, None], lax.iota(jnp.uint32, x.shape[1]))


def _mix_bits(bits: jax.Array) -> jax.Array:
    """Apply MurmurHash3's finalizer: each input bit flips each output bit with probability ½."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
