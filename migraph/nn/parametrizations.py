"""Trainable parametrizations of W, each with the well-posedness condition that it satisfies."""

import math
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from flax import linen as nn

from migraph import weights
from migraph.nn.parameter_labels import create_no_decay_param
from migraph.solvers.well_posedness import WeightCondition
from migraph.utils.arrays import get_default_float_dtype
from migraph.utils.serialization import register_stored_class

NEARLY_SINGULAR_NORM = 0.99

Reach = float | Literal["graph"]


class WeightFamily(nn.Module):
    """A weight parametrization, which maps unconstrained parameters to a square matrix W.

    Attributes:
        condition: the well-posedness condition that holds for all parameter values. Without one,
            each solve checks its W.
        symmetric: whether W is always symmetric.
    """

    condition: ClassVar[WeightCondition] = WeightCondition.NONE
    symmetric: ClassVar[bool] = False

    @property
    def is_near_singular_at_init(self) -> bool:
        return False

    def __call__(self, width: int) -> jax.Array:
        raise NotImplementedError

    def _create_matrix_param(self, name: str, width: int, scale: float = 1.0) -> jax.Array:
        initializer = nn.initializers.variance_scaling(scale**2, "fan_in", "uniform")
        return self.param(name, initializer, (width, width), get_default_float_dtype())


@register_stored_class("Cayley")
class Cayley(WeightFamily):
    """A scaled rotation, `weights.cayley`.

    Attributes:
        reach: the initial propagation length in hops, 1 / (1 − ‖W‖). The rotation's parameters are
            divided by it, which scales their initial values and learning rate by 1/reach.

    >>> Cayley().init_with_output(jax.random.key(0), 4)[0].shape
    (4, 4)
    """

    condition = WeightCondition.CONTRACTIVE
    reach: Reach = 4.0

    @property
    def is_near_singular_at_init(self) -> bool:
        return self.reach == "graph" or self.reach * (1 - NEARLY_SINGULAR_NORM) > 1

    @nn.compact
    def __call__(self, width: int) -> jax.Array:
        if self.reach == "graph":
            raise ValueError(
                "reach='graph' is unresolved. Call adapted_to(graph) on the MIGNN model."
            )
        if not 1 < self.reach < math.inf:
            raise ValueError(f"reach is {self.reach}; it must be finite and greater than 1.")
        gamma = create_no_decay_param(self, "gamma", math.log(self.reach - 1), ())
        return weights.cayley(self._create_matrix_param("C", width, 0.4) / self.reach, gamma)


@register_stored_class("Monotone")
class Monotone(WeightFamily):
    """The parametrization `weights.monotone`, whose eigenvalues may lie far below −1.

    Attributes:
        m: the strong monotonicity constant.
        stiffness: CCᵀ is initialized near this multiple of I. On the half Laplacian, a negative W
            smooths the state and a positive W sharpens it.

    >>> Monotone().init_with_output(jax.random.key(0), 4)[0].shape
    (4, 4)
    """

    condition = WeightCondition.MONOTONE
    m: float = 0.1
    stiffness: float = 8.0

    @nn.compact
    def __call__(self, width: int) -> jax.Array:
        if not 0 <= self.stiffness < math.inf:
            raise ValueError(f"stiffness is {self.stiffness}; it must be finite and at least 0.")
        C = self._create_matrix_param("C", width, 0.1) + math.sqrt(self.stiffness) * jnp.eye(width)
        return weights.monotone(C, self._create_matrix_param("F", width, 0.1), self.m)


@register_stored_class("Projected")
class Projected(WeightFamily):
    """IGNN's norm-constrained parametrization, `weights.project`.

    Attributes:
        kappa: the norm bound, as in `weights.project`.

    >>> Projected().init_with_output(jax.random.key(0), 4)[0].shape
    (4, 4)
    """

    condition = WeightCondition.CONTRACTIVE
    kappa: float = 0.95

    @property
    def is_near_singular_at_init(self) -> bool:
        return self.kappa > NEARLY_SINGULAR_NORM

    @nn.compact
    def __call__(self, width: int) -> jax.Array:
        return weights.project(self._create_matrix_param("W", width, width**-0.5), self.kappa)


@register_stored_class("Gram")
class Gram(WeightFamily):
    """EIGNN's symmetric parametrization, `weights.gram`.

    Attributes:
        gamma: the norm bound, as in `weights.gram`.

    >>> Gram().init_with_output(jax.random.key(0), 4)[0].shape
    (4, 4)
    """

    condition = WeightCondition.CONTRACTIVE
    symmetric = True
    gamma: float = 0.8

    @property
    def is_near_singular_at_init(self) -> bool:
        return self.gamma > NEARLY_SINGULAR_NORM

    @nn.compact
    def __call__(self, width: int) -> jax.Array:
        return weights.gram(self._create_matrix_param("F", width), self.gamma)
