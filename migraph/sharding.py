"""Shard one graph across several devices. Solvers and models accept the sharded values."""

import jax
import numpy as np
from jax.sharding import Mesh
from jraph import GraphsTuple

from migraph.graphs import weighted_edges
from migraph.sparse import SparseMatrix
from migraph.sparse.layout import Layout
from migraph.sparse.mesh import device_mesh, on_host, replicate
from migraph.sparse.sharded import HaloExchangeMatrix, RowShardedMatrix
from migraph.utils.arrays import is_traced
from migraph.utils.pytree import PyTree

__all__ = ["Layout", "device_mesh", "exchanged_rows", "on_host", "partition", "replicate", "shard"]

NODE_COST = 2  # In edges. Even an isolated node has a row to store and multiply.


def partition(graph: GraphsTuple, devices: Mesh | int) -> Layout:
    """Partition the nodes with METIS, which balances the edge counts and minimizes the edge cut.

    Args:
        graph: a GraphsTuple.
        devices: a device count, or a `jax.sharding.Mesh`.

    >>> import migraph as mg
    >>> graph = mg.from_edges([0, 1], [1, 0])
    >>> layout = partition(graph, 1)
    >>> layout.join(layout.split(np.array([4, 5]))).tolist()
    [4, 5]
    """
    try:
        import pymetis
    except ModuleNotFoundError as error:
        raise ValueError(
            'Partitioning requires pymetis. Install it with: pip install -e ".[sharding]"'
        ) from error

    mesh = device_mesh(devices)
    edges = weighted_edges(graph._replace(edges=None))
    if is_traced(edges):
        raise ValueError("Cannot partition a graph with traced edges. Call partition outside jit.")
    if edges.num_nodes <= mesh.size:
        return Layout.from_device_indices(mesh, np.arange(edges.num_nodes))
    # METIS requires a symmetric adjacency matrix without self-loops.
    adjacency = edges._replace(weights=1.0 * (edges.senders != edges.receivers)).to_scipy()
    adjacency = adjacency + adjacency.T
    result = pymetis.part_graph(
        mesh.size,
        pymetis.CSRAdjacency(adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64)),
        vweights=np.diff(adjacency.indptr).astype(np.int64) + NODE_COST,
        options=pymetis.Options(seed=0),  # Every process must compute the same partition.
    )
    return Layout.from_device_indices(mesh, np.asarray(result.vertex_part, int))


def shard[Shardable](value: Shardable, layout: Layout) -> Shardable:
    """Shard `value`, for use with arrays from `layout.split`.

    A sharded graph contains only node features, so also pass the sharded structure to a model.

    Args:
        value: an operator, an eigenspace, a model's `Structure`, or a graph.
        layout: the result of `partition`.

    >>> import migraph as mg
    >>> graph = mg.from_edges([0, 1], [1, 0])
    >>> layout = partition(graph, 1)
    >>> G = shard(mg.operators.normalized_adjacency(graph), layout)
    >>> layout.join(G @ layout.split(np.array([1.0, 3.0]))).tolist()
    [2.0, 2.0]
    """
    if isinstance(value, SparseMatrix):
        return HaloExchangeMatrix.from_matrix(value, layout, layout)  # type: ignore[return-value]
    if not isinstance(value, GraphsTuple):
        return value.shard(layout)  # type: ignore[attr-defined]
    nodes = (
        RowShardedMatrix.from_matrix(value.nodes, layout)
        if isinstance(value.nodes, SparseMatrix)
        else layout.split(value.nodes)
    )
    return GraphsTuple(**dict.fromkeys(GraphsTuple._fields) | {"nodes": nodes})


def exchanged_rows(G: PyTree) -> int:
    """Return the number of rows that each device sends, for one product per sparse matrix of `G`.

    Args:
        G: a sharded operator.

    >>> import migraph as mg
    >>> graph = mg.from_edges([0, 1], [1, 0])
    >>> layout = partition(graph, 1)
    >>> exchanged_rows(shard(mg.operators.normalized_adjacency(graph), layout))
    0
    """
    leaves = jax.tree.leaves(G, is_leaf=lambda leaf: isinstance(leaf, HaloExchangeMatrix))
    return sum(leaf.sent_row_count for leaf in leaves if isinstance(leaf, HaloExchangeMatrix))
