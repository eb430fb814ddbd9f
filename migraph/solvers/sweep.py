"""Forward substitution in topological order, which is exact on an acyclic graph."""

from dataclasses import dataclass

import jax
from jax import lax

from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.solvers.loop import IterateAndMemory
from migraph.solvers.picard import Picard
from migraph.solvers.problem import Problem
from migraph.sparse.csr import Csr
from migraph.sparse.product import multiply_csr
from migraph.utils.arrays import AnyArray, matmul
from migraph.utils.serialization import register_stored_class


def has_topological_schedule(problem: Problem) -> bool:
    return isinstance(problem, EquilibriumProblem) and problem.G.schedule is not None


@register_stored_class("Sweep")
@dataclass(frozen=True)
class Sweep(Picard):
    """Forward substitution in topological order, exact for any W and verified by a Picard step.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0], [1]), self_loops=False)
    >>> mg.solve(G, [[9.0]], [[1.0], [1.0]], solver=Sweep()).value.tolist()
    [[1.0], [10.0]]
    """

    def check_problem(self, problem: Problem) -> None:
        if not has_topological_schedule(problem):
            raise ValueError(
                "Sweep requires G to be a single sparse matrix, built outside jit from a graph "
                "with at least one edge and no cycle or self loop, such as normalized_adjacency("
                "graph, self_loops=False). Otherwise pass solver=solvers.Auto()."
            )

    def start(self, problem: Problem, z: jax.Array) -> IterateAndMemory:
        assert isinstance(problem, EquilibriumProblem)
        schedule = problem.G.schedule
        assert schedule is not None
        chunk_row_count = schedule.chunks.num_rows
        activation = jax.tree.map(lambda leaf: leaf[schedule.order], problem.activation)

        def solve_chunk(
            carry: tuple[jax.Array, jax.Array], inputs: tuple[AnyArray, Csr]
        ) -> tuple[tuple[jax.Array, jax.Array], None]:
            preactivation, z = carry
            first_row, chunk = inputs

            def slice_rows(x: jax.Array) -> jax.Array:
                return lax.dynamic_slice_in_dim(x, first_row, chunk_row_count)

            # A high-degree row may span several chunks, so partial sums are stored apart from z.
            partial_sums = slice_rows(preactivation) + matmul(multiply_csr(z, chunk), problem.W)
            preactivation = lax.dynamic_update_slice_in_dim(
                preactivation, partial_sums, first_row, 0
            )
            # Reusing `partial_sums` here would make XLA copy the whole array for every chunk.
            chunk_activation = jax.tree.map(slice_rows, activation)
            chunk_z = chunk_activation(slice_rows(preactivation))
            return (preactivation, lax.dynamic_update_slice_in_dim(z, chunk_z, first_row, 0)), None

        B = problem.B[schedule.order]
        (_, z), _ = lax.scan(
            solve_chunk, (B, activation(B)), (schedule.first_rows, schedule.chunks)
        )
        return z[schedule.inverse_order], ()
