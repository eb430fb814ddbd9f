"""The effect of ReLU and leaky ReLU on the projections of Z onto M and its complement.

`negative_slope` is leaky ReLU's a, and 0 means ReLU. The shift α stands for z(α) = z − α e. The
slides assume a connected graph, so ranges and shifts hold for each component on its own.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jraph import GraphsTuple

from migraph.activations import leaky_relu
from migraph.smoothness.eigenspace import Eigenspace, eigenspace
from migraph.smoothness.measures import compute_max_magnitude
from migraph.utils.arrays import (
    AnyArray,
    Scalar,
    compute_inverse_sqrt,
    compute_safe_sqrt,
    is_traced,
)


class Sphere(NamedTuple):
    """A sphere in the space of feature matrices.

    Attributes:
        center: an array with the shape of z.
        radius: a scalar, in the Frobenius norm.
    """

    center: jax.Array
    radius: jax.Array


def sphere(graph: GraphsTuple | Eigenspace, z: AnyArray, negative_slope: float = 0.0) -> Sphere:
    """Return the sphere on which σ(Z)_M⊥ lies (Propositions 1 and 2).

    Its centre is (1 + a) Z_M⊥ / 2, and its radius (1 − a) √(‖Z_M⊥ / 2‖² − ⟨Z⁺_M, Z⁻_M⟩), where
    Z⁺_M is the projection of the positive part.

    It follows Wang, Baker, Hauck and Wang (2023), on activation functions and over-smoothing.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`.
        z: the input of σ, with one row per node.
        negative_slope: a, the slope of σ below zero. It is 0 for ReLU.

    >>> import numpy as np
    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> sphere(pair, np.array([1.0, -1.0])).center.round(3).tolist()
    [0.5, -0.5]
    """
    _check_slope(negative_slope)
    M = eigenspace(graph)
    z = M.validate_features(z)
    # The root equals ‖|Z|_M⊥‖ / 2, in which nothing cancels.
    radius = compute_safe_sqrt((M.reject(jnp.abs(z)) ** 2).sum()) / 2
    return Sphere((1 + negative_slope) * M.reject(z) / 2, (1 - negative_slope) * radius)


def smoothness_range(
    graph: GraphsTuple | Eigenspace, z: AnyArray, negative_slope: float = 0.0
) -> tuple[jax.Array, jax.Array]:
    """Return the range of the normalized smoothness of σ(z − α e) (Propositions 3 and 4).

    Both bounds have shape (components, columns of z). The maximum is 1, which leaky
    ReLU only approaches, and ReLU reaches only by giving zero. A z in M has 1 for every α.

    It follows Wang, Baker, Hauck and Wang (2023), on activation functions and over-smoothing.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`.
        z: the input of σ, with one row per node.
        negative_slope: a, the slope of σ below zero. It is 0 for ReLU.

    >>> import numpy as np
    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> round(smoothness_range(pair, np.array([1.0, -1.0]))[0].item(), 3)
    0.707
    """
    _check_slope(negative_slope)
    M = eigenspace(graph)
    z = M.validate_features(z)
    zero_crossings, basis = _compute_zero_crossings(M, z)
    top, bottom = M.components.max(zero_crossings), -M.components.max(-zero_crossings)
    tolerance = 32 * jnp.finfo(z.dtype).eps * compute_max_magnitude(zero_crossings, M.components)
    # ReLU's smoothness is minimal when only the nodes with the largest z / e are active.
    is_highest = zero_crossings >= M.components.spread(top - tolerance)
    minimum = compute_safe_sqrt(M.components.sum(jnp.where(is_highest, basis**2, 0)))
    minimum = jnp.where(top - bottom <= tolerance, 1, 0 * minimum if negative_slope else minimum)
    valid = 1 + 0 * M.coefficients(z)  # NaN for NaN features, or a traced directed graph
    return valid * minimum, valid


def shift_for(
    graph: GraphsTuple | Eigenspace, z: AnyArray, target: Scalar, negative_slope: float = 0.0
) -> jax.Array:
    """Return the α for which σ(z − α e) has the normalized smoothness `target`.

    α has one row per component; apply it as `z - control_term(graph, alpha)`. The target broadcasts
    against it. One outside `smoothness_range` is an error, or gives NaN under `jit`. Leaky ReLU
    has an α on either side of its minimum, and this is the smaller.

    It follows Wang, Baker, Hauck and Wang (2023), on activation functions and over-smoothing.

    Args:
        graph: an undirected GraphsTuple, or its `Eigenspace`.
        z: the input of σ, with one row per node.
        target: the normalized smoothness to reach.
        negative_slope: a, the slope of σ below zero. It is 0 for ReLU.

    >>> import numpy as np
    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> z = np.array([1.0, -1.0])
    >>> h = jax.nn.relu(z - mg.smoothness.control_term(pair, shift_for(pair, z, 0.9)))
    >>> round(float(mg.smoothness.normalized(pair, h)), 3)
    0.9
    """
    M = eigenspace(graph)
    minimum, _ = smoothness_range(M, z, negative_slope)
    target = jnp.broadcast_to(jnp.asarray(target, minimum.dtype), minimum.shape)
    tolerance = 4 * jnp.finfo(minimum.dtype).eps
    is_below_maximum = (target <= 1) if negative_slope == 0 else (target < 1) | (target == minimum)
    is_nonempty = M.components.sum(jnp.ones_like(M.validate_features(z))) > 0
    is_reachable = ((target >= minimum - tolerance) & is_below_maximum) | ~is_nonempty
    if not is_traced(is_reachable) and not is_reachable.all():
        index = tuple(jnp.argwhere(~is_reachable)[0].tolist())
        location = f"component {index[0]}" + "".join(f", column {i}" for i in index[1:])
        exclusion = ", excluding 1" if negative_slope and minimum[index] < 1 else ""
        raise ValueError(
            f"`target` is {target[index]:.4g} in {location}, but the reachable range is "
            f"{minimum[index]:.4g} to 1{exclusion}. `target` may have one row per component."
        )
    alpha = _bisect_shift(M, M.validate_features(z), target, negative_slope)
    return jnp.where(is_reachable, jnp.where(is_nonempty, alpha, 0), jnp.nan)


@partial(jax.jit, static_argnames="negative_slope")
def _bisect_shift(
    M: Eigenspace, z: jax.Array, target: jax.Array, negative_slope: float
) -> jax.Array:
    zero_crossings, _ = _compute_zero_crossings(M, lax.stop_gradient(z))
    scale = compute_max_magnitude(zero_crossings, M.components)
    top = jnp.maximum(M.components.max(zero_crossings) / scale, -1)
    z = z / M.components.spread(scale)

    def compute_excess(alpha: jax.Array) -> jax.Array:
        """Return the cosine with e minus the target, which decreases as α rises to `top`."""
        h = leaky_relu(negative_slope)(z - M.expand(alpha))
        return M.coefficients(h) * compute_inverse_sqrt(M.components.sum(h**2)) - target

    def compute_shift(log_depth: jax.Array) -> jax.Array:
        return top - jnp.exp(log_depth)

    def halve_bracket(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        lower, upper = bracket
        middle = (lower + upper) / 2
        meets_target = lax.stop_gradient(compute_excess(compute_shift(middle))) >= 0
        return jnp.where(meets_target, lower, middle), jnp.where(meets_target, middle, upper)

    precision = jnp.finfo(z.dtype)
    span = jnp.full_like(top, -jnp.log(precision.eps))
    _, log_depth = lax.fori_loop(0, precision.nmant + 8, halve_bracket, (2 - span, span))
    alpha = lax.stop_gradient(compute_shift(log_depth))

    # The implicit function theorem, as a Newton step of length zero.
    excess, slope = jax.jvp(compute_excess, (alpha,), (jnp.ones_like(alpha),))
    slope = lax.stop_gradient(jnp.where(slope < 0, slope, -jnp.inf))
    alpha -= (excess - lax.stop_gradient(excess)) / slope
    return scale * jnp.where(target == 1, top + 1, alpha)


def _compute_zero_crossings(M: Eigenspace, z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return z / e, the shift at which each entry changes sign, and e shaped like z."""
    basis = M.expand(jnp.ones_like(M.coefficients(z)))
    return z * compute_inverse_sqrt(basis**2), basis


def _check_slope(negative_slope: float) -> None:
    if not 0 <= negative_slope < 1:
        raise ValueError(f"negative_slope is {negative_slope}; it must be at least 0 and below 1.")
