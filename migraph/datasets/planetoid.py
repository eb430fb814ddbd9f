"""The reader for Planetoid's Cora, CiteSeer and PubMed (Yang, Cohen and Salakhutdinov 2016)."""

from pathlib import Path

import numpy as np
import scipy.sparse

from migraph.datasets.dataset import DataError, Dataset, Split, to_feature_matrix
from migraph.datasets.files import read_column
from migraph.datasets.geom_gcn import PROTOCOL, read_splits
from migraph.datasets.restricted_pickle import read_pickle
from migraph.graphs import from_edges, to_undirected

VALIDATION_NODE_COUNT = 500


def read_dataset(raw_directory: Path, name: str, use_public_split: bool) -> Dataset:
    """Read the graph as undirected, without duplicate edges or self loops."""
    prefix = next(raw_directory.glob("ind.*.graph")).name.removesuffix("graph")
    train_count = len(read_pickle(raw_directory / f"{prefix}y"))
    non_test_features = read_pickle(raw_directory / f"{prefix}allx")
    non_test_labels = read_pickle(raw_directory / f"{prefix}ally")
    test_features = read_pickle(raw_directory / f"{prefix}tx")
    test_labels = read_pickle(raw_directory / f"{prefix}ty")
    adjacency_lists = read_pickle(raw_directory / f"{prefix}graph")
    index_path = raw_directory / f"{prefix}test.index"
    test_nodes = read_column(index_path)

    node_count = len(adjacency_lists)
    non_test_count = len(non_test_labels)
    has_one_node_per_row = len(test_nodes) == len(set(test_nodes)) == len(test_labels)
    if not has_one_node_per_row or test_nodes.min() < non_test_count:
        raise DataError(
            f"{index_path} must list {len(test_labels)} distinct node ids of at least "
            f"{non_test_count}."
        )
    if test_nodes.max() >= node_count:
        raise DataError(
            f"{index_path} lists node {test_nodes.max()}, but the maximum id is {node_count - 1}."
        )

    # CiteSeer's test ids are not contiguous. The skipped nodes get zero features and no label.
    row_nodes = np.r_[:non_test_count, test_nodes]
    rows = scipy.sparse.vstack([non_test_features, test_features], format="coo")
    features = scipy.sparse.coo_array(
        (rows.data, (row_nodes[rows.row], rows.col)), shape=(node_count, rows.shape[1])
    )
    one_hot_labels = np.vstack([non_test_labels, test_labels])
    labels = np.full(node_count, -1, np.int32)
    labels[row_nodes] = np.where(one_hot_labels.any(1), one_hot_labels.argmax(1), -1)

    endpoints = np.array(
        [
            (node, neighbour)
            for node, neighbours in adjacency_lists.items()
            for neighbour in neighbours
            if node != neighbour
        ]
    )
    graph = from_edges(endpoints[:, 0], endpoints[:, 1], node_count, to_feature_matrix(features))
    graph = to_undirected(graph)
    if not use_public_split:
        return Dataset(name, graph, labels, read_splits(raw_directory, labels), protocol=PROTOCOL)
    val_nodes = np.arange(train_count, min(train_count + VALIDATION_NODE_COUNT, non_test_count))
    split = Split(np.arange(train_count), val_nodes, np.sort(test_nodes))
    return Dataset(name, graph, labels, (split,), protocol="the public split")
