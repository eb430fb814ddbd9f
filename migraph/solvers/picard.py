"""Picard (fixed-point) iteration."""

from dataclasses import dataclass

import jax

from migraph.solvers.loop import Step, StepMap
from migraph.solvers.problem import Problem
from migraph.utils.pytree import PyTree
from migraph.utils.serialization import register_stored_class


@register_stored_class("Picard")
@dataclass(frozen=True)
class Picard(StepMap):
    """The iteration Z ← σ(G Z W + B). It converges for a contraction, slowly as ‖W‖ approaches 1.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 0]))
    >>> round(mg.solve(G, [[0.5]], [[1.0], [1.0]], solver=Picard()).value[0].item(), 3)
    2.0
    """

    @property
    def is_residual_independent(self) -> bool:
        return True

    def step(self, problem: Problem, iterate: jax.Array, memory: PyTree) -> Step:
        preactivation, norms = problem.compute_preactivation_and_norms(iterate)
        return Step(problem.compute_metrics(iterate, norms), problem.activation(preactivation))
