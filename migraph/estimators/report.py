"""The evaluation report: baseline test scores, and precision and recall per class."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from migraph import nn
from migraph.datasets import Dataset, Split
from migraph.datasets.dataset import to_feature_matrix
from migraph.estimators.predictor import Predictor
from migraph.graphs import from_edges, to_scipy
from migraph.preprocessing.base import Preprocessor
from migraph.preprocessing.edge_coalescing import aggregate_incident_edges
from migraph.preprocessing.node_preprocessor import NodePreprocessor
from migraph.preprocessing.target_encoder import compute_class_metrics, to_label_matrix
from migraph.sparse import SparseMatrix
from migraph.training import Settings, Task, fit

MAX_DISPLAYED_CLASSES = 12
MAX_BASELINE_ROWS = 30_000  # Of the training subset, and of the validation subset.
BASELINE_MLP = nn.MLP(dropout=0.3, input_dropout=0.1)
BASELINE_SETTINGS = Settings(epochs=150, patience=30, weight_decay=1e-4)


class EvaluationReport(NamedTuple):
    """Results on the test subset.

    Attributes:
        baseline_scores: by the name of the baseline.
        class_metrics: each class's count, precision, recall and F1, the largest class first. It is
            empty for regression and links.
    """

    baseline_scores: dict[str, float]
    class_metrics: list[dict[str, Any]]


def build_report(predictor: Predictor, data: Dataset, test_outputs: np.ndarray) -> EvaluationReport:
    if data.level == "pair":
        return EvaluationReport(_score_link_baselines(data), [])
    return EvaluationReport(
        _score_label_baselines(data, predictor.preprocessor),
        _compute_class_metrics(predictor, data, test_outputs),
    )


def format_class_metrics(class_metrics: list[dict[str, Any]]) -> str:
    frame = pd.DataFrame(class_metrics)
    return frame.to_string(index=False, max_rows=MAX_DISPLAYED_CLASSES, float_format="%.3f")


def _score_link_baselines(data: Dataset) -> dict[str, float]:
    assert data.pairs is not None
    test = data.splits[0].test
    adjacency = to_scipy(data.graph)
    sources, targets = data.pairs[test].T
    common_neighbours = adjacency[sources].multiply(adjacency[targets]).sign().sum(1)[:, None]
    return {
        "guessing": 0.5,
        "shared neighbours": Task.of(data).score(data, test, common_neighbours),
    }


def _score_label_baselines(data: Dataset, preprocessor: Preprocessor | None) -> dict[str, float]:
    """Return the test scores of a constant prediction, and for nodes of an MLP on the columns."""
    train, _, test = data.splits[0]
    constant = np.nanmean(to_label_matrix(data.labels[train], data.num_outputs), 0)
    if data.task == "multilabel":
        constant = constant - 0.5  # Multilabel outputs are thresholded at 0.
    name = "the mean" if data.task == "regression" else "the largest class"
    scores = {name: Task.of(data).score(data, test, np.tile(constant, (len(test), 1)))}
    if isinstance(preprocessor, NodePreprocessor) and preprocessor.features.is_informative:
        column_count = data.graph.nodes.shape[1]
        if not preprocessor.is_plain:
            column_count -= aggregate_incident_edges(
                data.graph, 0, preprocessor.options.directed
            ).shape[1]
        baseline = fit(BASELINE_MLP, _remove_edges(data, column_count), None, BASELINE_SETTINGS)
        scores["an MLP without the graph"] = baseline.best.test_score
    return scores


def _compute_class_metrics(
    predictor: Predictor, data: Dataset, test_outputs: np.ndarray
) -> list[dict[str, Any]]:
    if data.task == "regression":
        return []
    decisions = predictor.decoder.select_classes(Task.of(data).decode_outputs(test_outputs))
    frame = compute_class_metrics(decisions, data.labels[data.splits[0].test])
    frame.insert(0, "class", predictor.decoder.names)
    frame = frame[frame["count"] > 0].sort_values("count", ascending=False, kind="stable")
    return frame.to_dict("records")


def _remove_edges(data: Dataset, column_count: int) -> Dataset:
    """Return a sample of `data` with only its first `column_count` features, and no edges."""
    rng = np.random.default_rng(0)
    train, val, test = data.splits[0]
    train = rng.permutation(train)[:MAX_BASELINE_ROWS]
    val = rng.permutation(val)[:MAX_BASELINE_ROWS]
    rows = np.concatenate([train, val, test])
    x = data.graph.nodes
    x = scipy.sparse.csr_array(x.to_scipy()) if isinstance(x, SparseMatrix) else np.asarray(x)
    graph = from_edges([], [], nodes=to_feature_matrix(x[rows][:, :column_count]))
    split = Split(*np.split(np.arange(len(rows)), [len(train), len(train) + len(val)]))
    return replace(data, graph=graph, labels=data.labels[rows], splits=(split,), label_inputs=0)
