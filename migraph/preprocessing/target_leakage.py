"""Detect target leakage: feature columns that encode the label itself."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from migraph.io.table import FeatureColumns
from migraph.sparse import SparseMatrix

MIN_ROWS = 10  # fewer rows could match by chance
MAX_SAMPLE_ROWS = 3000
MAX_DISCRETE_VALUES = 20


def find_leaking_columns(
    columns: FeatureColumns,
    parsed_columns: Mapping[str, np.ndarray | None],
    labelled_subsets: Iterable[tuple[np.ndarray, np.ndarray]],
) -> list[str | int]:
    """Return the names of table columns and the indices of dense matrix columns that leak labels.

    Args:
        parsed_columns: the values of each table column to check, or None if it is not numeric.
        labelled_subsets: pairs of row indices and their labels. Each pair is checked separately.
    """
    leaking_columns = []
    for rows, labels in labelled_subsets:
        if not len(rows):
            continue
        stride = 1 + len(rows) // MAX_SAMPLE_ROWS
        sample = _sample_columns(columns, parsed_columns, rows[::stride], labels.ndim == 2)
        if not sample.empty:
            leaking_columns += _match_labels(labels[::stride], sample)
    return list(dict.fromkeys(leaking_columns))


def _sample_columns(
    columns: FeatureColumns,
    parsed_columns: Mapping[str, np.ndarray | None],
    rows: np.ndarray,
    mask_identifiers: bool,
) -> pd.DataFrame:
    """Return `rows` of all columns as numbers, with codes for categories and NaN where missing."""
    table = replace(columns.table, frame=columns.table.frame.iloc[rows])
    sample: dict[str | int, np.ndarray] = {}
    for name, values in parsed_columns.items():
        if values is None:
            codes, _ = pd.factorize(table.get_text(name).replace("", None), sort=True)
            # The order of codes is arbitrary, so they must not be compared with continuous labels.
            is_masked = mask_identifiers and 2 * codes.max() > len(codes)
            sample[name] = np.where((codes < 0) | is_masked, np.nan, codes)
        else:
            sample[name] = values[rows]
    if not isinstance(columns.matrix, SparseMatrix):
        sample.update(enumerate(np.asarray(columns.matrix)[rows].T.astype(float)))
    return pd.DataFrame(sample)


def _match_labels(labels: np.ndarray, sample: pd.DataFrame) -> list[str | int]:
    if labels.ndim == 1:
        return _match_discrete_labels(labels, sample)
    leaking_columns = []
    for label_column in labels.T:
        is_labelled = ~np.isnan(label_column)
        values = label_column[is_labelled]
        distinct_count = len(np.unique(values))
        is_discrete = 3 * distinct_count <= len(values) and distinct_count <= MAX_DISCRETE_VALUES
        match_columns = _match_discrete_labels if is_discrete else _match_continuous_labels
        leaking_columns += match_columns(values, sample[is_labelled])
    return leaking_columns


def _match_discrete_labels(labels: np.ndarray, sample: pd.DataFrame) -> list[str | int]:
    """Return the columns that are constant per class, if they jointly separate all classes."""
    groups = sample.groupby(labels)
    minima, maxima = groups.min(), groups.max()
    present_counts = groups.count()
    class_sizes = groups.size()
    min_row_count = max(MIN_ROWS, 2 * len(class_sizes))
    is_missing_by_class = (present_counts.eq(class_sizes, axis=0) | (present_counts == 0)).all()
    has_enough_values = (present_counts > 0).all() & (present_counts.sum() >= min_row_count)
    is_constant_per_class = ((minima == maxima) | (present_counts == 0)).all()
    is_candidate = is_constant_per_class & (is_missing_by_class | has_enough_values)
    class_values = minima.loc[:, is_candidate & (minima.nunique(dropna=False) > 1)]
    if len(labels) < min_row_count or class_values.empty or class_values.duplicated().any():
        return []
    return list(class_values)


def _match_continuous_labels(labels: np.ndarray, sample: pd.DataFrame) -> list[str | int]:
    """Return the columns that are monotone in `labels`, such as a rescaling or a logarithm."""
    differences = sample.iloc[np.argsort(labels, kind="stable")].ffill().diff()
    is_monotone = ~(differences > 0).any() | ~(differences < 0).any()
    distinct_counts = sample.nunique()
    has_label_resolution = distinct_counts >= 0.9 * len(np.unique(labels)) * sample.notna().mean()
    return list(sample.columns[is_monotone & has_label_resolution & (distinct_counts >= MIN_ROWS)])
