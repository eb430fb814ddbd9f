"""The equation that solvers receive: z = σ(preactivation(z)), for each graph of a batch."""

from dataclasses import field
from functools import partial

import jax

from migraph.activations import Activation
from migraph.solvers.components import Components
from migraph.solvers.convergence import ComponentNorms, ResidualMetrics, compute_residual_metrics
from migraph.sparse import Partition
from migraph.utils.arrays import Scalar
from migraph.utils.pytree import PyTreeDataclass, define_static_field


class Problem(PyTreeDataclass):
    """The interface of a fixed-point equation, as used by a `StepMap`.

    Attributes:
        activation: σ, with its proximal operator.
        graphs: the groups of rows that are solved independently.
        components: the nodes or pytree leaves, each of which must meet `tol`.
        input_norms: the result of `compute_input_norms`, which the loop caches before it starts.
    """

    activation: Activation
    graphs: Partition
    components: Components = define_static_field()
    tol: float = define_static_field()
    input_norms: Scalar = field(default=0.0, kw_only=True)

    def preactivation(self, z: jax.Array) -> jax.Array:
        """Return G z W + B, or f(z) for a general map f."""
        raise NotImplementedError

    def compute_preactivation_and_norms(self, z: jax.Array) -> tuple[jax.Array, ComponentNorms]:
        """Return the preactivation of `z` and the norms for `compute_metrics`, in one pass."""
        preactivation = self.preactivation(z)
        return preactivation, self.compute_norms(z, self.activation(preactivation))

    def residual(self, z: jax.Array, image: jax.Array) -> ResidualMetrics:
        """Return the convergence metrics of `z`, where `image` is σ(preactivation(z))."""
        return self.compute_metrics(z, self.compute_norms(z, image))

    def compute_norms(self, z: jax.Array, image: jax.Array) -> ComponentNorms:
        return ComponentNorms(
            residual_norms=self.components.compute_norms(image - z),
            state_norms=self.components.compute_norms(z),
        )

    def compute_metrics(self, z: jax.Array, norms: ComponentNorms) -> ResidualMetrics:
        estimate_error = partial(self.estimate_rounding_error, z, norms.state_norms)
        return compute_residual_metrics(
            norms, self.input_norms, self.graphs, self.tol, estimate_error
        )

    def broadcast_to_rows(self, graph_values: jax.Array) -> jax.Array:
        """Expand `graph_values`, one per graph, to a shape that broadcasts against z."""
        return self.graphs.spread(graph_values)[:, None]

    def get_lipschitz_estimate(self) -> Scalar:
        """Return an estimate of the Lipschitz constant of `preactivation`."""
        return 1.0

    def compute_input_norms(self) -> Scalar:
        """Return ‖Bᵢ‖ for each component i."""
        raise NotImplementedError

    def estimate_rounding_error(
        self, z: jax.Array, state_norms: jax.Array, is_enabled: jax.Array
    ) -> jax.Array:
        """Estimate how much rounding `z` changes each component of its image.

        The result is zero unless `is_enabled`.
        """
        raise NotImplementedError

    def precompute_invariants(self) -> "Problem":
        """Return this problem with its loop-invariant values computed."""
        return self

    def choose_initial_value(self, z0: jax.Array | None) -> jax.Array:
        """Return the first iterate for the warm start `z0`, or for a cold start if it is None."""
        raise NotImplementedError

    def build_tangent_problem(self, z: jax.Array, tangent: jax.Array) -> "Problem":
        """Return the problem for the tangent of `z`, given the `tangent` of its preactivation."""
        raise NotImplementedError

    def build_adjoint_problem(self, z: jax.Array, cotangent: jax.Array) -> "Problem":
        """Return the problem for the preactivation's cotangent, given the `cotangent` of `z`."""
        raise NotImplementedError
