"""Read a collection of graphs: from SMILES, from tables with a graph id, or from graph objects."""

import math
from collections.abc import Hashable, Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import jraph
import networkx as nx
import numpy as np
import pandas as pd
from jraph import GraphsTuple

from migraph.datasets.dataset import DataError
from migraph.graphs import check_graph, from_edges, from_pyg
from migraph.graphs.convert import from_torch
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.edge_list import read_edges
from migraph.io.graph_formats import GraphSource
from migraph.io.graph_reader import is_table, read_attributed_graph
from migraph.io.ids import check_not_rounded, read_ids
from migraph.io.label_arrays import LabelInput, get_frame_index
from migraph.io.molecule_files import read_molecule_table
from migraph.io.node_table import read_rows, select_id_column
from migraph.io.options import Options
from migraph.io.table import FeatureColumns, Table, TableSource, is_index_name

if TYPE_CHECKING:
    from torch_geometric.data import Data

GRAPH_ID_COLUMNS = "graph_id", "graph", "graph id", "molecule_id", "mol_id"
MAX_REPORTED_ROWS = 20


@dataclass(frozen=True)
class GraphCollection:
    """A batch of graphs, and a table with one row per input graph.

    Attributes:
        id_column: the name of the graph id column in `table`.
        row_indices: the row of `table` for each graph in the batch. Other rows have invalid SMILES.
        union_graph: the attributed disjoint union of the graphs, or None for molecules.
        local_node_ids: the id of each node within its graph, if the input has node ids.
        has_graph_ids: whether the input has graph ids. Graphs from a list have only an index.
        index: the index of the input DataFrame that has one row per graph.
    """

    graph: GraphsTuple
    table: Table
    id_column: str
    row_indices: np.ndarray
    union_graph: AttributedGraph | None = None
    local_node_ids: Sequence[Hashable] | None = None
    has_graph_ids: bool = False
    index: pd.Index | None = None

    def get_feature_columns(self) -> tuple[FeatureColumns, FeatureColumns]:
        """Return the feature columns of the nodes and of the edges."""
        union = self.union_graph
        assert union is not None
        node_names = [name for name in union.nodes.frame if name != union.id_column]
        node_columns = FeatureColumns(union.nodes, node_names, union.graph.nodes)
        edge_columns = FeatureColumns(union.edges, list(union.edges.frame), union.edge_matrix)
        return node_columns, edge_columns

    def get_node_ids(self, graph_index: int) -> pd.Series:
        """Return the node ids of graph `graph_index`, or 0-based indices if it has none."""
        node_count = self.graph.n_node[graph_index]
        if self.local_node_ids is None:
            return pd.Series(range(node_count), name="node")
        offset = self.graph.n_node[:graph_index].sum()
        return pd.Series(self.local_node_ids[offset : offset + node_count], name="node")

    def get_smiles(self, options: Options) -> pd.Series:
        """Return the SMILES of each graph in the batch."""
        assert options.smiles is not None
        return self.table.get_text(self.table.require_column(options.smiles)).iloc[self.row_indices]

    def format_invalid_rows(self) -> list[str]:
        """Return a list with one message on the rows with invalid SMILES, or an empty list."""
        table = self.table
        row_numbers = np.delete(table.frame.index, self.row_indices) + (table.delimiter is None)
        if not len(row_numbers):
            return []
        location = f"{table.index_unit} " + ", ".join(map(str, row_numbers[:MAX_REPORTED_ROWS]))
        if len(row_numbers) > MAX_REPORTED_ROWS:
            location += ", …"
        return [f"{table.name}: cannot read {len(row_numbers):,} SMILES, at {location}"]

    def summarize_input(self) -> list[str]:
        """Return log lines on the size of the collection and on any invalid SMILES."""
        sizes = f"{self.graph.n_node.sum():,} nodes and {self.graph.n_edge.sum():,} directed edges"
        summary = f"graphs: {len(self.row_indices):,}, ids in {self.id_column!r}, with {sizes}"
        return [summary, *self.format_invalid_rows()]


def is_graph_collection(source: GraphSource, label: LabelInput, options: Options) -> bool:
    """Return whether `source` is a graph collection. A batch is one if it has one label per graph.

    Raises:
        DataError: for a list of PyTorch Geometric graphs whose `y` are not graph labels.
    """
    if options.smiles or is_table(source) or hasattr(source, "adjacency"):
        return bool(options.smiles)
    if isinstance(source, GraphsTuple):
        graph_count = len(source.n_node)
        if graph_count <= 1:
            return False
        label_count = len(np.atleast_1d(from_torch(label)))
        return label_count == graph_count and label_count != source.n_node.sum()
    if hasattr(source, "num_graphs"):
        labels = source.y if label is None else label
        return isinstance(labels, Sized) and len(labels) == source.num_graphs != source.num_nodes
    is_pyg_dataset = hasattr(source, "index_select") and hasattr(source, "num_node_features")
    is_list = isinstance(source, list | tuple) or is_pyg_dataset
    uses_y = label is None or (isinstance(label, str) and label == "y")
    if is_list and uses_y and (message := _find_label_error(source)):
        raise DataError(message)
    return is_list


def read_collection(
    source: GraphSource, nodes: TableSource | None, graphs: TableSource | None, options: Options
) -> GraphCollection:
    """Read SMILES, graph objects, or tables with a graph id column.

    Args:
        source: the SMILES or graph objects, or the edge list of all graphs.
        nodes: the node table, if `source` is an edge list.
        graphs: an optional table with one row per graph, if `source` is an edge list.
    """
    if options.smiles:
        collection = _from_smiles(source, options)
        return replace(collection, has_graph_ids=is_table(source), index=get_frame_index(source))
    if is_table(source):
        collection = _from_tables(source, nodes, graphs, options)
        return replace(collection, has_graph_ids=True, index=get_frame_index(graphs))
    return _from_graph_objects(source, replace(options, id=None))


def _from_graph_objects(source: GraphSource, options: Options) -> GraphCollection:
    if hasattr(source, "num_graphs"):
        source = source.to_data_list()
    is_single_graph = (
        isinstance(source, GraphsTuple)
        or hasattr(source, "adjacency")
        or hasattr(type(source), "to_heterogeneous")
    )
    graphs = [source] if is_single_graph else list(source)
    if not graphs:
        raise DataError(f"`graph` is an empty {type(source).__name__}. Pass at least one graph.")
    graph_attributes = pd.DataFrame()
    local_node_ids = None
    if hasattr(graphs[0], "adjacency"):
        networkx_union = nx.disjoint_union_all([graph.to_directed() for graph in graphs])
        union = read_attributed_graph(networkx_union, None, options)
        node_counts = [len(graph) for graph in graphs]
        graph_attributes = pd.DataFrame([graph.graph for graph in graphs])
        local_node_ids = [node for graph in graphs for node in graph]
    else:
        if hasattr(graphs[0], "edge_index"):
            graph_attributes = _read_graph_labels(graphs)
            graphs = [from_pyg(graph, edge_features=True) for graph in graphs]
        batch = jraph.batch_np([graph._replace(globals=None) for graph in graphs])
        check_graph(batch)
        union = read_attributed_graph(batch, None, options)
        node_counts = list(batch.n_node)
    graph_indices = range(len(node_counts))
    table = Table("the graphs", graph_attributes.reindex(graph_indices).assign(graph=graph_indices))
    collection = _build_collection(union, np.repeat(graph_indices, node_counts), table, "graph")
    return replace(collection, local_node_ids=local_node_ids)


def _read_graph_labels(graphs: list["Data"]) -> pd.DataFrame:
    """Return the `y` of each graph as a row, or an empty frame if they are not graph labels."""
    if any(graph.y is None for graph in graphs) or _find_label_error(graphs):
        return pd.DataFrame()
    return pd.DataFrame([np.ravel(from_torch(graph.y)) for graph in graphs]).add_prefix("y_")


def _find_label_error(graphs: Iterable["Data"]) -> str | None:
    """Return an error message if the `y` of PyTorch Geometric `graphs` are not graph labels."""
    shapes_and_node_counts = [
        (np.shape(from_torch(graph.y)), graph.num_nodes)
        for graph in graphs
        if hasattr(graph, "edge_index") and graph.y is not None
    ]
    has_node_rows = all(shape[:1] == (count,) for shape, count in shapes_and_node_counts)
    if has_node_rows and any(count > 1 for _, count in shapes_and_node_counts):
        return (
            "Each graph's `y` has one row for each node, but a list of graphs requires graph "
            "labels. To predict node labels, pass torch_geometric.data.Batch.from_data_list("
            "list(graphs)). If `y` is a vector of graph labels, reshape it to (1, -1)."
        )
    sizes = {math.prod(shape) for shape, _ in shapes_and_node_counts}
    if len(sizes) > 1:
        return (
            f"The size of `y` ranges from {min(sizes)} to {max(sizes)}, but graph labels must all "
            "have one size. Node or edge labels are not supported in a list of graphs."
        )
    return None


def _from_smiles(source: GraphSource, options: Options) -> GraphCollection:
    from migraph.io.molecules import from_smiles

    assert options.smiles is not None
    if not is_table(source):
        source = pd.DataFrame({options.smiles: list(source)})
    table = read_molecule_table(source, options.smiles)
    smiles_column = table.require_column(options.smiles)
    graph, is_valid = from_smiles(table.get_text(smiles_column))
    if not is_valid.any():
        message = "is not a valid SMILES, and no row has one. Pass the SMILES column as `smiles`."
        table.raise_for_rows(~is_valid, smiles_column, message)
    id_column = table.find_column(options.id or smiles_column) or smiles_column
    return GraphCollection(graph, table, id_column, np.flatnonzero(is_valid))


def _from_tables(
    edge_source: TableSource,
    node_source: TableSource | None,
    graph_source: TableSource | None,
    options: Options,
) -> GraphCollection:
    """Read tables with a graph id column. Node ids need to be unique only within their graph."""
    if node_source is None:
        raise ValueError(
            "`nodes` is None, but the edge list of a graph collection requires a node table. Pass "
            "`nodes`, or pass `smiles` if the table contains molecules."
        )
    candidates = (options.graph_id,) if options.graph_id else GRAPH_ID_COLUMNS
    nodes = read_rows(node_source, candidates, "node")
    edges, endpoints = read_edges(edge_source, options)
    graph_column = nodes.find_column(*candidates) or nodes.require_column(candidates[0])
    if graph_source is None:
        graphs = Table(nodes.name, nodes.frame[[graph_column]].drop_duplicates(ignore_index=True))
    else:
        graphs = read_rows(graph_source, (graph_column,), "graph")
    graph_id_column = graphs.require_column(graph_column)
    node_to_graph = read_ids(graphs, graph_id_column).get_indexer(nodes.get_text(graph_column))
    message = f"is not a graph id in column {graph_id_column!r} of {graphs.name}."
    nodes.raise_for_rows(node_to_graph < 0, graph_column, message)

    if options.id:
        id_column = nodes.require_column(options.id)
    else:
        id_column = nodes.frame.columns.drop(graph_column)[0]
    if is_index_name(nodes.frame.columns[0]):
        nodes, id_column = select_id_column(nodes, replace(options, label=()))
    check_not_rounded(nodes, id_column, nodes.get_text(id_column))

    # The graph id as a prefix makes the node ids unique in the disjoint union.
    node_ids = nodes.get_text(graph_column) + ":" + nodes.get_text(id_column)
    node_frame = nodes.frame.drop(columns=graph_column).assign(**{id_column: node_ids})
    edge_graph_column = edges.require_column(graph_column)
    edge_prefixes = edges.get_text(edge_graph_column) + ":"
    endpoint_ids = {column: edge_prefixes + edges.get_text(column) for column in endpoints}
    edge_frame = edges.frame.drop(columns=edge_graph_column).assign(**endpoint_ids)
    union_options = replace(
        options,
        id=id_column,
        source=endpoints.source,
        target=endpoints.target,
        bipartite=False,
        label=(),
    )
    node_order = np.argsort(node_to_graph, kind="stable")
    union = read_attributed_graph(edge_frame, node_frame.iloc[node_order], union_options)
    collection = _build_collection(union, node_to_graph[node_order], graphs, graph_id_column)
    return replace(collection, local_node_ids=nodes.frame[id_column].array[node_order])


def _build_collection(
    union: AttributedGraph, node_to_graph: np.ndarray, table: Table, id_column: str
) -> GraphCollection:
    n_node = np.bincount(node_to_graph, minlength=len(table.frame)).astype(np.int32)
    table.raise_for_rows(
        n_node == 0, id_column, "is a graph with no nodes. Add nodes or remove the graph."
    )
    senders, receivers = union.graph.senders, union.graph.receivers
    empty_features = np.zeros((len(node_to_graph), 0))
    batch = from_edges(senders, receivers, None, empty_features, union.graph.edges)
    n_edge = np.bincount(node_to_graph[senders], minlength=len(n_node)).astype(np.int32)
    batch = batch._replace(n_node=n_node, n_edge=n_edge)
    return GraphCollection(batch, table, id_column, np.arange(len(n_node)), union)
