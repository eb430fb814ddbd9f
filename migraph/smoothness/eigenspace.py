"""M, the eigenspace of the normalized adjacency for eigenvalue 1, without an eigensolver.

M has one basis vector for each connected component: √degree on its nodes, scaled to length 1.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jraph import GraphsTuple
from scipy.sparse.csgraph import connected_components

from migraph.graphs import Edges, graph_partition, weighted_edges
from migraph.sparse import Partition
from migraph.sparse.layout import Layout
from migraph.sparse.mesh import replicate
from migraph.utils.arrays import (
    AnyArray,
    compute_inverse_sqrt,
    get_array_module,
    get_default_float_dtype,
    is_traced,
    sum_segments,
)
from migraph.utils.pytree import PyTreeDataclass, define_static_field


class Eigenspace(PyTreeDataclass):
    """The eigenspace M of a graph or batch. It is accepted wherever `graph` is.

    Attributes:
        basis: the sum of the basis vectors, which do not overlap.
        components: the connected components, in the order of their first nodes.
        graphs: the graphs of the batch.
        senders, receivers, weights, degrees: the edges with self loops, and their sums.
        fixed_shape: whether `components` is padded with empty components, to one per node.
    """

    basis: jax.Array
    components: Partition
    graphs: Partition
    senders: jax.Array
    receivers: jax.Array
    weights: jax.Array
    degrees: jax.Array
    fixed_shape: bool = define_static_field()

    def coefficients(self, h: AnyArray) -> jax.Array:
        """Return ⟨eᵢ, h⟩, with one row per component."""
        h = self.validate_features(h)
        return self.components.sum(self._reshape_basis_like(h) * h)

    def expand(self, coefficients: jax.Array) -> jax.Array:
        """Return Σᵢ eᵢ cᵢᵀ, with one row per node."""
        return self._reshape_basis_like(coefficients) * self.components.spread(coefficients)

    def project(self, h: AnyArray) -> jax.Array:
        """Return H_M, the orthogonal projection of `h` onto M."""
        return self.validate_features(h) - self.reject(h)

    def reject(self, h: AnyArray) -> jax.Array:
        """Return H_M⊥, the projection of `h` onto the orthogonal complement of M."""
        h = self.validate_features(h)
        # Near M, the rounding error of the first pass is as large as the result. It lies in M.
        for _ in range(2):
            h = h - self.expand(self.coefficients(h))
        return h

    def validate_features(self, h: AnyArray) -> jax.Array:
        """Return `h` as a float array, after checking that it has one row per node."""
        h = jnp.asarray(h)
        if h.ndim not in (1, 2) or len(h) != len(self.basis):
            raise ValueError(
                f"The features have shape {h.shape}, but the graph needs ({len(self.basis)},) or "
                f"({len(self.basis)}, width)."
            )
        is_precise_float = jnp.issubdtype(h.dtype, jnp.floating) and h.dtype.itemsize >= 4
        return h if is_precise_float else h.astype(float)

    def shard(self, layout: Layout) -> "Eigenspace":
        endpoints = (layout.row_indices[np.asarray(x)] for x in (self.senders, self.receivers))
        edges = replicate(layout.mesh, (*endpoints, self.weights))
        groups = self.components.shard(layout), self.graphs.shard(layout)
        basis, degrees = layout.split(self.basis), layout.split(self.degrees)
        return Eigenspace(basis, *groups, *edges, degrees, self.fixed_shape)  # type: ignore[call-arg]

    def _reshape_basis_like(self, x: jax.Array) -> jax.Array:
        return self.basis.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1))


def eigenspace(graph: GraphsTuple | Eigenspace, *, fixed_shape: bool = False) -> Eigenspace:
    """Return M, the eigenspace of `normalized_adjacency(graph)` for the eigenvalue 1.

    Build it once, outside `jit`, for speed. A directed graph is an error, or makes every result NaN
    if it is traced.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`.
        fixed_shape: pad to one component per node, as is done for a traced graph.

    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> eigenspace(pair).project(np.array([1.0, 3.0])).round(3).tolist()
    [2.0, 2.0]
    """
    if isinstance(graph, Eigenspace):
        return graph
    edges = weighted_edges(graph)
    traced = is_traced(edges)
    if traced:
        labels = _label_components(edges)
        edges = edges._replace(weights=edges.weights * jnp.where(_is_symmetric(edges), 1, jnp.nan))
    elif edges.is_verified_symmetric():
        labels = connected_components(edges.to_scipy(), directed=False)[1]
    else:
        raise ValueError(
            "Smoothness requires an undirected graph, but an edge of `graph` has no reverse of the "
            "same weight. Use migraph.to_undirected(graph)."
        )
    fixed_shape |= traced
    component_count = edges.num_nodes if fixed_shape else int(labels.max(initial=0)) + 1

    edges = edges.add_self_loops()
    degrees = edges.in_degrees()
    volumes = sum_segments(degrees, labels, component_count)[labels]
    basis = degrees * compute_inverse_sqrt(degrees) * compute_inverse_sqrt(volumes)
    basis, weights, degrees = (
        jax.device_put(get_array_module(x).asarray(x, get_default_float_dtype()))
        for x in (basis, edges.weights, degrees)
    )
    return Eigenspace(
        basis,
        Partition.from_labels(labels, component_count),
        graph_partition(graph),
        jax.device_put(edges.senders),
        jax.device_put(edges.receivers),
        weights,
        degrees,
        fixed_shape,
    )


def control_term(graph: GraphsTuple | Eigenspace, alpha: AnyArray) -> jax.Array:
    """Return the smoothness control term Σᵢ eᵢ αᵢᵀ.

    Adding it to a preactivation changes only its projection onto M.

    It follows Wang, Baker, Hauck and Wang (2023), on activation functions and over-smoothing.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`.
        alpha: the coefficients, with one row per component, or one row for all components.

    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> control_term(pair, np.array([2**0.5])).round(3).tolist()
    [1.0, 1.0]
    """
    M = eigenspace(graph)
    alpha = jnp.asarray(alpha, float)
    component_count = M.components.num_groups
    if alpha.ndim not in (1, 2) or len(alpha) not in (1, component_count):
        raise ValueError(
            f"alpha has shape {alpha.shape}, but needs one row, or one for each of the "
            f"{component_count} components."
        )
    return M.expand(jnp.broadcast_to(alpha, (component_count, *alpha.shape[1:])))


def _is_symmetric(edges: Edges) -> jax.Array:
    """Return whether A and Aᵀ agree on a random vector, up to rounding error."""
    probe = jnp.asarray(np.random.default_rng(0).standard_normal(edges.num_nodes))
    forward = edges._replace(weights=edges.weights * probe[edges.senders]).in_degrees()
    backward = edges._replace(weights=edges.weights * probe[edges.receivers]).out_degrees()
    return jnp.all(jnp.abs(forward - backward) <= 1e-5 * edges.in_degrees())


def _label_components(edges: Edges) -> jax.Array:
    """Label components by hooking and pointer jumping, in about log(nodes) passes."""
    senders = edges.senders
    receivers = jnp.where(edges.weights > 0, edges.receivers, senders)

    def merge_components(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        parent, _ = state
        grandparent = parent[parent]
        candidate_parent = grandparent[receivers]
        next_parent = (
            grandparent.at[parent[senders]].min(candidate_parent).at[senders].min(candidate_parent)
        )
        return next_parent, jnp.any(next_parent != parent)

    nodes = jnp.arange(edges.num_nodes, dtype=jnp.int32)
    root, _ = lax.while_loop(lambda state: state[1], merge_components, (nodes, jnp.array(True)))
    return (jnp.cumsum(root == nodes) - 1)[root]
