"""Sparse matrices that are sharded by row. Each device multiplies a local `SparseMatrix`."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from migraph.sparse.layout import Layout
from migraph.sparse.matrix import EntryFunction, Matrix, SparseMatrix
from migraph.sparse.mesh import REPLICATED_SPEC, SHARD_AXIS, SHARDED_SPEC, on_host, shard_rows
from migraph.utils.arrays import AnyArray, Scalar, get_array_module, is_traced
from migraph.utils.pytree import define_static_field

type Entries = tuple[AnyArray, np.ndarray, np.ndarray]  # Values, rows and columns.


class HaloExchangeMatrix(Matrix):
    """A matrix whose operand and result are both sharded, with a halo exchange in each product.

    A device receives only the rows of the operand that its entries read. Each attribute stacks one
    matrix per device.

    Attributes:
        local: the entries that read rows on the same device.
        send_selection: selects the rows to send to each other device.
        halo: the entries that read received rows.
        boundary_row_counts: for the matrix and for its transpose, an upper bound on the number of
            non-empty rows in one device's `halo`.
    """

    local: SparseMatrix
    send_selection: SparseMatrix
    halo: SparseMatrix
    boundary_row_counts: tuple[int, int] = define_static_field()
    mesh: Mesh = define_static_field()

    @classmethod
    def from_matrix(cls, matrix: SparseMatrix, row_layout: Layout, column_layout: Layout) -> Self:
        """Shard `matrix`, for operands in `column_layout` and results in `row_layout`."""
        expected_shape = len(row_layout.row_indices), len(column_layout.row_indices)
        if matrix.shape != expected_shape:
            raise ValueError(
                f"Cannot shard a matrix of shape {matrix.shape}; the layout requires shape "
                f"{expected_shape}. Build the matrix from the graph that was partitioned."
            )
        values, rows, columns = _get_entries(matrix)
        mesh = row_layout.mesh
        row_count, column_count = row_layout.rows_per_device, column_layout.rows_per_device
        row_devices, rows = np.divmod(row_layout.row_indices[rows], row_count)
        column_devices, columns = np.divmod(column_layout.row_indices[columns], column_count)
        is_local = row_devices == column_devices
        is_halo = ~is_local

        # Each ordered pair of devices has one message, which contains each row at most once.
        message_indices = (
            column_devices[is_halo].astype(np.int64) * mesh.size + row_devices[is_halo]
        )
        keys = message_indices * column_count + columns[is_halo]
        unique_keys, key_indices = np.unique(keys, return_inverse=True)
        message_indices, sent_rows = np.divmod(unique_keys, column_count)
        senders, receivers = np.divmod(message_indices, mesh.size)
        slots = np.arange(len(unique_keys)) - np.searchsorted(message_indices, message_indices)
        message_length = int(slots.max(initial=0)) + 1
        buffer_length = mesh.size * message_length
        send_offsets = receivers * message_length + slots
        receive_offsets = senders * message_length + slots

        local_entries = values[is_local], rows[is_local], columns[is_local]
        send_entries = np.ones(len(sent_rows)), send_offsets, sent_rows
        halo_entries = values[is_halo], rows[is_halo], receive_offsets[key_indices]
        return cls(
            _stack_shards(mesh, row_devices[is_local], local_entries, (row_count, column_count)),
            _stack_shards(mesh, senders, send_entries, (buffer_length, column_count)),
            _stack_shards(mesh, row_devices[is_halo], halo_entries, (row_count, buffer_length)),
            (
                _count_boundary_rows(row_devices[is_halo], rows[is_halo], row_count),
                _count_boundary_rows(senders, sent_rows, column_count),
            ),
            mesh,
        )

    @property
    def shape(self) -> tuple[int, int]:
        row_count, column_count = self.local.shape
        return self.mesh.size * row_count, self.mesh.size * column_count

    @property
    def sent_row_count(self) -> int:
        """The number of rows that each device sends per product, including message padding."""
        message_length = self.send_selection.shape[0] // self.mesh.size
        return message_length * (self.mesh.size - 1)

    @property
    def T(self) -> "HaloExchangeMatrix":
        return HaloExchangeMatrix(
            self.local.T,
            self.halo.T,
            self.send_selection.T,
            self.boundary_row_counts[::-1],
            self.mesh,
        )

    def __matmul__(self, z: AnyArray) -> jax.Array:
        return _multiply_with_halo_exchange(self, jnp.asarray(z))

    def scale_values(self, factor: Scalar) -> Self:
        """Return `factor` times this matrix."""
        local, halo = (
            shards.map_entries(lambda values, *_: jnp.asarray(factor, values.dtype) * values)
            for shards in (self.local, self.halo)
        )
        return self.replace(local=local, halo=halo)


def exchange_halo(send_selection: SparseMatrix, z: jax.Array) -> jax.Array:
    """Send `send_selection @ z` from inside `shard_map`, and return the received rows."""
    return lax.all_to_all(send_selection @ z, SHARD_AXIS, 0, 0, tiled=True)


@jax.jit
def _multiply_with_halo_exchange(matrix: HaloExchangeMatrix, z: jax.Array) -> jax.Array:
    def multiply_shard(shards: tuple[SparseMatrix, ...], z: jax.Array) -> jax.Array:
        local, send_selection, halo = squeeze_device_axis(shards)
        return local @ z + halo @ exchange_halo(send_selection, z)

    multiply_shards = jax.shard_map(
        multiply_shard,
        mesh=matrix.mesh,
        in_specs=SHARDED_SPEC,
        out_specs=SHARDED_SPEC,
        check_vma=False,
    )
    return multiply_shards((matrix.local, matrix.send_selection, matrix.halo), z)


class RowShardedMatrix(Matrix):
    """A matrix with one sharded row per node and few columns, such as features or groups.

    Its operand is replicated, and so is the result of its transpose.
    """

    shards: SparseMatrix
    mesh: Mesh = define_static_field()
    is_transposed: bool = define_static_field(default=False)

    @classmethod
    def from_matrix(cls, matrix: SparseMatrix, layout: Layout) -> Self:
        values, rows, columns = _get_entries(matrix)
        device_indices, local_rows = np.divmod(layout.row_indices[rows], layout.rows_per_device)
        shape = layout.rows_per_device, matrix.shape[1]
        shards = _stack_shards(layout.mesh, device_indices, (values, local_rows, columns), shape)
        return cls(shards, layout.mesh)

    @property
    def shape(self) -> tuple[int, int]:
        local_row_count, column_count = self.shards.shape
        row_count = self.mesh.size * local_row_count
        return (column_count, row_count) if self.is_transposed else (row_count, column_count)

    @property
    def T(self) -> "RowShardedMatrix":
        return self.replace(is_transposed=not self.is_transposed)

    def __matmul__(self, z: AnyArray) -> jax.Array:
        return _multiply_row_sharded(self, jnp.asarray(z))

    def map_entries(self, function: EntryFunction) -> "RowShardedMatrix":
        row_offsets = self.shards.shape[0] * np.arange(self.mesh.size)[:, None]
        shards = self.shards.map_entries(
            lambda values, rows, columns: function(values, rows + row_offsets, columns)
        )
        return self.replace(shards=shards)


@jax.jit
def _multiply_row_sharded(matrix: RowShardedMatrix, z: jax.Array) -> jax.Array:
    def multiply_shard(shard: SparseMatrix, z: jax.Array) -> jax.Array:
        shard = squeeze_device_axis(shard)
        return lax.psum(shard.T @ z, SHARD_AXIS) if matrix.is_transposed else shard @ z

    z_spec, result_spec = (
        (SHARDED_SPEC, REPLICATED_SPEC) if matrix.is_transposed else (REPLICATED_SPEC, SHARDED_SPEC)
    )
    multiply_shards = jax.shard_map(
        multiply_shard,
        mesh=matrix.mesh,
        in_specs=(SHARDED_SPEC, z_spec),
        out_specs=result_spec,
        check_vma=False,
    )
    return multiply_shards(matrix.shards, z)


def _get_entries(matrix: SparseMatrix) -> Entries:
    values, rows, columns, _ = matrix.by_row
    if is_traced(rows, columns):
        raise ValueError(
            "Cannot shard a matrix with traced indices. Do not pass the edges as arguments of jit."
        )
    return get_array_module(values).asarray(values), np.asarray(rows), np.asarray(columns)


def _count_boundary_rows(device_indices: np.ndarray, rows: np.ndarray, row_count: int) -> int:
    """Return the maximum number of distinct `rows` on one device.

    Row 0 is always counted, since it holds the padding entries of `_stack_shards`.
    """
    keys = np.unique((device_indices.astype(np.int64) * row_count + rows)[rows > 0])
    return int(np.bincount(keys // row_count, minlength=1).max()) + 1


def _stack_shards(
    mesh: Mesh, device_indices: np.ndarray, entries: Entries, shape: tuple[int, int]
) -> SparseMatrix:
    """Stack one matrix of `shape` per device, each zero-padded to the same entry count."""
    entry_count = max(int(np.bincount(device_indices, minlength=1).max()), 1)
    shards = []
    for device_index in range(mesh.size):
        indices = np.flatnonzero(device_indices == device_index)
        padding = 0, entry_count - len(indices)
        values, rows, columns = (get_array_module(x).pad(x[indices], padding) for x in entries)
        with on_host():
            shards.append(SparseMatrix.from_entries(values, rows, columns, shape))
    return shard_rows(
        mesh, jax.tree.map(lambda *leaves: get_array_module(leaves).stack(leaves), *shards)
    )


def squeeze_device_axis[Shard](shard: Shard) -> Shard:
    """Remove the leading axis of each leaf, which has length 1 inside `shard_map`."""
    return jax.tree.map(lambda leaf: leaf[0], shard)
