"""The reader for Geom-GCN's text files and splits (Pei et al. 2020)."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse

from migraph.datasets.dataset import DataError, Dataset, Split, to_class_indices, to_feature_matrix
from migraph.datasets.files import (
    ENCODING,
    check_row_count,
    read_npz_arrays,
    read_table,
    translate_data_errors,
)
from migraph.datasets.splits import convert_masks_to_split
from migraph.graphs import from_edges

NODE_FILENAME = "out1_node_feature_label.txt"
EDGE_FILENAME = "out1_graph_edges.txt"
SPLIT_PATTERN = "*_split_0.6_0.2_*.npz"
PROTOCOL = "the Geom-GCN splits"


class _Line(NamedTuple):
    line_number: int
    text: str


def read_dataset(raw_directory: Path, name: str) -> Dataset:
    """Read the graph as listed: directed, with any self loops and duplicate edges."""
    features, labels = _read_nodes(raw_directory / NODE_FILENAME)
    edge_path = raw_directory / EDGE_FILENAME
    with translate_data_errors(edge_path):
        header, _ = _read_header_and_rows(edge_path)
        endpoints = read_table(edge_path, int, 2, delimiter=None, skiprows=header.line_number)
        graph = from_edges(endpoints[:, 0], endpoints[:, 1], nodes=to_feature_matrix(features))
    return Dataset(name, graph, labels, read_splits(raw_directory, labels), protocol=PROTOCOL)


def read_splits(raw_directory: Path, labels: np.ndarray) -> tuple[Split, ...]:
    """Read the numbered split files, and exclude unlabelled nodes from each subset."""
    split_paths = list(raw_directory.glob(SPLIT_PATTERN))
    if not split_paths:
        raise DataError(f"{raw_directory} has no Geom-GCN split files that match {SPLIT_PATTERN}.")
    prefix, _, _ = min(split_paths).name.rpartition("_")
    splits = []
    for split_index in range(len(split_paths)):
        path = raw_directory / f"{prefix}_{split_index}.npz"
        masks = read_npz_arrays(path, "train_mask", "val_mask", "test_mask")
        for mask in masks:
            check_row_count(path, mask, len(labels), "node")
        splits.append(convert_masks_to_split(*((mask != 0) & (labels >= 0) for mask in masks)))
    return tuple(splits)


def _read_header_and_rows(path: Path) -> tuple[_Line, list[_Line]]:
    """Return the first non-blank line of `path`, and the remaining non-blank lines."""
    numbered_lines = enumerate(path.read_text(ENCODING).splitlines(), 1)
    lines = [_Line(line_number, text) for line_number, text in numbered_lines if text.strip()]
    if not lines or not re.search("[a-z]", lines[0].text, re.IGNORECASE):
        raise ValueError("the first line must be a header that starts with node_id.")
    header, *rows = lines
    if not rows:
        raise ValueError("the file has no rows after the header.")
    return header, rows


def _read_nodes(path: Path) -> tuple[np.ndarray | scipy.sparse.csr_array, np.ndarray]:
    """Return the features and class indices, sorted by node id."""
    with translate_data_errors(path):
        header, lines = _read_header_and_rows(path)
        node_ids, feature_rows, labels = [], [], []
        for line_number, text in lines:
            try:
                node_id, features, label = (field.strip(' "') for field in text.strip().split("\t"))
                feature_rows.append(np.array(features.split(",") if features else [], np.float32))
                node_ids.append(int(node_id))
                labels.append(int(label))
            except ValueError as error:
                raise ValueError(
                    f"line {line_number} must have three tab-separated fields: a node id, "
                    f"comma-separated features and a label ({error})."
                ) from error
        if missing_ids := set(range(len(node_ids))) - set(node_ids):
            raise ValueError(
                f"node {min(missing_ids)} is missing; expected ids from 0 to {len(node_ids) - 1}."
            )
        node_order = np.argsort(node_ids)
        feature_matrix = _build_feature_matrix(feature_rows, header, lines)
        return feature_matrix[node_order], to_class_indices(np.array(labels)[node_order])


def _build_feature_matrix(
    rows: list[np.ndarray], header: _Line, lines: list[_Line]
) -> np.ndarray | scipy.sparse.csr_array:
    """Convert `rows` to a matrix.

    They are lists of nonzero column indices if `header` declares "feature_amount" or their lengths
    differ, and dense values otherwise.
    """
    lengths = np.array([len(row) for row in rows])
    width_match = re.search(r"feature_amount:\s*(\d+)", header.text, re.IGNORECASE)
    if not width_match and (lengths == lengths[0]).all():
        return np.stack(rows)
    column_indices = np.concatenate(rows)
    # Duplicate, negative or fractional entries indicate dense rows, one of which is truncated.
    has_many_duplicates = sum(len(np.unique(row)) for row in rows) < len(column_indices) / 2
    if has_many_duplicates or (column_indices < 0).any() or (column_indices % 1 != 0).any():
        modal_length = np.bincount(lengths).argmax()
        outlier_index = (lengths != modal_length).argmax()
        raise ValueError(
            "the features are neither index lists nor rows of equal length: line "
            f"{lines[outlier_index].line_number} has {lengths[outlier_index]} values, and most "
            f"lines have {modal_length}."
        )
    declared_width = int(width_match[1]) if width_match else 0
    width = max(int(column_indices.max(initial=0)) + 1, declared_width)
    row_indices = np.repeat(np.arange(len(rows)), lengths)
    entries = np.ones(len(column_indices)), (row_indices, column_indices.astype(int))
    return scipy.sparse.csr_array(entries, shape=(len(rows), width)).sign()
