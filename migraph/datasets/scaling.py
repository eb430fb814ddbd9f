"""Standardization of dense or sparse features and labels."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse


class StandardScaler(NamedTuple):
    """A standard scaler: the mean and the standard deviation of each column."""

    means: np.ndarray
    stds: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray | scipy.sparse.coo_array) -> Self:
        """Compute the statistics of each column of `rows`, ignoring NaN entries."""
        if not scipy.sparse.issparse(rows):
            return cls(np.nanmean(rows, 0), np.nanstd(rows, 0))
        return cls(*_compute_sparse_statistics(rows))

    @property
    def scales(self) -> np.ndarray:
        """The divisor of each column: its standard deviation, or 1 if it is constant."""
        return np.where(np.greater(self.stds, 0), self.stds, 1)

    def transform(self, x: np.ndarray) -> np.ndarray:
        return (x - self.means) / self.scales

    def inverse_transform(self, x: np.ndarray) -> np.ndarray:
        return x * self.scales + self.means


def sum_by_column(matrix: scipy.sparse.coo_array, values: np.ndarray) -> np.ndarray:
    """Sum `values`, which has one element per stored entry of `matrix`, by column."""
    return np.bincount(matrix.col, values, matrix.shape[1])


def find_binary_columns(rows: np.ndarray | scipy.sparse.sparray) -> np.ndarray:
    """Return a mask of the columns that contain only 0, 1 and NaN, which are never standardized."""
    matrix = scipy.sparse.coo_array(rows)
    return sum_by_column(matrix, ~np.isnan(matrix.data) & (matrix.data != 1)) == 0


def _compute_sparse_statistics(matrix: scipy.sparse.coo_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the column means and standard deviations, including the implicit zeros."""
    is_missing = np.isnan(matrix.data)
    counts = np.maximum(matrix.shape[0] - sum_by_column(matrix, is_missing), 1)
    means = sum_by_column(matrix, np.where(is_missing, 0, matrix.data)) / counts
    deviations = np.where(is_missing, 0, matrix.data - means[matrix.col])
    zero_counts = counts - sum_by_column(matrix, ~is_missing)
    sums_of_squares = sum_by_column(matrix, deviations**2) + zero_counts * means**2
    return means, np.sqrt(sums_of_squares / counts)
