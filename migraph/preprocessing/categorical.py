"""Parse and validate categorical and multi-hot columns, and encode them as sparse indicators."""

import numpy as np
import pandas as pd
import scipy.sparse

from migraph.datasets.dataset import DataError
from migraph.io.numeric_columns import strip_zero_decimals
from migraph.io.table import Table, format_names
from migraph.io.text_columns import TEXT_DTYPE, match_pattern, merge_unicode_forms

BRACKETED_LIST_PATTERN = r"[\[{].*[\]}]"


def read_categories(table: Table, column: str) -> pd.Series:
    """Return the normalized text of `column`, indexed by row position."""
    return _normalize_text(table.get_text(table.require_column(column))).reset_index(drop=True)


def read_tokens(table: Table, column: str) -> pd.Series:
    """Split cells such as a|b or ['a', 'b'] into tokens, indexed by row position."""
    cells = table.get_text(table.require_column(column)).reset_index(drop=True)
    unbracketed = cells.str.slice(1, -1).astype(object)  # Arrow's regexes have no lookbehind
    unbracketed = unbracketed.str.replace(r",|(?<=['\d])\s+(?=['\d])", "|", regex=True)
    cells = unbracketed.where(match_pattern(cells, BRACKETED_LIST_PATTERN), cells)
    tokens = cells.str.replace(";", "|").str.split("|", regex=False).explode().astype(TEXT_DTYPE)
    return _normalize_text(tokens.str.strip(" '\""))


def is_token_column(cells: pd.Series) -> bool:
    """Return whether over 10 % of the first 10,000 non-empty `cells` are lists of tokens."""
    sample = cells[cells != ""].head(10_000)
    is_list = sample.str.contains("[|;]") | match_pattern(sample, BRACKETED_LIST_PATTERN)
    return bool(is_list.mean() > 0.1)


def build_vocabulary(cells: pd.Series, rows: np.ndarray, max_size: int | None) -> tuple[str, ...]:
    """Return the `max_size` most frequent values that occur at least twice in `rows`, sorted."""
    counts = cells[cells.index.isin(rows)].value_counts().sort_index()
    counts = counts.sort_values(ascending=False, kind="stable").iloc[:max_size]
    return tuple(sorted(set(counts.index[counts >= 2]) - {""}))


def encode_indicators(
    cells: pd.Series, vocabulary: tuple[str, ...], row_count: int
) -> scipy.sparse.csr_array:
    """Return the one-hot or multi-hot encoding of `cells`, ignoring out-of-vocabulary values."""
    codes = pd.Index(vocabulary).get_indexer(cells)
    in_vocabulary = codes >= 0
    coordinates = cells.index[in_vocabulary], codes[in_vocabulary]
    entries = np.ones(in_vocabulary.sum(), bool), coordinates
    return scipy.sparse.csr_array(entries, shape=(row_count, len(vocabulary))).astype(np.float32)


def check_inferred_categories(
    table: Table, column: str, cells: pd.Series, train_rows: np.ndarray, vocabulary: tuple[str, ...]
) -> None:
    """Raise a `DataError` if a column that was inferred to be categorical is ambiguous."""
    check_spelling_variants(table, column, "list the column in `categorical`")
    if not vocabulary and cells[train_rows].str.isdecimal().all():
        message = (
            "has a leading zero, so it may be an identifier or a numeric value. Remove the zero, "
            "or list the column in `ignore`."
        )
        table.raise_for_rows(match_pattern(cells, r"0\d+"), column, message)


def check_spelling_variants(table: Table, column: str, hint: str) -> None:
    """Raise a `DataError` if `column` has variants of one category, such as Oslo and OSLO.

    Values of up to two characters are exempt, as are columns of mostly distinct values.
    """
    codes, values = pd.factorize(merge_unicode_forms(table.get_text(column)))
    if 2 * len(values) > len(codes):
        return
    frequency_order = np.argsort(-np.bincount(codes), kind="stable")
    keys = _fold_text(pd.Series(values).iloc[frequency_order])
    is_rarer_variant = (keys.duplicated() & (keys.str.len() > 2)).sort_index().to_numpy()
    message = f"is spelled differently in other rows. Use one spelling, or {hint} to keep both."
    table.raise_for_rows(is_rarer_variant[codes], column, message)


def check_vocabulary_overlap(
    table: Table, column: str, cells: pd.Series, vocabulary: tuple[str, ...]
) -> None:
    """Raise a `DataError` if `cells` has no value of `vocabulary`, or a spelling variant of one.

    The encoder ignores out-of-vocabulary values, so either mismatch would otherwise be silent.
    """
    input_values = pd.Series(cells.unique(), dtype=TEXT_DTYPE)
    training_values = pd.Series(vocabulary, dtype=TEXT_DTYPE)
    absent_values = training_values[~training_values.isin(input_values)]
    unseen_values = input_values[~input_values.isin(training_values) & (input_values != "")]
    if 2 * len(unseen_values) > len(cells) > 2 * len(vocabulary):
        return  # The values are identifiers, which are expected to differ in a new graph.
    absent_keys = _fold_text(absent_values).str.lstrip("0")
    variants = unseen_values[_fold_text(unseen_values).str.lstrip("0").isin(absent_keys)]
    if len(variants) or len(absent_values) == len(training_values):
        examples = format_names([*(variants if len(variants) else unseen_values)], 3) or "no values"
        raise DataError(
            f"{table.name}: column {column!r} has {examples}, but the model was trained on values "
            f"such as {format_names([*absent_values], 3)}. Use the spelling of the training data."
        )


def _normalize_text(cells: pd.Series) -> pd.Series:
    return merge_unicode_forms(strip_zero_decimals(cells))


def _fold_text(text: pd.Series) -> pd.Series:
    return text.str.normalize("NFKC").str.casefold().str.rstrip(".")
