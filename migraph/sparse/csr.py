"""The compressed sparse row (CSR) format, which all backends read."""

from typing import NamedTuple

from migraph.utils.arrays import AnyArray


class Csr(NamedTuple):
    """Entries sorted by row. Row i has the entries in `range(offsets[i], offsets[i + 1])`."""

    values: AnyArray
    rows: AnyArray
    columns: AnyArray
    offsets: AnyArray

    @property
    def num_rows(self) -> int:
        return self.offsets.shape[-1] - 1

    def check_shapes(self) -> None:
        """Raise `ValueError` unless all arrays are 1D and the three entry arrays have one shape."""
        values, rows, columns, offsets = (array.shape for array in self)
        if not (len(offsets) == len(values) == 1 and values == rows == columns):
            raise ValueError(
                f"Invalid CSR array shapes: offsets {offsets}, rows {rows}, columns {columns}, "
                f"values {values}. Build the matrix with SparseMatrix.from_entries."
            )
