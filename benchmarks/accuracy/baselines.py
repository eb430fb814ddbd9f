"""Baselines for nodes and links. Each yields candidate outputs, and validation selects one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import migraph as mg
from migraph.datasets import Dataset
from migraph.sparse import SparseMatrix

Baseline = Callable[[Dataset], Iterator[np.ndarray]]  # each candidate's outputs, for all items


def get_features(data: Dataset) -> Any:
    x = data.graph.nodes
    return scipy.sparse.csr_array(x.to_scipy()) if isinstance(x, SparseMatrix) else np.asarray(x)


def get_adjacency(data: Dataset) -> scipy.sparse.csr_array:
    return mg.graphs.to_scipy(data.graph).sign()


def _build_mean_operator(data: Dataset) -> scipy.sparse.csr_array:
    A = get_adjacency(data)
    return scipy.sparse.diags_array(1 / np.maximum(A.sum(1), 1)) @ A


def _convert_to_logits(data: Dataset, classes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    outputs = np.full((len(data.labels), data.num_outputs), -99.0)
    outputs[:, classes] = np.log(probabilities + 1e-30)
    return outputs


def predict_majority_class(data: Dataset) -> Iterator[np.ndarray]:
    counts = np.bincount(data.labels[data.splits[0].train], minlength=data.num_outputs)
    yield np.tile(counts.astype(float), (len(data.labels), 1))


def predict_by_logistic_regression(data: Dataset) -> Iterator[np.ndarray]:
    x = get_features(data)
    train = data.splits[0].train
    for cost in 0.1, 1.0, 10.0, 100.0:
        model = LogisticRegression(C=cost, max_iter=300).fit(x[train], data.labels[train])
        yield _convert_to_logits(data, model.classes_, model.predict_proba(x))


def predict_by_label_propagation(data: Dataset) -> Iterator[np.ndarray]:
    """Propagate with clamped labels (Zhu and Ghahramani), and with restarts (Zhou et al.)."""
    P = _build_mean_operator(data)
    train = data.splits[0].train
    classes = np.arange(data.num_outputs)
    observed_labels = np.zeros((len(data.labels), len(classes)), np.float32)
    observed_labels[train, data.labels[train]] = 1
    for damping in 0.5, 0.8, 0.95, None:
        y = observed_labels
        for _ in range(50):
            y = P @ y if damping is None else damping * (P @ y) + (1 - damping) * observed_labels
            y[train] = observed_labels[train] if damping is None else y[train]
        yield _convert_to_logits(data, classes, y + 1e-25 * observed_labels.mean(0))


def predict_by_boosted_trees(data: Dataset) -> Iterator[np.ndarray]:
    """Fit trees to the features, reduced to at most 64, and their means over 1, 2 and 8 hops."""
    x = get_features(data)
    P = _build_mean_operator(data)
    train = data.splits[0].train
    x = TruncatedSVD(64, random_state=0).fit_transform(x) if x.shape[1] > 64 else x
    hop_features = [x]
    for _ in range(8):
        hop_features.append(P @ hop_features[-1])
    x = np.hstack([*hop_features[:3], hop_features[8]])
    tree_count = 200 if data.num_outputs < 50 else 40
    model = HistGradientBoostingClassifier(
        max_iter=tree_count, l2_regularization=1.0, early_stopping=False
    )
    model.fit(x[train], data.labels[train])
    for iteration, probabilities in enumerate(model.staged_predict_proba(x)):
        if iteration % 10 == 9:
            yield _convert_to_logits(data, model.classes_, probabilities)


def predict_by_adamic_adar(data: Dataset) -> Iterator[np.ndarray]:
    assert data.pairs is not None
    A = get_adjacency(data)
    damped = A @ scipy.sparse.diags_array(1 / np.log(np.maximum(A.sum(1), 2)))
    yield A[data.pairs[:, 0]].multiply(damped[data.pairs[:, 1]]).sum(1)[:, None]


def predict_by_matrix_factorisation(data: Dataset) -> Iterator[np.ndarray]:
    """Score pairs by the leading eigenvectors of the adjacency, unnormalized and normalized."""
    assert data.pairs is not None
    A = get_adjacency(data)
    scale = scipy.sparse.diags_array(np.maximum(A.sum(1), 1) ** -0.5)
    for matrix in A, scale @ A @ scale:
        values, vectors = scipy.sparse.linalg.eigsh(matrix, 128, which="LA", tol=1e-3, v0=A.sum(1))
        for rank in 8, 32, 128:
            first, second = vectors[:, -rank:][data.pairs.T]
            yield (first * values[-rank:] * second).sum(1, keepdims=True)


NODE_BASELINES: dict[str, Baseline] = {
    "largest class": predict_majority_class,
    "logistic": predict_by_logistic_regression,
    "propagation": predict_by_label_propagation,
    "trees": predict_by_boosted_trees,
}
LINK_BASELINES: dict[str, Baseline] = {
    "Adamic–Adar": predict_by_adamic_adar,
    "factorisation": predict_by_matrix_factorisation,
}
