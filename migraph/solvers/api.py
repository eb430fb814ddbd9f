"""The public functions `solve`, `solve_truncated` and `fixed_point`."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike, DTypeLike

from migraph.activations import Activation, relu
from migraph.operators import Operator
from migraph.solvers.auto import Auto
from migraph.solvers.components import Components, LeafComponents, RowComponents
from migraph.solvers.driver import SolveOptions
from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.solvers.fixed_point_problem import FixedPointProblem
from migraph.solvers.implicit_differentiation import DerivativeMode, solve_with_derivatives
from migraph.solvers.loop import Solver
from migraph.solvers.picard import Picard
from migraph.solvers.solution import Report, Solution
from migraph.solvers.splitting import PeacemanRachford
from migraph.solvers.traced_function import trace_function
from migraph.sparse import Partition
from migraph.utils.arrays import AnyArray
from migraph.utils.pytree import PyTree


def solve(
    G: Operator,
    W: AnyArray,
    B: AnyArray,
    *,
    activation: Activation = relu,
    solver: Solver = Auto(),
    tol: float = 1e-5,
    max_steps: int = 1000,
    z0: AnyArray | None = None,
    strict: bool = True,
    check_pairing: bool = True,
    history: bool = False,
    probe: Report | None = None,
    derivatives: DerivativeMode = "reverse",
) -> Solution:
    """Solve Z = σ(G Z W + B), differentiably with respect to W, B and the inputs of G.

    The theory is from Baker, Wang, Hauck and Wang, "Implicit Graph Neural Networks: A Monotone
    Operator Viewpoint" (2023).

    Args:
        G: an operator on n nodes.
        W: the weight matrix, of shape (d, d).
        B: the input, of shape (n, d).
        activation: σ, from `migraph.activations`.
        solver: the method for the forward solve, and for the adjoint solve of the gradient.
        tol: for the residual R = σ(G Z W + B) − Z, the bound on ‖R‖ / ‖Z‖ for each graph of a
            batch, and on ‖Rᵢ‖ / (‖Zᵢ‖ + ‖Bᵢ‖) for each node.
        max_steps: the maximum number of iterations for the forward or the adjoint solve to meet
            the graph-level tolerance. More follow while node-level residuals keep decreasing.
        z0: the initial value, for a warm start.
        strict: if True, a failure raises an exception in an eager call, and gives NaN values or
            gradients under `jit` or `vmap`. If False, return the last iterate for any G and W.
        check_pairing: whether to fail if G and W meet no condition for a unique fixed point.
        history: whether to record the residual at each step.
        probe: a `Report()`, whose gradient holds the statistics of the adjoint solve.
        derivatives: "reverse" supports `grad` and `vjp`. "any" also supports `jvp`, `jacfwd`,
            `hessian` and higher-order gradients, but not `probe`.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 2]), self_loops=False)
    >>> solve(G, jnp.array([[0.5]]), jnp.array([[4.0], [0.0], [0.0]])).value.tolist()
    [[4.0], [2.0], [1.0]]
    """
    options = SolveOptions(solver, tol, max_steps, strict, history, check_pairing and strict)
    problem = _build_equilibrium_problem(G, W, B, activation, tol)
    if z0 is not None:
        z0 = jnp.asarray(z0, problem.B.dtype)
        if z0.shape != problem.B.shape:
            raise ValueError(
                f"z0 has shape {z0.shape}; it must have the shape of B, {problem.B.shape}."
            )
    return solve_with_derivatives(options, problem, z0, probe, derivatives)


def solve_truncated(
    G: Operator,
    W: AnyArray,
    B: AnyArray,
    *,
    activation: Activation = relu,
    solver: PeacemanRachford = PeacemanRachford(),
    tol: float = 1e-5,
    max_steps: int = 1000,
    strict: bool = True,
    history: bool = False,
    probe: Report | None = None,
    derivatives: DerivativeMode = "reverse",
) -> Solution:
    """Find the fixed point of a splitting with a truncated Neumann series (Baker et al. 2023).

    This is a different model: the result does **not** solve Z = σ(G Z W + B) exactly. The residual
    and the gradient are those of the truncated iteration, and the value is prox_α(U).

    Args:
        G, W, B, activation: as for `solve`.
        solver: specifies the order of the series, and the step size α, which defaults to 1.
        tol, max_steps, strict, history, probe, derivatives: as for `solve`.

    >>> import migraph as mg
    >>> graph = mg.from_edges([0, 1], [1, 0])
    >>> G = mg.operators.normalized_adjacency(graph)
    >>> round(float(solve_truncated(G, [[0.5]], [[1.0], [1.0]]).value[0, 0]), 2)
    2.0
    """
    if not isinstance(solver, PeacemanRachford) or solver.neumann is None:
        raise ValueError(
            "solve_truncated requires solver to be PeacemanRachford or DouglasRachford with an "
            f"integer neumann; got {solver}."
        )
    options = SolveOptions(Picard(), tol, max_steps, strict, history)
    equation = _build_equilibrium_problem(G, W, B, activation, tol)
    problem = FixedPointProblem.create(
        _TruncatedStep(solver), equation, equation.graphs, RowComponents(), tol
    )
    z0 = jnp.zeros_like(equation.B)
    solution = solve_with_derivatives(options, problem, z0, probe, derivatives)
    return solution.replace(value=activation.prox(solution.value, solver.alpha or 1.0))


def fixed_point(
    f: Callable[[PyTree, PyTree], PyTree],
    z0: PyTree,
    args: PyTree = None,
    *,
    solver: Solver = Auto(),
    tol: float = 1e-5,
    max_steps: int = 1000,
    strict: bool = True,
    history: bool = False,
    probe: Report | None = None,
    derivatives: DerivativeMode = "reverse",
    graphs: Partition | None = None,
) -> Solution:
    """Solve z = f(z, args), where z and `args` are pytrees of arrays.

    `tol` bounds ‖f(z, args) − z‖ / ‖z‖ for each leaf. The solution is differentiable with respect
    to `args` and any value that `f` closes over. Repeated calls share one compiled program.

    Args:
        f: the function, whose output must have the shape of z.
        z0: the initial value.
        args: the second argument of `f`.
        solver, tol, max_steps, strict, history, probe, derivatives: as for `solve`.
        graphs: `graph_partition(graph)`, if z has one row per node. `tol` then applies to each
            node, and to each graph of a batch. `f` must not couple different graphs.

    >>> sqrt = lambda a: fixed_point(lambda z, a: (z + a / z) / 2, 1.0, a).value
    >>> round(float(sqrt(9.0)), 3), round(float(jax.grad(sqrt)(9.0)), 3)
    (3.0, 0.167)
    """
    options = SolveOptions(solver, tol, max_steps, strict, history)
    z0 = jax.tree.map(lambda leaf: jnp.asarray(leaf, _choose_float_dtype(leaf)), z0)
    if graphs is not None and not (isinstance(z0, jax.Array) and z0.ndim > 0):
        raise ValueError("If graphs is set, z0 must be a single array with one row per node.")
    z0_vector, unflatten = ravel_pytree(z0)
    z0_matrix = z0_vector.reshape(1 if graphs is None else len(z0), -1)

    def apply_to_matrix(matrix: jax.Array) -> jax.Array:
        z = unflatten(matrix.ravel())
        image = f(z, args)
        input_shapes, output_shapes = jax.tree.map(jnp.shape, z), jax.tree.map(jnp.shape, image)
        if input_shapes != output_shapes:
            raise ValueError(
                f"f must preserve the shape of z; got input shape {input_shapes} and output "
                f"shape {output_shapes}."
            )
        image_vector, _ = ravel_pytree(image)
        return image_vector.astype(matrix.dtype).reshape(matrix.shape)

    # Tracing in every call ensures that the values that f closes over are never stale.
    function, constants = trace_function(apply_to_matrix, z0_matrix)
    components: Components = RowComponents()
    if graphs is None:
        components = LeafComponents(tuple(leaf.size for leaf in jax.tree.leaves(z0)))
    problem = FixedPointProblem.create(function, constants, graphs or Partition(), components, tol)
    solution = solve_with_derivatives(options, problem, z0_matrix, probe, derivatives)
    return solution.replace(value=unflatten(solution.value.ravel()))


def _choose_float_dtype(*arrays: ArrayLike) -> DTypeLike:
    dtype = jnp.result_type(*arrays, float)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"The inputs of a solve must have a real dtype; got {dtype}.")
    # Half precision cannot represent a small relative residual.
    return dtype if dtype.itemsize >= 4 else jnp.float32


def _build_equilibrium_problem(
    G: Operator, W: AnyArray, B: AnyArray, activation: Activation, tol: float
) -> EquilibriumProblem:
    if not isinstance(G, Operator):
        raise TypeError(f"G must be an Operator from migraph.operators; got {type(G).__name__}.")
    if not isinstance(activation, Activation):
        raise TypeError(
            "activation must be an Activation from migraph.activations, since solvers require its "
            f"proximal operator; got {activation!r}."
        )
    W, B = jnp.asarray(W), jnp.asarray(B)
    if B.ndim != 2 or len(B) != G.size:
        raise ValueError(f"B has shape {B.shape}; expected ({G.size}, width) to match G.")
    width = B.shape[1]
    if W.shape != (width, width):
        raise ValueError(f"W has shape {W.shape}; expected {(width, width)} to match B.")
    dtype = _choose_float_dtype(W, B)
    return EquilibriumProblem.create(G, W.astype(dtype), B.astype(dtype), activation, tol)


@dataclass(frozen=True)
class _TruncatedStep:
    """A callable with value equality, so that equal solvers share a compiled program."""

    solver: PeacemanRachford

    def __call__(self, iterate: jax.Array, equation: EquilibriumProblem) -> jax.Array:
        return self.solver.run_truncated_step(iterate, equation)
