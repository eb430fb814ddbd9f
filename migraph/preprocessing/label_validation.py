"""Reject labels such as >10 or 0.5 nM, which would otherwise be parsed as classes."""

import pandas as pd

from migraph.io.numeric_columns import NUMBER_PATTERNS
from migraph.io.table import Table
from migraph.io.text_columns import match_pattern

PLAIN_NUMBER = "|".join(NUMBER_PATTERNS.values())
INTEGER = r"[-+]?\d+(?:[.,]0+)?"
INTEGER_LIST = r"\d+(?:\s*[|;]\s*\d+)+|\d+(?:,\s*\d+)+"  # several classes in one cell
DIGITS = r"[-+−]?(?:\d[\d,' ]*(?:\.[\d,]*)?|[.,]\d+)(?:e[-+]?\d+)?"
BOUND_OR_CURRENCY = r"(?:[<>=≤≥≦≧＜＞~≈($€£¥]\s*)*"
UNIT = r"\s*(?:[a-zµμåω%‰°±*+/()$€£¥×;|].*)?"
QUANTITY = rf"{BOUND_OR_CURRENCY}{DIGITS}{UNIT}|[a-z]+\.? -?\d+[.,]\d+"  # or as in pH 7.4
MAX_LISTED_VALUES = 5


def check_not_quantities(table: Table, column: str, labels: pd.Series, is_class: pd.Series) -> None:
    """Raise a `DataError` if most `labels` are quantities, but some are not plain numbers.

    Args:
        table, column: the source of `labels`, for the error message.
        labels: the distinct non-missing labels.
        is_class: a mask of the sentinels, such as "unknown", that the user treats as classes.
    """
    lowercase = labels.str.lower()
    is_plain = match_pattern(lowercase, PLAIN_NUMBER)
    if 2 * (is_plain | match_pattern(lowercase, QUANTITY)).sum() <= len(labels):
        return
    if match_pattern(lowercase, f"{INTEGER}|{INTEGER_LIST}")[~is_class].all():
        return
    if invalid_labels := sorted(labels[~is_plain]):
        table.raise_for_rows(
            table.get_text(column).isin(invalid_labels),
            column,
            _format_error_message(invalid_labels),
        )


def _format_error_message(invalid_labels: list[str]) -> str:
    missing_hint = ""
    if len(invalid_labels) <= MAX_LISTED_VALUES:
        missing_hint = f", or pass missing={invalid_labels} to treat these labels as unknown"
    return (
        "is not a plain number, but most labels are quantities. For a regression, write numbers "
        f"with no bound or unit{missing_hint}. If the labels are classes, pass "
        "task='classification' (or 'multilabel')."
    )
