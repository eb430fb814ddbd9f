"""Activations σ with slopes in [0, 1]. Each is the proximal operator of a convex function f.

Splitting solvers require prox_α(x), the z that solves z + α f′(z) = x. It equals σ(x) for α = 1,
but not in general.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from migraph.sparse.backends import ActivationKind, ActivationSpec
from migraph.utils.arrays import Scalar
from migraph.utils.pytree import PyTreeDataclass, define_static_field
from migraph.utils.serialization import register_stored_class

__all__ = ["Activation", "identity", "leaky_relu", "relu", "tanh"]

MAX_NEWTON_STEPS = 50


class Activation(PyTreeDataclass):
    """An elementwise σ with σ(0) = 0. Subclasses implement `__call__`, `prox` and `slope`."""

    def __call__(self, x: jax.Array) -> jax.Array:
        raise NotImplementedError

    def prox(self, x: jax.Array, alpha: Scalar) -> jax.Array:
        """Return the proximal operator prox_α(x) for the step size `alpha` > 0."""
        raise NotImplementedError

    def slope(self, x: jax.Array) -> jax.Array:
        """Return the derivative σ′(x), or the left derivative where σ is not differentiable."""
        raise NotImplementedError

    def build_linearization(self, x: jax.Array) -> "Activation":
        """Return u ↦ σ′(x) ⊙ u, the activation of the adjoint equation."""
        return DiagonalScaling(self.slope(x))

    def get_kernel_spec(self) -> ActivationSpec | None:
        """Return the specification of σ for fused kernels, or None if they do not support it."""
        return None


class DiagonalScaling(Activation):
    """The linear map x ↦ `slopes` ⊙ x."""

    slopes: jax.Array

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.slopes * x

    def prox(self, x: jax.Array, alpha: Scalar) -> jax.Array:
        return _compute_prox_slope(self.slopes, alpha) * x

    def get_kernel_spec(self) -> ActivationSpec:
        return ActivationSpec(ActivationKind.SLOPES, slopes=self.slopes)


class BinaryMask(Activation):
    """A `DiagonalScaling` by 0 or 1, stored as Booleans in a quarter of the memory."""

    is_active: jax.Array

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.where(self.is_active, x, 0)

    def prox(self, x: jax.Array, alpha: Scalar) -> jax.Array:
        return self(x)

    def get_kernel_spec(self) -> ActivationSpec:
        return ActivationSpec(ActivationKind.MASK, slopes=self.is_active)


@register_stored_class("Identity")
class Identity(Activation):
    def __call__(self, x: jax.Array) -> jax.Array:
        return x

    def prox(self, x: jax.Array, alpha: Scalar) -> jax.Array:
        return x

    def slope(self, x: jax.Array) -> jax.Array:
        return jnp.ones_like(x)

    def build_linearization(self, x: jax.Array) -> Activation:
        return self

    def get_kernel_spec(self) -> ActivationSpec:
        return ActivationSpec(ActivationKind.RECTIFIER, negative_slope=1.0)


@register_stored_class("Relu")
class Relu(Activation):
    def __call__(self, x: jax.Array) -> jax.Array:
        return jax.nn.relu(x)

    def prox(self, x: jax.Array, alpha: Scalar) -> jax.Array:
        return self(x)

    def slope(self, x: jax.Array) -> jax.Array:
        return (x > 0).astype(x.dtype)

    def build_linearization(self, x: jax.Array) -> Activation:
        return BinaryMask(x > 0)

    def get_kernel_spec(self) -> ActivationSpec:
        return ActivationSpec(ActivationKind.RECTIFIER)


@register_stored_class("LeakyRelu")
class LeakyRelu(Activation):
    negative_slope: float = define_static_field()

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.where(x > 0, x, self.negative_slope * x)

    def prox(self, x: jax.Array, alpha: Scalar) -> jax.Array:
        return jnp.where(x > 0, x, _compute_prox_slope(self.negative_slope, alpha) * x)

    def slope(self, x: jax.Array) -> jax.Array:
        return jnp.where(x > 0, 1, self.negative_slope).astype(x.dtype)

    def get_kernel_spec(self) -> ActivationSpec:
        return ActivationSpec(ActivationKind.RECTIFIER, negative_slope=self.negative_slope)


@register_stored_class("Tanh")
class Tanh(Activation):
    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.tanh(x)

    def prox(self, x: jax.Array, alpha: Scalar) -> jax.Array:
        return _compute_tanh_prox(x, jnp.asarray(alpha, x.dtype))

    def slope(self, x: jax.Array) -> jax.Array:
        return 1 - jnp.tanh(x) ** 2

    def get_kernel_spec(self) -> ActivationSpec:
        return ActivationSpec(ActivationKind.TANH)


def _compute_prox_slope(slope: Scalar, alpha: Scalar) -> Scalar:
    return slope / (slope + alpha * (1 - slope))


class _NewtonState(NamedTuple):
    y: jax.Array
    is_unconverged: jax.Array | bool
    step_count: jax.Array | int


@jax.custom_jvp
def _compute_tanh_prox(x: jax.Array, alpha: jax.Array) -> jax.Array:
    """Return tanh(y), where y solves (1 − α) tanh(y) + α y = x, by Newton's method.

    For x ≥ 0 the left-hand side is concave (α < 1) or convex (α > 1). The initial value is on the
    side of the root from which Newton's method converges monotonically.
    """
    target = jnp.abs(x)
    saturated_root = (target - (1 - alpha)) / alpha  # The root if tanh(y) were 1.
    initial_y = jnp.where(
        alpha < 1, jnp.maximum(target, saturated_root), jnp.minimum(target, saturated_root)
    )
    tolerance = 4 * jnp.finfo(x.dtype).eps * jnp.maximum(alpha, 1)

    def should_continue(state: _NewtonState) -> jax.Array | bool:
        return state.is_unconverged & (state.step_count < MAX_NEWTON_STEPS)

    def run_newton_step(state: _NewtonState) -> _NewtonState:
        z = jnp.tanh(state.y)
        error = (1 - alpha) * z + alpha * state.y - target
        y = state.y - error / ((1 - alpha) * (1 - z * z) + alpha)
        return _NewtonState(y, jnp.any(jnp.abs(error) > tolerance * target), state.step_count + 1)

    initial_state = _NewtonState(initial_y, is_unconverged=True, step_count=0)
    final_state = lax.while_loop(should_continue, run_newton_step, initial_state)
    return jnp.sign(x) * jnp.tanh(final_state.y)


@_compute_tanh_prox.defjvp
def _compute_tanh_prox_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    x, alpha = primals
    x_dot, alpha_dot = tangents
    z = _compute_tanh_prox(x, alpha)
    return z, _compute_prox_slope(1 - z * z, alpha) * (x_dot - (x - z) / alpha * alpha_dot)


def leaky_relu(negative_slope: float = 0.2) -> Activation:
    """Return the activation that is x for x > 0, and `negative_slope` · x otherwise.

    Args:
        negative_slope: the slope for x ≤ 0, from 0 to 1.

    >>> import numpy as np
    >>> leaky_relu(0.25)(np.array([-4.0, 4.0])).tolist()
    [-1.0, 4.0]
    """
    if not 0 <= negative_slope <= 1:
        raise ValueError(f"negative_slope is {negative_slope}; it must be from 0 to 1.")
    return LeakyRelu(float(negative_slope))


identity: Activation = Identity()
relu: Activation = Relu()
tanh: Activation = Tanh()
