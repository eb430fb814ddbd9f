"""Detect numeric columns, and parse them with the inferred decimal separator."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from migraph.io.table import Table
from migraph.io.text_columns import TEXT_DTYPE, match_pattern

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "none", "?", "-")
BOOLEAN_VALUES = {
    **dict.fromkeys(("true", "yes", "y", "t"), 1.0),
    **dict.fromkeys(("false", "no", "n", "f"), 0.0),
}
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal separator
# The pattern of a number for each decimal separator.
NUMBER_PATTERNS = {
    decimal: (
        rf"[-+]?(?:(?:[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+|[0-9]+)(?:[{decimal}][0-9]*)?"
        rf"|[{decimal}][0-9]+|inf|infinity)(?:e[-+]?[0-9]+)?"
    )
    for decimal, thousands in THOUSANDS_SEPARATORS.items()
}
SPACES = " \xa0\u202f"
# A number with spreadsheet formatting: signs, currency symbols, parentheses and spaces.
NUMBER_LIKE_PATTERN = (
    rf"[-+−(]?\s*[$€£¥]?\s*[-−]?[.,]?\d[\d.,'{SPACES}]*(?:e[-+]?\d+)?\s*[%$€£¥)-]?"
)
DATE_PATTERN = r"\d\d?\.\d\d?\.\d{2,4}"
MAX_SAMPLE_CELLS = 10**6
FEATURE_HINT = "Correct it, or pass the column in `categorical` or `ignore`."


def read_numbers(
    table: Table, column: str, decimal: str | None, *, required: bool, hint: str | None = None
) -> np.ndarray | None:
    """Return `column` as floats, with NaN for missing values and 1 and 0 for booleans.

    Args:
        decimal: the decimal separator, or None to infer it.
        required: whether the column must be numeric. If not, a categorical column returns None.
        hint: replaces the default hint in the error for a non-numeric cell.

    Raises:
        DataError: for an infinite value, or a non-numeric cell in a mostly numeric column.
    """
    cells = table.frame[column]
    if isinstance(cells.dtype, pd.CategoricalDtype) and not required:
        return None
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
    else:
        if hint is None:
            hint = "Correct it, since the column must be numeric." if required else FEATURE_HINT
        values = _parse_numbers(table, column, decimal, required, hint)
    if values is not None:
        table.raise_for_rows(
            np.isinf(values), column, "is infinite. Replace it with a finite number."
        )
    return values


def _parse_numbers(
    table: Table, column: str, decimal: str | None, required: bool, hint: str
) -> np.ndarray | None:
    text = table.get_text(column)
    # A table may have thousands of columns, and a call to pandas costs far more than one to Arrow.
    cells = pa.array(text.astype(TEXT_DTYPE).array)
    zero_prefixed = cells.filter(pc.and_(pc.greater_equal(cells, "00"), pc.less(cells, "0:")))
    is_zero_padded = not required and pc.any(pc.utf8_is_decimal(zero_prefixed)).as_py()
    if is_zero_padded and not match_pattern(text, r"-?\d*[.,]\d+").any():
        return None  # categorical codes such as 007 would lose their zeros
    dotted_cells = cells.filter(pc.match_substring(cells, "."))
    is_grouped = pc.match_substring_regex(dotted_cells, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
    if table.delimiter != ";" and decimal != "," and not pc.all(is_grouped).as_py():
        with suppress(pa.ArrowInvalid):
            return np.array(pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64()), float)

    codes, unique_values = pd.factorize(text)
    tokens = pd.Series(unique_values).str.lower()

    def count_rows(token_mask: pd.Series) -> int:
        return token_mask.to_numpy()[codes].sum()

    is_present = ~tokens.isin(MISSING_MARKERS)
    # A column with both T or F and Y or N has letter codes, not booleans.
    has_letter_codes = tokens.isin(("t", "f")).any() and tokens.isin(("y", "n")).any()
    if tokens[is_present].isin(BOOLEAN_VALUES).all() and not has_letter_codes:
        return tokens.map(BOOLEAN_VALUES).to_numpy(float)[codes]
    is_valid = {
        separator: match_pattern(tokens, pattern) | ~is_present
        for separator, pattern in NUMBER_PATTERNS.items()
    }
    is_number_like = (match_pattern(tokens, NUMBER_LIKE_PATTERN) | is_valid["."]) & is_present
    is_number_like &= ~match_pattern(tokens, DATE_PATTERN)
    if not required and 2 * count_rows(is_number_like) <= count_rows(is_present):
        return None

    separator = decimal or max(is_valid, key=lambda candidate: count_rows(is_valid[candidate]))
    is_invalid = ~is_valid[separator].to_numpy()[codes]
    table.raise_for_rows(is_invalid, column, f"is not a number. {hint}".strip())
    has_separator = tokens.str.contains("[.,]")
    if decimal is None and is_valid["."].all() and is_valid[","].all() and has_separator.any():
        separator = _infer_decimal_separator(table, tokens[has_separator].iloc[0])
        if not separator:
            table.raise_for_rows(
                has_separator.to_numpy()[codes],
                column,
                "may have a decimal or a thousands separator. Pass decimal='.' or decimal=','.",
            )
    tokens = tokens.str.replace(THOUSANDS_SEPARATORS[separator], "").str.replace(separator, ".")
    return _to_floats(tokens.str.lstrip("+").mask(~is_present))[codes]


def strip_zero_decimals(text: pd.Series) -> pd.Series:
    """Replace 1.0 by 1, since pandas may write either. Keep 1.000, which may mean 1000."""
    return text.str.replace(r"^(-?\d+)[.,](?:00?|0{4,})$", r"\1", regex=True)


def _to_floats(text: pd.Series) -> np.ndarray:
    return np.array(pa.array(text.astype(TEXT_DTYPE)).cast(pa.float64()), float)


def _infer_decimal_separator(table: Table, ambiguous_number: str) -> str:
    """Return the decimal separator for an `ambiguous_number` such as 1,234, or "" if unknown.

    It is inferred from the other columns of `table`, or else from its delimiter.
    """
    stride = 1 + table.frame.size // MAX_SAMPLE_CELLS
    cells = pd.Series(table.frame.iloc[::stride].astype(TEXT_DTYPE).to_numpy().ravel())
    is_valid = {
        separator: match_pattern(cells, pattern) for separator, pattern in NUMBER_PATTERNS.items()
    }
    is_unambiguous = is_valid["."] != is_valid[","]
    candidates = [separator for separator, mask in is_valid.items() if mask[is_unambiguous].any()]
    if len(candidates) == 1:
        return candidates[0]
    default_separator = "," if table.delimiter == ";" else "."
    return default_separator if default_separator in ambiguous_number else ""
