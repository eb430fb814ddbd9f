"""Split labelled nodes or graphs into training, validation and test subsets."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from migraph.datasets.dataset import DataError, Split, has_label
from migraph.datasets.splits import split_stratified_holdout
from migraph.io.table import Table

UNASSIGNED, TRAIN, VAL, TEST = -1, 0, 1, 2
SUBSET_BY_NAME = {
    "": UNASSIGNED,
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}

# Maps (rows, labels, sample size, seed) to the remaining rows and the sampled rows.
type HoldoutSampler = Callable[[np.ndarray, np.ndarray, int, int], tuple[np.ndarray, np.ndarray]]


def parse_split_column(table: Table, column: str) -> np.ndarray:
    """Return `TRAIN`, `VAL`, `TEST` or `UNASSIGNED` for each row of a split column."""
    subsets = table.get_text(column).str.lower().map(SUBSET_BY_NAME).to_numpy(float)
    table.raise_for_rows(np.isnan(subsets), column, "is not train, val, test or empty.")
    return subsets.astype(int)


def is_split_column(table: Table, column: str) -> bool:
    names = table.get_text(column).str.lower()
    return bool(names[names != ""].isin(SUBSET_BY_NAME).any())


def to_split(subsets: np.ndarray) -> Split:
    return Split(*(np.flatnonzero(subsets == subset) for subset in (TRAIN, VAL, TEST)))


def sample_stratified_rows(
    rows: np.ndarray, labels: np.ndarray, sample_size: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the remaining `rows`, and a sample of `sample_size` rows stratified by class."""
    strata = labels[rows] if labels.ndim == 1 else np.zeros(len(rows))
    return split_stratified_holdout(rows, strata, sample_size, seed)


def sample_with_two_classes(
    rows: np.ndarray, labels: np.ndarray, sample_size: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Call `sample_stratified_rows`, and add a row of a second class if the sample has only one.

    ROC-AUC is undefined on one class. The row is added only if another row with its label remains.
    Each combination of binary labels is a stratum.
    """
    columns = pd.DataFrame(labels.reshape(len(labels), -1))
    if labels.ndim == 2 and np.isin(np.nan_to_num(labels), (0, 1)).all():
        _, strata = np.unique(np.nan_to_num(labels, nan=-1), axis=0, return_inverse=True)
        labels = strata.ravel()
    remaining, sample = sample_stratified_rows(rows, labels, sample_size, seed)
    if (columns.iloc[sample].nunique() > 1).any():
        return remaining, sample
    for name, sampled_value in columns.iloc[sample].max().dropna().items():
        values = columns[name].iloc[remaining].dropna()
        candidates = values.index[(values != sampled_value) & values.duplicated(keep=False)]
        if len(candidates):
            row = np.random.default_rng(seed).choice(candidates)
            return remaining[remaining != row], np.append(sample, row)
    return remaining, sample


def split_rows(
    table: Table,
    order: np.ndarray,
    column: str | None,
    labels: np.ndarray,
    fraction: float,
    seed: int,
    groups: np.ndarray | None = None,
    sample_holdout: HoldoutSampler = sample_with_two_classes,
) -> tuple[Split, str]:
    """Return the split in `column` and its description. Empty subsets are sampled from train.

    Args:
        order: the row index in `table` of each label.
        column: the split column, or None for a random split.
        fraction: the fraction of the training groups in each sampled subset.
        groups: a group key per label. All rows of a group are assigned to the same subset.
    """
    groups = np.arange(len(labels)) if groups is None else groups
    subsets = (
        np.full(len(labels), TRAIN) if column is None else parse_split_column(table, column)[order]
    )
    subsets = np.where(has_label(labels), subsets, UNASSIGNED)
    # Dropping the training replicates prevents leakage, and preserves the user's test set.
    group_subsets = pd.Series(subsets).groupby(groups).transform("max").to_numpy()
    is_dropped = (subsets != UNASSIGNED) & (subsets < group_subsets)
    subsets[is_dropped] = UNASSIGNED

    description = f"from column {column!r}" if column else "at random"
    empty_subsets = [subset for subset in (VAL, TEST) if not (subsets == subset).any()]
    train_rows = np.flatnonzero(subsets == TRAIN)
    representatives = train_rows[~pd.Index(groups[train_rows]).duplicated()]
    sample_size = max(1, round(fraction * len(representatives)))
    min_row_count = sample_size * len(empty_subsets) + 1
    if len(representatives) < min_row_count:
        raise DataError(
            f"{table.name}: the train subset of the split ({description}) has "
            f"{len(representatives)} distinct labelled rows; at least {min_row_count} are required."
        )
    for subset in empty_subsets:
        representatives, sample = sample_holdout(
            representatives, labels, sample_size, seed + subset - VAL
        )
        subsets[(subsets == TRAIN) & np.isin(groups, groups[sample])] = subset

    if column and empty_subsets:
        subset_names = " and ".join(Split._fields[subset] for subset in empty_subsets)
        description += f", with {subset_names} drawn from train"
    if is_dropped.any():
        description += f", without {is_dropped.sum():,} replicates of held-out rows"
    return to_split(subsets), description


def check_training_classes(name: str, labels: np.ndarray, split: Split, protocol: str) -> None:
    if labels.ndim == 1 and len(np.unique(labels[split.train])) == 1:
        raise DataError(
            f"{name}: all {len(split.train):,} rows in the train subset of the split "
            f"({protocol}) have the same class. Training requires two classes: use another split."
        )
