"""The `Dataset` container, and encoders for its features and labels."""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, cast

import jax
import numpy as np
import scipy.sparse
from jraph import GraphsTuple

from migraph.datasets.scaling import StandardScaler, find_binary_columns
from migraph.graphs import count_nodes, to_undirected
from migraph.graphs.validation import check_endpoints
from migraph.sparse import SparseMatrix
from migraph.utils.arrays import get_default_float_dtype
from migraph.utils.serialization import register_stored_class

Level = Literal["node", "graph", "pair"]
Metric = Literal["accuracy", "roc_auc", "average_precision", "mae", "rmse"]
LabelType = Literal["classification", "multilabel", "regression"]
type Vocabulary = tuple[tuple[int, ...], ...]  # The distinct values of each categorical column.

SPARSE_DENSITY_THRESHOLD = (
    0.15  # The sparse product is faster below this fraction of nonzero features.
)
SPARSE_WIDTH_THRESHOLD = (
    32  # Up to this many columns, the sparse product is no faster at any density.
)


class DataError(ValueError):
    """A dataset or one of its files is missing, corrupt or invalid."""


@register_stored_class("Split")
class Split(NamedTuple):
    """Disjoint subsets of the items of a dataset.

    Attributes:
        train, val, test: the item indices of each subset. `test` may be empty, as during tuning.
    """

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """A graph with its labels, splits and evaluation metric.

    Attributes:
        graph: a single graph, or the batch of all graphs.
        labels: for classification, one class index per item, −1 if missing. Otherwise one row of
            floats per item, NaN where missing.
        level: whether the items are nodes, graphs, or pairs of nodes.
        protocol: a description of the source of the splits.
        pairs: for the level "pair", the two node indices of each item.
        units: the scale by which each regression target was divided. Scores are multiplied by it.
        label_inputs: the number of columns of observed labels that are appended to the features.
            If nonzero, each training step masks some training labels and predicts those.
        kinds: for link prediction in a bipartite graph, the boolean type of each node.
        vocabulary: if the leading features are one-hot, the values of each categorical column.
    """

    name: str
    graph: GraphsTuple
    labels: np.ndarray
    splits: tuple[Split, ...]
    level: Level = "node"
    task: LabelType = "classification"
    metric: Metric = "accuracy"
    protocol: str = "given splits"
    pairs: np.ndarray | None = None
    units: np.ndarray | float = 1.0
    label_inputs: int = 0
    kinds: np.ndarray | None = None
    vocabulary: Vocabulary = ()

    def __post_init__(self) -> None:
        item_count = count_nodes(self.graph) if self.level == "node" else len(self.graph.n_node)
        if self.level == "pair":
            if self.pairs is None:
                raise DataError(f"{self.name}: level='pair' requires `pairs`.")
            check_endpoints(self.pairs[:, 0], self.pairs[:, 1], count_nodes(self.graph))
            item_count = len(self.pairs)
        self._check_labels(item_count)
        self._check_features()
        for split in self.splits:
            self._check_indices(split)

    def check_split(self, split: Split) -> None:
        """Raise `DataError` unless the subsets are disjoint and labelled, and can be scored."""
        self._check_indices(split)
        for subset_name, indices in ("val", split.val), ("test", split.test):
            if not len(indices):
                continue
            labels = self.labels[indices]
            description = f"the {subset_name} subset of the split ({self.protocol})"
            if not has_label(labels).any():
                raise DataError(f"{self.name}: {description} has no labels.")
            has_two_classes = np.any(np.fmax.reduce(labels) > np.fmin.reduce(labels))
            if self.metric in ("roc_auc", "average_precision") and not has_two_classes:
                raise DataError(
                    f"{self.name}: {self.metric} is undefined on {description}, whose "
                    f"{len(indices):,} {self.level}s all have the same class. Use a split with two "
                    "classes in each subset, or set metric to 'accuracy'."
                )

    def _check_labels(self, item_count: int) -> None:
        is_classification = self.task == "classification"
        if self.labels.ndim != (1 if is_classification else 2) or len(self.labels) != item_count:
            expected_shape = f"({item_count},)" if is_classification else f"({item_count}, outputs)"
            raise DataError(
                f"{self.name}: {self.task} of {item_count} {self.level}s requires labels of shape "
                f"{expected_shape}; got {self.labels.shape}."
            )
        if is_classification and self.labels.dtype.kind not in "iu":
            raise DataError(f"{self.name}: class labels must be integers; got {self.labels.dtype}.")
        if (infinite_indices := np.argwhere(np.isinf(self.labels))).size:
            raise DataError(f"{self.name}: the label at index {infinite_indices[0]} is infinite.")

    def _check_features(self) -> None:
        features = self.graph.nodes
        values = features.by_row.values if isinstance(features, SparseMatrix) else features
        if hasattr(values, "shape") and (invalid_indices := np.argwhere(~np.isfinite(values))).size:
            index = invalid_indices[0, 0]
            node = features.by_row.rows[index] if isinstance(features, SparseMatrix) else index
            raise DataError(f"{self.name}: node {node} has a feature that is NaN or infinite.")

    def _check_indices(self, split: Split) -> None:
        item_count = len(self.labels)
        for subset_name, indices in split._asdict().items():
            if np.size(indices) == 0 and subset_name != "test":
                raise DataError(
                    f"{self.name}: the {subset_name} subset of the split ({self.protocol}) is "
                    "empty. It requires one or more indices."
                )
            if not (isinstance(indices, np.ndarray) and indices.dtype.kind in "iu"):
                raise DataError(
                    f"{self.name}: split.{subset_name} must be a NumPy array of integer indices."
                )
            if (out_of_range := indices[(indices < 0) | (indices >= item_count)]).size:
                raise DataError(
                    f"{self.name}: split.{subset_name} contains index {out_of_range[0]}, outside "
                    f"the range 0 to {item_count - 1}."
                )
            if self.labels.ndim == 1 and (unlabelled := indices[self.labels[indices] < 0]).size:
                raise DataError(
                    f"{self.name}: {self.level} {unlabelled[0]} in split.{subset_name} has no "
                    "label."
                )
        if (duplicates := np.flatnonzero(np.bincount(np.concatenate(split)) > 1)).size:
            raise DataError(f"{self.name}: {self.level} {duplicates[0]} occurs twice in a split.")

    @property
    def num_outputs(self) -> int:
        return int(self.labels.max()) + 1 if self.labels.ndim == 1 else self.labels.shape[1]

    def build_input_graph(self, observed_nodes: np.ndarray, scale: float = 1.0) -> GraphsTuple:
        """Return the model's input graph, with `scale` times the labels of `observed_nodes`."""
        return append_label_features(
            self.graph, self.labels, observed_nodes, self.label_inputs, scale
        )

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 digest of the arrays and metadata that training depends on."""
        metadata = (
            self.level,
            self.task,
            self.metric,
            self.label_inputs,
            np.ravel(self.units).tolist(),
        )
        digest = hashlib.sha256(repr(metadata).encode())
        graph = self.build_input_graph(self.splits[0].train) if self.splits else self.graph
        for array in jax.tree.leaves((graph, self.labels, self.splits, self.pairs)):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def to_undirected(self) -> Self:
        return replace(self, graph=to_undirected(self.graph))

    def normalize_rows(self) -> Self:
        """Return a copy with L1-normalized feature rows, the convention for bags of words."""
        return replace(self, graph=self.normalize_feature_rows(self.graph))

    @staticmethod
    def normalize_feature_rows(graph: GraphsTuple) -> GraphsTuple:
        """Return `graph` with each nonzero feature row divided by its L1 norm."""
        is_sparse = isinstance(graph.nodes, SparseMatrix)
        features = graph.nodes.to_scipy() if is_sparse else np.asarray(graph.nodes)
        norms = np.abs(features).sum(axis=1)
        features = scipy.sparse.diags_array(1 / np.where(norms, norms, 1)) @ features
        if is_sparse:
            return graph._replace(nodes=SparseMatrix.from_scipy(features))
        return graph._replace(nodes=features.astype(get_default_float_dtype()))

    def standardize_columns(self, split: Split) -> Self:
        """Return a copy with standardized regression targets and dense non-binary features.

        The means and standard deviations are computed on `split.train`.
        """
        feature_scaler, label_scaler = self.fit_scalers(split)
        data = self
        if label_scaler is not None:
            labels = label_scaler.transform(self.labels)
            data = replace(self, labels=labels, units=self.units * label_scaler.scales)
        if feature_scaler is None:
            return data
        features = feature_scaler.transform(np.asarray(self.graph.nodes, float))
        return replace(
            data, graph=self.graph._replace(nodes=features.astype(get_default_float_dtype()))
        )

    def fit_scalers(self, split: Split) -> tuple[StandardScaler | None, StandardScaler | None]:
        """Fit the feature and label scalers on `split.train`. None means no scaling."""
        label_scaler = (
            StandardScaler.from_rows(self.labels[split.train])
            if self.task == "regression"
            else None
        )
        if isinstance(self.graph.nodes, SparseMatrix) or self.level == "pair":
            return None, label_scaler
        train_mask = np.isin(np.arange(len(self.labels)), split.train)
        if self.level == "graph":
            train_mask = np.repeat(train_mask, self.graph.n_node)
        train_features = np.asarray(self.graph.nodes, float)[train_mask]
        means, stds = np.where(
            find_binary_columns(train_features), 0, StandardScaler.from_rows(train_features)
        )
        return StandardScaler(means, stds), label_scaler


def to_feature_matrix(features: np.ndarray | scipy.sparse.sparray) -> np.ndarray | SparseMatrix:
    """Return `features` as a `SparseMatrix` if they are wide and sparse, else as a dense array."""
    sparse_features = cast(scipy.sparse.sparray, features)
    is_dense = not scipy.sparse.issparse(features)
    nonzero_count = np.count_nonzero(features) if is_dense else sparse_features.count_nonzero()
    if features.shape[
        -1
    ] > SPARSE_WIDTH_THRESHOLD and nonzero_count < SPARSE_DENSITY_THRESHOLD * np.prod(
        features.shape
    ):
        return SparseMatrix.from_scipy(features)
    return (features if is_dense else sparse_features.toarray()).astype(get_default_float_dtype())


def has_label(labels: np.ndarray) -> np.ndarray:
    return labels >= 0 if labels.ndim == 1 else ~np.isnan(labels).all(1)


def to_class_indices(labels: np.ndarray) -> np.ndarray:
    """Map the distinct `labels`, in ascending order, to consecutive integers from 0."""
    _, class_indices = np.unique(labels, return_inverse=True)
    return class_indices.astype(np.int32)


def append_label_features(
    graph: GraphsTuple,
    labels: np.ndarray,
    observed_nodes: np.ndarray,
    column_count: int,
    scale: float = 1.0,
) -> GraphsTuple:
    """Append `column_count` features with the labels of `observed_nodes`, and zeros elsewhere."""
    if not column_count:
        return graph
    label_features = np.zeros((len(labels), column_count), graph.nodes.dtype)
    if labels.ndim == 1:
        label_features[observed_nodes] = labels[observed_nodes, None] == np.arange(column_count)
    else:
        label_features[observed_nodes] = np.nan_to_num(labels[observed_nodes])
    return graph._replace(nodes=np.hstack([graph.nodes, scale * label_features]))


def build_vocabulary(codes: np.ndarray) -> Vocabulary:
    return tuple(tuple(np.unique(column).astype(int).tolist()) for column in codes.T)


def encode_one_hot(codes: np.ndarray, vocabulary: Vocabulary | None = None) -> np.ndarray:
    """One-hot encode each column of `codes`. The default `vocabulary` has the values that occur."""
    vocabulary = vocabulary or build_vocabulary(codes)
    blocks = [column[:, None] == values for column, values in zip(codes.T, vocabulary, strict=True)]
    return np.hstack(blocks).astype(get_default_float_dtype())
