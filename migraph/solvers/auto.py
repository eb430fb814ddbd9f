"""The default solver, which selects a method and switches to another if convergence is slow."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from migraph.solvers.anderson import Anderson
from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.solvers.forward_backward import ForwardBackward
from migraph.solvers.loop import LoopCarry, RepeatedStepMap, Solver
from migraph.solvers.momentum import FusedHeavyBall, HeavyBall, choose_heavy_ball_parameters
from migraph.solvers.picard import Picard
from migraph.solvers.problem import Problem
from migraph.solvers.solver_state import SolverState, Termination
from migraph.solvers.sor import run_sor
from migraph.solvers.splitting import DouglasRachford
from migraph.solvers.stages import CHECK_INTERVAL, Stage, StageRunner, cycle_stages, run_stage
from migraph.solvers.sweep import Sweep, has_topological_schedule
from migraph.sparse.backends import cpu, gpu
from migraph.utils.arrays import is_traced
from migraph.utils.serialization import register_stored_class

MAX_PICARD_RATE = 0.95
MAX_PICARD_CENTER = 0.4  # For a spectrum centered further from 0, a tuned step size is faster.
SHORT_BLOCK_LENGTH = 24
SPLITTING_FALLBACK = Stage(
    Anderson(DouglasRachford(neumann=8), memory=3), check_interval=8 * CHECK_INTERVAL
)
# It has as many passes per step as SPLITTING_FALLBACK, so `max_steps` allows the same work.
CONTRACTION_FALLBACK = Stage(
    RepeatedStepMap(ForwardBackward(), repeat_count=8), check_interval=8 * CHECK_INTERVAL
)


@register_stored_class("Auto")
@dataclass(frozen=True)
class Auto(Solver):
    """A solver that starts with the cheapest suitable method, and switches if convergence is slow.

    It uses `Sweep` on an acyclic graph, and in-place successive over-relaxation on a CPU for
    float32 and a single sparse matrix. Otherwise it uses:

    1. `Picard`, if convergence is guaranteed and W is far from a multiple of I, so that no other
       step size is faster. On an accelerator it adds momentum if the spectra predict a speedup.
    2. `ForwardBackward` with an adaptive step size. It needs about as many steps as Anderson
       acceleration, at a much lower cost per step.

    The final fallback is `Anderson` applied to `DouglasRachford`, which takes few but expensive
    steps. If G admits a monotone W, `ForwardBackward` and `Anderson()` always precede it. A method
    that diverges is rolled back, and the methods then alternate with increasing check intervals.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 0]))
    >>> round(mg.solve(G, [[0.5]], [[1.0], [1.0]], solver=Auto()).value[0].item(), 3)
    2.0
    """

    def run_iterations(
        self, problem: Problem, state: SolverState, termination: Termination
    ) -> SolverState:
        if has_topological_schedule(problem):
            return Sweep().run_iterations(problem, state, termination)
        if not isinstance(problem, EquilibriumProblem):
            stages = [Stage(ForwardBackward()), SPLITTING_FALLBACK]
            return cycle_stages(stages, problem, termination, state)
        return _run_stages(_list_fallback_stages(problem), problem, termination, state)


@register_stored_class("ContractionAuto")
@dataclass(frozen=True)
class ContractionAuto(Solver):
    """A variant of `Auto` without the splitting method, for an equation known to be a contraction.

    Its program is smaller, so it compiles faster and reserves less memory. Use it under `jit`,
    where the value of W is unavailable for solver selection, if ‖G‖‖W‖ is below about 0.99.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 0]))
    >>> round(mg.solve(G, [[0.5]], [[1.0], [1.0]], solver=ContractionAuto()).value[0].item(), 3)
    2.0
    """

    def check_problem(self, problem: Problem) -> None:
        if not isinstance(problem, EquilibriumProblem):
            raise ValueError(
                "ContractionAuto supports only solve(G, W, B). Pass solver=solvers.Auto() to "
                "fixed_point."
            )

    def run_iterations(
        self, problem: Problem, state: SolverState, termination: Termination
    ) -> SolverState:
        assert isinstance(problem, EquilibriumProblem)
        if has_topological_schedule(problem):
            return Sweep().run_iterations(problem, state, termination)
        return _run_stages([CONTRACTION_FALLBACK], problem, termination, state)


def _run_stages(
    fallback_stages: list[Stage],
    problem: EquilibriumProblem,
    termination: Termination,
    state: SolverState,
) -> SolverState:
    """Run the backend's cheapest method, and then `fallback_stages` if it does not converge."""
    assert problem.estimates is not None
    norm, center, _, _, is_picard_convergent = problem.estimates
    # If W is highly non-normal, the error may grow for many steps before it decreases.
    is_non_normal = is_picard_convergent & (norm >= 1)
    long_interval = max(termination.max_steps // 4, CHECK_INTERVAL)
    check_interval = jnp.where(is_non_normal, long_interval, CHECK_INTERVAL)
    is_picard_enabled = is_non_normal | (
        is_picard_convergent & (jnp.abs(center) < MAX_PICARD_CENTER)
    )

    # On an accelerator, a step with a residual check costs as much as several without one.
    parameters = choose_heavy_ball_parameters(problem)
    is_heavy_ball_enabled = (
        is_picard_enabled | (parameters.beta > 0) | ((center > 0) & (norm < MAX_PICARD_RATE))
    )

    def should_continue_picard(carry: LoopCarry) -> jax.Array:
        return (
            is_non_normal
            | (carry.convergence_rate < MAX_PICARD_RATE)
            | carry.state.is_graph_converged.all()
        )

    def should_continue_heavy_ball(carry: LoopCarry) -> jax.Array:
        return should_continue_picard(carry) | (parameters.beta > 0)

    picard_stage = Stage(Picard(), is_picard_enabled, should_continue_picard, check_interval)
    heavy_ball_stage = Stage(
        HeavyBall(parameters), is_heavy_ball_enabled, should_continue_heavy_ball, check_interval
    )

    def resume_on_gpu(solver: FusedHeavyBall, current_state: SolverState) -> SolverState:
        rollback_state = state._replace(value=problem.choose_initial_value(None))
        stage = heavy_ball_stage._replace(solver=solver)
        return run_stage(stage, problem, termination, current_state, rollback_state)

    first_stages: dict[str, StageRunner] = {
        "cpu": partial(run_stage, picard_stage, problem, termination)
    }
    prologues: dict[str, StageRunner] = {}
    for platform, fused_pass in problem.fused_passes.items():
        if isinstance(fused_pass, cpu.CpuPass):
            first_stages[platform] = partial(
                run_sor, problem, fused_pass, termination=termination, check_interval=check_interval
            )
        elif isinstance(fused_pass, gpu.GpuPass):
            block_length = _choose_block_length(parameters.beta, norm, termination.max_steps)
            solver = FusedHeavyBall(parameters, fused_pass, block_length)
            first_stages[platform] = partial(
                solver.run_first_block, problem, termination, is_heavy_ball_enabled
            )
            prologues[platform] = partial(resume_on_gpu, solver)
    run_heavy_ball = partial(run_stage, heavy_ball_stage, problem, termination)
    next_state = lax.platform_dependent(state, default=run_heavy_ball, **first_stages)
    return cycle_stages(fallback_stages, problem, termination, next_state, prologues)


def _choose_block_length(beta: jax.Array, norm: jax.Array, max_steps: int) -> jax.Array:
    """Return the steps per GPU kernel call, for the momentum `beta` and `norm` = ‖G‖‖W‖.

    A slow method is replaced after three blocks, which must leave most of `max_steps` unused.
    """
    is_fast = (beta > 0) | (norm < MAX_PICARD_RATE)
    block_length = jnp.where(is_fast, gpu.MAX_PASSES, SHORT_BLOCK_LENGTH)
    return jnp.minimum(block_length, max(max_steps // 10, 1))


def _list_fallback_stages(problem: EquilibriumProblem) -> list[Stage]:
    norm = problem.get_lipschitz_estimate()

    def has_large_step_size(carry: LoopCarry) -> jax.Array:
        """Return False once a large skew-symmetric part of W has forced α down towards 1/‖W‖²."""
        return (norm < 1) | (carry.memory.average_alpha.min() > 0.5 / (1 + norm))

    forward_backward = Stage(ForwardBackward(), should_continue=has_large_step_size)
    # The iterate of a splitting method includes B, so an outlier in B can mask its neighbours'
    # values. Each stage adds compile time, so only operators that often need the fallback get
    # an additional stage before it.
    min_eigenvalue = problem.G.spectrum.low
    if not is_traced(min_eigenvalue) and min_eigenvalue >= 0:
        anderson = Stage(Anderson(), check_interval=2 * CHECK_INTERVAL)
        return [forward_backward, anderson, SPLITTING_FALLBACK]
    uses_sor = isinstance(problem.fused_passes.get("cpu"), cpu.CpuPass)
    excluded_platform = "cpu" if uses_sor else None
    return [forward_backward._replace(excluded_platform=excluded_platform), SPLITTING_FALLBACK]
