"""Compute the inner products of node pairs without gathering their vectors."""

import numpy as np

from migraph.ensemble.kernel_compilation import compile_kernel


def compute_inner_products(x: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the inner product of the two rows of `x` that each row of `pairs` indexes."""
    x = np.ascontiguousarray(x, np.promote_types(x.dtype, np.float32))
    products = np.empty(len(pairs), x.dtype)
    compile_kernel(_write_inner_products)(x, np.ascontiguousarray(pairs, np.int64), products)
    return products


def _write_inner_products(x: np.ndarray, pairs: np.ndarray, products: np.ndarray) -> None:
    for index in range(len(pairs)):
        source, target = pairs[index, 0], pairs[index, 1]
        total = 0.0
        for column in range(x.shape[1]):
            total += x[source, column] * x[target, column]
        products[index] = total
