"""The direct solver for a linear equilibrium equation with symmetric G and W."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from migraph.activations import Identity
from migraph.operators.eigenbasis import check_diagonalizable, diagonalized
from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.solvers.loop import IterateAndMemory
from migraph.solvers.picard import Picard
from migraph.solvers.problem import Problem
from migraph.utils.arrays import matmul
from migraph.utils.serialization import register_stored_class


@register_stored_class("ClosedForm")
@dataclass(frozen=True)
class ClosedForm(Picard):
    """A direct solver for Z = G Z W + B, by elementwise division in the eigenbases of G and W.

    It assumes that G and W are symmetric. One Picard step verifies the result, and further steps
    correct it if W is not symmetric.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 0]))
    >>> options = {"activation": mg.activations.identity, "solver": ClosedForm()}
    >>> round(mg.solve(G, [[0.5]], [[1.0], [1.0]], **options).value[0].item(), 3)
    2.0
    """

    def check_problem(self, problem: Problem) -> None:
        if not (
            isinstance(problem, EquilibriumProblem) and isinstance(problem.activation, Identity)
        ):
            raise ValueError(
                "ClosedForm supports only solve(G, W, B) with activation=activations.identity. "
                "Pass solver=solvers.Auto()."
            )
        check_diagonalizable(problem.G)

    def start(self, problem: Problem, z: jax.Array) -> IterateAndMemory:
        assert isinstance(problem, EquilibriumProblem)
        G = diagonalized(problem.G)
        G_eigenvectors = G.eigenvectors.astype(z.dtype)
        W_eigenvalues, W_eigenvectors = jnp.linalg.eigh(problem.W)
        coefficients = matmul(G_eigenvectors.T, matmul(problem.B, W_eigenvectors))
        coefficients /= 1 - G.eigenvalues.astype(z.dtype)[:, None] * W_eigenvalues
        solution = matmul(G_eigenvectors, matmul(coefficients, W_eigenvectors.T))
        return problem.choose_initial_value(solution), ()
