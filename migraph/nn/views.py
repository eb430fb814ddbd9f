"""Views, which specify graph transforms, and `Structure`, which caches their results."""

from collections.abc import Iterable
from dataclasses import dataclass

from jraph import GraphsTuple

from migraph import operators, sharding, smoothness
from migraph.graphs import graph_partition, weighted_edges
from migraph.sparse import Partition, SparseMatrix
from migraph.sparse.layout import Layout
from migraph.utils.arrays import AnyArray, get_default_float_dtype, sum_segments
from migraph.utils.pytree import PyTree, PyTreeDataclass, define_static_field
from migraph.utils.serialization import register_stored_class


@dataclass(frozen=True)
class View:
    """A hashable specification of a graph transform. Equal views are built only once."""

    def build(self, graph: GraphsTuple) -> PyTree:
        """Return a pytree computed from `graph`. Sharding requires a `shard` method on it."""
        raise NotImplementedError


@register_stored_class("Adjacency")
@dataclass(frozen=True)
class Adjacency(View):
    """The normalized adjacency matrix, or `operators.diffusion` if `order` is greater than 1.

    Attributes:
        self_loops: whether to add a self loop of weight 1 to each node that has none.
        order: the number of hops per matrix product.

    >>> import migraph as mg
    >>> Adjacency().build(mg.from_edges([0], [1])).shape
    (2, 2)
    """

    self_loops: bool = True
    order: int = 1

    def build(self, graph: GraphsTuple) -> operators.Operator:
        return operators.diffusion(graph, self.order, self.self_loops)


@register_stored_class("HalfLaplacian")
@dataclass(frozen=True)
class HalfLaplacian(View):
    """The operator `operators.half_laplacian`, which a `Monotone` weight requires."""

    def build(self, graph: GraphsTuple) -> operators.Operator:
        return operators.half_laplacian(graph)


@register_stored_class("Sums")
@dataclass(frozen=True)
class Sums(View):
    """The unnormalized adjacency matrix, for sum aggregation over neighbours."""

    def build(self, graph: GraphsTuple) -> SparseMatrix:
        senders, receivers, weights, node_count = weighted_edges(graph)
        return SparseMatrix.from_entries(weights, receivers, senders, (node_count, node_count))


class InDegrees(PyTreeDataclass):
    """The weighted in-degree of each node, and the edge receivers, which sharding discards."""

    values: AnyArray
    receivers: AnyArray | None

    def replace_edge_weights(self, weights: AnyArray) -> "InDegrees":
        assert self.receivers is not None
        return self.replace(values=sum_segments(weights, self.receivers, len(self.values)))

    def shard(self, layout: Layout) -> "InDegrees":
        return InDegrees(layout.split(self.values), None)


@dataclass(frozen=True)
class Degrees(View):
    def build(self, graph: GraphsTuple) -> InDegrees:
        edges = weighted_edges(graph)
        return InDegrees(edges.in_degrees().astype(get_default_float_dtype()), edges.receivers)


@dataclass(frozen=True)
class SmoothEigenspace(View):
    """The eigenspace M of smooth node features, from `smoothness.eigenspace`."""

    def build(self, graph: GraphsTuple) -> smoothness.Eigenspace:
        # Without a fixed shape, each new component count in a batch would trigger a recompilation.
        return smoothness.eigenspace(graph, fixed_shape=len(graph.n_node) > 1)


@register_stored_class("Reversed")
@dataclass(frozen=True)
class Reversed(View):
    """The transpose of `view`, which reverses the edge direction and shares the same arrays.

    Attributes:
        view: a view that builds a matrix or an operator.
    """

    view: View


class Structure(PyTreeDataclass):
    """The cached graph operators of a model. `structure[view]` returns the result of `view`.

    Attributes:
        graphs: the nodes of the batch, segmented by graph.
        view_values: the result of each view.
        views: the distinct views, in the same order.
    """

    graphs: Partition
    view_values: tuple[PyTree, ...]
    views: tuple[View, ...] = define_static_field()

    @classmethod
    def from_graph(cls, graph: GraphsTuple, views: Iterable[View]) -> "Structure":
        base_views = (view.view if isinstance(view, Reversed) else view for view in views)
        distinct_views = tuple(dict.fromkeys(base_views))
        values = tuple(view.build(graph) for view in distinct_views)
        partitions = (G.properties.graphs for G in values if isinstance(G, operators.Operator))
        return cls(next(partitions, None) or graph_partition(graph), values, distinct_views)

    def __getitem__(self, view: View) -> PyTree:
        if isinstance(view, Reversed):
            return self[view.view].T
        if view not in self.views:
            raise ValueError(
                f"structure does not contain the view {view}. "
                "Build it by calling prepare(graph) on the same model."
            )
        return self.view_values[self.views.index(view)]

    def replace_edge_weights(self, weights: AnyArray) -> "Structure":
        """Return a copy whose operators and degrees are recomputed from the edge `weights`."""

        def reweight_value(value: PyTree) -> PyTree:
            if isinstance(value, operators.Operator):
                return value.with_weights(weights, value.symmetric)
            return value.replace_edge_weights(weights) if isinstance(value, InDegrees) else value

        return Structure(self.graphs, tuple(map(reweight_value, self.view_values)), self.views)

    def shard(self, layout: Layout) -> "Structure":
        for view, value in zip(self.views, self.view_values, strict=True):
            if not (hasattr(value, "shard") or isinstance(value, SparseMatrix)):
                raise ValueError(
                    f"This model cannot run on several devices, because its view {view} does not "
                    "support sharding. Use one device."
                )
        values = tuple(sharding.shard(value, layout) for value in self.view_values)
        return Structure(self.graphs.shard(layout), values, self.views)
