"""Forward-backward splitting with an adaptive step size."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from migraph.solvers.convergence import ComponentNorms, compute_active_weights
from migraph.solvers.loop import IterateAndMemory, Step, StepMap, check_step_size
from migraph.solvers.problem import Problem
from migraph.utils.arrays import Scalar
from migraph.utils.pytree import PyTree
from migraph.utils.serialization import register_stored_class

MAX_STEP_SIZE = 50.0
MAX_STALLED_STEPS = 20  # After this many steps without a new minimum residual, α is capped below 1.
MIN_MARGIN = 1e-3


class StepSizeState(NamedTuple):
    """The state of the adaptive step size. All but the last two fields have one entry per graph."""

    alpha: jax.Array
    min_alpha: jax.Array
    squared_residual_norm: jax.Array  # weighted by `node_weights`
    min_residual_norm: jax.Array
    stalled_steps: jax.Array  # since the residual norm last reached its minimum
    average_alpha: jax.Array  # an exponential moving average
    node_weights: jax.Array  # from `compute_active_weights`
    update: jax.Array  # α times the weighted residual σ(G Z W + B) − Z


@register_stored_class("ForwardBackward")
@dataclass(frozen=True)
class ForwardBackward(StepMap):
    """The iteration Z ← prox_α(Z − α (Z − G Z W − B)), for monotone problems where Picard diverges.

    By default, each graph uses the α that would have minimized its residual in the previous step
    (the second Barzilai–Borwein step size). If the residual stops decreasing, an upper bound on α
    is lowered until it decreases again. The lower bound is 2m / (1 + ‖W‖)² with m = 0.001, which
    guarantees convergence for any monotonicity margin of at least m.

    Attributes:
        alpha: a fixed step size, or None for the adaptive one.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 0]))
    >>> round(mg.solve(G, [[0.5]], [[1.0], [1.0]], solver=ForwardBackward()).value[0].item(), 3)
    2.0
    """

    alpha: float | None = None

    def __post_init__(self) -> None:
        check_step_size(self.alpha)

    @property
    def is_residual_independent(self) -> bool:
        return self.alpha is not None

    def start(self, problem: Problem, z: jax.Array) -> IterateAndMemory:
        if self.alpha is not None:
            return z, ()
        zeros = jnp.zeros(problem.graphs.num_groups, z.dtype)
        lipschitz = problem.get_lipschitz_estimate()
        alpha = zeros + 1 / jnp.maximum(1, lipschitz)
        min_alpha = zeros + 2 * MIN_MARGIN / (1 + lipschitz) ** 2
        node_weights = jnp.zeros_like(problem.components.compute_norms(z))
        update = jnp.zeros_like(z)
        return z, StepSizeState(
            alpha=alpha,
            min_alpha=min_alpha,
            squared_residual_norm=zeros,
            min_residual_norm=zeros + jnp.inf,
            stalled_steps=zeros,
            average_alpha=alpha,
            node_weights=node_weights,
            update=update,
        )

    def step(self, problem: Problem, iterate: jax.Array, memory: PyTree) -> Step:
        preactivation, norms = problem.compute_preactivation_and_norms(iterate)

        def compute_next_iterate(alpha: Scalar) -> jax.Array:
            return problem.activation.prox(iterate + alpha * (preactivation - iterate), alpha)

        metrics = problem.compute_metrics(iterate, norms)
        if self.alpha is not None:
            return Step(metrics, compute_next_iterate(self.alpha))
        residual = problem.activation(preactivation) - iterate
        state = _adapt_step_size(problem, residual, norms, memory)
        # A large step size would only perturb the nodes that have converged.
        is_active = problem.components.broadcast_values(state.node_weights) > 0
        next_iterate = compute_next_iterate(problem.broadcast_to_rows(state.alpha))
        return Step(metrics, jnp.where(is_active, next_iterate, iterate), state)


def _adapt_step_size(
    problem: Problem, residual: jax.Array, norms: ComponentNorms, previous: StepSizeState
) -> StepSizeState:
    components, graphs = problem.components, problem.graphs
    node_weights = compute_active_weights(norms, graphs, problem.tol)
    reweighted_residual = residual * components.broadcast_values(previous.node_weights)
    node_terms = [
        components.reduce_entries(jnp.sum, reweighted_residual * previous.update),
        (previous.node_weights * norms.residual_norms) ** 2,
        (node_weights * norms.residual_norms) ** 2,
    ]
    inner_product, reweighted_square, squared_norm = graphs.sum(jnp.stack(node_terms, 1)).T
    residual_norm = jnp.sqrt(squared_norm) / graphs.max(node_weights)

    # The step size is ⟨s, y⟩ / ⟨y, y⟩, for the previous update s and the resulting decrease y of
    # the residual. `ratio` is that divided by the previous α.
    numerator = previous.squared_residual_norm - inner_product / previous.alpha
    denominator = numerator + reweighted_square - inner_product / previous.alpha
    ratio = jnp.where(numerator > 0, numerator / denominator, 0.5)
    ratio = jnp.where((previous.squared_residual_norm > 0) & (denominator > 0), ratio, 1)

    has_improved = residual_norm <= previous.min_residual_norm
    stalled_steps = jnp.where(has_improved, 0, previous.stalled_steps + 1)
    max_alpha = jnp.where(
        stalled_steps > MAX_STALLED_STEPS, MAX_STALLED_STEPS / stalled_steps, MAX_STEP_SIZE
    )
    alpha = jnp.maximum(jnp.minimum(previous.alpha * ratio, max_alpha), previous.min_alpha)
    return previous._replace(
        alpha=alpha,
        squared_residual_norm=squared_norm,
        min_residual_norm=jnp.minimum(residual_norm, previous.min_residual_norm),
        stalled_steps=stalled_steps,
        average_alpha=0.8 * previous.average_alpha + 0.2 * alpha,
        node_weights=node_weights,
        # The dependency on α lets XLA overwrite the previous update, instead of copying the array.
        update=(
            residual * components.broadcast_values(node_weights) * problem.broadcast_to_rows(alpha)
        ),
    )
