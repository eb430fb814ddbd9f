"""JAX wrappers of the Triton kernels. Triton is imported only when a program is lowered."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from migraph.sparse.backends.deferred import call_deferred
from migraph.sparse.backends.gpu import status_layout
from migraph.sparse.backends.gpu.tiling import Tiling
from migraph.sparse.backends.interface import ActivationKind, Equation, FusedPass
from migraph.sparse.csr import Csr
from migraph.utils.arrays import AnyArray
from migraph.utils.pytree import PyTree, define_static_field

MAX_PASSES = 96  # Per call. The solver checks the convergence rate between calls.


class Iteration(NamedTuple):
    """The result of `GpuPass.run_iterations`.

    Attributes:
        z: for each graph, the last iterate that was measured.
        next_z: the iterate that follows `z`.
        residual_norms: the residual norm of each row of `z`, or NaN after a timeout.
        state_norms: the norm of each row of `z`.
        has_stopped: for each graph, whether it stopped before it was limited by `pass_limit`.
        pass_count: the maximum number of passes over all graphs.
    """

    z: jax.Array
    next_z: jax.Array
    residual_norms: jax.Array
    state_norms: jax.Array
    has_stopped: jax.Array
    pass_count: jax.Array


class IterationSettings(NamedTuple):
    """The step parameters and termination criteria of `GpuPass.run_iterations`.

    Attributes:
        alpha, beta: the step size and the momentum.
        relative_limit, absolute_limits: a graph stops once each row's residual norm is at most
            `relative_limit` times its state norm, plus its element of `absolute_limits`.
        pass_limit: the maximum number of passes, from 1 to MAX_PASSES.
        graph_indices: the graph index of each row, if `graph_count` is greater than 1.
    """

    alpha: ArrayLike
    beta: ArrayLike
    relative_limit: float
    absolute_limits: ArrayLike
    pass_limit: ArrayLike
    graph_indices: AnyArray | None = None
    graph_count: int = 1


class GpuPass(FusedPass):
    equation: Equation
    tiling: Tiling = define_static_field()

    def evaluate_equation(self, z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        settings = IterationSettings(
            alpha=1, beta=0, relative_limit=0, absolute_limits=0, pass_limit=1
        )
        _, preactivation, status, residual_norms, state_norms = self._launch_passes(
            z, z, settings, writes_preactivation=True
        )
        return preactivation, _invalidate_on_timeout(residual_norms, status), state_norms

    def run_iterations(
        self, z: jax.Array, previous_z: jax.Array, settings: IterationSettings
    ) -> Iteration:
        """Repeat Z ← prox_α(Z − α (Z − G Z W − B) + β (Z − Z′)), with Z′ the previous iterate."""
        even_iterate, odd_iterate, status, residual_norms, state_norms = self._launch_passes(
            z, previous_z, settings
        )
        pass_limit = status[status_layout.PASS_LIMIT]
        last_passes = status[status_layout.LAST_PASS :]
        last_pass = row_passes = jnp.minimum(last_passes[0], pass_limit - 1)
        if settings.graph_count > 1:
            last_passes = status[status_layout.LAST_PASS_BY_GRAPH :]
            row_passes = jnp.minimum(last_passes[settings.graph_indices], last_pass)[:, None]
        is_even = row_passes % 2 == 0
        return Iteration(
            z=jnp.where(is_even, even_iterate, odd_iterate),
            next_z=jnp.where(is_even, odd_iterate, even_iterate),
            residual_norms=_invalidate_on_timeout(residual_norms, status),
            state_norms=state_norms,
            has_stopped=last_passes[: settings.graph_count] < pass_limit,
            pass_count=last_pass + 1,
        )

    def _launch_passes(
        self,
        z: jax.Array,
        previous_z: jax.Array,
        settings: IterationSettings,
        writes_preactivation: bool = False,
    ) -> list[jax.Array]:
        matrix, _, W, B, activation = self.equation
        # One compiled kernel handles all activations, so unused operands are placeholders.
        slopes = B
        mask = jnp.zeros(1, jnp.uint8)
        if activation.kind == ActivationKind.SLOPES:
            slopes = jnp.broadcast_to(jnp.float32(activation.slopes), B.shape)
        elif activation.kind == ActivationKind.MASK:
            mask = jnp.broadcast_to(jnp.uint8(activation.slopes), B.shape)
        graph_indices = matrix.offsets if settings.graph_count == 1 else settings.graph_indices
        float_parameters = (
            settings.alpha,
            settings.beta,
            activation.negative_slope,
            settings.relative_limit,
        )
        status_length = status_layout.LAST_PASS_BY_GRAPH + settings.graph_count
        is_limit = np.arange(status_length) == status_layout.PASS_LIMIT
        status = jnp.where(is_limit, jnp.int32(settings.pass_limit), 0)
        norms_type = jax.ShapeDtypeStruct((len(z),), z.dtype)
        return call_deferred(
            _run_passes,
            (z, z, status, norms_type, norms_type),  # type: ignore[arg-type]
            _cast_matrix(matrix),
            (W.T, B, slopes, mask, jnp.int32(graph_indices)),
            jnp.stack([jnp.float32(x) for x in float_parameters]),
            jnp.broadcast_to(jnp.float32(settings.absolute_limits), len(z)),
            (z, previous_z),
            status,
            integer_parameters=(
                int(activation.kind),
                settings.graph_count,
                int(writes_preactivation),
            ),
            max_passes=1 if writes_preactivation else MAX_PASSES,
            tiling=self.tiling,
        )


def multiply_matrix(matrix: Csr, z: jax.Array, tiling: Tiling) -> jax.Array:
    result_type = jax.ShapeDtypeStruct((matrix.num_rows, z.shape[1]), z.dtype)
    return call_deferred(_run_product, [result_type], _cast_matrix(matrix), z, tiling=tiling)[0]


def _cast_matrix(matrix: Csr) -> Csr:
    """Return the matrix with the dtypes and lengths that the kernels assume."""
    matrix.check_shapes()
    values, *indices = matrix
    return Csr(jnp.float32(values), *map(jnp.int32, indices))


def _invalidate_on_timeout(residual_norms: jax.Array, status: jax.Array) -> jax.Array:
    return jnp.where(status[status_layout.TIMED_OUT] == 0, residual_norms, jnp.nan)


def _run_product(*operands: PyTree, **options: Any) -> list[jax.Array]:
    from migraph.sparse.backends.gpu import programs

    return programs.run_product(*operands, **options)


def _run_passes(*operands: PyTree, **options: Any) -> list[jax.Array]:
    from migraph.sparse.backends.gpu import programs

    return programs.run_passes(*operands, **options)
