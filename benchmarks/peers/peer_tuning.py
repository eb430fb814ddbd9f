"""Tune the step size and the step count of each peer in untimed trials."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from benchmarks.common import measure
from benchmarks.peers.torch_tuned import MAX_STEPS, Equilibrium, Graph, NoConvergenceError

OVERRELAXED_STEP_SIZES = (1.2, 1.5, 1.8)
DAMPED_STEP_SIZES = (0.85, 0.7, 0.6, 0.5)
# Above this many passes × nodes × width, peers (a) and (c) take many seconds, and (c) gigabytes.
SLOW_PEER_WORK = 1.5e8
SLOW_PEER_STEPS = 1000

Trial = Callable[[Equilibrium], Any]


class Damping(NamedTuple):
    """The best step size for peer (b), and the passes of Picard's longer solve in that trial."""

    alpha: float
    picard_steps: int

    def create_solver(self, graph: Graph, tol: float) -> Equilibrium:
        max_steps = MAX_STEPS if self.alpha == 1 else 2 * self.picard_steps
        return Equilibrium(graph, tol, self.alpha, max_steps)

    def is_feasible_for_slow_peers(self, size: int) -> bool:
        return self.picard_steps < min(SLOW_PEER_STEPS, SLOW_PEER_WORK / size)


def find_best_damping(graph: Graph, tol: float, trial: Trial) -> Damping:
    """Search step sizes above 1, or else below 1, for as long as the pass count decreases."""
    best = picard = Equilibrium(graph, tol)
    trial(picard)
    for alphas in OVERRELAXED_STEP_SIZES, DAMPED_STEP_SIZES:
        for alpha in alphas:
            solver = replace(best, alpha=alpha, max_steps=max(best.steps.values()))
            try:
                trial(solver)
            except NoConvergenceError:
                break
            if sum(solver.steps.values()) > sum(best.steps.values()):
                break
            best = solver
        if best is not picard:
            break
    return Damping(best.alpha, max(picard.steps.values()))


def count_min_steps(graph: Graph, tol: float, trial: Trial) -> dict[str, int]:
    """Return the minimum Picard step count that converges, for each direction that is solved."""
    solver = Equilibrium(graph, tol, max_check_interval=1)
    trial(solver)
    return solver.steps


def time_with_fallback(
    functions: Mapping[str, Callable[[], Any]], tuned: Equilibrium, seconds: float
) -> tuple[dict[str, float], dict[str, Any]]:
    """Time the functions. If the tuned step size diverges on this case, restart with size 1."""
    try:
        return measure.time_interleaved_calls(functions, seconds)
    except NoConvergenceError:
        tuned.alpha, tuned.max_steps = 1.0, MAX_STEPS
        return measure.time_interleaved_calls(functions, seconds)
