"""Split a batch of graphs into padded mini-batches of one shape, to avoid recompilation."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jraph
import numpy as np
from jraph import GraphsTuple

from migraph.graphs.validation import list_node_arrays
from migraph.sparse import SparseMatrix


class Capacity(NamedTuple):
    """The shape of a padded batch. At least one node and one graph are reserved for padding.

    Attributes:
        nodes, edges, graphs: the count of each, including padding.
    """

    nodes: int
    edges: int
    graphs: int

    @classmethod
    def for_batches(cls, graphs: GraphsTuple, batch_size: int) -> "Capacity":
        """Return a capacity that fits `batch_size` graphs of mean size, and the largest graph."""
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1; got {batch_size}.")
        batch_size = min(batch_size, len(graphs.n_node))
        node_count, edge_count = (
            int(max(np.ceil(counts.mean() * batch_size), counts.max()))
            for counts in (graphs.n_node, graphs.n_edge)
        )
        return cls(node_count + 1, edge_count, 2 * batch_size + 1)


def take_graphs(graphs: GraphsTuple, indices: np.ndarray) -> GraphsTuple:
    """Return a batch of the graphs at `indices`, in that order. Node features must be dense.

    Args:
        graphs: a batch.
        indices: the indices of graphs in that batch.

    >>> import migraph as mg
    >>> graphs = jraph.batch_np([mg.from_edges([0], [size]) for size in (1, 2, 3)])
    >>> take_graphs(graphs, np.array([2, 0])).n_node.tolist()
    [4, 2]
    """
    if any(isinstance(array, SparseMatrix) for array in list_node_arrays(graphs.nodes)):
        raise ValueError(
            "graphs.nodes is sparse, but batches need dense node features. Convert it with "
            "nodes.to_scipy().toarray()."
        )
    n_node, n_edge = np.asarray(graphs.n_node), np.asarray(graphs.n_edge)
    node_indices, node_shifts = _gather_segments(n_node, indices)
    edge_indices, _ = _gather_segments(n_edge, indices)
    endpoint_shifts = np.repeat(node_shifts, n_edge[indices]).astype(np.int32)
    return GraphsTuple(
        nodes=jax.tree.map(lambda x: np.asarray(x)[node_indices], graphs.nodes),
        edges=jax.tree.map(lambda x: np.asarray(x)[edge_indices], graphs.edges),
        senders=np.asarray(graphs.senders)[edge_indices] - endpoint_shifts,
        receivers=np.asarray(graphs.receivers)[edge_indices] - endpoint_shifts,
        globals=jax.tree.map(lambda x: np.asarray(x)[indices], graphs.globals),
        n_node=n_node[indices],
        n_edge=n_edge[indices],
    )


def padded_batches(
    graphs: GraphsTuple, indices: np.ndarray, capacity: Capacity
) -> Iterator[tuple[GraphsTuple, np.ndarray]]:
    """Yield padded batches of the graphs at `indices`, in order, each with its graph indices.

    Each batch contains as many graphs as fit in `capacity`.

    Args:
        graphs, indices: as for `take_graphs`.
        capacity: the shape that every batch is padded to.

    >>> import migraph as mg
    >>> graphs = jraph.batch_np([mg.from_edges([0], [size]) for size in (1, 2, 3)])
    >>> [ids.tolist() for _, ids in padded_batches(graphs, np.arange(3), Capacity(6, 4, 4))]
    [[0, 1], [2]]
    """
    sizes = np.stack([graphs.n_node[indices], graphs.n_edge[indices], np.ones_like(indices)])
    cumulative_sizes = np.pad(sizes.cumsum(1), ((0, 0), (1, 0)))
    max_sizes = capacity.nodes - 1, capacity.edges, capacity.graphs - 1
    start = 0
    while start < len(indices):
        stop = min(
            int(np.searchsorted(offsets, offsets[start] + max_size, "right")) - 1
            for offsets, max_size in zip(cumulative_sizes, max_sizes, strict=True)
        )
        if stop == start:
            raise ValueError(f"Graph {indices[start]} exceeds the batch capacity {capacity}.")
        batch_indices = indices[start:stop]
        yield jraph.pad_with_graphs(take_graphs(graphs, batch_indices), *capacity), batch_indices
        start = stop


def _gather_segments(lengths: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the element indices of the segments at `indices`, and each old minus new offset."""
    selected_lengths = lengths[indices]
    shifts = lengths.cumsum()[indices] - selected_lengths.cumsum()
    return np.arange(selected_lengths.sum()) + np.repeat(shifts, selected_lengths), shifts
