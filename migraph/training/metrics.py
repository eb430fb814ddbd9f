"""Evaluation metrics, computed on the host from a model's raw outputs."""

from collections.abc import Callable
from typing import get_args

import numpy as np
import scipy.special

from migraph.datasets.dataset import Metric

LOWER_IS_BETTER = ("mae", "rmse")


class UndefinedScoreError(ValueError):
    """All labels are missing, or they have one class and the metric requires two."""


def score(
    metric: Metric, outputs: np.ndarray, labels: np.ndarray, units: np.ndarray | float = 1.0
) -> float:
    """Return `metric` of `outputs`, ignoring missing labels.

    As in OGB, multiple targets are scored separately and averaged. A target with only one class
    has no defined score, and is excluded.

    Args:
        metric: "accuracy", "roc_auc", "average_precision", "mae" or "rmse".
        outputs: logits or regression values, with one row per item. A vector is one column.
        labels: a class index per row of `outputs`, −1 if missing. Or a target per entry of
            `outputs`, NaN if missing: 0 or 1 for a logit, and any number for regression.
        units: the scale of each target, by which a regression error is multiplied.

    >>> score("accuracy", np.array([[2.0, 1.0], [2.0, 1.0]]), np.array([0, 1]))
    0.5
    """
    if metric not in get_args(Metric):
        raise ValueError(f"metric is {metric!r}; it must be one of {get_args(Metric)}.")
    outputs, labels = _select_labelled_rows(metric, np.asarray(outputs), np.asarray(labels, float))
    if not len(labels):
        raise UndefinedScoreError(f"{metric} is undefined: all labels are missing.")
    if metric == "accuracy":
        if labels.ndim == 1:
            return float((outputs.argmax(1) == labels).mean())
        return float(((outputs > 0) == labels)[~np.isnan(labels)].mean())
    if labels.ndim == 1:
        outputs, labels = _to_binary_targets(outputs, labels)
    if metric in LOWER_IS_BETTER:
        outputs, labels = units * outputs, units * labels
    compute_metric = _METRIC_FUNCTIONS[metric]
    target_scores = []
    for predictions, targets in zip(outputs.T.astype(float), labels.T, strict=True):
        is_labelled = ~np.isnan(targets)
        if is_labelled.any() and (metric in LOWER_IS_BETTER or np.ptp(targets[is_labelled]) > 0):
            target_scores.append(compute_metric(predictions[is_labelled], targets[is_labelled]))
    if not target_scores:
        raise UndefinedScoreError(f"{metric} is undefined: the labels have only one class.")
    return float(np.mean(target_scores))


def _select_labelled_rows(
    metric: Metric, outputs: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Validate `outputs` and `labels`, and return their rows that have a label.

    The returned outputs are a matrix. The labels are class indices, or a matrix of the same shape.
    """
    shapes = f"outputs of shape {outputs.shape} and labels of shape {labels.shape}"
    outputs = outputs[:, None] if outputs.ndim == 1 else outputs
    if outputs.ndim == 2 and outputs.shape[1] == 1 and labels.ndim == 1:
        labels = labels[:, None]
    has_class_indices = labels.ndim == 1 and metric not in LOWER_IS_BETTER
    expected_shape = outputs.shape[:1] if has_class_indices else outputs.shape
    if outputs.ndim != 2 or labels.shape != expected_shape:
        raise ValueError(f"Cannot compute {metric} for {shapes}.")
    is_labelled = labels >= 0 if has_class_indices else ~np.isnan(labels)
    class_count = outputs.shape[1] if has_class_indices else 2
    if metric not in LOWER_IS_BETTER:
        invalid_labels = labels[is_labelled & ~np.isin(labels, np.arange(class_count))]
        if invalid_labels.size:
            raise ValueError(
                f"For {shapes}, {metric} requires labels from 0 to {class_count - 1}; "
                f"got {invalid_labels[0]:g}."
            )
    row_mask = is_labelled if has_class_indices else is_labelled.any(1)
    return outputs[row_mask], labels[row_mask]


def _to_binary_targets(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return scores and 0/1 targets: one column for two classes, and one-vs-rest for more."""
    class_count = logits.shape[1]
    if class_count == 2:
        return logits[:, 1:] - logits[:, :1], labels[:, None]
    is_true_class = labels[:, None] == np.arange(class_count)
    return scipy.special.log_softmax(logits, 1), is_true_class.astype(float)


def _count_by_threshold(
    predictions: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Count the positive and negative targets at each distinct prediction, in descending order."""
    _, ranks = np.unique(-predictions, return_inverse=True)
    return np.bincount(ranks, targets), np.bincount(ranks, 1 - targets)


def _compute_roc_auc(predictions: np.ndarray, targets: np.ndarray) -> float:
    positives, negatives = _count_by_threshold(predictions, targets)
    concordant_pair_count = (negatives * (positives.cumsum() - positives / 2)).sum()
    return concordant_pair_count / (positives.sum() * negatives.sum())


def _compute_average_precision(predictions: np.ndarray, targets: np.ndarray) -> float:
    positives, negatives = _count_by_threshold(predictions, targets)
    weighted_precisions = positives * positives.cumsum() / (positives + negatives).cumsum()
    return weighted_precisions.sum() / positives.sum()


_METRIC_FUNCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "roc_auc": _compute_roc_auc,
    "average_precision": _compute_average_precision,
    "mae": lambda predictions, targets: np.abs(predictions - targets).mean(),
    "rmse": lambda predictions, targets: np.sqrt(((predictions - targets) ** 2).mean()),
}
