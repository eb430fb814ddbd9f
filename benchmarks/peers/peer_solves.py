"""Time one solve and its gradient with migraph and with each peer."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
import jraph
import numpy as np
import torch
from jraph import GraphsTuple

import migraph as mg
from benchmarks.common import cases, measure
from benchmarks.common.device_checks import solve_with_gradients
from benchmarks.common.hardware_limits import HardwareLimits
from benchmarks.common.solution_checks import SolutionAndGradients, SolutionChecker
from benchmarks.peers import peer_tuning, torch_standard, torch_tuned
from benchmarks.peers.torch_device import get_device, make_synchronous, to_numpy, to_tensor
from benchmarks.peers.torch_replay import capture_solve

TRIAL_WIDTH = 8


class SolveBenchmark:
    """The solves on one graph, which share its operators and the trials of peer (b)."""

    def __init__(self, name: cases.GraphName, graph: GraphsTuple, tol: float) -> None:
        self.name, self.graph, self.tol = name, graph, tol
        self.G = cases.build_operator(name, graph)
        self.matrix = self.G.matrix.to_scipy()  # type: ignore[attr-defined]
        self.torch_graph = torch_tuned.Graph.create(self.matrix, graph.n_node)
        # All weights of a width share one program.
        self._solve = jax.jit(partial(solve_with_gradients, tol))
        self._dampings: dict[tuple[cases.WeightKind, int], peer_tuning.Damping] = {}

    def compile_solve(self, width: int) -> None:
        jax.block_until_ready(
            self._solve(*jax.device_put((self.G, *self._make_arrays("easy", width))))
        )

    def compare_peers(
        self,
        kind: cases.WeightKind,
        width: int,
        limits: HardwareLimits,
        seconds: float,
        peers: Collection[str] = ("usual", "jraph"),
    ) -> dict[str, Any]:
        """Time migraph, peer (b), and the other `peers` that support this size and device."""
        W, B, cotangent = arrays = self._make_arrays(kind, width)
        damping = self.tune_damping(kind, width)
        run = make_torch_runner(*arrays)
        tuned = damping.create_solver(self.torch_graph, self.tol)
        functions: dict[str, Callable] = {
            "migraph": partial(self._solve, *jax.device_put((self.G, *arrays))),
            "tuned": make_synchronous(partial(run, tuned)),
        }
        if "usual" in peers and damping.is_feasible_for_slow_peers(B.size):
            steps = peer_tuning.count_min_steps(self.torch_graph, self.tol, run)
            usual = torch_standard.Equilibrium(self.torch_graph.G, steps)
            functions["usual"] = make_synchronous(partial(run, usual))
        if "usual" in functions and "jraph" in peers:
            unrolled = partial(_solve_unrolled, max(steps.values()) - 1)
            plain_graph = mg.from_scipy(self.matrix.T)
            with jax.default_matmul_precision("highest"):
                functions["jraph"] = measure.compile_call(unrolled, plain_graph, *arrays).call
        jax.block_until_ready(functions["migraph"]())  # compiles
        times, outputs = peer_tuning.time_with_fallback(functions, tuned, seconds)
        if "replayed" in peers and get_device().type == "cuda":  # Timing has set the pass counts.
            replayed = {"replayed": make_synchronous(capture_solve(tuned, *arrays))}
            for results, replay_results in zip(
                (times, outputs), measure.time_interleaved_calls(replayed, seconds), strict=True
            ):
                results |= replay_results

        outputs["migraph"], our_passes = outputs["migraph"]
        passes = {"migraph": float(our_passes), "tuned": sum(tuned.steps.values())}
        answers = {
            name: SolutionAndGradients(*map(to_numpy, output)) for name, output in outputs.items()
        }
        checker = SolutionChecker(self.matrix, W, B, cotangent, self.graph.n_node, self.tol)

        def check_solution(name: str) -> dict[str, float]:
            return checker(answers[name], answers["migraph"], mixed=name in ("jraph", "usual"))

        checks = dict(zip(answers, measure.map_in_threads(check_solution, answers), strict=True))
        fractions = limits.compute_fractions(
            len(B), self.matrix.nnz, width, passes["migraph"] / times["migraph"]
        )
        return {
            "seconds": times,
            "checks": checks,
            "passes": passes,
            "alpha": tuned.alpha,
        } | fractions

    def tune_damping(self, kind: cases.WeightKind, width: int) -> peer_tuning.Damping:
        """Tune the step size at a small width, and for the largest graph on a smaller one."""
        if self.name == "million":
            return SolveBenchmark("small", cases.load_graph("small"), self.tol).tune_damping(
                kind, width
            )
        # A trained W differs between widths by more than its size.
        trial_key = kind, width if kind == "trained" else TRIAL_WIDTH
        if trial_key not in self._dampings:
            trial = make_torch_runner(*self._make_arrays(*trial_key))
            self._dampings[trial_key] = peer_tuning.find_best_damping(
                self.torch_graph, self.tol, trial
            )
        return self._dampings[trial_key]

    def _make_arrays(self, kind: cases.WeightKind, width: int) -> tuple[np.ndarray, ...]:
        return cases.make_weight(self.name, kind, width), *cases.make_node_matrices(
            self.graph, width
        )


def _solve_unrolled(
    steps: int, graph: GraphsTuple, W: jax.Array, B: jax.Array, cotangent: jax.Array
) -> SolutionAndGradients:
    """Run peer (c): a fixed number of Picard steps, differentiated by backpropagation."""

    def solve(W: jax.Array, B: jax.Array) -> jax.Array:
        def apply_step(z: jax.Array, _: None) -> tuple[jax.Array, None]:
            messages = graph.edges[:, None] * z[graph.senders]
            return jax.nn.relu(jraph.segment_sum(messages, graph.receivers, len(B)) @ W + B), None

        return jax.lax.scan(apply_step, jax.nn.relu(B), length=steps)[0]

    z, pullback = jax.vjp(solve, W, B)
    return SolutionAndGradients(z, *pullback(cotangent))


def make_torch_runner(*arrays: np.ndarray) -> Callable[[Callable], SolutionAndGradients]:
    """Return a function that computes the solution and gradients with a given PyTorch solver."""
    W, B, cotangent = map(to_tensor, arrays)

    def run_solver(solve: Callable) -> SolutionAndGradients:
        inputs = W.detach().requires_grad_(), B.detach().requires_grad_()
        z = solve(*inputs)
        return SolutionAndGradients(z.detach(), *torch.autograd.grad(z, inputs, cotangent))

    return run_solver
