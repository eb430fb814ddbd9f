"""The problem Z = σ(G Z W + B)."""

from dataclasses import field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from migraph.activations import Activation
from migraph.operators import Operator
from migraph.solvers.components import RowComponents
from migraph.solvers.convergence import ComponentNorms
from migraph.solvers.problem import Problem
from migraph.solvers.sharded_pass import build_sharded_pass
from migraph.solvers.well_posedness import has_small_perron_root
from migraph.sparse import backends
from migraph.sparse.backends import Equation, FusedPass
from migraph.utils.arrays import matmul
from migraph.utils.linalg import estimate_spectral_norms


class SpectralEstimates(NamedTuple):
    """Estimates of the spectrum of ‖G‖ W.

    Attributes:
        norm: the spectral norm.
        center, real_radius: the real parts of the eigenvalues lie in `center` ± `real_radius`.
        skew_norm: the norm of the skew-symmetric part, which bounds their imaginary parts.
        is_picard_convergent: whether Picard iteration is guaranteed to converge.
    """

    norm: jax.Array
    center: jax.Array
    real_radius: jax.Array
    skew_norm: jax.Array
    is_picard_convergent: jax.Array


def compute_spectral_estimates(G: Operator, W: jax.Array) -> SpectralEstimates:
    center = jnp.diagonal(W).mean()
    symmetric_part = (W + W.T) / 2
    deviation = symmetric_part - center * jnp.eye(len(W), dtype=W.dtype)
    norm, real_radius, skew_norm = estimate_spectral_norms(
        jnp.stack([W, deviation, W - symmetric_part])
    )
    G_norm = jnp.asarray(G.spectrum.norm_bound, W.dtype)
    needs_perron_root = (G_norm * norm >= 1) & (G_norm * jnp.abs(center) < 1)
    is_picard_convergent = lax.cond(
        needs_perron_root, lambda: has_small_perron_root(G, W), lambda: G_norm * norm < 1
    )
    return SpectralEstimates(
        norm=G_norm * norm,
        center=G_norm * center,
        real_radius=G_norm * real_radius,
        skew_norm=G_norm * skew_norm,
        is_picard_convergent=is_picard_convergent,
    )


class EquilibriumProblem(Problem):
    """The equation Z = σ(G Z W + B).

    Attributes:
        estimates: the spectral estimates, which are precomputed before a solver runs.
        fused_passes: the fused pass of each backend that supports this equation, by lowering
            platform. They are also precomputed.
    """

    G: Operator
    W: jax.Array
    B: jax.Array
    estimates: SpectralEstimates | None = None
    fused_passes: dict[str, FusedPass] = field(default_factory=dict)

    @classmethod
    def create(
        cls, G: Operator, W: jax.Array, B: jax.Array, activation: Activation, tol: float
    ) -> Self:
        return cls(activation, G.properties.graphs, RowComponents(), tol, G, W, B)

    def preactivation(self, z: jax.Array) -> jax.Array:
        return matmul(self.G @ z, self.W) + self.B

    def compute_preactivation_and_norms(self, z: jax.Array) -> tuple[jax.Array, ComponentNorms]:
        return _evaluate_equilibrium(self, z)

    def get_lipschitz_estimate(self) -> jax.Array:
        assert self.estimates is not None
        return self.estimates.norm

    def compute_input_norms(self) -> jax.Array:
        # A non-finite entry of B either fails the solve or lies where σ is constant.
        return self.components.compute_norms(jnp.where(jnp.isfinite(self.B), self.B, 0))

    def estimate_rounding_error(
        self, z: jax.Array, state_norms: jax.Array, is_enabled: jax.Array
    ) -> jax.Array:
        def compute_estimate() -> jax.Array:
            relative_error = 4 * jnp.finfo(z.dtype).eps * self.get_lipschitz_estimate()
            return relative_error * jnp.abs(self.G @ state_norms)

        # On a GPU, a branch costs more than this matrix-vector product.
        return lax.platform_dependent(
            cpu=lambda: lax.cond(is_enabled, compute_estimate, lambda: jnp.zeros_like(state_norms)),
            default=lambda: jnp.where(is_enabled, compute_estimate(), 0),
        )

    def precompute_invariants(self) -> Self:
        estimates = self.estimates or compute_spectral_estimates(self.G, self.W)
        return self.replace(estimates=estimates, fused_passes=self._build_fused_passes())

    def _build_fused_passes(self) -> dict[str, FusedPass]:
        activation_spec = self.activation.get_kernel_spec()
        if activation_spec is None or self.B.dtype != jnp.float32 or self.B.size == 0:
            return {}
        enabled_backends = backends.get_kernel_backends(backends.get_requested_name())
        # Only the CPU kernels are tested inside `shard_map` with a halo exchange.
        if "cpu" in enabled_backends and (sharded_matrix := self.G.get_sharded_matrix()):
            sharded_pass = build_sharded_pass(
                enabled_backends["cpu"], sharded_matrix, self.W, self.B, self.activation, self.tol
            )
            return {} if sharded_pass is None else {"cpu": sharded_pass}
        matrix = self.G.get_matrix()
        if matrix is None or len(matrix.by_row.values) == 0:
            return {}
        equation = Equation(matrix.by_row, matrix.by_column, self.W, self.B, activation_spec)
        return {
            platform: fused_pass
            for platform, backend in enabled_backends.items()
            if (fused_pass := backend.build_fused_pass(equation, self.tol)) is not None
        }

    def choose_initial_value(self, z0: jax.Array | None) -> jax.Array:
        """Return `z0` where it is usable, and elsewhere σ(B), the first Picard step from zero."""
        cold_start = self.activation(self.B)
        if z0 is None:
            return cold_start
        # From a nonzero start, the iteration would reach a zero solution only by underflow.
        has_zero_solution = self.broadcast_to_rows(self.graphs.sum(jnp.abs(cold_start).sum(1)) == 0)
        return jnp.where(has_zero_solution | ~jnp.isfinite(z0), cold_start, z0)

    def build_tangent_problem(self, z: jax.Array, tangent: jax.Array) -> Problem:
        linear_activation = self.activation.build_linearization(self.preactivation(z))
        return self.create(self.G, self.W, tangent, linear_activation, self.tol)

    def build_adjoint_problem(self, z: jax.Array, cotangent: jax.Array) -> Problem:
        """Return U = σ′ ⊙ (Gᵀ U Wᵀ + `cotangent`), which has the form of the forward equation."""
        # W and Wᵀ have the same estimates. Using W lets XLA share them with the forward solve.
        estimates = compute_spectral_estimates(self.G, self.W)
        tangent_problem = self.build_tangent_problem(z, cotangent)
        return tangent_problem.replace(G=self.G.T, W=self.W.T, estimates=estimates)


@jax.jit  # Traced once for all stages of a solver.
def _evaluate_equilibrium(
    problem: EquilibriumProblem, z: jax.Array
) -> tuple[jax.Array, ComponentNorms]:
    def run_pass(fused_pass: FusedPass | None) -> tuple[jax.Array, ComponentNorms]:
        if fused_pass is None:
            return Problem.compute_preactivation_and_norms(problem, z)
        preactivation, residual_norms, state_norms = fused_pass.evaluate_equation(z)
        return preactivation, ComponentNorms(residual_norms, state_norms)

    return backends.dispatch_by_platform(run_pass, problem.fused_passes)
