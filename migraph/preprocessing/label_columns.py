"""Parse label columns, and infer the task from their values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from migraph.datasets.dataset import DataError, LabelType
from migraph.io.numeric_columns import MISSING_MARKERS, read_numbers, strip_zero_decimals
from migraph.io.options import Options
from migraph.io.table import Table
from migraph.io.text_columns import match_pattern, merge_unicode_forms
from migraph.preprocessing.label_validation import check_not_quantities

MAX_INTEGER_CLASSES = 20
TEXT_SENTINELS = (
    *MISSING_MARKERS,
    *("n.a.", "unknown", "unk", "unlabeled", "unlabelled", "missing", "undefined"),
)
NUMERIC_SENTINELS = ("-1", "-9", "-99", "-100", "-999", "-9999")
INVALID_NUMBER_HINT = "Correct it, or list it in `missing` to treat this label as unknown."


def mask_missing_labels(table: Table, columns: Sequence[str], options: Options) -> Table:
    """Return `table` with the values of `options.missing` in `columns` replaced by NA."""
    if not options.missing:
        return table
    frame = table.frame.copy()
    missing_keys = _normalize_labels(pd.Series(options.missing))
    for column in columns:
        frame[column] = frame[column].mask(
            _normalize_labels(table.get_text(column)).isin(missing_keys)
        )
    return replace(table, frame=frame)


def check_no_sentinels(table: Table, column: str) -> None:
    """Raise a `DataError` if `column` has a label that commonly denotes a missing value.

    A negative sentinel is accepted if the labels are ±1, or include other negative numbers.
    """
    cells = read_class_names(table, column)
    names = pd.Series(cells.unique())
    keys = _normalize_labels(names)
    numbers = pd.to_numeric(keys.str.replace(",", "."), errors="coerce")
    is_sentinel = keys.isin(NUMERIC_SENTINELS) & (numbers < 0).equals(keys.isin(NUMERIC_SENTINELS))
    is_sentinel &= (keys != "-1") | ({*numbers.dropna()} != {-1, 1})
    if not (numbers.notna() | keys.isin(MISSING_MARKERS)).all():
        is_sentinel |= keys.isin(TEXT_SENTINELS)
    sentinels = names[is_sentinel & (names != "")]
    table.raise_for_rows(
        cells.isin(sentinels),
        column,
        f"may be a sentinel for a missing label. If so, set missing to {[*sentinels]}. If it is a "
        "valid label, set missing to [].",
    )


def read_class_names(table: Table, column: str) -> pd.Series:
    """Return `column` as text. NA is missing if all other labels are integers or booleans."""
    codes, values = pd.factorize(merge_unicode_forms(table.get_text(column)))
    names = pd.Series(values)
    is_missing = names.str.lower().isin(MISSING_MARKERS)
    if (match_pattern(names, r"-?\d+(?:[.,]0+)?|true|false", case=False) | is_missing).all():
        names = strip_zero_decimals(names).mask(is_missing, "")
    return names.iloc[codes]


def read_numeric_labels(table: Table, column: str, options: Options) -> np.ndarray:
    """Return `column` as floats, with NaN for a missing label."""
    values = read_numbers(table, column, options.decimal, required=True, hint=INVALID_NUMBER_HINT)
    assert values is not None
    return values


def split_label_lists(cells: pd.Series, split_at_commas: bool) -> pd.Series:
    """Return one entry per label in cells such as a|b or a;b, under the index of its cell."""
    separators = "[|;,]" if split_at_commas else "[|;]"
    return cells.str.split(rf"\s*{separators}\s*", regex=True).explode()


def infer_task(table: Table, columns: tuple[str, ...], options: Options) -> LabelType:
    """Return the task that the values in the label `columns` imply."""
    if len(columns) > 1:
        labels = [read_numeric_labels(table, column, options) for column in columns]
        return "multilabel" if np.isin(np.nan_to_num(labels), (0, 1)).all() else "regression"
    (column,) = columns
    names = pd.Series(read_class_names(table, column).unique())
    names = names[names != ""]
    is_missing = names.str.lower().isin(MISSING_MARKERS)
    is_sentinel = names.str.lower().isin(TEXT_SENTINELS) & ~is_missing
    check_not_quantities(table, column, names[~is_missing], is_sentinel[~is_missing])
    if names.str.contains("[|;]").any():
        return "multilabel"
    values = None
    if not is_sentinel.any():
        hint = f"{INVALID_NUMBER_HINT} If the labels are classes, pass task='classification'."
        values = read_numbers(table, column, options.decimal, required=False, hint=hint)
    if values is None:
        items = split_label_lists(names[names.str.contains(",")], split_at_commas=True)
        return "multilabel" if len(items) and items.isin(names).mean() > 0.5 else "classification"
    if (values % 1 > 0).any():
        return "regression"
    if len(names) > MAX_INTEGER_CLASSES:
        raise DataError(
            f"{table.name}: column {column!r} has {len(names):,} distinct integers, which may be "
            "classes or regression targets. Pass task='classification' or task='regression'."
        )
    return "classification"


def _normalize_labels(text: pd.Series) -> pd.Series:
    return strip_zero_decimals(text.str.strip().str.lower())
