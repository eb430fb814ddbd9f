"""Operators that are stored as a single sparse matrix."""

from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jraph import GraphsTuple

from migraph.graphs import Edges, graph_partition, weighted_edges
from migraph.graphs.validation import validate_edge_weights
from migraph.operators.algebra import Operator, OperatorProperties, Spectrum
from migraph.sparse import Partition, SparseMatrix
from migraph.sparse.layout import Layout
from migraph.sparse.pattern import Pattern
from migraph.sparse.schedule import Schedule
from migraph.sparse.sharded import HaloExchangeMatrix
from migraph.utils.arrays import (
    AnyArray,
    compute_inverse_sqrt,
    get_array_module,
    is_traced,
    move_to_device,
)
from migraph.utils.pytree import PyTree, define_static_field

EntryFunction = Callable[[Edges], Edges]


class SparseOperator(Operator):
    """A sparse matrix. `compute_entries` returns one entry per edge, and then the diagonal."""

    matrix: SparseMatrix
    graphs: Partition
    schedules: tuple[Schedule, Schedule] | None
    pattern: Pattern | None
    compute_entries: EntryFunction = define_static_field()
    edge_count: int = define_static_field()
    spectrum_bound: Spectrum = define_static_field()
    is_verified_symmetric: bool = define_static_field()

    @classmethod
    def create(
        cls,
        graph: GraphsTuple,
        compute_entries: EntryFunction,
        spectrum_bound: Spectrum,
        sweep: bool = True,
    ) -> Self:
        edges = weighted_edges(graph)
        senders, receivers, values, size = compute_entries(edges)
        pattern = Pattern.from_edge_indices(receivers, senders, size)
        if sweep and not is_traced(pattern):
            padding: Any = False if is_traced(values) else (senders == receivers) & (values == 0)
            pattern = pattern.add_schedules(padding, round_shapes=len(graph.n_node) > 1)
        diagonal_padding = (0, len(values) - len(edges.weights))
        weights = get_array_module(edges).pad(edges.weights, diagonal_padding)
        # Repeated edges may also add up to a symmetric matrix without being equal in pairs.
        symmetric = pattern.is_symmetric_with(weights) or edges.is_verified_symmetric()
        matrix = SparseMatrix(*pattern.fill_values(values, symmetric))
        schedules = pattern.fill_schedules(values)
        graphs = graph_partition(graph)
        return move_to_device(
            cls(
                matrix,
                graphs,
                schedules,
                pattern,
                compute_entries,
                len(edges.weights),
                spectrum_bound,
                symmetric,
            )
        )

    def apply(self, z: jax.Array) -> jax.Array:
        return self.matrix @ z

    @property
    def T(self) -> Self:
        return self.replace(
            matrix=self.matrix if self.is_verified_symmetric else self.matrix.T,
            schedules=self.schedules and self.schedules[::-1],
            pattern=self.pattern and self.pattern.T,
        )

    @property
    def properties(self) -> OperatorProperties:
        return OperatorProperties(
            self.matrix.shape[0], self.spectrum_bound, self.is_verified_symmetric, self.graphs
        )

    @property
    def schedule(self) -> Schedule | None:
        return self.schedules[0] if self.schedules else None

    def get_matrix(self) -> SparseMatrix | None:
        return self.matrix if isinstance(self.matrix, SparseMatrix) else None

    def get_sharded_matrix(self) -> HaloExchangeMatrix | None:
        return self.matrix if isinstance(self.matrix, HaloExchangeMatrix) else None

    def with_weights(self, weights: AnyArray, symmetric: bool = False) -> Self:
        if self.pattern is None:
            raise ValueError(
                "Cannot set the weights of a sharded operator. Call `with_weights` before `shard`."
            )
        edge_count = self.edge_count
        weights = validate_edge_weights(weights, edge_count)
        receivers, senders, reverse = self.pattern.get_entry_indices()
        xp = get_array_module(weights, senders)
        senders, receivers = senders[:edge_count], receivers[:edge_count]
        if symmetric:
            if reverse is None:
                raise ValueError(
                    "symmetric=True requires a reverse for each edge, verified outside jit. Build "
                    "the operator outside jit, from to_undirected(graph)."
                )
            # A self loop is its own reverse, though it may be paired with an added one.
            reverse = xp.where(senders == receivers, np.arange(edge_count), reverse[:edge_count])
            weights = (weights + xp.asarray(weights)[reverse]) / 2
        if self.schedules is not None:  # Its only self loops are padding, which a sweep skips.
            weights = xp.where(senders == receivers, 0, weights)
        values = self.compute_entries(Edges(senders, receivers, weights, self.size)).weights
        matrix = SparseMatrix(*self.pattern.fill_values(values, symmetric))
        schedules = self.pattern.fill_schedules(values)
        return move_to_device(
            self.replace(matrix=matrix, schedules=schedules, is_verified_symmetric=symmetric)
        )

    def shard(self, layout: Layout) -> Self:
        matrix, graphs = (
            HaloExchangeMatrix.from_matrix(self.matrix, layout, layout),
            self.graphs.shard(layout),
        )
        # A sweep would visit the devices one after another.
        return self.replace(matrix=matrix, graphs=graphs, schedules=None, pattern=None)


class Identity(SparseOperator):
    def with_weights(self, weights: AnyArray, symmetric: bool = False) -> Self:
        return self


def make_stackable(tree: PyTree) -> PyTree:
    """Clear the operator fields in `tree` that vary between batches, so that batches stack."""

    def is_operator(node: Any) -> bool:
        return isinstance(node, SparseOperator)

    cleared_fields = {"schedules": None, "pattern": None, "is_verified_symmetric": False}
    return jax.tree.map(
        lambda node: node.replace(**cleared_fields) if is_operator(node) else node,
        tree,
        is_leaf=is_operator,
    )


def normalized_adjacency(graph: GraphsTuple, self_loops: bool = True) -> Operator:
    """Return D^-½ A D^-½, with (G @ Z)[receiver] = Σ weight · Z[sender] and ‖G‖₂ ≤ 1.

    Each edge is scaled by its receiver's in-degree and its sender's out-degree. On an undirected
    graph this is the matrix of Kipf and Welling's GCN (2017).

    Args:
        graph: a GraphsTuple, which may be a batch.
        self_loops: first add a self loop of weight 1 to each node that has none.

    >>> from migraph import from_edges
    >>> normalized_adjacency(from_edges([0, 1], [1, 0])).to_dense().tolist()
    [[0.5, 0.5], [0.5, 0.5]]
    """
    return SparseOperator.create(
        graph, _normalize_with_self_loops if self_loops else _normalize_edges, Spectrum(0.0, 1.0)
    )


def half_laplacian(graph: GraphsTuple) -> Operator:
    """Return (I − D^-½ A D^-½) / 2. On an undirected graph its eigenvalues lie in [0, 1].

    Args:
        graph: a GraphsTuple, which may be a batch.

    >>> from migraph import from_edges
    >>> half_laplacian(from_edges([0, 1], [1, 0])).to_dense().tolist()
    [[0.5, -0.5], [-0.5, 0.5]]
    """
    return SparseOperator.create(graph, _compute_half_laplacian_entries, Spectrum(0.5, 0.5))


def identity(graph: GraphsTuple) -> Operator:
    """Return the identity on the graph's nodes, for sums such as `identity(graph) - G`.

    Args:
        graph: a GraphsTuple, which may be a batch.

    >>> import migraph as mg
    >>> identity(mg.from_edges([0], [1])).to_dense().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    no_indices = np.zeros(0, np.int32)
    edgeless_graph = graph._replace(
        senders=no_indices, receivers=no_indices, edges=None, n_edge=0 * graph.n_edge
    )
    return Identity.create(edgeless_graph, Edges.add_self_loops, Spectrum(1.0, 0.0))


def _normalize_edges(edges: Edges) -> Edges:
    xp = get_array_module(edges)
    receiver_scale = xp.asarray(compute_inverse_sqrt(edges.in_degrees()))[edges.receivers]
    sender_scale = xp.asarray(compute_inverse_sqrt(edges.out_degrees()))[edges.senders]
    return edges._replace(weights=receiver_scale * edges.weights * sender_scale)


def _normalize_with_self_loops(edges: Edges) -> Edges:
    return _normalize_edges(edges.add_self_loops())


def _compute_half_laplacian_entries(edges: Edges) -> Edges:
    entries = edges._replace(weights=-_normalize_edges(edges).weights / 2)
    return entries.add_diagonal(np.full(edges.num_nodes, 0.5))
