"""Sparse matrices whose product uses optimized kernels under `jit`, `grad` and `vmap`."""

from migraph.sparse.matrix import Matrix, SparseMatrix
from migraph.sparse.partition import Partition

__all__ = ["Matrix", "Partition", "SparseMatrix"]
