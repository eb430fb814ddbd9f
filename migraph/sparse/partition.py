"""Segment reductions over groups of nodes, such as the graphs of a batch."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from migraph.sparse.layout import Layout
from migraph.sparse.matrix import Matrix, SparseMatrix
from migraph.sparse.segments import MAXIMUM, gather_rows
from migraph.sparse.sharded import RowShardedMatrix
from migraph.utils.arrays import AnyArray
from migraph.utils.pytree import PyTreeDataclass


class Partition(PyTreeDataclass):
    """An assignment of each node to one group, or segment. The default is a single group.

    Sums use the sparse product, which is much faster than a scatter into few segments.

    Attributes:
        membership: an indicator matrix of shape (groups, nodes), or None for a single group.
        node_mask: False for the padding rows of a sharded layout, or None if not sharded.

    >>> Partition.from_labels(np.array([1, 0, 1]), 2).sum(np.ones(3)).tolist()
    [1.0, 2.0]
    """

    membership: Matrix | None = None
    node_mask: jax.Array | None = None

    @classmethod
    def from_labels(cls, labels: AnyArray, num_groups: int) -> "Partition":
        if num_groups == 1:
            return cls()
        node_count = len(labels)
        entries = np.ones(node_count), labels, np.arange(node_count)
        return cls(SparseMatrix.from_entries(*entries, (num_groups, node_count)))

    @property
    def num_groups(self) -> int:
        return 1 if self.membership is None else self.membership.shape[0]

    @property
    def labels(self) -> AnyArray | None:
        """The group index of each node, or None for a single group."""
        if isinstance(self.membership, SparseMatrix):
            return self.membership.by_column.columns
        return None if self.membership is None else self.spread(jnp.arange(self.num_groups))

    @property
    def single_group(self) -> "Partition":
        """The partition of the same nodes into a single group."""
        return Partition(None, self.node_mask)

    def shard(self, layout: Layout) -> "Partition":
        node_mask = layout.split(np.ones(len(layout.row_indices), bool))
        if self.membership is None:
            return Partition(None, node_mask)
        assert isinstance(self.membership, SparseMatrix)
        return Partition(RowShardedMatrix.from_matrix(self.membership.T, layout).T, node_mask)

    def sum(self, x: jax.Array) -> jax.Array:
        """Return the sum of the rows of `x` in each group. `x` has one row per node."""
        if self.membership is None:
            return self._fill_padding(x, 0).sum(0, keepdims=True)
        return self.membership @ x

    def max(self, x: jax.Array) -> jax.Array:
        """Return the maximum of the rows of `x` in each group, or −∞ for an empty group."""
        x = self._fill_padding(x, -jnp.inf)
        if self.membership is None:
            return x.max(0, keepdims=True, initial=-jnp.inf)
        labels = self.labels
        assert labels is not None

        def reduce_without_scatter() -> jax.Array:
            flat_x = x.reshape(len(x), -1)
            if isinstance(self.membership, SparseMatrix):
                _, groups, nodes, offsets = map(jnp.asarray, self.membership.by_row)
                maxima = MAXIMUM.reduce_rows(
                    lambda entries: gather_rows(flat_x, gather_rows(nodes, entries)),
                    groups,
                    offsets,
                )
            else:  # A gather would need communication between the devices.
                maxima = MAXIMUM.reduce_by_label(flat_x, labels, self.num_groups)
            return maxima.reshape(self.num_groups, *x.shape[1:])

        reduce_with_scatter = partial(jax.ops.segment_max, x, labels, self.num_groups)
        if not x.size:
            return reduce_with_scatter()
        return lax.platform_dependent(cpu=reduce_with_scatter, default=reduce_without_scatter)

    def spread(self, x: jax.Array) -> jax.Array:
        """Broadcast `x` from one row per group to an array that broadcasts to one row per node."""
        if self.membership is None:
            return _prevent_fusion(x) if x.ndim > 1 else x
        # XLA would fuse a gather into its consumer, and then not vectorize the consumer.
        return (self.membership.T @ x).astype(x.dtype)

    def _fill_padding(self, x: jax.Array, fill_value: float) -> jax.Array:
        if self.node_mask is None:
            return x
        return jnp.where(self.node_mask.reshape(-1, *[1] * (x.ndim - 1)), x, fill_value)


def _prevent_fusion(x: jax.Array) -> jax.Array:
    """Return `x` through a fusion barrier.

    JAX 0.10 would fuse a sum with its broadcast, and recompute it for each tile. It removes
    `optimization_barrier` before fusion, but keeps a `reduce_precision` to the same precision.
    """
    precision = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, precision.nexp, precision.nmant)
