"""A sparse matrix that is stored together with its transpose."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from migraph.sparse.csr import Csr
from migraph.sparse.pattern import Pattern, validate_entries
from migraph.sparse.product import multiply_csr
from migraph.utils.arrays import AnyArray, is_traced, move_to_device
from migraph.utils.pytree import PyTreeDataclass

# The arguments are values, rows and columns: all NumPy arrays or all JAX arrays.
type EntryFunction = Callable[[Any, Any, Any], AnyArray]


class Matrix(PyTreeDataclass):
    """The common interface of single-device and sharded sparse matrices."""

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def T(self) -> "Matrix":
        raise NotImplementedError

    def __matmul__(self, z: AnyArray) -> jax.Array:
        raise NotImplementedError

    def map_entries(self, function: EntryFunction) -> "Matrix":
        """Replace the stored values by the elementwise `function(values, rows, columns)`."""
        raise NotImplementedError


class SparseMatrix(Matrix):
    """A sparse matrix pytree with `@` and `.T`, for graph operators and sparse node features.

    Attributes:
        by_row: the matrix in CSR format.
        by_column: its transpose in CSR format.

    >>> (SparseMatrix.from_scipy([[0, 2], [3, 0]]) @ np.ones(2)).tolist()
    [2.0, 3.0]
    """

    by_row: Csr
    by_column: Csr

    @classmethod
    def from_entries(
        cls, values: AnyArray, rows: AnyArray, columns: AnyArray, shape: tuple[int, int]
    ) -> "SparseMatrix":
        """Build a matrix from COO entries in any order. Duplicate entries are summed.

        An index outside `shape` raises `ValueError`, or under `jit` sets all values to NaN.
        """
        values, rows, columns = validate_entries(values, rows, columns, shape)
        return move_to_device(cls(*Pattern.from_indices(rows, columns, shape).fill_values(values)))

    @classmethod
    def from_scipy(
        cls, matrix: scipy.sparse.sparray | scipy.sparse.spmatrix | ArrayLike
    ) -> "SparseMatrix":
        """Convert a SciPy sparse matrix or a dense array."""
        coo = scipy.sparse.coo_array(matrix)
        return cls.from_entries(coo.data, coo.row, coo.col, coo.shape)

    def to_scipy(self) -> scipy.sparse.csr_array:
        values, rows, columns, _ = map(np.asarray, self.by_row)
        return scipy.sparse.csr_array((values, (rows, columns)), shape=self.shape)

    def has_valid_offsets(self) -> bool:
        """Return whether the CSR offsets are valid, or True if they are traced.

        Concatenating or padding the leaves as dense arrays invalidates them.
        """
        if is_traced(self):
            return True
        offsets = np.asarray(self.by_row.offsets)
        return offsets[-1] == len(self.by_row.values) and bool((np.diff(offsets) >= 0).all())

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_row.num_rows, self.by_column.num_rows

    @property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self.by_column, self.by_row)

    def __matmul__(self, z: AnyArray) -> jax.Array:
        if jnp.shape(z)[:1] != self.shape[1:]:
            raise ValueError(
                f"Cannot multiply a matrix of shape {self.shape} by an array of shape "
                f"{jnp.shape(z)}: the array needs {self.shape[1]} rows."
            )
        return multiply_csr(z, self.by_row, self.by_column)

    def map_entries(self, function: EntryFunction) -> "SparseMatrix":
        matrix, transpose = self.by_row, self.by_column
        values = function(matrix.values, matrix.rows, matrix.columns)
        transpose_values = function(transpose.values, transpose.columns, transpose.rows)
        return SparseMatrix(
            matrix._replace(values=values), transpose._replace(values=transpose_values)
        )
