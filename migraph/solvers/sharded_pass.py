"""The fused pass of a sharded equation.

Each device runs a backend's pass on its local entries, which form a square matrix. It then adds
the halo entries' term to its boundary rows, which are the rows that have such entries, and
recomputes their residual norms. Neither Z nor the matrix is copied.
"""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from migraph.activations import Activation
from migraph.solvers.components import RowComponents
from migraph.sparse.backends import Backend, Equation, FusedPass
from migraph.sparse.csr import Csr
from migraph.sparse.matrix import SparseMatrix
from migraph.sparse.mesh import REPLICATED_SPEC, SHARDED_SPEC
from migraph.sparse.product import multiply_csr
from migraph.sparse.sharded import HaloExchangeMatrix, exchange_halo, squeeze_device_axis
from migraph.utils.arrays import matmul
from migraph.utils.pytree import PyTreeDataclass, define_static_field


class _DevicePass(PyTreeDataclass):
    """One device's part of a `ShardedPass`.

    Attributes:
        local_pass: the backend's pass over the entries that read rows on this device.
        send_selection: see `HaloExchangeMatrix`.
        boundary_rows: the indices of the boundary rows, padded with an out-of-bounds index.
        boundary_halo: the halo entries, with one row per element of `boundary_rows`.
        boundary_activation: σ, restricted to `boundary_rows`.
    """

    local_pass: FusedPass
    send_selection: SparseMatrix
    boundary_rows: jax.Array
    boundary_halo: Csr
    boundary_activation: Activation
    W: jax.Array

    def evaluate_equation(self, z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        rows = self.boundary_rows
        received_rows = exchange_halo(self.send_selection, z)
        halo_term = matmul(multiply_csr(received_rows, self.boundary_halo), self.W)
        preactivation, residual_norms, state_norms = self.local_pass.evaluate_equation(z)
        preactivation = preactivation.at[rows].add(halo_term, mode="drop")
        boundary_image = self.boundary_activation(_gather_rows(preactivation, rows))
        boundary_norms = RowComponents().compute_norms(boundary_image - _gather_rows(z, rows))
        return preactivation, residual_norms.at[rows].set(boundary_norms, mode="drop"), state_norms


class ShardedPass(FusedPass):
    """A fused pass whose operand and results are sharded by row.

    Attributes:
        device_passes: one pass per device, stacked along a leading axis.
    """

    device_passes: _DevicePass
    mesh: Mesh = define_static_field()

    def evaluate_equation(self, z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        evaluate_shards = jax.shard_map(
            lambda device_pass, z: squeeze_device_axis(device_pass).evaluate_equation(z),
            mesh=self.mesh,
            in_specs=SHARDED_SPEC,
            out_specs=SHARDED_SPEC,
            check_vma=False,
        )
        return evaluate_shards(self.device_passes, z)


def build_sharded_pass(
    backend: Backend,
    matrix: HaloExchangeMatrix,
    W: jax.Array,
    B: jax.Array,
    activation: Activation,
    tol: float,
) -> ShardedPass | None:
    """Return the pass for Z = σ(`matrix` Z W + B), or None if `backend` does not support it."""
    boundary_row_count, _ = matrix.boundary_row_counts

    def build_device_pass(
        shards: tuple[SparseMatrix, ...], W: jax.Array, B: jax.Array, activation: Activation
    ) -> _DevicePass | None:
        local, send_selection, halo = squeeze_device_axis(shards)
        activation_spec = activation.get_kernel_spec()
        assert activation_spec is not None
        equation = Equation(local.by_row, local.by_column, W, B, activation_spec)
        local_pass = backend.build_fused_pass(equation, tol)
        if local_pass is None:
            return None
        rows, boundary_halo = _remove_empty_rows(halo.by_row, boundary_row_count)
        boundary_activation = jax.tree.map(lambda slopes: _gather_rows(slopes, rows), activation)
        device_pass = _DevicePass(
            local_pass, send_selection, rows, boundary_halo, boundary_activation, W
        )
        return jax.tree.map(lambda leaf: leaf[None], device_pass)

    build_device_passes = jax.shard_map(
        build_device_pass,
        mesh=matrix.mesh,
        in_specs=(SHARDED_SPEC, REPLICATED_SPEC, SHARDED_SPEC, SHARDED_SPEC),
        out_specs=SHARDED_SPEC,
        check_vma=False,
    )
    activation = jax.tree.map(lambda slopes: jnp.broadcast_to(slopes, B.shape), activation)
    shards = matrix.local, matrix.send_selection, matrix.halo
    device_passes = build_device_passes(shards, W, B, activation)
    return None if device_passes is None else ShardedPass(device_passes, matrix.mesh)


def _remove_empty_rows(matrix: Csr, row_count: int) -> tuple[jax.Array, Csr]:
    """Return the indices of the non-empty rows of `matrix`, and the matrix of those rows.

    Both are padded to `row_count` rows, with the index `matrix.num_rows` and with empty rows.
    """
    offsets = jnp.asarray(matrix.offsets)
    new_indices = jnp.cumsum(jnp.diff(offsets) > 0, dtype=jnp.int32) - 1
    new_rows = new_indices[matrix.rows]
    indices = jnp.full(row_count + 1, matrix.num_rows, jnp.int32).at[new_rows].set(matrix.rows)
    return indices[:-1], matrix._replace(rows=new_rows, offsets=offsets[indices])


def _gather_rows(x: jax.Array, rows: jax.Array) -> jax.Array:
    return x.at[rows].get(mode="clip")
