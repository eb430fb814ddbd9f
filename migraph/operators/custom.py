"""A user-defined linear map as an operator."""

from collections.abc import Callable
from functools import partial

import jax
from jraph import GraphsTuple

from migraph.graphs import count_nodes, graph_partition
from migraph.operators.algebra import Operator, OperatorProperties, Spectrum
from migraph.sparse import Partition
from migraph.utils.arrays import Scalar, is_traced
from migraph.utils.pytree import PyTree, define_static_field


class LinearMap(Operator):
    params: PyTree
    spectrum_bound: Spectrum
    graphs: Partition
    function: Callable[[PyTree, jax.Array], jax.Array] = define_static_field()
    num_nodes: int = define_static_field()
    declared_symmetric: bool = define_static_field()
    transposed: bool = define_static_field(default=False)

    def apply(self, z: jax.Array) -> jax.Array:
        if self.transposed:
            return jax.linear_transpose(self.T.apply, z)(z)[0]
        with jax.default_matmul_precision("highest"):
            result = self.function(self.params, z)
        if result.shape != z.shape:
            raise ValueError(
                f"`function` returned shape {result.shape} for an input of shape {z.shape}; "
                "the shapes must be equal."
            )
        return result.astype(z.dtype)

    @property
    def T(self) -> Operator:
        return self if self.declared_symmetric else self.replace(transposed=not self.transposed)

    @property
    def properties(self) -> OperatorProperties:
        return OperatorProperties(
            self.num_nodes, self.spectrum_bound, self.declared_symmetric, self.graphs
        )


def linear_map(
    function: Callable[[PyTree, jax.Array], jax.Array],
    params: PyTree,
    nodes: GraphsTuple | int,
    *,
    spectrum: Spectrum | Scalar,
    symmetric: bool = False,
) -> Operator:
    """Wrap `function(params, z)`, which must be linear in z and act on each column identically.

    JAX derives the transpose. `spectrum` and `symmetric` are not verified. Each new operator
    is compiled again, unless it is created under `jit` or by `G.replace(params=...)`.

    Args:
        function: maps an array of shape (nodes, columns) to one of the same shape.
        params: a pytree of all the arrays that `function` reads. Gradients reach these.
        nodes: the number of nodes, or a batch over whose graphs the map is block diagonal, so that
            each graph is solved to the tolerance.
        spectrum: a bound on ‖G‖₂, or a `Spectrum`.
        symmetric: whether Gᵀ = G.

    >>> G = linear_map(lambda a, z: a * z[::-1], 0.5, 2, spectrum=0.5, symmetric=True)
    >>> G.to_dense().tolist()
    [[0.0, 0.5], [0.5, 0.0]]
    """
    spectrum_bound = spectrum if isinstance(spectrum, Spectrum) else Spectrum(0.0, spectrum)
    if not is_traced(spectrum_bound.radius) and not spectrum_bound.radius >= 0:
        raise ValueError(
            f"The radius of `spectrum` is {spectrum_bound.radius}; it must be at least 0."
        )
    if isinstance(nodes, GraphsTuple):
        size, graphs = count_nodes(nodes), graph_partition(nodes)
    else:
        size, graphs = int(nodes), Partition()
    # partial() defeats the jit cache, which would keep stale values of the function's globals.
    return LinearMap(params, spectrum_bound, graphs, partial(function), size, symmetric)
