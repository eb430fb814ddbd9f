"""python -m benchmarks.reliability: solve ill-conditioned random problems, and check in float64."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import migraph as mg
from benchmarks.common import measure
from benchmarks.reliability.random_problems import (
    NODE_COUNT,
    Problem,
    SolveConfig,
    generate_problem,
)
from benchmarks.reliability.reference import NEGATIVE_SLOPE, Reference
from migraph import activations, solvers

MAX_STEPS = 1000
NEWTON_ERROR = 1e-9  # its tolerance, for a W as near to singular as any here
MAX_LISTED_SEEDS = 10

SOLVERS = {
    "Auto": solvers.Auto(),
    "ForwardBackward": solvers.ForwardBackward(),
    "Anderson": solvers.Anderson(),
    "Picard": solvers.Picard(),
    "DouglasRachford": solvers.DouglasRachford(),
    "PeacemanRachford": solvers.PeacemanRachford(),
}
ACTIVATIONS = {
    "identity": activations.identity,
    "relu": activations.relu,
    "leaky_relu": activations.leaky_relu(NEGATIVE_SLOPE),
    "tanh": activations.tanh,
}

COUNTS = "problems", "converged", "adjoint converged", "error bound checked"
VIOLATIONS = "graph over tol", "node over tol", "error over bound", "adjoint over tol"
MISSES = "only another solver converged", "no float64 solution"


class SolveResult(NamedTuple):
    """migraph's solution and gradient for a problem, with its G as a dense matrix."""

    G: Any
    solution: mg.Solution
    dB: Any
    adjoint: solvers.Report


def main(problems: int = 10_000, seed: int = 0) -> None:
    """Solve random problems in float32, and fail if any error exceeds its reported bound.

    Args:
        problems: the number of problems.
        seed: the seed of the first problem. With `--problems 1`, it reruns one violation.
    """
    seeds = solve_problems(range(seed, seed + problems))
    used_solvers = [solver for solver in SOLVERS if seeds["problems", solver]]
    measure.print_header(
        f"Random problems, with at most {MAX_STEPS} steps", "", *used_solvers, "seeds"
    )
    for finding in *COUNTS, *VIOLATIONS, *MISSES:
        seed_lists = [seeds[finding, solver] for solver in used_solvers]
        listed_seeds = (
            [] if finding in COUNTS else sorted(seed for part in seed_lists for seed in part)
        )
        measure.print_row(
            finding, *map(len, seed_lists), " ".join(map(str, listed_seeds[:MAX_LISTED_SEEDS]))
        )
    if any(seeds[violation, solver] for violation in VIOLATIONS for solver in used_solvers):
        sys.exit("A solution violates its tolerance or error bound; see the seeds above.")


def solve_problems(seeds: Iterable[int]) -> dict[tuple[str, str], list[int]]:
    """Solve the problems, and group their seeds by finding and solver."""
    seed_lists = defaultdict(list)
    for seed in seeds:
        instance = generate_problem(seed)
        for finding in list_findings(instance, solve_problem(instance)):
            seed_lists[finding, instance.setup.solver].append(seed)
    return seed_lists


def solve_problem(instance: Problem) -> SolveResult:
    return jax.device_get(
        _solve_with_adjoint(instance.setup, instance.cotangent, *_build_inputs(instance))
    )


def list_findings(instance: Problem, outcome: SolveResult) -> list[str]:
    """Return the entries of `COUNTS`, `VIOLATIONS` and `MISSES` that apply to a problem."""
    solution = outcome.solution
    reference = Reference.create(instance, outcome.G)
    z, dB = np.asarray(solution.value, float), np.asarray(outcome.dB, float)
    conditions = {"problems": True, "converged": bool(solution.status == solvers.Status.CONVERGED)}
    # Each comparison is written so that a NaN is a violation.
    if conditions["converged"]:
        graph, node = reference.check_forward(z)
        conditions |= {"graph over tol": not graph <= 1, "node over tol": not node <= 1}
        if outcome.adjoint.converged:
            conditions["adjoint converged"] = True
            conditions["adjoint over tol"] = not np.max(reference.check_adjoint(z, dB)) <= 1
    elif instance.setup.solver == "Auto":
        other_setups = (instance.setup._replace(solver=name) for name in SOLVERS if name != "Auto")
        conditions["only another solver converged"] = any(
            _solve_equilibrium(setup, *_build_inputs(instance))[1].converged
            for setup in other_setups
        )
    if solution.error_bound != np.inf:
        if (error := reference.compute_true_error(z)) is None:
            conditions["no float64 solution"] = True
        else:
            conditions["error bound checked"] = True
            conditions["error over bound"] = not error <= solution.error_bound + NEWTON_ERROR
    return [finding for finding, holds in conditions.items() if holds]


def _build_inputs(instance: Problem) -> tuple:
    senders, receivers, weights = instance.get_padded_edges()
    graph = mg.from_edges(senders, receivers, NODE_COUNT, weights=weights)
    n_edge = np.diff(np.searchsorted(receivers, instance.n_node.cumsum()), prepend=0)
    return graph._replace(n_node=instance.n_node, n_edge=n_edge), instance.W, instance.B


@partial(jax.jit, static_argnums=0)
def _solve_equilibrium(
    setup: SolveConfig, graph: Any, W: jax.Array, B: jax.Array, probe: solvers.Report | None = None
) -> tuple[jax.Array, mg.Solution]:
    if setup.monotone:
        G = mg.operators.half_laplacian(graph)
    else:
        G = mg.operators.normalized_adjacency(graph, self_loops=False)
    return G.to_dense(), mg.solve(
        G,
        W,
        B,
        activation=ACTIVATIONS[setup.activation],
        solver=SOLVERS[setup.solver],
        tol=setup.tol,
        max_steps=MAX_STEPS,
        strict=False,
        probe=probe,
    )


@partial(jax.jit, static_argnums=0)
def _solve_with_adjoint(
    setup: SolveConfig, cotangent: jax.Array, graph: Any, W: jax.Array, B: jax.Array
) -> SolveResult:
    def compute_value(B: jax.Array, probe: solvers.Report) -> tuple[jax.Array, tuple]:
        G, solution = _solve_equilibrium(setup, graph, W, B, probe)
        return solution.value, (G, solution)

    _, pullback, (G, solution) = jax.vjp(compute_value, B, solvers.Report(), has_aux=True)
    return SolveResult(G, solution, *pullback(cotangent))
