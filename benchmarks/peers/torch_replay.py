"""Peer (b) as a CUDA graph: fixed pass counts and no convergence check, so a lower bound."""

from collections.abc import Callable

import numpy as np
import torch

from benchmarks.common.solution_checks import SolutionAndGradients
from benchmarks.peers.torch_device import to_tensor
from benchmarks.peers.torch_tuned import Equilibrium, compute_gradients, multiply_sparse, take_step


def capture_solve(solver: Equilibrium, *arrays: np.ndarray) -> Callable[[], SolutionAndGradients]:
    """Record the passes that `solver` last took, for W, B and a cotangent. Return the replay."""
    W, B, cotangent = map(to_tensor, arrays)

    def run_passes(
        direction: str, W: torch.Tensor, B: torch.Tensor, activate_: Callable
    ) -> torch.Tensor:
        G = solver.graph.G if direction == "forward" else solver.graph.transposed
        z, product = activate_(B.clone()), None
        for _ in range(solver.steps[direction] - 1):  # the last pass only measured
            product = multiply_sparse(G, z, product)
            take_step(z, product, W, B, solver.alpha, activate_)
        return z

    graph = torch.cuda.CUDAGraph()
    # Other threads of this process, JAX's, may call CUDA during the capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        z = run_passes("forward", W, B, torch.relu_)
        gradients = compute_gradients(run_passes, solver.graph, W, z, cotangent)

    # The graph reads the inputs at their addresses, so they must stay allocated.
    def replay_graph(_inputs: tuple = (W, B, cotangent)) -> SolutionAndGradients:
        graph.replay()
        return SolutionAndGradients(z, *gradients)

    return replay_graph
