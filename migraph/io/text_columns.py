"""Operations on string columns that behave the same in pandas 2 and 3."""

import warnings

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

with warnings.catch_warnings(action="ignore"), pd.option_context("future.infer_string", True):
    TEXT_DTYPE = pd.Series([""]).dtype  # Arrow-backed strings, with NaN for a missing value


def match_pattern(cells: pd.Series, pattern: str, case: bool = True) -> pd.Series:
    """Return the mask of the `cells` that match `pattern` in full, case-sensitively if `case`."""
    # In pandas 2.2, `fullmatch` anchors an alternation such as "a|b" incorrectly.
    return cells.astype(TEXT_DTYPE).str.contains(f"^(?:{pattern})$", case=case, na=False)


def normalize_unicode(cells: pd.Series) -> pd.Series:
    """Return `cells` in Unicode NFC. If they are all ASCII, the result is the same object."""
    if pc.all(pc.string_is_ascii(pa.array(cells.astype(TEXT_DTYPE).array)), min_count=0).as_py():
        return cells
    # Arrow's NFC does not compose characters in older releases.
    codes, unique_values = pd.factorize(cells, use_na_sentinel=False)
    normalized = unique_values.astype(object).str.normalize("NFC").astype(TEXT_DTYPE)
    return pd.Series(normalized.take(codes), cells.index, name=cells.name)


def merge_unicode_forms(cells: pd.Series) -> pd.Series:
    """Normalize to NFC only those strings that occur in `cells` in several Unicode forms."""
    if (normalized := normalize_unicode(cells)) is cells:
        return cells
    keys = normalized[~cells.duplicated().to_numpy()]
    has_several_forms = normalized.isin(keys[keys.duplicated().to_numpy()])
    return cells.mask(has_several_forms, normalized.to_numpy())
