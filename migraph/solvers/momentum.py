"""Polyak's heavy-ball method, the first stage of `Auto` on an accelerator."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from migraph.solvers.convergence import ComponentNorms, compute_graph_residual, get_row_limits
from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.solvers.loop import LoopCarry, Step, StepMap
from migraph.solvers.problem import Problem
from migraph.solvers.solver_state import SolverState, Termination
from migraph.solvers.sor_step_size import compute_max_root_modulus
from migraph.sparse.backends import gpu
from migraph.utils.arrays import Scalar

MOMENTUM_CANDIDATES = 1 - np.geomspace(1, 0.03, 24)


class HeavyBallParameters(NamedTuple):
    """The step size `alpha` and the momentum `beta`."""

    alpha: jax.Array
    beta: jax.Array


def choose_heavy_ball_parameters(problem: EquilibriumProblem) -> HeavyBallParameters:
    """Minimize the worst convergence rate at the corners of a box around the spectrum of G ⊗ W.

    Where momentum is not predicted to help, return α = 1 and β = 0, which is Picard iteration.
    """
    assert problem.estimates is not None
    norm, center, real_radius, skew_norm, _ = problem.estimates
    spectrum = problem.G.spectrum
    betas = jnp.asarray(MOMENTUM_CANDIDATES, norm.dtype)
    G_bounds = jnp.asarray([spectrum.low, spectrum.high], norm.dtype) / spectrum.norm_bound
    W_bounds = center + jnp.stack([-real_radius, real_radius])
    real_parts = jnp.clip(jnp.outer(G_bounds, W_bounds), -norm, norm)
    # The factor 0.8 reflects that no eigenvalue lies exactly at a corner.
    imaginary_parts = 0.8 * skew_norm * G_bounds[:, None] + 0 * real_parts
    corners = lax.complex(real_parts, imaginary_parts).reshape(-1, 1)
    alphas = (1 + betas) / (1 - (real_parts.min() + real_parts.max()) / 2)
    complex_alphas, complex_betas = alphas.astype(corners.dtype), betas.astype(corners.dtype)
    root_means = (1 + complex_betas - complex_alphas * (1 - corners)) / 2
    rates = compute_max_root_modulus(root_means, jnp.sqrt(complex_betas)).max(0)
    # The analysis requires real eigenvalues of G.
    uses_momentum = (
        (rates.min() < norm) & (norm < 1) & (center > 0) & problem.G.is_numerically_symmetric()
    )
    best_index = rates.argmin()
    return HeavyBallParameters(
        alpha=jnp.where(uses_momentum, alphas[best_index], 1),
        beta=jnp.where(uses_momentum, betas[best_index], 0),
    )


@dataclass(frozen=True, eq=False)
class HeavyBall(StepMap):
    """The iteration Z ← prox_α(Z − α (Z − G Z W − B) + β (Z − Z′)), with previous iterate Z′."""

    parameters: HeavyBallParameters

    @property
    def is_residual_independent(self) -> bool:
        return True

    def start(self, problem: Problem, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        return z, z

    def step(self, problem: Problem, iterate: jax.Array, memory: jax.Array) -> Step:
        alpha, beta = self.parameters
        preactivation, norms = problem.compute_preactivation_and_norms(iterate)
        prox_input = alpha * preactivation + ((1 - alpha) * iterate + beta * (iterate - memory))
        next_iterate = problem.activation.prox(prox_input, alpha)
        return Step(problem.compute_metrics(iterate, norms), next_iterate, iterate)


class FusedHeavyBallState(NamedTuple):
    """The previous iterate, and two Boolean masks with one entry per graph."""

    previous_z: jax.Array
    has_strict_limits: jax.Array
    is_converged: jax.Array


@dataclass(frozen=True, eq=False)
class FusedHeavyBall(StepMap):
    """`HeavyBall` with all steps between two residual checks in one call of the GPU kernels.

    The kernels stop each graph at per-row limits, and the loop then applies the full convergence
    criterion. The initial limits are the node-level criterion, which usually implies the
    graph-level one. A graph for which it does not gets stricter limits that always imply it.

    Attributes:
        block_length: the maximum number of steps between two checks, from 1 to `gpu.MAX_PASSES`.
    """

    parameters: HeavyBallParameters
    fused_pass: gpu.GpuPass
    block_length: jax.Array

    def start(self, problem: Problem, z: jax.Array) -> tuple[jax.Array, FusedHeavyBallState]:
        all_false = jnp.zeros(problem.graphs.num_groups, bool)
        return z, FusedHeavyBallState(z, has_strict_limits=all_false, is_converged=all_false)

    def run_first_block(
        self, problem: Problem, termination: Termination, is_enabled: jax.Array, state: SolverState
    ) -> SolverState:
        """Run one block outside the loop, whose launch overhead equals the cost of a small solve.

        Most solves converge in this block. Otherwise the returned state has unmeasured residuals
        and at least one remaining step.
        """
        pass_limit = jnp.where(is_enabled & termination.is_pending(state), self.block_length, 1)
        input_norms = problem.compute_input_norms()
        result = self._run_kernels(problem, state.value, state.value, input_norms, pass_limit)
        norms = ComponentNorms(result.residual_norms, result.state_norms)
        graph_residual = compute_graph_residual(norms, problem.graphs)
        is_converged = (result.has_stopped & (graph_residual <= termination.tol)).all()
        is_converged &= termination.is_pending(state)
        # A single unsuccessful step is not counted, so that non-finite input still fails at step 1.
        step_count = jnp.where(is_converged | (result.pass_count > 1), result.pass_count, 0)
        state = state.increment_counts(step_count, result.pass_count)
        state = state._replace(
            value=result.z,
            max_residual=jnp.where(is_converged, 0, state.max_residual),
            graph_residual=jnp.where(is_converged, graph_residual.max(), state.graph_residual),
        )
        return state.record_history(jnp.where(step_count > 0, graph_residual.max(), jnp.nan))

    def run_block(
        self, problem: Problem, carry: LoopCarry, termination: Termination
    ) -> tuple[jax.Array, Step, jax.Array]:
        previous_z, has_strict_limits, is_converged = carry.memory
        input_norms = jnp.where(problem.graphs.spread(has_strict_limits), 0, problem.input_norms)
        input_norms = jnp.where(problem.graphs.spread(is_converged), jnp.inf, input_norms)
        pass_limit = termination.count_remaining_steps(carry.state)
        result = self._run_kernels(problem, carry.state.value, previous_z, input_norms, pass_limit)
        norms = ComponentNorms(result.residual_norms, result.state_norms)
        metrics = problem.compute_metrics(result.z, norms)
        memory = FusedHeavyBallState(
            previous_z=result.z,
            has_strict_limits=has_strict_limits | result.has_stopped,
            is_converged=metrics.max_residual <= termination.tol,
        )
        return result.z, Step(metrics, result.next_z, memory), result.pass_count

    def _run_kernels(
        self,
        problem: Problem,
        z: jax.Array,
        previous_z: jax.Array,
        input_norms: Scalar,
        pass_limit: jax.Array,
    ) -> gpu.Iteration:
        relative_limit, absolute_limits = get_row_limits(problem.tol, input_norms)
        settings = gpu.IterationSettings(
            alpha=self.parameters.alpha,
            beta=self.parameters.beta,
            relative_limit=relative_limit,
            absolute_limits=absolute_limits,
            pass_limit=jnp.minimum(pass_limit, self.block_length),
            graph_indices=problem.graphs.labels,
            graph_count=problem.graphs.num_groups,
        )
        return self.fused_pass.run_iterations(z, previous_z, settings)
