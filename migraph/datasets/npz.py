"""Readers for the npz formats of gnn-benchmark and of the heterophilous benchmarks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse

from migraph.datasets.dataset import (
    DataError,
    Dataset,
    Metric,
    Split,
    to_class_indices,
    to_feature_matrix,
)
from migraph.datasets.files import list_npz_arrays, read_npz_arrays, translate_data_errors
from migraph.datasets.splits import convert_masks_to_split, split_by_class
from migraph.graphs import from_edges, from_scipy, to_undirected


def read_dataset(path: Path, name: str) -> Dataset:
    array_names = list_npz_arrays(path)
    with translate_data_errors(path):
        if "adj_indptr" in array_names:
            return _read_gnn_benchmark(path, name, has_dense_features="attr_matrix" in array_names)
        if "train_masks" in array_names:
            return _read_heterophilous(path, name)
    raise DataError(
        f"{path} contains neither adj_indptr nor train_masks. Its arrays are "
        f"{', '.join(array_names)}."
    )


def attach_stored_split(data: Dataset, split_directory: Path) -> Dataset:
    """Replace the splits of `data` by the one in the first npz file of `split_directory`."""
    subsets = read_npz_arrays(min(split_directory.glob("*.npz")), "train", "valid", "test")
    return replace(data, splits=(Split(*map(np.sort, subsets)),), protocol="the given split")


def _read_gnn_benchmark(path: Path, name: str, has_dense_features: bool) -> Dataset:
    """Read the format of Shchur et al. 2018, with the edges as stored."""
    (labels,) = read_npz_arrays(path, "labels")
    labels = to_class_indices(labels)
    if has_dense_features:
        (features,) = read_npz_arrays(path, "attr_matrix")
    else:
        features = _read_sparse_features(path)
    splits = tuple(split_by_class(labels, 20, 30, seed) for seed in range(10))
    protocol = "random splits with 20 training and 30 validation nodes a class"
    graph = from_scipy(_read_csr_matrix(path, "adj"), to_feature_matrix(features))
    return Dataset(name, graph, labels, splits, protocol=protocol)


def _read_heterophilous(path: Path, name: str) -> Dataset:
    """Read the format of Platonov et al. 2023, as undirected unless the stem ends in _directed."""
    features, labels, edges, *masks = read_npz_arrays(
        path, "node_features", "node_labels", "edges", "train_masks", "val_masks", "test_masks"
    )
    if edges.shape[1:] != (2,) or any(mask.shape[1:] != labels.shape for mask in masks):
        raise ValueError("edges must have two columns, and each mask one column per node.")
    graph = from_edges(edges[:, 0], edges[:, 1], nodes=to_feature_matrix(features))
    labels = to_class_indices(labels)
    metric: Metric = "roc_auc" if labels.max() == 1 else "accuracy"
    return Dataset(
        name,
        graph if path.stem.endswith("_directed") else to_undirected(graph),
        labels,
        tuple(convert_masks_to_split(*split_masks) for split_masks in zip(*masks, strict=True)),
        metric=metric,
        protocol="the set's own splits",
    )


def _read_sparse_features(path: Path) -> scipy.sparse.csr_array:
    """Read the CSR feature matrix. By convention, word counts are binarized."""
    features = _read_csr_matrix(path, "attr")
    has_counts = ((features.data >= 0) & (features.data % 1 == 0)).all()
    return features.sign() if has_counts else features


def _read_csr_matrix(path: Path, prefix: str) -> scipy.sparse.csr_array:
    array_names = (f"{prefix}_{suffix}" for suffix in ("data", "indices", "indptr", "shape"))
    data, indices, indptr, shape = read_npz_arrays(path, *array_names)
    matrix = scipy.sparse.csr_array((data.astype(np.float32), indices, indptr), shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix
