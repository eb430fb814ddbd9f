"""The reader for the Open Graph Benchmark's node and graph property datasets (Hu et al. 2020)."""

from pathlib import Path

import numpy as np
from jraph import GraphsTuple

from migraph.datasets.dataset import (
    DataError,
    Dataset,
    LabelType,
    Level,
    Metric,
    Split,
    Vocabulary,
    build_vocabulary,
    encode_one_hot,
    to_feature_matrix,
)
from migraph.datasets.files import check_row_count, read_column, read_table, translate_data_errors
from migraph.graphs import check_graph, from_edges, to_undirected

# OGB records this metadata in its Python package, not in the dataset directories.
UNDIRECTED_NODE_DATASETS = ("products", "proteins")
AVERAGE_PRECISION_DATASETS = ("molpcba", "molmuv")


def read_dataset(
    raw_directory: Path, name: str, use_node_features: bool, use_edge_features: bool
) -> Dataset:
    """Read a node-level graph as listed, or undirected graphs with one-hot integer features."""
    level: Level = "graph" if (raw_directory / "graph-label.csv.gz").exists() else "node"
    graph = _read_graph(raw_directory)
    if use_edge_features and (path := raw_directory / "edge-feat.csv.gz").exists():
        edge_values = read_table(path, np.float32)
        check_row_count(path, edge_values, len(graph.senders), "edge")
        encoded_edges, _ = _encode_if_categorical(edge_values)
        graph = graph._replace(edges={"features": encoded_edges})
    if level == "graph" or name.lower().endswith(UNDIRECTED_NODE_DATASETS):
        graph = to_undirected(graph)
    vocabulary: Vocabulary = ()
    if use_node_features:
        node_values = _read_node_features(raw_directory, graph.n_node.sum())
        if level == "graph":
            encoded_nodes, vocabulary = _encode_if_categorical(node_values)
            graph = graph._replace(nodes=encoded_nodes)
        else:
            graph = graph._replace(nodes=to_feature_matrix(node_values))

    label_path = raw_directory / f"{level}-label.csv.gz"
    labels = read_table(label_path, converters=lambda field: float(field or "nan"))
    task, metric = _infer_task(labels, name)
    if task == "classification":
        labels = np.nan_to_num(labels[:, 0], nan=-1).astype(np.int32)

    split, split_name = _read_split(raw_directory.parent / "split")
    protocol = f"OGB's {split_name} split"
    return Dataset(
        name, graph, labels, (split,), level, task, metric, protocol, vocabulary=vocabulary
    )


def _read_graph(raw_directory: Path) -> GraphsTuple:
    n_node = read_column(raw_directory / "num-node-list.csv.gz")
    n_edge = read_column(raw_directory / "num-edge-list.csv.gz")
    check_row_count(raw_directory / "num-edge-list.csv.gz", n_edge, len(n_node), "graph")
    path = raw_directory / "edge.csv.gz"
    endpoints = read_table(path, int, column_count=2)
    check_row_count(path, endpoints, n_edge.sum(), "edge")
    with translate_data_errors(path):
        node_offsets = n_node.cumsum() - n_node  # Node ids start at 0 in each graph.
        endpoints = endpoints + np.repeat(node_offsets, n_edge)[:, None]
        graph = from_edges(endpoints[:, 0], endpoints[:, 1], n_node.sum())
        graph = graph._replace(n_node=n_node.astype(np.int32), n_edge=n_edge.astype(np.int32))
        check_graph(graph)
    return graph


def _read_node_features(raw_directory: Path, node_count: int) -> np.ndarray:
    path = raw_directory / "node-feat.csv.gz"
    if not path.exists():
        raise DataError(f"{path} is missing. Pass features=False to load the dataset without it.")
    features = read_table(path, np.float32)
    check_row_count(path, features, node_count, "node")
    return features


def _read_split(split_directory: Path) -> tuple[Split, str]:
    """Return the split in the only subdirectory of `split_directory`, and that directory's name."""
    subdirectories = [path.parent for path in split_directory.glob("*/train.csv.gz")]
    if len(subdirectories) != 1:
        raise DataError(
            f"{split_directory} must contain one directory with train.csv.gz, valid.csv.gz and "
            f"test.csv.gz; got {len(subdirectories)}."
        )
    (directory,) = subdirectories
    subsets = (read_column(directory / f"{name}.csv.gz") for name in ("train", "valid", "test"))
    return Split(*subsets), directory.name


def _encode_if_categorical(values: np.ndarray) -> tuple[np.ndarray, Vocabulary]:
    """One-hot encode `values` if all are integers, and return the features and the vocabulary."""
    if (values % 1 == 0).all():
        return encode_one_hot(values), build_vocabulary(values)
    return values, ()


def _infer_task(labels: np.ndarray, name: str) -> tuple[LabelType, Metric]:
    label_values = labels[~np.isnan(labels)]
    has_one_target = labels.shape[1] == 1
    if np.isin(label_values, (0, 1)).all():
        task: LabelType = "classification" if has_one_target else "multilabel"
        if name.lower().endswith(AVERAGE_PRECISION_DATASETS):
            return task, "average_precision"
        return task, "roc_auc"
    if has_one_target and ((label_values % 1 == 0) & (label_values >= 0)).all():
        return "classification", "accuracy"
    return "regression", "rmse"
