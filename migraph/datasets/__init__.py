"""Benchmark datasets: one reader per file format, and the synthetic chain task."""

from migraph.datasets.chains import chains
from migraph.datasets.dataset import DataError, Dataset, Split
from migraph.datasets.links import hold_out_links
from migraph.datasets.load import available, data_root, load
from migraph.datasets.splits import random_split, stratified_folds

__all__ = [
    "DataError",
    "Dataset",
    "Split",
    "available",
    "chains",
    "data_root",
    "hold_out_links",
    "load",
    "random_split",
    "stratified_folds",
]
