"""Three measures of smoothness, each in time and memory linear in the graph.

By default a batch counts as one graph. `per="graph"` or `per="component"` adds a leading axis
with one entry for each, which also keeps padding apart.
"""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jraph import GraphsTuple

from migraph.smoothness.eigenspace import Eigenspace, eigenspace
from migraph.sparse import Partition
from migraph.utils.arrays import AnyArray, compute_inverse_sqrt, compute_safe_sqrt

Grouping = Literal["graph", "component"] | None
EDGE_BATCH_SIZE = 4096


def distance(graph: GraphsTuple | Eigenspace, h: AnyArray, *, per: Grouping = None) -> jax.Array:
    """Return ‖H − H_M‖_F, the distance to the eigenspace M.

    It follows Wang, Baker, Hauck and Wang (2023), on activation functions and over-smoothing.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`.
        h: the features, with one row per node.
        per: "graph" or "component" gives a value for each.

    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> round(float(distance(pair, jnp.array([1.0, -1.0]))) ** 2, 3)
    2.0
    """
    return _compute_distance(eigenspace(graph), jnp.asarray(h), per)


def dirichlet_energy(
    graph: GraphsTuple | Eigenspace, h: AnyArray, *, per: Grouping = None
) -> jax.Array:
    """Return trace(Hᵀ (I − G) H), the square of the energy norm.

    It follows Wang, Baker, Hauck and Wang (2023), on activation functions and over-smoothing.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`.
        h: the features, with one row per node.
        per: "graph" or "component" gives a value for each.

    >>> import migraph as mg
    >>> round(float(dirichlet_energy(mg.from_edges([0, 1], [1, 0]), jnp.array([1.0, -1.0]))), 3)
    2.0
    """
    return _compute_dirichlet_energy(eigenspace(graph), jnp.asarray(h), per)


def normalized(graph: GraphsTuple | Eigenspace, h: AnyArray, *, per: Grouping = None) -> jax.Array:
    """Return the normalized smoothness ‖z_M‖ / ‖z‖ of each column z, or 1 if z is zero.

    It follows Wang, Baker, Hauck and Wang (2023), on activation functions and over-smoothing.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`.
        h: the features, with one row per node.
        per: "graph" or "component" gives a value for each.

    >>> import migraph as mg
    >>> h = jnp.array([[3.0, 1.0], [3.0, -1.0]])
    >>> normalized(mg.from_edges([0, 1], [1, 0]), h).round(3).tolist()
    [1.0, 0.0]
    """
    return _compute_normalized_smoothness(eigenspace(graph), jnp.asarray(h), per)


@partial(jax.jit, static_argnames="per")
def _compute_distance(M: Eigenspace, h: jax.Array, per: Grouping) -> jax.Array:
    groups = _get_partition(M, per)
    complement = M.reject(h)
    complement = complement if complement.ndim == 2 else complement[:, None]
    scale = compute_max_magnitude(jnp.abs(complement).max(1, initial=0), groups)
    squares = ((complement / groups.spread(scale)[:, None]) ** 2).sum(1)
    return _squeeze_groups(scale * compute_safe_sqrt(groups.sum(squares)), per)


@partial(jax.jit, static_argnames="per")
def _compute_dirichlet_energy(M: Eigenspace, h: jax.Array, per: Grouping) -> jax.Array:
    # A sum of squares over the edges cannot cancel, as ‖H‖² − ⟨H, G H⟩ does near M.
    h = M.validate_features(h)
    x = (h if h.ndim == 2 else h[:, None]) * compute_inverse_sqrt(M.degrees).astype(h.dtype)[
        :, None
    ]

    @jax.checkpoint
    def compute_squared_difference(edge: tuple[jax.Array, jax.Array]) -> jax.Array:
        sender, receiver = edge
        return ((x[sender] - x[receiver]) ** 2).sum()

    squares = jax.lax.map(
        compute_squared_difference, (M.senders, M.receivers), batch_size=EDGE_BATCH_SIZE
    )
    squares *= M.weights.astype(h.dtype)
    by_node = jax.ops.segment_sum(squares, M.receivers, len(h))
    return _squeeze_groups(_get_partition(M, per).sum(by_node) / 2, per)


@partial(jax.jit, static_argnames="per")
def _compute_normalized_smoothness(M: Eigenspace, h: jax.Array, per: Grouping) -> jax.Array:
    groups = _get_partition(M, per)
    h = M.validate_features(h)
    h = h / groups.spread(compute_max_magnitude(h, groups))
    complement = M.reject(h)
    projection_square, complement_square = (
        groups.sum((h - complement) ** 2),
        groups.sum(complement**2),
    )
    total = projection_square + complement_square
    return _squeeze_groups(
        jnp.where(
            total == 0, 1, compute_safe_sqrt(projection_square) * compute_inverse_sqrt(total)
        ),
        per,
    )


def compute_max_magnitude(h: jax.Array, groups: Partition) -> jax.Array:
    """Return the largest magnitude per group and column, or 1, to scale `h` before squaring."""
    max_magnitude = groups.max(jnp.abs(jax.lax.stop_gradient(h)))
    return jnp.where(max_magnitude > 0, max_magnitude, 1)


def _get_partition(M: Eigenspace, per: Grouping) -> Partition:
    partitions = {None: M.graphs.single_group, "graph": M.graphs, "component": M.components}
    if per not in partitions:
        raise ValueError(f"per is {per!r}; it must be None, 'graph' or 'component'.")
    return partitions[per]


def _squeeze_groups(by_group: jax.Array, per: Grouping) -> jax.Array:
    return by_group[0] if per is None else by_group
