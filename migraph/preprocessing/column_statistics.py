"""Fit the standardization and the quantile transform of numeric columns."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.special

from migraph.datasets.dataset import SPARSE_DENSITY_THRESHOLD, SPARSE_WIDTH_THRESHOLD
from migraph.datasets.scaling import StandardScaler, find_binary_columns, sum_by_column
from migraph.utils.arrays import HostMatrix

QUANTILE_COUNT = 64


class ColumnStatistics(NamedTuple):
    """The parameters that scale each column to (x − offset) · scale.

    Attributes:
        offsets: the mean of a continuous column, else 0.
        scales: 0 for a column that is constant.
        partly_missing_indices: the columns that have both missing and present values.
        is_continuous: a mask of the columns that are neither binary nor bag-of-words counts.
    """

    offsets: np.ndarray
    scales: np.ndarray
    partly_missing_indices: tuple[int, ...]
    is_continuous: np.ndarray


def compute_column_statistics(x: HostMatrix, plain: bool) -> ColumnStatistics:
    """Return the scaling parameters of the columns of `x`.

    Bag-of-words rows are scaled to a mean norm of about 1: the L1 norm if `plain`, else L2.
    """
    entries = scipy.sparse.coo_array(x)
    row_count = x.shape[0]
    means, standard_deviations = StandardScaler.from_rows(entries)
    is_binary = find_binary_columns(entries)
    missing_counts = sum_by_column(entries, np.isnan(entries.data))
    nonzero_counts = sum_by_column(entries, ~np.isnan(entries.data))
    is_varying = standard_deviations > 1e-12 * np.abs(means)
    inverse_deviations = 1 / np.where(is_varying, standard_deviations, 1)
    offsets = np.where(is_binary, 0.0, means)
    scales = np.where(is_varying, np.where(is_binary, 1, inverse_deviations), 0.0)
    is_continuous = ~is_binary

    is_nonnegative = sum_by_column(entries, entries.data < 0) == 0
    is_word = is_nonnegative & (nonzero_counts < SPARSE_DENSITY_THRESHOLD * row_count)
    if is_word.sum() > SPARSE_WIDTH_THRESHOLD:
        # Standardization would give rare words large values, so the mean row norm is used instead.
        is_word |= is_binary | (is_nonnegative & (nonzero_counts < row_count / 2))
        row_norm = max(nonzero_counts[is_word].sum() / row_count, 1) ** (1 if plain else 0.5)
        totals = means * np.maximum(row_count - missing_counts, 1)
        nonzero_means = np.where(nonzero_counts > 0, totals / np.maximum(nonzero_counts, 1), np.inf)
        offsets = np.where(is_word, 0, offsets)
        scales = np.where(is_word, 1 / nonzero_means / row_norm, scales)
        is_continuous = ~is_word
    partly_missing = np.flatnonzero((missing_counts > 0) & (missing_counts < row_count))
    return ColumnStatistics(offsets, scales, tuple(partly_missing.tolist()), is_continuous)


def fit_quantile_transform(values: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the distinct quantiles of `values` and their normal scores. Ties get their midrank."""
    values = np.sort(values[~np.isnan(values)])
    quantiles = np.unique(values[np.linspace(0, len(values) - 1, QUANTILE_COUNT).astype(int)])
    rank_sums = np.searchsorted(values, quantiles) + np.searchsorted(values, quantiles, "right")
    scores = scipy.special.ndtri(rank_sums / (2 * len(values))).clip(-3, 3)
    return tuple(quantiles.tolist()), tuple(scores.tolist())
