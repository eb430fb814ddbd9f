"""The linear, pooling and normalization layers that the models share."""

from typing import Literal, cast, get_args

import jax
import jax.numpy as jnp
from flax import linen as nn

from migraph.sparse import Matrix, Partition
from migraph.utils.arrays import AnyArray, compute_inverse_sqrt, get_default_float_dtype

type NodeFeatures = AnyArray | Matrix

Readout = Literal["sum", "mean", "max"]


class Linear(nn.Module):
    """A `flax.linen.Dense` layer whose input may also be a `SparseMatrix`.

    Attributes:
        features, use_bias, kernel_init: as in `flax.linen.Dense`.

    >>> import numpy as np
    >>> Linear(4).init_with_output(jax.random.key(0), np.eye(3))[0].shape
    (3, 4)
    """

    features: int
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = nn.initializers.glorot_uniform()

    @nn.compact
    def __call__(self, x: NodeFeatures) -> jax.Array:
        y = x @ self.param(
            "kernel", self.kernel_init, (x.shape[1], self.features), get_default_float_dtype()
        )
        if self.use_bias:
            y += self.param(
                "bias", nn.initializers.zeros, (self.features,), get_default_float_dtype()
            )
        return cast(jax.Array, y)


def pool(nodes: jax.Array, graphs: Partition, readout: Readout) -> jax.Array:
    """Return the sum, mean or maximum of each graph's rows, or zeros for an empty graph.

    Args:
        nodes: a matrix with one row per node.
        graphs: the node segments, from `graph_partition`.
        readout: "sum", "mean" or "max".

    >>> pool(jnp.array([[1.0], [3.0]]), Partition(), "mean").tolist()
    [[2.0]]
    """
    if readout not in get_args(Readout):
        raise ValueError(f"readout is {readout!r}; it must be 'sum', 'mean' or 'max'.")
    node_counts = graphs.sum(jnp.ones_like(nodes[:, :1]))
    if readout == "max":
        return jnp.where(node_counts > 0, graphs.max(nodes), 0)
    return graphs.sum(nodes) / (jnp.maximum(node_counts, 1) if readout == "mean" else 1)


def normalize_rows(h: jax.Array) -> jax.Array:
    """Scale each row of `h` to unit L2 norm, without underflow in the norm. Zero rows stay zero."""
    row_max = jax.lax.stop_gradient(jnp.abs(h).max(1, keepdims=True))
    # Below this threshold the gradient, about 1 / row_max, would overflow.
    is_above_threshold = row_max > jnp.finfo(h.dtype).tiny ** 0.75
    h = h * jnp.where(is_above_threshold, 1 / row_max, 0)
    return h * compute_inverse_sqrt((h * h).sum(1, keepdims=True))


def standardize_per_graph(h: jax.Array, graphs: Partition) -> jax.Array:
    """Scale each column of `h` to mean 0 and variance 1 within each graph.

    Unlike batch normalization, this has no state and does not depend on the rest of the batch.
    """
    node_counts = jnp.maximum(graphs.sum(jnp.ones_like(h[:, :1])), 1)
    centred = h - graphs.spread(graphs.sum(h) / node_counts)
    return centred * graphs.spread(jax.lax.rsqrt(graphs.sum(centred**2) / node_counts + 1e-5))
