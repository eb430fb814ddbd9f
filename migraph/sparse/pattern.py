"""The sparsity pattern of a matrix: its indices, without its values."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from migraph.sparse.csr import Csr
from migraph.sparse.schedule import Schedule, build_schedules
from migraph.utils.arrays import AnyArray, get_array_module, get_default_float_dtype, is_traced
from migraph.utils.pytree import PyTreeDataclass, define_static_field

MAX_INDEX = np.iinfo(np.int32).max


class Pattern(PyTreeDataclass):
    """The sorted index structure of a matrix. All indices must be in bounds.

    The `values` of each `Csr` hold the input index of each entry, so that one gather fills the
    pattern with new values.

    Attributes:
        by_row: the pattern of the matrix.
        by_column: the pattern of its transpose.
        schedules: a topological schedule for each of the two, if the graph is known to be acyclic.
        is_structurally_symmetric: whether each entry (i, j) has a reverse entry (j, i), whose
            input index is at the same offset in `by_column.values`.
    """

    by_row: Csr
    by_column: Csr
    schedules: tuple[Schedule, Schedule] | None = None
    is_structurally_symmetric: bool = define_static_field(default=False)

    @classmethod
    def from_indices(cls, rows: AnyArray, columns: AnyArray, shape: tuple[int, int]) -> Self:
        return cls(_sort_entries(rows, columns, shape), _sort_entries(columns, rows, shape[::-1]))

    @classmethod
    def from_edge_indices(cls, rows: AnyArray, columns: AnyArray, node_count: int) -> Self:
        """Return a square pattern, and detect structural symmetry unless the indices are traced."""
        shape = node_count, node_count
        by_row = _sort_entries(rows, columns, shape)
        reverse_indices = None if is_traced(by_row) else _find_reverse_entries(by_row)
        if reverse_indices is None:
            return cls(by_row, _sort_entries(columns, rows, shape))
        by_column = by_row._replace(values=reverse_indices[by_row.values])
        return cls(by_row, by_column, is_structurally_symmetric=True)

    def add_schedules(self, is_padding: np.ndarray | bool, round_shapes: bool) -> Self:
        """Return a copy with `schedules`, if the entries that are not padding form no cycle.

        If `round_shapes` is true, the schedules' shapes are padded to powers of two.
        """
        if self.is_structurally_symmetric or is_traced(self):
            return self
        input_indices, rows, columns, _ = self.by_row
        mask = ~np.broadcast_to(is_padding, input_indices.shape)[input_indices]
        schedules = build_schedules(
            input_indices[mask], rows[mask], columns[mask], self.by_row.num_rows, round_shapes
        )
        return self.replace(schedules=schedules)

    @property
    def T(self) -> "Pattern":
        schedules = self.schedules and self.schedules[::-1]
        return Pattern(self.by_column, self.by_row, schedules, self.is_structurally_symmetric)

    def get_entry_indices(self) -> tuple[AnyArray, AnyArray, AnyArray | None]:
        """Return each entry's row, column and reverse entry index, in input order.

        The reverse indices are None unless the pattern is structurally symmetric.
        """
        sorted_indices = _invert_permutation(self.by_row.values)
        rows, columns, reverse_indices = (
            get_array_module(self).asarray(x)[sorted_indices]
            for x in (self.by_row.rows, self.by_row.columns, self.by_column.values)
        )
        return rows, columns, reverse_indices if self.is_structurally_symmetric else None

    def is_symmetric_with(self, values: AnyArray) -> bool:
        """Return whether each entry has a reverse entry of equal value. False if traced."""
        if not self.is_structurally_symmetric or is_traced(self, values):
            return False
        values = np.asarray(values)
        return np.array_equal(values[self.by_row.values], values[self.by_column.values])

    def fill_values(self, values: AnyArray, symmetric: bool = False) -> tuple[Csr, Csr]:
        """Return the matrix and its transpose, from `values` in input order."""
        by_row = _gather_values(self.by_row, values)
        return by_row, by_row if symmetric else _gather_values(self.by_column, values)

    def fill_schedules(self, values: AnyArray) -> tuple[Schedule, Schedule] | None:
        """Return the schedules of the matrix and its transpose, from `values` in input order."""
        if self.schedules is None:
            return None
        values = get_array_module(values).append(
            values, 0.0
        )  # Chunks are padded with the index −1.
        forward, backward = (
            schedule._replace(chunks=_gather_values(schedule.chunks, values))
            for schedule in self.schedules
        )
        return forward, backward


def validate_entries(
    values: AnyArray, rows: AnyArray, columns: AnyArray, shape: tuple[int, int]
) -> tuple:
    """Check `rows` and `columns` against `shape`, and return the values, rows and columns.

    An index out of bounds raises `ValueError`. If the indices are traced, it is clipped instead,
    and all values become NaN.
    """
    xp = get_array_module(rows, columns)
    rows, columns = xp.asarray(rows), xp.asarray(columns)
    row_count, column_count = shape
    is_invalid = (xp.minimum(rows, columns) < 0) | (rows >= row_count) | (columns >= column_count)
    if is_traced(is_invalid):
        values = values * jnp.where(is_invalid.any(), jnp.nan, 1.0)
        return values, rows.clip(0, row_count - 1), columns.clip(0, column_count - 1)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise ValueError(
            f"Entry {index} has indices ({rows[index]}, {columns[index]}), which are out of bounds "
            f"for shape {shape}."
        )
    return values, rows, columns


def _gather_values(pattern: Csr, values: AnyArray) -> Csr:
    values = get_array_module(values, pattern).asarray(values, get_default_float_dtype())
    return pattern._replace(values=values[pattern.values])


def _sort_entries(rows: AnyArray, columns: AnyArray, shape: tuple[int, int]) -> Csr:
    """Sort the entries by row and then by column. The result's values are their input indices."""
    entry_count = len(rows)
    if max(*shape, entry_count) > MAX_INDEX:
        raise ValueError(
            f"A sparse matrix of shape {shape} with {entry_count:,} entries overflows 32-bit "
            f"indices. Each dimension and the entry count must be at most {MAX_INDEX:,}."
        )
    row_count, _ = shape
    xp = get_array_module(rows, columns)
    rows, columns = xp.asarray(rows, np.int32), xp.asarray(columns, np.int32)
    if xp is jnp:
        order = jnp.lexsort((columns, rows))
        offsets = jnp.pad(jnp.cumsum(jnp.bincount(rows, length=row_count)), (1, 0))
    else:  # Converting a CSC matrix with one entry per column to CSR is a linear-time sort.
        csc_arrays = np.ones(entry_count, bool), rows, np.arange(entry_count + 1, dtype=np.int32)
        indicator = scipy.sparse.csc_array(csc_arrays, shape=(row_count, entry_count)).tocsr()
        order, offsets = indicator.indices, indicator.indptr
        pattern = scipy.sparse.csr_array((order, columns[order], offsets), shape)
        pattern.sort_indices()
        order = pattern.data
    return Csr(xp.asarray(order, np.int32), rows[order], columns[order], offsets.astype(np.int32))


def _find_reverse_entries(by_row: Csr) -> np.ndarray | None:
    """Return the input index of each entry's reverse, or None if some entry has no reverse.

    In a symmetric pattern, the k-th entry in CSC order is the reverse of the k-th in CSR order.
    """
    input_indices, _, columns, offsets = by_row
    shape = by_row.num_rows, by_row.num_rows
    csc = scipy.sparse.csr_array((input_indices, columns, offsets), shape).tocsc()
    if not np.array_equal(csc.indptr, offsets):
        return None
    csr = csc.tocsr()
    if not np.array_equal(csc.indices, csr.indices):
        return None
    reverse_indices = np.empty_like(input_indices)
    reverse_indices[csr.data] = csc.data
    return reverse_indices


def _invert_permutation(permutation: AnyArray) -> jax.Array:
    with jax.ensure_compile_time_eval():
        indices = jnp.arange(len(permutation), dtype=jnp.int32)
        return jnp.zeros_like(indices).at[permutation].set(indices, unique_indices=True)
