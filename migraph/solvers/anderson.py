"""Anderson acceleration of any step map."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve

from migraph.solvers.convergence import ComponentNorms, compute_active_weights
from migraph.solvers.loop import Step, StepMap
from migraph.solvers.picard import Picard
from migraph.solvers.problem import Problem
from migraph.utils.linalg import compute_scale_divisor
from migraph.utils.pytree import PyTree
from migraph.utils.serialization import register_stored_class

MAX_UPDATE_GROWTH = 2.0
MIN_DAMPING = 1 / 64
MAX_NORM_RATIO = 1e12  # Of an earlier update to the latest, so that its square stays finite.


class AndersonState(NamedTuple):
    """A ring buffer of the latest steps."""

    inner_memory: PyTree
    updates: jax.Array  # (slots, nodes, width): the inner step's output minus its input
    damped_iterates: jax.Array  # (slots, nodes, width): the input plus the damped update
    scales: jax.Array  # (nodes, slots): the approximate norms of the updates
    inner_products: jax.Array  # (nodes, slots, slots): of the updates, each divided by its scale
    is_valid: jax.Array  # (graphs, slots)
    damping: jax.Array  # (graphs,)
    step_count: jax.Array


@register_stored_class("Anderson")
@dataclass(frozen=True)
class Anderson(StepMap):
    """Anderson acceleration: the affine combination of recent steps with the smallest update norm.

    Each graph of a batch has separate mixing weights. As a safeguard, an iterate is rejected if
    its update is more than twice as long as the shortest stored update. The solver then clears the
    buffer, halves the damping factor, and restarts from the shortest update.

    Attributes:
        inner: the step map to accelerate. It keeps its initial step size, since mixing requires a
            constant map.
        memory: the number of previous steps to mix. Each stores two arrays of the size of Z.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 0]))
    >>> round(mg.solve(G, [[0.5]], [[1.0], [1.0]], solver=Anderson()).value[0].item(), 3)
    2.0
    """

    inner: StepMap = Picard()
    memory: int = 5

    def __post_init__(self) -> None:
        if not isinstance(self.inner, StepMap) or isinstance(self.inner, Anderson):
            raise ValueError(
                f"inner must be a StepMap other than Anderson, such as Picard(); got {self.inner}."
            )
        if not (isinstance(self.memory, int) and self.memory >= 1):
            raise ValueError(f"memory is {self.memory!r}; it must be an integer of at least 1.")

    @property
    def passes_per_step(self) -> int:
        return self.inner.passes_per_step

    def check_problem(self, problem: Problem) -> None:
        self.inner.check_problem(problem)

    def start(self, problem: Problem, z: jax.Array) -> tuple[jax.Array, AndersonState]:
        iterate, inner_memory = self.inner.start(problem, z)
        graph_count = problem.graphs.num_groups
        slot_count = self.memory + 1
        buffer = jnp.zeros((slot_count, *z.shape), z.dtype)
        component_count = len(problem.components.compute_norms(z))
        zeros = jnp.zeros((component_count, slot_count), z.dtype)
        inner_products = jnp.zeros((component_count, slot_count, slot_count), z.dtype)
        is_valid = jnp.zeros((graph_count, slot_count), bool)
        damping = jnp.ones(graph_count, z.dtype)
        return iterate, AndersonState(
            inner_memory=inner_memory,
            updates=buffer,
            damped_iterates=buffer,
            scales=zeros + 1,
            inner_products=inner_products,
            is_valid=is_valid,
            damping=damping,
            step_count=jnp.int32(0),
        )

    def value(self, problem: Problem, iterate: jax.Array, memory: AndersonState) -> jax.Array:
        return self.inner.value(problem, iterate, memory.inner_memory)

    def step(self, problem: Problem, iterate: jax.Array, memory: AndersonState) -> Step:
        components = problem.components
        inner_step = self.inner.step(problem, iterate, memory.inner_memory)
        update = inner_step.iterate - iterate
        slots = jnp.arange(self.memory + 1)
        latest_slot = memory.step_count % len(slots)
        is_latest = slots == latest_slot

        updates = lax.dynamic_update_index_in_dim(memory.updates, update, latest_slot, 0)
        damped_iterate = iterate + problem.broadcast_to_rows(memory.damping) * update
        damped_iterates = lax.dynamic_update_index_in_dim(
            memory.damped_iterates, damped_iterate, latest_slot, 0
        )

        # Inner products are stored per node, since the set of active nodes changes between steps.
        norms = ComponentNorms(components.compute_norms(update), components.compute_norms(iterate))
        scales = jnp.where(
            is_latest, compute_scale_divisor(norms.residual_norms)[:, None], memory.scales
        )

        def normalize_update(slot: jax.Array) -> jax.Array:
            return updates[slot] * components.broadcast_values(1 / scales[:, slot])

        def compute_inner_product(slot: jax.Array) -> jax.Array:
            products = normalize_update(slot) * normalize_update(latest_slot)
            return components.reduce_entries(jnp.sum, products)

        # One slot at a time, since XLA would copy the whole buffer for a batched product.
        latest_products = lax.map(compute_inner_product, slots).T
        inner_products = jnp.where(is_latest, latest_products[:, :, None], memory.inner_products)
        inner_products = jnp.where(is_latest[:, None], latest_products[:, None], inner_products)
        node_weights = compute_active_weights(norms, problem.graphs, problem.tol)
        factors = jnp.minimum(node_weights[:, None] * scales, MAX_NORM_RATIO)
        gram = problem.graphs.sum(factors[:, :, None] * inner_products * factors[:, None])

        squared_norms = jnp.diagonal(gram, axis1=1, axis2=2)
        earlier_squares = jnp.where(memory.is_valid & ~is_latest, squared_norms, jnp.inf)
        is_rejected = squared_norms[:, latest_slot] > MAX_UPDATE_GROWTH**2 * earlier_squares.min(1)
        is_shortest = slots == earlier_squares.argmin(1)[:, None]
        is_valid = jnp.where(is_rejected[:, None], is_shortest, memory.is_valid | is_latest)
        damping = jnp.maximum(jnp.where(is_rejected, 0.5, 1) * memory.damping, MIN_DAMPING)

        mixing_weights = _solve_mixing_weights(gram, is_valid)
        # The stored iterates used the previous damping factor, so correct them to the new one.
        corrections = mixing_weights * (damping - memory.damping)[:, None]

        def accumulate_slot(slot: jax.Array, total: jax.Array) -> jax.Array:
            mixing_weight = problem.broadcast_to_rows(mixing_weights[:, slot])
            correction = problem.broadcast_to_rows(corrections[:, slot])
            return total + mixing_weight * damped_iterates[slot] + correction * updates[slot]

        mixed_iterate = lax.fori_loop(0, len(slots), accumulate_slot, jnp.zeros_like(iterate))
        next_memory = memory._replace(
            updates=updates,
            damped_iterates=damped_iterates,
            scales=scales,
            inner_products=inner_products,
            is_valid=is_valid & ~is_rejected[:, None],
            damping=damping,
            step_count=memory.step_count + 1,
        )
        is_active = components.broadcast_values(node_weights) > 0
        return Step(inner_step.residual, jnp.where(is_active, mixed_iterate, iterate), next_memory)


def _solve_mixing_weights(gram: jax.Array, is_valid: jax.Array) -> jax.Array:
    """Return each graph's weights w on its valid slots that sum to 1 and minimize wᵀ `gram` w."""
    norms = jnp.sqrt(jnp.diagonal(gram, axis1=1, axis2=2))
    norms = jnp.maximum(norms, jnp.sqrt(jnp.finfo(gram.dtype).tiny))
    inverse_norms = jnp.where(is_valid, 1 / norms, 0)
    cosines = gram * inverse_norms[:, :, None] * inverse_norms[:, None]
    slot_count = is_valid.shape[1]
    is_diagonal = jnp.eye(slot_count, dtype=bool)
    system = jnp.where(is_diagonal, 1 + 16 * jnp.finfo(gram.dtype).eps, cosines)
    inverse_norms = inverse_norms / inverse_norms.max(1, keepdims=True)
    with jax.default_matmul_precision("highest"):
        factor = jnp.linalg.cholesky(system)
        weights = inverse_norms * cho_solve((factor, True), inverse_norms[..., None])[..., 0]
    weights = weights / weights.sum(1, keepdims=True)
    # If the factorization fails, select the shortest update.
    fallback = jax.nn.one_hot(inverse_norms.argmax(1), slot_count, dtype=gram.dtype)
    return jnp.where(jnp.isfinite(weights).all(1, keepdims=True), weights, fallback)
