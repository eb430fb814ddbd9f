"""Parametrizations of W for which Z = σ(G Z W + B) has a unique solution, as pure functions."""

import jax
import jax.numpy as jnp

from migraph.utils.arrays import AnyArray, Scalar, compute_inverse_sqrt, is_traced, matmul
from migraph.utils.linalg import invert_shifted_skew

__all__ = ["cayley", "gram", "monotone", "project"]


def cayley(C: AnyArray, gamma: Scalar) -> jax.Array:
    """Return sigmoid(γ) (I − S)(I + S)⁻¹ with S = C − Cᵀ, a scaled rotation of norm below 1.

    The equation is well posed if ‖G‖₂ ≤ 1.

    Source: Baker, Wang, Hauck and Wang, "Implicit Graph Neural Networks: A Monotone Operator
    Viewpoint" (2023).

    Args:
        C: any square matrix.
        gamma: the logit of the norm of the result.

    >>> cayley(jnp.zeros((2, 2)), 0.0).tolist()
    [[0.5, 0.0], [0.0, 0.5]]
    """
    C = _to_square_matrix("C", C)
    promoted_C = C.astype(jnp.float32) if C.dtype.itemsize < 4 else C
    skew_part = promoted_C - promoted_C.T
    rotation = 2 * invert_shifted_skew(skew_part) - jnp.eye(len(C), dtype=promoted_C.dtype)
    return (jax.nn.sigmoid(jnp.asarray(gamma, promoted_C.dtype)) * rotation).astype(C.dtype)


def monotone(C: AnyArray, F: AnyArray, m: Scalar = 0.1) -> jax.Array:
    """Return (1 − m) I − CCᵀ + F − Fᵀ, whose norm is unbounded.

    The equation is well posed if G is symmetric with eigenvalues in [0, 1]. This is true of the
    half Laplacian of an undirected graph, but not of the normalized adjacency matrix.

    Source: Baker, Wang, Hauck and Wang, "Implicit Graph Neural Networks: A Monotone Operator
    Viewpoint" (2023).

    Args:
        C, F: any square matrices of the same shape.
        m: the monotonicity margin, which must be positive.

    >>> monotone(jnp.eye(1) * 2, jnp.eye(1), 0.5).tolist()
    [[-3.5]]
    """
    C, F = _to_square_matrix("C", C), _to_square_matrix("F", F)
    if C.shape != F.shape:
        raise ValueError(f"C and F must have the same shape; got {C.shape} and {F.shape}.")
    if not is_traced(m) and not m > 0:
        raise ValueError(f"m is {m}; it must be positive.")
    return (1 - m) * jnp.eye(len(C), dtype=C.dtype) - matmul(C, C.T) + F - F.T


def project(W: AnyArray, kappa: Scalar = 0.95) -> jax.Array:
    """Project `W` onto the matrices whose columns have ℓ₁ norms of at most κ, as IGNN does.

    This bounds the Perron root of |W| by κ, so the equation is well posed if ‖G‖₂ ≤ 1.

    Source: Gu et al. 2020.

    Args:
        W: any square matrix.
        kappa: the norm bound κ, strictly between 0 and 1.

    >>> project(jnp.array([[2.0, 0.25], [0.5, 0.0]]), 0.5).tolist()
    [[0.5, 0.25], [0.0, 0.0]]
    """
    W = _to_square_matrix("W", W)
    if not is_traced(kappa) and not 0 < kappa < 1:
        raise ValueError(f"kappa is {kappa}; it must lie strictly between 0 and 1.")
    magnitudes = jnp.abs(W)
    counts = jnp.arange(1, len(W) + 1, dtype=W.dtype)[:, None]
    # Shrinking the k largest entries of a column by the k-th threshold leaves their sum at κ.
    thresholds = (jnp.sort(magnitudes, axis=0, descending=True).cumsum(0) - kappa) / counts
    threshold = thresholds.max(0)
    return jnp.where(threshold > 0, jnp.sign(W) * jax.nn.relu(magnitudes - threshold), W)


def gram(F: AnyArray, gamma: Scalar = 0.8) -> jax.Array:
    """Return EIGNN's weight γ FᵀF / ‖FᵀF‖_F, which is symmetric with eigenvalues in [0, γ].

    The equation is well posed if ‖G‖₂ ≤ 1.

    Source: Liu et al. 2021.

    Args:
        F: any square matrix.
        gamma: the Frobenius norm γ of the result, strictly between 0 and 1.

    >>> gram(jnp.array([[2.0, 0.0], [0.0, 0.0]]), 0.5).tolist()
    [[0.5, 0.0], [0.0, 0.0]]
    """
    F = _to_square_matrix("F", F)
    if not is_traced(gamma) and not 0 < gamma < 1:
        raise ValueError(f"gamma is {gamma}; it must lie strictly between 0 and 1.")
    gram_matrix = matmul(F.T, F)
    return gamma * gram_matrix * compute_inverse_sqrt((gram_matrix**2).sum())


def _to_square_matrix(name: str, matrix: AnyArray) -> jax.Array:
    matrix = jnp.asarray(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix; got shape {matrix.shape}.")
    return matrix if jnp.issubdtype(matrix.dtype, jnp.floating) else matrix.astype(float)
