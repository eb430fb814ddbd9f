"""Split a graph collection by a column, by molecular scaffold or at random."""

import numpy as np

from migraph.datasets.dataset import DataError, Split, has_label
from migraph.io.graph_collection import GraphCollection
from migraph.io.options import Options
from migraph.preprocessing.graph_hashing import hash_molecules
from migraph.preprocessing.splits import is_split_column, sample_stratified_rows, split_rows

HELD_OUT_FRACTION = 0.1


def split_graphs(
    collection: GraphCollection,
    options: Options,
    labels: np.ndarray,
    seed: int,
    format_version: int,
) -> tuple[Split, str]:
    """Return the split that `options` select, and its description."""
    table, rows = collection.table, collection.row_indices
    column = table.find_column(options.split or "split")
    has_split_column = column is not None and is_split_column(table, column)
    if options.split == "scaffold" and options.smiles and not has_split_column:
        return _split_by_scaffold(collection, options, labels), "by scaffold"
    column = table.require_column(options.split) if options.split else column
    if format_version < 3:
        return split_rows(
            table,
            rows,
            column,
            labels,
            HELD_OUT_FRACTION,
            seed,
            sample_holdout=sample_stratified_rows,
        )
    groups = hash_molecules(collection.get_smiles(options)) if options.smiles else None
    return split_rows(table, rows, column, labels, HELD_OUT_FRACTION, seed, groups)


def _split_by_scaffold(collection: GraphCollection, options: Options, labels: np.ndarray) -> Split:
    from migraph.io.molecules import compute_scaffold_split

    subsets = compute_scaffold_split(collection.get_smiles(options))
    split = Split(*(rows[has_label(labels[rows])] for rows in subsets))
    for name, rows in split._asdict().items():
        if not len(rows):
            raise DataError(
                f"{collection.table.name}: the {name} subset of the split by scaffold has no "
                "labelled molecule, because too many molecules share a scaffold or have no label. "
                "Omit `split` for a random split, or add a column named 'split'."
            )
    return split
