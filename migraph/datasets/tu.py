"""The reader for the TU collection of graph-level datasets (Morris et al. 2020)."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from jraph import GraphsTuple

from migraph.datasets.dataset import (
    DataError,
    Dataset,
    Vocabulary,
    build_vocabulary,
    encode_one_hot,
    to_class_indices,
)
from migraph.datasets.files import check_row_count, read_column, read_table, translate_data_errors
from migraph.datasets.splits import stratified_folds
from migraph.graphs import check_graph, from_edges, to_undirected
from migraph.utils.arrays import get_default_float_dtype

MAX_DEGREE_FEATURE = 64
PROTOCOL = "stratified folds, with the next fold for validation"


def read_dataset(
    raw_directory: Path, name: str, use_attributes: bool, use_edge_features: bool
) -> Dataset:
    """Read the graphs as undirected, without duplicate edges."""
    indicator_path = next(raw_directory.glob("*_graph_indicator.txt"))
    prefix = indicator_path.name.removesuffix("graph_indicator.txt")

    def get_path(table_name: str) -> Path:
        return raw_directory / f"{prefix}{table_name}.txt"

    graph_indices = read_column(indicator_path) - 1
    uses_graph_attributes = (
        not get_path("graph_labels").exists() and get_path("graph_attributes").exists()
    )
    target_path = get_path("graph_attributes" if uses_graph_attributes else "graph_labels")
    targets = read_table(target_path)
    graph_count = len(targets)
    if not len(graph_indices) or graph_indices.min() != 0 or graph_indices.max() != graph_count - 1:
        raise DataError(
            f"{indicator_path} must contain graph ids from 1 to {graph_count}, the row count of "
            f"{target_path.name}."
        )
    node_order = np.argsort(graph_indices, kind="stable")
    edge_blocks = []
    if use_edge_features and get_path("edge_labels").exists():
        edge_blocks.append(encode_one_hot(read_table(get_path("edge_labels"), int)))
    if use_edge_features and get_path("edge_attributes").exists():
        edge_blocks.append(read_table(get_path("edge_attributes")))
    graph = _read_graphs(get_path("A"), graph_indices, node_order, edge_blocks)
    features, vocabulary = _read_node_features(get_path, graph, node_order, use_attributes)

    create_dataset = partial(
        Dataset,
        name,
        graph._replace(nodes=features),
        splits=stratified_folds(targets[:, 0], min(10, graph_count)),
        level="graph",
        protocol=PROTOCOL,
        vocabulary=vocabulary,
    )
    if uses_graph_attributes or (targets % 1 > 0).any():
        return create_dataset(targets, task="regression", metric="mae")
    if targets.shape[1] > 1:
        return create_dataset(targets, task="multilabel", metric="roc_auc")
    if np.isnan(targets).any():
        row_number = np.isnan(targets).argmax() + 1
        raise DataError(f"{target_path}: row {row_number} is NaN; expected a class label.")
    return create_dataset(to_class_indices(targets[:, 0]))


def _read_graphs(
    path: Path, graph_indices: np.ndarray, node_order: np.ndarray, edge_blocks: list[np.ndarray]
) -> GraphsTuple:
    """Read the edge list at `path`, and renumber the nodes by `node_order`."""
    node_count = len(graph_indices)
    endpoints = read_table(path, int, column_count=2)
    if not len(endpoints):
        raise DataError(f"{path} has no edges.")
    if (invalid_indices := np.argwhere((endpoints < 1) | (endpoints > node_count))).size:
        row, column = invalid_indices[0]
        raise DataError(
            f"{path}: row {row + 1} contains node id {endpoints[row, column]}, outside the range "
            f"1 to {node_count}."
        )
    senders, receivers = np.argsort(node_order)[endpoints.T - 1]
    n_node = np.bincount(graph_indices).astype(np.int32)
    n_edge = np.bincount(graph_indices[endpoints[:, 0] - 1], minlength=len(n_node))
    graph = from_edges(senders, receivers, node_count)._replace(n_node=n_node, n_edge=n_edge)
    with translate_data_errors(path):
        check_graph(graph)
    if edge_blocks:
        for block in edge_blocks:
            check_row_count(path, block, len(endpoints), "edge")
        graph = graph._replace(
            edges={"features": np.hstack(edge_blocks, dtype=get_default_float_dtype())}
        )
    return to_undirected(graph)


def _read_node_features(
    get_path: Callable[[str], Path],
    graph: GraphsTuple,
    node_order: np.ndarray,
    use_attributes: bool,
) -> tuple[np.ndarray, Vocabulary]:
    """Return the node features, and the vocabulary of the node labels.

    The features are the one-hot node labels followed by the attributes. If the dataset has
    neither, they are the one-hot degree.
    """
    node_count = len(node_order)
    blocks = []
    vocabulary: Vocabulary = ()
    if (path := get_path("node_labels")).exists():
        node_labels = read_table(path, int)
        check_row_count(path, node_labels, node_count, "node")
        blocks.append(encode_one_hot(node_labels[node_order]))
        vocabulary = build_vocabulary(node_labels)
    if (path := get_path("node_attributes")).exists() and (use_attributes or not blocks):
        attributes = read_table(path)
        check_row_count(path, attributes, node_count, "node")
        blocks.append(attributes[node_order])
    if not blocks:
        degrees = np.bincount(graph.receivers, minlength=node_count)
        blocks.append(encode_one_hot(np.minimum(degrees, MAX_DEGREE_FEATURE)[:, None]))
    return np.hstack(blocks).astype(get_default_float_dtype()), vocabulary
