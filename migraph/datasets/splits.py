"""Seeded splits, for datasets that define none."""

import numpy as np

from migraph.datasets.dataset import DataError, Split


def random_split(count: int, train: float, val: float, seed: int = 0) -> Split:
    """Return a uniformly random `Split`. The test subset has all remaining items.

    Args:
        count: the number of items.
        train, val: the fractions of the items in the training and validation subsets.
        seed: the seed of the permutation.

    >>> [len(subset) for subset in random_split(10, 0.6, 0.2)]
    [6, 2, 2]
    """
    permutation = np.random.default_rng(seed).permutation(count)
    boundaries = [round(train * count), round((train + val) * count)]
    return Split(*map(np.sort, np.split(permutation, boundaries)))


def split_by_class(labels: np.ndarray, train_count: int, val_count: int, seed: int = 0) -> Split:
    """Sample `train_count` training and `val_count` validation items per class; test on the rest.

    A class with at most `train_count + val_count` items is divided into thirds.
    """
    rng = np.random.default_rng(seed)
    subsets_by_class = []
    for label in np.unique(labels[labels >= 0]):
        indices = rng.permutation(np.flatnonzero(labels == label))
        if len(indices) > train_count + val_count:
            subsets_by_class.append(np.split(indices, [train_count, train_count + val_count]))
        else:
            subsets_by_class.append(np.array_split(indices, 3))
    subsets = (np.concatenate(arrays) for arrays in zip(*subsets_by_class, strict=True))
    return Split(*map(np.sort, subsets))


def stratified_folds(strata: np.ndarray, folds: int = 10, seed: int = 0) -> tuple[Split, ...]:
    """Return cross-validation splits. Split k tests on fold k and validates on the next fold.

    Args:
        strata: a class or a continuous value per item. The items are sorted by it, and assigned to
            the folds in round-robin order.
        folds: the number of folds.
        seed: the seed of the permutation within each stratum.

    >>> [len(subset) for subset in stratified_folds(np.arange(20) % 2)[0]]
    [16, 2, 2]
    """
    item_count = len(strata)
    if not 3 <= folds <= item_count:
        raise DataError(
            f"folds is {folds}; it must be at least 3 and at most the item count, {item_count}."
        )
    fold_indices = np.empty(item_count, int)
    fold_indices[_sort_by_stratum(strata, item_count, seed)] = np.arange(item_count) % folds
    offsets = ((fold_indices - test_fold) % folds for test_fold in range(folds))
    return tuple(convert_masks_to_split(offset > 1, offset == 1, offset == 0) for offset in offsets)


def convert_masks_to_split(train: np.ndarray, val: np.ndarray, test: np.ndarray) -> Split:
    return Split(*map(np.flatnonzero, (train, val, test)))


def split_stratified_holdout(
    indices: np.ndarray, strata: np.ndarray, holdout_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the remaining `indices`, and a stratified sample of `holdout_count` of them."""
    stratum_order = _sort_by_stratum(strata, len(indices), seed)
    offsets = (np.arange(holdout_count) + 0.5) * len(indices) / holdout_count
    holdout_positions = stratum_order[offsets.astype(int)]
    return np.delete(indices, holdout_positions), np.sort(indices[holdout_positions])


def _sort_by_stratum(strata: np.ndarray, item_count: int, seed: int) -> np.ndarray:
    """Return the indices below `item_count`, sorted by `strata` with ties in random order."""
    permutation = np.random.default_rng(seed).permutation(item_count)
    return permutation[np.argsort(strata[permutation], kind="stable")]
