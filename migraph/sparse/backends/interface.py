"""The backend interface: the sparse product, and the fused pass over Z = σ(G Z W + B)."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import jax

from migraph.sparse.csr import Csr
from migraph.utils.pytree import PyTreeDataclass, define_static_field


class ActivationKind(IntEnum):
    RECTIFIER = 0
    TANH = 1
    SLOPES = 2
    MASK = 3


class ActivationSpec(PyTreeDataclass):
    """An activation function, represented as kernel operands.

    Attributes:
        negative_slope: the slope of a RECTIFIER for negative inputs.
        slopes: one value per element of Z: a float for SLOPES, or a boolean for MASK.
    """

    kind: ActivationKind = define_static_field()
    negative_slope: float = define_static_field(default=0.0)
    slopes: jax.Array | None = None


class Equation(NamedTuple):
    """Z = σ(G Z W + B) in float32, where G is one non-empty sparse matrix."""

    matrix: Csr
    transpose: Csr
    W: jax.Array
    B: jax.Array
    activation: ActivationSpec


class FusedPass(PyTreeDataclass):
    """An `Equation` in the memory layout of one backend's kernels. It has no derivatives."""

    def evaluate_equation(self, z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return G Z W + B, and the row norms of the residual σ(G Z W + B) − Z and of Z."""
        raise NotImplementedError


class Backend(NamedTuple):
    """The kernels for one platform.

    Attributes:
        multiply_matrix: returns the product of a non-empty matrix and a 2D array of the same dtype.
        build_fused_pass: returns the pass for an equation and a tolerance, or None if unsupported.
    """

    name: str
    multiply_matrix: Callable[[Csr, jax.Array], jax.Array]
    build_fused_pass: Callable[[Equation, float], FusedPass | None] = lambda equation, tol: None
