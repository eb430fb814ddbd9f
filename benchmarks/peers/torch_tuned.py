"""Peer (b): an optimized PyTorch solver for the same equation and convergence criterion."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
import torch

from benchmarks.common.cases import MAX_STEPS
from benchmarks.common.convergence import MIN_NORM
from benchmarks.peers.torch_device import to_csr, to_tensor

MAX_CHECK_INTERVAL = 32  # passes between checks, which by then cost a per cent or two


class NoConvergenceError(RuntimeError):
    pass


def multiply_sparse(matrix: torch.Tensor, x: torch.Tensor, out: Any = None) -> torch.Tensor:
    """Compute `matrix @ x` without the fill and copy that make the @ operator slower."""
    if out is None:  # cuSPARSE is not guaranteed to ignore a NaN that it scales by zero
        out = (x.new_zeros if x.is_cuda else x.new_empty)(matrix.shape[0], x.shape[1])
    return torch.addmm(out, matrix, x, beta=0, out=out)


class Graph(NamedTuple):
    """G with its stored transpose, the number of graphs in it, and the graph of each node."""

    G: torch.Tensor
    transposed: torch.Tensor
    graph_count: int
    graph_indices: torch.Tensor

    @classmethod
    def create(cls, G: Any, n_node: np.ndarray) -> Self:
        graph_indices = np.repeat(np.arange(len(n_node)), n_node)
        return cls(to_csr(G), to_csr(G.T), len(n_node), to_tensor(graph_indices))

    def compute_residual(
        self, difference: torch.Tensor, z: torch.Tensor, input_norms: torch.Tensor
    ) -> float:
        """Return the smallest tolerance that all graphs and nodes meet, given each ‖Bᵢ‖."""
        residual_norms, state_norms = _compute_row_norms(difference), _compute_row_norms(z)
        graph_residual_norms, graph_state_norms = (
            self._compute_graph_norms(residual_norms),
            self._compute_graph_norms(state_norms).clamp_min_(MIN_NORM),
        )
        by_node = residual_norms.div_(state_norms.add_(input_norms).clamp_min_(MIN_NORM))
        return float(torch.maximum(by_node.max(), (graph_residual_norms / graph_state_norms).max()))

    def _compute_graph_norms(self, rows: torch.Tensor) -> torch.Tensor:
        if self.graph_count == 1:
            return rows.dot(rows).sqrt_()[None]
        return (
            rows.new_zeros(self.graph_count)
            .index_add_(0, self.graph_indices, rows.square())
            .sqrt_()
        )


@dataclass
class Equilibrium:
    """Z = ReLU(G Z W + B), in place, with a hand-written adjoint and few residual checks.

    Attributes:
        alpha: the step size. 1 is Picard iteration, less damps it, and more over-relaxes it.
        max_check_interval: the maximum number of passes between convergence checks.
        steps: the passes that the last "forward" and the last "adjoint" solve took.
    """

    graph: Graph
    tol: float
    alpha: float = 1.0
    max_steps: int = MAX_STEPS
    max_check_interval: int = MAX_CHECK_INTERVAL
    steps: dict[str, int] = field(default_factory=dict, init=False)

    def __call__(self, W: torch.Tensor, B: torch.Tensor) -> torch.Tensor:
        return _Implicit.apply(W, B, self)

    def solve(
        self, direction: str, W: torch.Tensor, B: torch.Tensor, activate_: Callable
    ) -> torch.Tensor:
        graph, alpha = self.graph, self.alpha
        G = graph.G if direction == "forward" else graph.transposed
        z = activate_(B.clone())
        image = torch.empty_like(B)
        product = None
        input_norms = _compute_row_norms(B)
        next_check, last_check, last_residual = 1, 0, math.inf
        for step in range(1, self.max_steps + 1):
            product = multiply_sparse(G, z, product)
            if step < next_check:
                take_step(z, product, W, B, alpha, activate_)
                continue

            torch.addmm(B, product, W, out=image)
            # A step size other than 1 reads the preactivation, so it must be preserved.
            activated = activate_(image if alpha == 1 else product.copy_(image))
            residual = graph.compute_residual(torch.sub(activated, z, out=product), z, input_norms)
            if residual <= self.tol:
                self.steps[direction] = step
                return z
            if math.isnan(residual):
                break
            z, image = (image, z) if alpha == 1 else (activate_(z.lerp_(image, alpha)), image)
            rate = (residual / last_residual) ** (1 / (step - last_check))
            remaining_steps = (
                math.log(self.tol / residual) / math.log(rate) if 0 < rate < 1 else step + 1
            )
            next_check += min(math.ceil(remaining_steps), 3 * step, self.max_check_interval)
            last_check, last_residual = step, residual
        raise NoConvergenceError(f"The tuned peer did not converge with alpha = {alpha}.")


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, W: torch.Tensor, B: torch.Tensor, solver: Equilibrium) -> torch.Tensor:
        z = solver.solve("forward", W, B, torch.relu_)
        ctx.solver = solver
        ctx.save_for_backward(W, z)
        return z

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple:
        W, z = ctx.saved_tensors
        solver = ctx.solver
        return *compute_gradients(solver.solve, solver.graph, W, z, cotangent), None


def take_step(
    z: torch.Tensor,
    product: torch.Tensor,
    W: torch.Tensor,
    B: torch.Tensor,
    alpha: float,
    activate_: Callable,
) -> None:
    """Overwrite `z` with the next iterate, given `product` = G Z."""
    if alpha == 1:
        activate_(torch.addmm(B, product, W, out=z))
    else:
        activate_(z.addmm_(product, W, beta=1 - alpha, alpha=alpha).add_(B, alpha=alpha))


def compute_gradients(
    solve: Callable, graph: Graph, W: torch.Tensor, z: torch.Tensor, cotangent: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the gradients in W and B, by an adjoint solve."""
    slopes = z.sign()
    u = solve("adjoint", W.T.contiguous(), cotangent.contiguous(), lambda x: x.mul_(slopes))
    return multiply_sparse(graph.G, z, slopes).T @ u, u


def _compute_row_norms(x: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(x, dim=1)


def apply_dropout(x: torch.Tensor, rate: float) -> torch.Tensor:
    """Apply dropout, on a CPU about three times as fast as PyTorch's own."""
    if x.is_cuda or not rate:
        return torch.nn.functional.dropout(x, rate)
    return x * torch.rand_like(x).ge_(rate).mul_(1 / (1 - rate))


class SparseFeatures:
    """dropout(X) Ω for a sparse X, with dropout on the stored values and a stored transpose."""

    def __init__(self, x: scipy.sparse.csr_array) -> None:
        self.x, self.transposed = to_csr(x), to_csr(x.T)
        self.order = self.x.col_indices().argsort(stable=True).int()

    def __call__(self, kernel: torch.Tensor, rate: float) -> torch.Tensor:
        if not rate:
            return _SparseLinear.apply(kernel, self.x, self.transposed)
        values = apply_dropout(self.x.values(), rate)
        transposed = _replace_values(self.transposed, values.index_select(0, self.order))
        return _SparseLinear.apply(kernel, _replace_values(self.x, values), transposed)


def _replace_values(matrix: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return torch.sparse_csr_tensor(
        matrix.crow_indices(), matrix.col_indices(), values, matrix.shape, device=values.device
    )


class _SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: torch.Tensor, x: Any, transposed: Any) -> torch.Tensor:
        ctx.transposed = transposed
        return multiply_sparse(x, kernel)

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple:
        return multiply_sparse(ctx.transposed, cotangent.contiguous()), None, None
