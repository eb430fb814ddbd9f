"""Convert graphs from and to other libraries. Of those, only SciPy is imported at run time."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import scipy.sparse
from jraph import GraphsTuple
from numpy.typing import ArrayLike

from migraph.graphs.accessors import weighted_edges
from migraph.graphs.build import from_edges
from migraph.graphs.validation import check_graph
from migraph.utils.pytree import PyTree

if TYPE_CHECKING:
    import networkx
    import torch_geometric.data


def from_scipy(adjacency: ArrayLike | scipy.sparse.sparray, nodes: PyTree = None) -> GraphsTuple:
    """Build a graph whose edge from i to j has weight `adjacency[i, j]`. Zeros are not edges.

    Args:
        adjacency: a square matrix, sparse or dense.
        nodes: the features, one row per node.

    >>> from_scipy([[0, 2], [0, 0]]).edges.tolist()
    [2.0]
    """
    matrix = scipy.sparse.coo_array(adjacency, copy=True)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"adjacency must be a square matrix; got shape {matrix.shape}.")
    matrix.eliminate_zeros()
    return from_edges(matrix.row, matrix.col, matrix.shape[0], nodes, matrix.data)


def to_scipy(graph: GraphsTuple) -> scipy.sparse.csr_array:
    """Return the adjacency matrix, indexed [sender, receiver]. Duplicate edges are summed.

    Args:
        graph: a GraphsTuple.

    >>> to_scipy(from_edges([0, 0], [1, 1])).toarray().tolist()
    [[0.0, 2.0], [0.0, 0.0]]
    """
    return weighted_edges(graph).to_scipy()


def from_networkx(
    graph: "networkx.Graph", features: str | None = None, weight: str | None = "weight"
) -> GraphsTuple:
    """Convert a networkx graph to a GraphsTuple in which node i is `list(graph)[i]`.

    An undirected edge becomes one edge in each direction.

    Args:
        graph: any networkx graph, multigraphs included.
        features: the node attribute that contains each node's scalar or vector.
        weight: the edge attribute that contains the weight, case-insensitive. Where it is missing,
            the weight is the graph's default or 1. None ignores it.

    >>> import networkx
    >>> from_networkx(networkx.path_graph(3)).n_edge.tolist()
    [4]
    """
    node_indices = {node: index for index, node in enumerate(graph)}
    defaults = graph.graph.get("edge_default", {})
    edge_view = graph.edges(data=True)
    names = sorted({*defaults, *(name for *_, data in edge_view for name in data)}, key=str)
    if weight is not None and weight not in names:
        weight = next((name for name in names if str(name).lower() == str(weight).lower()), weight)
    default_weight = defaults.get(weight, 1)
    edges = [
        (node_indices[u], node_indices[v], data.get(weight, default_weight))
        for u, v, data in edge_view
    ]
    if not graph.is_directed():
        edges += [(v, u, w) for u, v, w in edges if u != v]
    nodes = None
    if features is not None:
        rows = dict(graph.nodes(data=features))
        if invalid_nodes := [node for node, row in rows.items() if row is None]:
            raise ValueError(f"Node {invalid_nodes[0]!r} has no attribute {features!r}.")
        nodes = np.stack([np.ravel(from_torch(row)) for row in rows.values()]).astype(float)
    senders, receivers, weights = zip(*edges, strict=True) if edges else ((), (), ())
    return from_edges(senders, receivers, len(node_indices), nodes, weights)


def from_pyg(data: "torch_geometric.data.Data", edge_features: bool = False) -> GraphsTuple:
    """Convert a PyTorch Geometric `Data` or `Batch` to a GraphsTuple.

    Args:
        data: the graph. Weights are read from `edge_weight`, `weight` or a 1-D `edge_attr`.
        edge_features: put any other `edge_attr`, and a one-hot `edge_type`, in `edges["features"]`.

    >>> graph = from_pyg(torch_geometric.datasets.KarateClub()[0])  # doctest: +SKIP
    """
    if data.edge_index is None:
        raise ValueError("data.edge_index is None. Call from_pyg before applying ToSparseTensor.")
    edge_index = np.asarray(from_torch(data.edge_index))
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ValueError(f"edge_index must have shape (2, edges); got {edge_index.shape}.")
    senders, receivers = edge_index
    attributes = {name.lower(): from_torch(data[name]) for name in data.keys()}  # noqa: SIM118
    weights = _find_pyg_weights(attributes, len(senders))
    graph = from_edges(senders, receivers, data.num_nodes, attributes.get("x"), weights)
    blocks = [attributes["edge_attr"]] if np.ndim(attributes.get("edge_attr", 0)) == 2 else []
    if "edge_type" in attributes:
        edge_types = attributes["edge_type"]
        blocks.append(np.eye(edge_types.max() + 1, dtype=np.float32)[edge_types])
    if edge_features and blocks:
        graph = graph._replace(edges={"weight": graph.edges, "features": np.hstack(blocks)})
    if (batch := attributes.get("batch")) is None:
        return graph
    if batch.shape != (data.num_nodes,) or (np.diff(batch) < 0).any():
        raise ValueError("data.batch must contain one graph index per node, in ascending order.")
    graph_count = getattr(data, "num_graphs", batch.max() + 1)
    order = np.argsort(batch[graph.senders], kind="stable")  # transforms append edges at the end
    graph = graph._replace(
        senders=graph.senders[order],
        receivers=graph.receivers[order],
        edges=jax.tree.map(lambda x: x[order], graph.edges),
        n_node=np.bincount(batch, minlength=graph_count).astype(np.int32),
        n_edge=np.bincount(batch[graph.senders], minlength=graph_count).astype(np.int32),
    )
    check_graph(graph)
    return graph


def _find_pyg_weights(attributes: dict[str, Any], edge_count: int) -> np.ndarray | None:
    if "edge_weight" in attributes:
        weights = attributes["edge_weight"]
    elif np.shape(attributes.get("weight", 0)) in ((edge_count,), (edge_count, 1)):
        weights = attributes["weight"]
    elif np.shape(attributes.get("edge_attr", 0)) == (edge_count,):
        weights = attributes["edge_attr"]
    else:
        weights = None
    return None if weights is None else np.ravel(weights)


def from_torch(tensor: Any) -> Any:
    """Convert a PyTorch tensor to a NumPy or SciPy array. Return any other value unchanged."""
    if not hasattr(tensor, "is_sparse_csr"):
        return tensor
    if tensor.is_sparse or tensor.is_sparse_csr:
        coo = tensor.to_sparse_coo().coalesce()
        entries = from_torch(coo.values()), tuple(from_torch(coo.indices()))
        return scipy.sparse.coo_array(entries, shape=tuple(tensor.shape))
    is_low_precision = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_low_precision else tensor).numpy(force=True)
