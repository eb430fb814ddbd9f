"""The problem z = f(z), for an arbitrary function f."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import lax

from migraph.activations import identity
from migraph.solvers.components import Components
from migraph.solvers.problem import Problem
from migraph.sparse import Partition
from migraph.utils.arrays import Scalar
from migraph.utils.pytree import PyTree, define_static_field

PERTURBATION_COUNT = 3  # The effects of a single perturbation may cancel.


class FixedPointProblem(Problem):
    """The equation z = function(z, args) + offset.

    Attributes:
        offset: the constant term of a linearized problem, which is also its initial value.
    """

    args: PyTree
    function: Callable[[jax.Array, PyTree], jax.Array] = define_static_field()
    offset: jax.Array | None = None

    @classmethod
    def create(
        cls,
        function: Callable[[jax.Array, PyTree], jax.Array],
        args: PyTree,
        graphs: Partition,
        components: Components,
        tol: float,
    ) -> Self:
        return cls(identity, graphs, components, tol, args, function)

    def preactivation(self, z: jax.Array) -> jax.Array:
        image = self.function(z, self.args)
        return image if self.offset is None else image + self.offset

    def compute_input_norms(self) -> Scalar:
        return 0.0 if self.offset is None else self.components.compute_norms(self.offset)

    def estimate_rounding_error(
        self, z: jax.Array, state_norms: jax.Array, is_enabled: jax.Array
    ) -> jax.Array:
        """Measure the largest change of the image under relative perturbations of `z` by ±4 eps."""
        entry_indices = jnp.arange(z.size, dtype=jnp.uint32).reshape(z.shape)

        def measure_perturbation(
            trial: jax.Array, carry: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            image, max_change = carry
            # A multiplicative hash gives each entry a pseudorandom sign.
            bits = (entry_indices + jnp.uint32(trial)) * jnp.uint32(0x9E3779B9)
            signs = jnp.where((bits ^ (bits >> 15)) * jnp.uint32(0x85EBCA6B) >> 31, 1, -1)
            # Trial 0 computes the unperturbed image.
            magnitude = jnp.where(trial > 0, 4 * jnp.finfo(z.dtype).eps, 0)
            perturbed_image = self.preactivation(z * (1 + magnitude * signs.astype(z.dtype)))
            image = jnp.where(trial > 0, image, perturbed_image)
            change = self.components.compute_norms(perturbed_image - image)
            return image, jnp.maximum(max_change, change)

        trial_count = jnp.where(is_enabled, 1 + PERTURBATION_COUNT, 0)
        initial_carry = z, jnp.zeros_like(state_norms)
        _, max_change = lax.fori_loop(0, trial_count, measure_perturbation, initial_carry)
        return max_change

    def choose_initial_value(self, z0: jax.Array | None) -> jax.Array:
        initial_value = self.offset if z0 is None else z0
        assert initial_value is not None
        return initial_value

    def build_tangent_problem(self, z: jax.Array, tangent: jax.Array) -> Problem:
        _, jvp = jax.linearize(self.preactivation, z)
        return self.replace(function=_apply_jvp, args=jvp, offset=tangent)

    def build_adjoint_problem(self, z: jax.Array, cotangent: jax.Array) -> Problem:
        _, vjp = jax.vjp(self.preactivation, z)
        return self.replace(function=_apply_vjp, args=vjp, offset=cotangent)


def _apply_jvp(tangent: jax.Array, jvp: Callable[[jax.Array], jax.Array]) -> jax.Array:
    return jvp(tangent)


def _apply_vjp(cotangent: jax.Array, vjp: Callable[[jax.Array], tuple[jax.Array]]) -> jax.Array:
    (input_cotangent,) = vjp(cotangent)
    return input_cotangent
