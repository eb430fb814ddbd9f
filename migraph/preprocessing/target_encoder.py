"""Encode label columns as training targets, and decode model outputs as predictions."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import pandas as pd

from migraph.datasets.dataset import DataError, LabelType, Metric
from migraph.datasets.scaling import StandardScaler
from migraph.io.options import Options
from migraph.io.table import Table, format_names
from migraph.io.text_columns import TEXT_DTYPE, match_pattern
from migraph.preprocessing.categorical import check_spelling_variants
from migraph.preprocessing.label_columns import (
    check_no_sentinels,
    infer_task,
    mask_missing_labels,
    read_class_names,
    read_numeric_labels,
    split_label_lists,
)
from migraph.training.metrics import LOWER_IS_BETTER
from migraph.utils.serialization import register_stored_class

MAX_CLASSES = 10_000
IMBALANCE_THRESHOLD = 2 / 3  # the majority-class fraction above which accuracy is uninformative
DEFAULT_METRICS: dict[LabelType, Metric] = {"classification": "accuracy", "multilabel": "roc_auc"}


@register_stored_class(
    "Targets",
    means="centres",
    standard_deviations="spreads",
    metric_override="chosen_metric",
    prior_exponent="boost",
)
@dataclass(frozen=True)
class TargetEncoder:
    """An encoder between label columns and model outputs.

    Attributes:
        columns: the names of the label columns.
        names: the class, label or regression column of each model output.
        means, standard_deviations: the training statistics of each regression target.
        metric_override: the metric, or None for the default of `task`.
        prior: the training frequency of each class or label.
        prior_exponent: predictions multiply the odds of each class by prior ** −prior_exponent.
    """

    task: LabelType
    columns: tuple[str, ...]
    names: tuple[str, ...]
    means: tuple[float, ...] = ()
    standard_deviations: tuple[float, ...] = ()
    metric_override: Metric | None = None
    prior: tuple[float, ...] = ()
    prior_exponent: float = 0.0

    @classmethod
    def from_table(cls, table: Table, options: Options) -> Self:
        """Infer the task and the output names from the label columns of `table`."""
        columns = tuple(map(table.require_column, options.label))
        if not columns:
            raise DataError(
                f"{table.name}: no label column was specified. Set `label` to one of "
                f"{format_names(list(table.frame))}, or pass task='link' to predict edges."
            )
        table = mask_missing_labels(table, columns, options)
        if options.missing is None:
            for column in columns:
                check_no_sentinels(table, column)
        if options.task == "auto":
            task = infer_task(table, columns, options)
        else:
            task = cast(LabelType, options.task)
        if task == "classification" and len(columns) > 1:
            raise DataError(
                f"task='classification' requires one label column; got {format_names(columns)}. "
                "Pass task='multilabel' for several binary columns."
            )
        if task == "regression" or len(columns) > 1:
            return cls(task, columns, columns)
        (column,) = columns
        if options.task == "auto":
            check_spelling_variants(table, column, "set `task`")
        cells = read_class_names(table, column)
        if task == "multilabel":
            cells = split_label_lists(cells, split_at_commas=not cells.str.contains("[|;]").any())
        names = sorted(set(cells.unique()) - {""})
        if not 2 <= len(names) <= MAX_CLASSES:
            raise DataError(
                f"{table.name}: column {column!r} has {len(names):,} distinct labels; expected "
                f"from 2 to {MAX_CLASSES:,}."
            )
        return cls(task, columns, tuple(names))

    @property
    def metric(self) -> Metric:
        return self.metric_override or DEFAULT_METRICS.get(self.task, "rmse")

    @property
    def scaler(self) -> StandardScaler:
        return StandardScaler(
            np.array(self.means or 0.0), np.array(self.standard_deviations or 1.0)
        )

    @property
    def mean(self) -> np.ndarray:
        """The mean of the encoded training labels."""
        return np.array(self.prior or np.zeros(len(self.names)))

    def encode_labels(self, table: Table, options: Options) -> np.ndarray:
        """Return the labels of `table` in the format of `Dataset.labels`."""
        columns = list(map(table.require_column, self.columns))
        table = mask_missing_labels(table, columns, options)
        if self.names != self.columns:
            return self._encode_class_column(table, columns[0])
        label_columns = [read_numeric_labels(table, column, options) for column in columns]
        if self.task == "multilabel":
            for column, values in zip(columns, label_columns, strict=True):
                is_invalid = ~np.isin(np.nan_to_num(values), (0, 1))
                table.raise_for_rows(is_invalid, column, "is not 0, 1, true or false.")
        return self.scale_labels(np.stack(label_columns, 1))

    def _encode_class_column(self, table: Table, column: str) -> np.ndarray:
        cells = read_class_names(table, column).reset_index(drop=True)
        items = cells
        if self.task == "multilabel":
            items = split_label_lists(cells, split_at_commas="," not in "".join(self.names))
        codes = pd.Index(self.names).get_indexer(items)
        is_unseen = np.isin(cells.index, items.index[(codes < 0) & (items != "")])
        table.raise_for_rows(
            is_unseen, column, f"is not one of the model's labels {format_names(self.names)}."
        )
        if self.task != "multilabel":
            return codes.astype(np.int32)
        labels = np.zeros((len(cells), len(self.names)))
        labels[items.index[codes >= 0], codes[codes >= 0]] = 1
        return np.where((cells == "").to_numpy()[:, None], np.nan, labels)

    def scale_labels(self, labels: np.ndarray) -> np.ndarray:
        """Standardize regression targets. Return other `labels` unchanged."""
        return self.scaler.transform(labels) if self.standard_deviations else labels

    def fit_statistics(self, training_labels: np.ndarray, options: Options) -> Self:
        """Return a copy with the metric, and the prior or the scaling of `training_labels`."""
        metric = None
        if options.metric is not None and options.metric != "auto":
            metric = validate_metric(options.metric, self.task)
        if self.task != "regression":
            label_matrix = to_label_matrix(training_labels, len(self.names))
            prior = np.ma.masked_invalid(label_matrix).mean(0).filled(0)
            is_imbalanced = self.task == "classification" and prior.max() > IMBALANCE_THRESHOLD
            if options.metric == "auto" and is_imbalanced:
                metric = "roc_auc"
            return replace(self, metric_override=metric, prior=tuple(prior.tolist()))
        if (is_empty := np.isnan(training_labels).all(0)).any():
            raise DataError(
                f"Label column {self.columns[is_empty.argmax()]!r} has no value in the training "
                "rows."
            )
        scaler = StandardScaler.from_rows(training_labels)
        return replace(
            self,
            metric_override=metric,
            means=tuple(scaler.means.tolist()),
            standard_deviations=tuple(scaler.scales.tolist()),
        )

    def tune_threshold(self, probabilities: np.ndarray, labels: np.ndarray) -> Self:
        """Return a copy with the prior exponent that maximizes macro-F1 on `labels`.

        The exponent is not tuned for regression, or if the metric is accuracy.
        """
        if self.task == "regression" or self.metric == "accuracy":
            return self

        def compute_macro_f1(encoder: Self) -> float:
            return compute_class_metrics(encoder.select_classes(probabilities), labels).f1.mean()

        return max(
            (replace(self, prior_exponent=step / 10) for step in range(11)), key=compute_macro_f1
        )

    def select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return a boolean matrix of the predicted classes or labels, after prior adjustment."""
        prior = np.clip(self.prior or 0.5, 1e-6, 1 - 1e-6)
        if self.task == "multilabel":
            return (
                probabilities > (1 - probabilities) * (prior / (1 - prior)) ** self.prior_exponent
            )
        return (
            to_label_matrix((probabilities / prior**self.prior_exponent).argmax(1), len(self.names))
            > 0
        )

    def to_prediction_frame(self, decoded: np.ndarray) -> pd.DataFrame:
        """Convert the output of `Task.decode` to a frame of predictions and probabilities."""
        names = np.array(self.names, object)
        if self.task == "regression":
            columns = ["prediction"] if len(names) == 1 else "prediction_" + names
            return pd.DataFrame(self.scaler.inverse_transform(decoded), columns=columns)
        frame = pd.DataFrame(decoded, columns="probability_" + names)
        is_predicted = self.select_classes(decoded)
        if self.task == "classification":
            frame.insert(0, "prediction", _parse_class_names(names)[is_predicted.argmax(1)])
        else:
            frame.insert(0, "prediction", ["|".join(names[row]) for row in is_predicted])
        return frame

    def describe_task(self) -> str:
        """Return a log message with the task, the label columns and the classes."""
        message = f"{self.task} of {format_names(self.columns)}"
        if self.task == "regression":
            return message
        noun = "classes" if self.task == "classification" else "labels"
        return f"{message}, with {len(self.names)} {noun}: {format_names(self.names)}"


def validate_metric(metric: str, task: LabelType) -> Metric:
    """Return `metric`, or raise a ValueError if it does not apply to `task`."""
    if (metric in LOWER_IS_BETTER) != (task == "regression"):
        raise ValueError(f"metric={metric!r} is not a {task} metric.")
    return cast(Metric, metric)


def to_label_matrix(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the one-hot encoding of class indices. Return 2-D `labels` unchanged."""
    if labels.ndim == 2:
        return labels
    return (labels[:, None] == np.arange(class_count)).astype(np.float32)


def compute_class_metrics(is_predicted: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """Return the support ("count"), precision, recall and F1 score of each class."""
    label_matrix = to_label_matrix(labels, is_predicted.shape[1])
    true_positives = (is_predicted & (label_matrix == 1)).sum(0)
    actual_counts = (label_matrix == 1).sum(0)
    predicted_counts = (is_predicted & ~np.isnan(label_matrix)).sum(0)
    return pd.DataFrame(
        {
            "count": actual_counts,
            "precision": true_positives / np.maximum(predicted_counts, 0.5),
            "recall": true_positives / np.maximum(actual_counts, 0.5),
            "f1": true_positives / np.maximum((predicted_counts + actual_counts) / 2, 0.5),
        }
    )


def _parse_class_names(names: np.ndarray) -> np.ndarray:
    """Convert `names` to integers or booleans if all of them parse as such."""
    text = pd.Series(names, dtype=TEXT_DTYPE).str.lower()
    if match_pattern(text, r"0|-?[1-9][0-9]{0,17}").all():
        return names.astype(int)
    return (text == "true").to_numpy() if sorted(text) == ["false", "true"] else names
