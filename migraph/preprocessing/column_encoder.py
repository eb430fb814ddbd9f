"""Encode table columns as model features. No statistic is computed from a held-out row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse

from migraph.datasets.dataset import DataError
from migraph.io.numeric_columns import read_numbers
from migraph.io.options import Options
from migraph.io.table import FeatureColumns, Table, format_names
from migraph.preprocessing import categorical
from migraph.preprocessing.column_statistics import (
    compute_column_statistics,
    fit_quantile_transform,
)
from migraph.preprocessing.hashing import hash_matrix_rows
from migraph.preprocessing.target_leakage import find_leaking_columns
from migraph.sparse import SparseMatrix
from migraph.utils.arrays import HostMatrix
from migraph.utils.serialization import register_stored_class

MAX_Z_SCORE = 1e4  # larger values add no information, and could overflow
MAX_QUANTILE_COLUMNS = 64  # more columns are treated as an embedding, whose geometry is preserved

type Vocabularies = tuple[tuple[str, tuple[str, ...]], ...]
type QuantileTransform = tuple[int, tuple[float, ...], tuple[float, ...]]


class _CategoricalColumn(NamedTuple):
    name: str
    cells: pd.Series
    vocabulary: tuple[str, ...]
    scale: float

    def to_indicators(self, row_count: int) -> scipy.sparse.csr_array:
        return categorical.encode_indicators(self.cells, self.vocabulary, row_count)


@register_stored_class(
    "Features",
    numeric_names="numeric",
    offsets="centres",
    quantile_transforms="ranked",
    missing_indicator_indices="with_gaps",
    multi_hot_vocabularies="tokens",
)
@dataclass(frozen=True)
class ColumnEncoder:
    """A fitted encoder that scales numeric columns and one-hot encodes categorical ones.

    A numeric column becomes (x − offset) · scale, or its quantile transform.

    Attributes:
        numeric_names: the names of the numeric and boolean columns.
        matrix_width: the column count of the feature matrix, whose columns follow those.
        offsets, scales: one value per numeric or matrix column.
        missing_indicator_indices: the numeric or matrix columns that get a missing indicator.
        categories: the name of each categorical column, and its values that occur at least twice.
        multi_hot_vocabularies: the name and vocabulary of each column of token sets.
        token_scales: for each column of token sets, the factor that gives a mean row unit norm.
        quantile_transforms: the index, quantiles and normal scores of each transformed column.
    """

    numeric_names: tuple[str, ...]
    matrix_width: int
    offsets: tuple[float, ...]
    scales: tuple[float, ...]
    missing_indicator_indices: tuple[int, ...]
    categories: Vocabularies
    multi_hot_vocabularies: Vocabularies = ()
    token_scales: tuple[float, ...] = ()
    quantile_transforms: tuple[QuantileTransform, ...] = ()

    @classmethod
    def fit(
        cls,
        columns: FeatureColumns,
        train_rows: np.ndarray,
        labelled_subsets: Iterable[tuple[np.ndarray, np.ndarray]],
        options: Options,
        max_categories: int | None = None,
        unlabelled_rows: np.ndarray | Sequence[int] = (),
    ) -> tuple[Self, list[HostMatrix], list[str | int]]:
        """Fit an encoder to `train_rows` of `columns`.

        `labelled_subsets` contains pairs of row indices and labels, each of which is checked for
        target leakage. The rows in `unlabelled_rows` extend the vocabularies, and provide the
        scale of a column that is constant in `train_rows`.

        Returns:
            The encoder, the encoded blocks of all rows, and the names or matrix indices of the
            columns that were excluded as target leakage.
        """
        table = columns.table
        declared_categorical = [table.find_column(name) for name in options.categorical]
        ignored = [table.find_column(name) for name in options.ignore]
        names = [name for name in columns.names if name not in ignored]
        parsed_columns = {
            name: read_numbers(table, name, options.decimal, required=False)
            for name in names
            if name not in declared_categorical
        }
        leaking_columns = find_leaking_columns(columns, parsed_columns, labelled_subsets)
        fit_rows = train_rows if options.plain else np.r_[train_rows, unlabelled_rows].astype(int)

        numeric_values, categories, multi_hot_vocabularies, token_scales = {}, [], [], []
        for name in names:
            if name in leaking_columns:
                continue
            if (values := parsed_columns.get(name)) is not None:
                numeric_values[name] = values
                continue
            cells = categorical.read_categories(table, name)
            is_inferred = name not in declared_categorical
            if is_inferred and categorical.is_token_column(cells):
                tokens = categorical.read_tokens(table, name)
                vocabulary = categorical.build_vocabulary(tokens, fit_rows, max_categories)
                multi_hot_vocabularies.append((name, vocabulary))
                mean_token_count = tokens.index.isin(train_rows).sum() / len(train_rows)
                token_scales.append(max(mean_token_count, 1) ** -0.5)
                continue
            vocabulary = categorical.build_vocabulary(cells, fit_rows, max_categories)
            categories.append((name, vocabulary))
            if is_inferred:
                categorical.check_inferred_categories(table, name, cells, train_rows, vocabulary)

        x = _stack_numeric_columns(columns, list(numeric_values.values()))
        offsets, scales, partly_missing_indices, is_continuous = compute_column_statistics(
            x[train_rows], bool(options.plain)
        )
        if (is_constant := scales == 0).any() and len(fit_rows) > len(train_rows):
            fallback = compute_column_statistics(x[fit_rows], plain=False)
            offsets[is_constant] = fallback.offsets[is_constant]
            scales[is_constant] = fallback.scales[is_constant]
            is_continuous &= ~is_constant
        matrix_indices = [column for column in leaking_columns if isinstance(column, int)]
        scales[[len(numeric_values) + index for index in matrix_indices]] = 0
        quantile_indices = np.flatnonzero(is_continuous & (scales > 0)).tolist()
        if options.plain or len(quantile_indices) > MAX_QUANTILE_COLUMNS:
            quantile_indices = []
        encoder = cls(
            numeric_names=tuple(numeric_values),
            matrix_width=columns.matrix.shape[1],
            offsets=tuple(offsets.tolist()),
            scales=tuple(scales.tolist()),
            missing_indicator_indices=partly_missing_indices,
            categories=tuple(categories),
            multi_hot_vocabularies=tuple(multi_hot_vocabularies),
            token_scales=tuple(token_scales),
            quantile_transforms=tuple(
                (index, *fit_quantile_transform(to_dense_array(x[:, [index]][train_rows])[:, 0]))
                for index in quantile_indices
            ),
        )
        blocks = encoder._encode_blocks(x, encoder._read_categorical_columns(table))
        return encoder, blocks, leaking_columns

    def transform_columns(
        self, columns: FeatureColumns, decimal: str | None, strict: bool = True
    ) -> list[HostMatrix]:
        """Return the encoded blocks of `columns`.

        If `strict`, raise a `DataError` for a column that is empty or mismatches its vocabulary.
        """
        return self._encode_blocks(*self._parse_columns(columns, decimal, strict))

    def hash_rows(self, columns: FeatureColumns, decimal: str | None) -> np.ndarray:
        """Return a hash of each row's values in the columns that the model reads.

        Scaled values are not hashed, as their rounding differs between float32 and float64 input.
        """
        x, categorical_columns = self._parse_columns(columns, decimal, strict=False)
        indicators = [column.to_indicators(x.shape[0]) for column in categorical_columns]
        return hash_matrix_rows(x[:, np.flatnonzero(self.scales)], *indicators)

    @property
    def is_informative(self) -> bool:
        """Whether the encoder produces any non-constant feature."""
        vocabularies = self.categories + self.multi_hot_vocabularies
        has_vocabulary = any(vocabulary for _, vocabulary in vocabularies)
        return any(self.scales) or bool(self.missing_indicator_indices) or has_vocabulary

    def get_feature_names(self) -> list[str]:
        """Return the input column name of each encoded column, or "column=token" for a token."""
        numeric_names = [*self.numeric_names, *(f"feature {i}" for i in range(self.matrix_width))]
        feature_names = numeric_names + [numeric_names[i] for i in self.missing_indicator_indices]
        for name, vocabulary in self.categories:
            feature_names += [name] * len(vocabulary)
        for name, vocabulary in self.multi_hot_vocabularies:
            feature_names += [f"{name}={token}" for token in vocabulary]
        return feature_names

    def describe_columns(self) -> list[str]:
        """Return log messages that list the input columns by type."""
        messages = []
        if self.numeric_names:
            messages.append(f"numeric or boolean: {format_names(self.numeric_names)}")
        if self.matrix_width:
            messages.append(f"a matrix of {self.matrix_width:,} columns")
        unused_names = [
            name
            for index, name in enumerate(self.numeric_names)
            if not (self.scales[index] or index in self.missing_indicator_indices)
        ]
        column_types = {"categorical": self.categories, "multi-hot": self.multi_hot_vocabularies}
        for column_type, vocabularies in column_types.items():
            unused_names += [name for name, values in vocabularies if not values]
            summaries = [
                f"{name} ({len(values):,} values)" for name, values in vocabularies if values
            ]
            if summaries:
                messages.append(f"{column_type}: {format_names(summaries)}")
        if unused_names:
            messages.append(
                f"unused, as constant or unique in training: {format_names(unused_names)}"
            )
        return messages

    def _parse_columns(
        self, columns: FeatureColumns, decimal: str | None, strict: bool
    ) -> tuple[HostMatrix, list[_CategoricalColumn]]:
        table = columns.table
        if columns.matrix.shape[1] != self.matrix_width:
            raise DataError(
                f"The feature matrix has {columns.matrix.shape[1]} columns, but the model was "
                f"trained on {self.matrix_width}."
            )
        numeric_values = [
            np.asarray(read_numbers(table, table.require_column(name), decimal, required=True))
            for name in self.numeric_names
        ]
        for name, values, scale in zip(
            self.numeric_names, numeric_values, self.scales, strict=False
        ):
            if strict and scale and np.isnan(values).all():
                raise DataError(f"{table.name}: column {name!r} is empty, but is a model input.")
        categorical_columns = self._read_categorical_columns(table)
        if strict:
            for name, cells, vocabulary, _ in categorical_columns:
                categorical.check_vocabulary_overlap(table, name, cells, vocabulary)
        return _stack_numeric_columns(columns, numeric_values), categorical_columns

    def _read_categorical_columns(self, table: Table) -> list[_CategoricalColumn]:
        one_hot_columns = [
            _CategoricalColumn(name, categorical.read_categories(table, name), vocabulary, 1)
            for name, vocabulary in self.categories
            if vocabulary
        ]
        multi_hot_columns = [
            _CategoricalColumn(name, categorical.read_tokens(table, name), vocabulary, scale)
            for (name, vocabulary), scale in zip(
                self.multi_hot_vocabularies, self.token_scales, strict=True
            )
            if vocabulary
        ]
        return one_hot_columns + multi_hot_columns

    def _encode_blocks(
        self, x: HostMatrix, categorical_columns: list[_CategoricalColumn]
    ) -> list[HostMatrix]:
        blocks = [
            self._scale_numeric_columns(x),
            np.isnan(to_dense_array(x[:, list(self.missing_indicator_indices)])),
            *(column.scale * column.to_indicators(x.shape[0]) for column in categorical_columns),
        ]
        return [block for block in blocks if block.shape[1]]

    def _scale_numeric_columns(self, x: HostMatrix) -> HostMatrix:
        offsets, scales = np.array(self.offsets), np.array(self.scales)
        if scipy.sparse.issparse(x):
            # Only the columns that are centred or quantile-transformed must be dense.
            quantile_indices = [index for index, _, _ in self.quantile_transforms]
            dense_indices = np.union1d(np.flatnonzero(offsets), quantile_indices).astype(int)
        else:
            dense_indices = np.arange(x.shape[1])
        raw_values = to_dense_array(x[:, dense_indices])
        dense_block = (raw_values - offsets[dense_indices]) * scales[dense_indices]
        dense_block = dense_block.clip(-MAX_Z_SCORE, MAX_Z_SCORE).astype(np.float32)
        for index, quantiles, scores in self.quantile_transforms:
            dense_index = np.searchsorted(dense_indices, index)
            dense_block[:, dense_index] = np.interp(raw_values[:, dense_index], quantiles, scores)
        dense_block = np.nan_to_num(dense_block, copy=False)
        if not scipy.sparse.issparse(x):
            return dense_block
        sparse_scales = np.where(np.isin(range(len(scales)), dense_indices), 0, scales)
        sparse_block = x @ scipy.sparse.diags_array(sparse_scales)
        sparse_block.data = np.nan_to_num(sparse_block.data).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        scatter_matrix = scipy.sparse.eye_array(len(scales), format="csr")[dense_indices]
        return sparse_block + scipy.sparse.csr_array(dense_block) @ scatter_matrix


def check_option_columns(options: Options, *tables: Table) -> None:
    """Raise a `DataError` if a column in `options.ignore` or `.categorical` is in no table.

    The error message lists the columns of the first table.
    """
    for name in *options.ignore, *options.categorical:
        if not any(table.find_column(name) for table in tables):
            tables[0].require_column(name)


def describe_leaking_columns(prefix: str, leaking_columns: list[str | int]) -> list[str]:
    """Return a log message that lists `leaking_columns`, or no message if there are none."""
    if not leaking_columns:
        return []
    return [f"{prefix}: excluded as target leakage: {format_names(leaking_columns)}"]


def to_dense_array(x: HostMatrix) -> np.ndarray:
    return x.toarray() if scipy.sparse.issparse(x) else x  # type: ignore[union-attr]


def _stack_numeric_columns(columns: FeatureColumns, numeric_values: list[np.ndarray]) -> HostMatrix:
    """Concatenate `numeric_values` and `columns.matrix`. The result is sparse if the matrix is."""
    is_sparse = isinstance(columns.matrix, SparseMatrix)
    if is_sparse:
        matrix = columns.matrix.to_scipy().astype(float)
    else:
        matrix = np.asarray(columns.matrix, float)
    if np.isinf(matrix.data if is_sparse else matrix).any():
        infinite_rows, _ = (abs(matrix) == np.inf).nonzero()
        raise DataError(f"Row {infinite_rows[0]} of the feature matrix has an infinite value.")
    if not is_sparse:
        return np.column_stack([*numeric_values, matrix])
    if not numeric_values:
        return matrix
    return scipy.sparse.hstack([scipy.sparse.csr_array(np.stack(numeric_values, 1)), matrix], "csr")
