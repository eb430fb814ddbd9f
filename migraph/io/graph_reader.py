"""Read an attributed graph from tables, graph files, or another library's graph object."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse
from jraph import GraphsTuple

from migraph.datasets.dataset import DataError
from migraph.graphs import from_edges, from_networkx, from_pyg, from_scipy, weighted_edges
from migraph.graphs.accessors import get_edge_features
from migraph.graphs.convert import from_torch
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.graph_formats import GraphSource, read_graph_file
from migraph.io.ids import read_ids
from migraph.io.list_columns import flatten_list_columns
from migraph.io.node_table import NodeSource
from migraph.io.options import Options
from migraph.io.table import Table, format_names, from_frame
from migraph.io.tabular_graph import ATTRIBUTE_PREFIX, read_tabular_graph
from migraph.sparse import SparseMatrix

if TYPE_CHECKING:
    from torch_geometric.data import Data

# The `nodes` argument of `migraph.train`: node tables, or a dense or sparse feature matrix.
type NodeInput = NodeSource | np.ndarray | scipy.sparse.sparray | None


def is_table(source: object) -> bool:
    return isinstance(source, str | Path | pd.DataFrame | Table)


def read_attributed_graph(
    graph: GraphSource, nodes: NodeInput = None, options: Options = Options()
) -> AttributedGraph:
    """Read and validate the `graph` and `nodes` arguments of `migraph.train`."""
    graph = read_graph_file(graph)
    if is_table(graph):
        return read_tabular_graph(graph, nodes, options)
    is_networkx = hasattr(graph, "adjacency")
    type_name = type(graph).__name__
    for option in ("source",) if is_networkx else ("source", "weight"):
        if value := getattr(options, option):
            raise ValueError(
                f"{option} names an edge column, but `graph` has type {type_name}, which has no "
                f"columns. Remove {option}={value!r}, or pass the edges as a table."
            )
    if is_networkx:
        return _from_networkx(graph, nodes, options)
    if hasattr(graph, "edge_index"):
        graphs_tuple = from_pyg(graph, edge_features=True)
        return _add_split_column(_from_graphs_tuple(graphs_tuple, nodes, options), graph)
    if isinstance(graph, GraphsTuple):
        return _from_graphs_tuple(graph, nodes, options)
    if scipy.sparse.issparse(graph) or isinstance(graph, np.ndarray):
        return _from_graphs_tuple(from_scipy(graph), nodes, options)
    raise TypeError(
        "`graph` must be a path, a DataFrame, an adjacency matrix, a GraphsTuple, or a networkx or "
        f"PyTorch Geometric graph; got {type_name}."
    )


def _from_networkx(graph: nx.Graph, nodes: NodeInput, options: Options) -> AttributedGraph:
    weight_name = options.weight or "weight"
    if options.weight and not any(weight_name in data for _, _, data in graph.edges(data=True)):
        raise DataError(
            f"`weight` is {weight_name!r}, but no edge of the networkx graph has that attribute."
        )
    graphs_tuple = from_networkx(graph, weight=weight_name)
    node_attributes = _tabulate_attributes(
        graph.nodes(data=True), graph.graph.get("node_default", {})
    )
    edge_attributes = _read_edge_attributes(graph, weight_name)
    if nodes is None:
        attributed_graph = _from_graphs_tuple(graphs_tuple, node_attributes, options, list(graph))
        edge_table = Table("the edges", edge_attributes, optional_prefix=ATTRIBUTE_PREFIX)
        return replace(attributed_graph, edges=flatten_list_columns(edge_table))
    ids = pd.Series(list(graph)).array
    edges = pd.DataFrame(
        {"source": ids[graphs_tuple.senders], "target": ids[graphs_tuple.receivers]}
    )
    if (graphs_tuple.edges != 1).any():
        edges = edges.assign(weight=graphs_tuple.edges)
    edges = edges.join(edge_attributes.add_prefix(ATTRIBUTE_PREFIX))
    attributed_graph = read_tabular_graph(edges, nodes, replace(options, weight=None))
    if not node_attributes.shape[1]:
        return attributed_graph
    message = f"node attributes not used: {format_names(list(node_attributes))}"
    return replace(attributed_graph, log_messages=(*attributed_graph.log_messages, message))


def _tabulate_attributes(items: Iterable[tuple], defaults: dict) -> pd.DataFrame:
    """Return one row per networkx node or edge, without dict values such as drawing styles."""
    rows = (defaults | attributes for *_, attributes in items)
    return pd.DataFrame(
        {name: value for name, value in row.items() if not isinstance(value, dict)} for row in rows
    )


def _read_edge_attributes(graph: nx.Graph, weight_name: str) -> pd.DataFrame:
    """Return the attributes other than the weight and the id, in `from_networkx`'s edge order."""
    edges = list(graph.edges(data=True))
    if not graph.is_directed():  # the reversed edges come last
        edges += [(source, target, data) for source, target, data in edges if source != target]
    frame = _tabulate_attributes(edges, graph.graph.get("edge_default", {}))
    return frame[[name for name in frame if str(name).lower() not in (weight_name.lower(), "id")]]


def _from_graphs_tuple(
    graph: GraphsTuple,
    nodes: NodeInput,
    options: Options,
    default_ids: list[Hashable] | None = None,
) -> AttributedGraph:
    if isinstance(nodes, str | Path):
        raise DataError(
            f"`nodes` is the path {str(nodes)!r}, which requires `graph` to be an edge list. Pass "
            "`nodes` as a DataFrame or a matrix with one row per node."
        )
    senders, receivers, weights, node_count = weighted_edges(graph)
    features = get_edge_features(graph)
    edge_matrix = np.zeros((len(senders), 0)) if features is None else np.asarray(features)
    frame = nodes if isinstance(nodes, pd.DataFrame) else pd.DataFrame()
    node_matrix = graph.nodes if nodes is None or frame is nodes else nodes
    if len(frame.columns) and len(frame) != node_count:
        raise DataError(
            f"`nodes` has {len(frame)} rows, but `graph` has {node_count} nodes. Expected one row "
            "per node."
        )
    graph = from_edges(senders, receivers, node_count, from_torch(node_matrix), weights)
    if not isinstance(graph.nodes, SparseMatrix) and np.ndim(graph.nodes) != 2:
        raise DataError(
            f"The node features have shape {np.shape(graph.nodes)}. Pass `nodes` as a DataFrame or "
            f"as a matrix of shape ({node_count}, feature_count)."
        )

    table = from_frame("the node table", frame, "node")
    index_column = table.frame.columns[0] if table.frame.shape[1] > frame.shape[1] else None
    table = flatten_list_columns(table)
    id_column = index_column or table.find_column("id")
    if options.id and options.id != "id":
        id_column = table.require_column(options.id)
    if id_column is None:
        id_column = "id"
        ids = range(node_count) if default_ids is None else default_ids
        frame = table.frame.reindex(range(node_count))
        frame.insert(0, id_column, pd.Series(ids))
        table = replace(table, frame=frame)
    read_ids(table, id_column)  # only for validation
    is_weighted = bool((weights != 1).any())
    return AttributedGraph(
        graph=graph,
        nodes=table,
        edges=Table("the edges", pd.DataFrame(index=range(len(senders)))),
        edge_matrix=edge_matrix,
        id_column=id_column,
        is_weighted=is_weighted,
        log_messages=(
            f"{len(senders):,} directed edges",
            "weighted" if is_weighted else "no weights",
        ),
    )


def _add_split_column(graph: AttributedGraph, data: "Data") -> AttributedGraph:
    """Add a "split" column from the masks or indices in `data`. A 2-D mask gives its column 0."""
    subsets = [subset for subset in ("train", "val", "test") if f"{subset}_mask" in data]
    if not subsets or graph.nodes.find_column("split"):
        return graph
    node_count = data.num_nodes
    split = np.full(node_count, "", object)
    for subset in subsets:
        mask = np.asarray(from_torch(data[f"{subset}_mask"]))
        if len(mask) == node_count and np.isin(mask, (0, 1)).all():
            mask = mask.reshape(node_count, -1)[:, 0] != 0
        elif mask.ndim > 1 or mask.dtype.kind not in "iu" or (mask // node_count).any():
            raise DataError(
                f"{subset}_mask is neither a boolean mask of length {node_count} nor a vector of "
                f"node indices in [0, {node_count}); got {mask.dtype} with shape {mask.shape}."
            )
        assigned_subsets = split[mask]
        if overlaps := set(assigned_subsets) - {""}:
            raise DataError(
                f"{subset}_mask shares nodes with {min(overlaps)}_mask. The masks must be disjoint."
            )
        split[mask] = subset
    if "train" not in subsets:
        split[split == ""] = "train"
    return replace(graph, nodes=replace(graph.nodes, frame=graph.nodes.frame.assign(split=split)))
