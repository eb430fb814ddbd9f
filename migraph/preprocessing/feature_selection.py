"""Down-weight columns that are uncorrelated with the labels, to reduce overfitting."""

from dataclasses import replace

import numpy as np
import scipy.special
from jraph import GraphsTuple

from migraph.graphs import to_scipy
from migraph.preprocessing.column_encoder import ColumnEncoder

NOISE_COLUMN_WEIGHT = 0.02  # nonzero, so that a long training run can still use the column
SIGNIFICANCE_LEVEL = 3e-3
MAX_SAMPLE_ROWS = 20_000
MAX_LABEL_COLUMNS = 32


def downweight_noise_columns(
    encoder: ColumnEncoder,
    x: np.ndarray,
    graph: GraphsTuple,
    train_rows: np.ndarray,
    labels: np.ndarray,
) -> ColumnEncoder:
    """Return `encoder` with its insignificant quantile-transformed columns down-weighted.

    A column is significant if it or its neighbour mean correlates with `labels` in a chi-squared
    test, either alone or in a product with any column or neighbour mean.

    Args:
        x: the quantile-transformed columns, with one row per node of `graph`.
        labels: a matrix with one row per entry of `train_rows`.
    """
    x = _standardize_columns(x)
    stride = 1 + len(train_rows) // MAX_SAMPLE_ROWS
    rows = train_rows[::stride]
    regressors = np.hstack([x[rows], _compute_neighbour_means(graph, x, rows)])
    y = np.where(np.isnan(labels), np.nanmean(labels, 0), labels)[::stride]
    y = y[:, np.argsort(-y.std(0), kind="stable")[:MAX_LABEL_COLUMNS]]
    p_values = _compute_p_values(_standardize_columns(regressors), _standardize_columns(y))
    column_p_values = p_values.reshape(2, -1).min(0)
    weights = np.where(column_p_values < SIGNIFICANCE_LEVEL, 1, NOISE_COLUMN_WEIGHT).tolist()
    transforms = tuple(
        (index, quantiles, tuple(weight * score for score in scores))
        for (index, quantiles, scores), weight in zip(
            encoder.quantile_transforms, weights, strict=True
        )
    )
    return replace(encoder, quantile_transforms=transforms)


def _compute_p_values(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each column's smaller p-value: of its main effect, or of its best interaction."""
    # Each squared sum is divided by its variance under the null hypothesis.
    main_statistics = ((x.T @ y) ** 2 / np.maximum((x**2).T @ y**2, 1e-12)).sum(1)
    interaction_statistics = sum(
        ((x.T * label) @ x) ** 2 / np.maximum(((x.T * label) ** 2) @ x**2, 1e-12) for label in y.T
    )
    # The two one-hot columns of a binary label have only one degree of freedom.
    redundancy = 2 if y.shape[1] == 2 and np.allclose(y[:, 0], -y[:, 1]) else 1
    degrees_of_freedom = y.shape[1] / redundancy
    main = scipy.special.chdtrc(degrees_of_freedom, main_statistics / redundancy)
    interaction = scipy.special.chdtrc(degrees_of_freedom, interaction_statistics / redundancy)
    return np.minimum(main, np.min(interaction, 1) * len(main))  # Bonferroni correction


def _compute_neighbour_means(graph: GraphsTuple, x: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the mean of `x` over the in- and out-neighbours of `nodes`, excluding self loops."""
    adjacency = to_scipy(graph)
    neighbours = (adjacency[nodes].sign() + adjacency[:, nodes].T.sign()).tocoo()
    neighbours.data *= neighbours.col != nodes[neighbours.row]
    return neighbours @ x / np.maximum(neighbours.sum(1), 1)[:, None]


def _standardize_columns(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(0)) / np.maximum(x.std(0), 1e-12)
