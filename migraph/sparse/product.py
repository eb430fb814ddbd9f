"""The sparse product as a JAX primitive.

The gradient and `vmap` rules of JAX's sparse product use scatter. Here the backward pass is a
product with a stored transpose, and a batch is one larger product.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from migraph.sparse import backends
from migraph.sparse.backends import BackendName
from migraph.sparse.csr import Csr
from migraph.utils.arrays import AnyArray
from migraph.utils.pytree import PyTree

# The operands are z, the arrays of the matrix, and optionally the arrays of its transpose.
_product_primitive = Primitive("sparse_product")

# Depending on the rule, an array, an abstract value, a symbolic zero or an undefined primal.
type Operand = Any


def multiply_csr(z: AnyArray, matrix: Csr, transpose: Csr | None = None) -> jax.Array:
    """Return `matrix @ z` for `z` of any rank. Reverse mode in `z` requires `transpose`."""
    z = jnp.asarray(z)
    dtype = z.dtype if jnp.issubdtype(z.dtype, jnp.inexact) else jnp.result_type(float)
    shape = (matrix.num_rows, *z.shape[1:])
    if 0 in (z.size, matrix.values.size, matrix.num_rows):
        return jnp.zeros(shape, dtype)
    # The kernels do not support half precision.
    kernel_dtype = jnp.dtype("float32") if dtype.itemsize < 4 else dtype
    matrices = [matrix] if transpose is None else [matrix, transpose]
    matrices = [csr._replace(values=jnp.asarray(csr.values, kernel_dtype)) for csr in matrices]
    flat_z = _match_varying_axes(z.astype(kernel_dtype).reshape(len(z), -1), matrices)
    matrices = [csr._replace(values=_match_varying_axes(csr.values, flat_z)) for csr in matrices]
    result = _bind_primitive(flat_z, matrices, backends.get_requested_name())
    return result.reshape(shape).astype(dtype)


def _match_varying_axes[Array: AnyArray](x: Array, tree: PyTree) -> Array | jax.Array:
    """Mark `x` as varying over each `shard_map` mesh axis over which a leaf of `tree` varies.

    Otherwise the gradient of `x` would not be summed over those devices.
    """
    result: Array | jax.Array = x
    if jax.sharding.get_abstract_mesh().manual_axes:
        for leaf in jax.tree.leaves(tree):
            result = jnp.where(jnp.ones_like(leaf, bool, shape=()), result, result)
    return result


def _bind_primitive(z: jax.Array, matrices: Sequence[Csr], backend: BackendName) -> jax.Array:
    arrays = (array for csr in matrices for array in csr)
    return _product_primitive.bind(z, *arrays, backend=backend)


def _unflatten_matrices(arrays: Sequence[Operand]) -> list[Csr]:
    stride = len(Csr._fields)
    return [Csr(*arrays[start : start + stride]) for start in range(0, len(arrays), stride)]


def _lower_product(
    platform: str | None, z: jax.Array, *arrays: jax.Array, backend: BackendName
) -> jax.Array:
    matrix, *_ = _unflatten_matrices(arrays)
    return backends.get_backend(backend, platform).multiply_matrix(matrix, z)


def _infer_result_type(z: ShapedArray, *arrays: ShapedArray, backend: BackendName) -> ShapedArray:
    matrix, *_ = _unflatten_matrices(arrays)
    shape = matrix.num_rows, z.shape[1]
    # `update` preserves the mesh axes over which z varies.
    return z.update(shape, weak_type=False, sharding=z.sharding.update(spec=jax.P()))


def _compute_jvp(
    primals: Sequence[Operand], tangents: Sequence[Operand], *, backend: BackendName
) -> tuple[jax.Array, jax.Array]:
    z, *arrays = primals
    z_tangent, *array_tangents = tangents
    matrices = _unflatten_matrices(arrays)
    value_tangents = [csr.values for csr in _unflatten_matrices(array_tangents)]
    result = _bind_primitive(z, matrices, backend)
    terms = []
    if not isinstance(z_tangent, ad.Zero):
        terms.append(_bind_primitive(z_tangent, matrices, backend))
    if not isinstance(value_tangents[0], ad.Zero):
        matrix_tangents = [
            csr._replace(values=ad.instantiate_zeros(tangent))
            for csr, tangent in zip(matrices, value_tangents, strict=True)
        ]
        terms.append(_bind_primitive(z, matrix_tangents, backend))
    return result, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(result)


def _transpose_product(
    cotangent: Operand, z: Operand, *arrays: Operand, backend: BackendName
) -> list[jax.Array | None]:
    cotangent = ad.instantiate_zeros(cotangent)
    z_cotangent = values_cotangent = None
    if ad.is_undefined_primal(z):
        matrix, transpose = _unflatten_matrices(arrays)
        z_cotangent = _bind_primitive(cotangent, [transpose, matrix], backend)
    else:
        # The transpose stores the same values, so the matrix receives the entire cotangent.
        matrix, *_ = _unflatten_matrices(arrays)
        values_cotangent = (cotangent[matrix.rows] * jnp.asarray(z)[matrix.columns]).sum(1)
    return [z_cotangent, values_cotangent, *[None] * (len(arrays) - 1)]


def _batch_product(
    operands: Sequence[Operand], axes: Sequence[int | None], *, backend: BackendName
) -> tuple[jax.Array, int]:
    z, *arrays = operands
    z_axis, *array_axes = axes
    if z_axis is not None and all(axis is None for axis in array_axes):
        z = jnp.moveaxis(z, z_axis, 1)
        result = _bind_primitive(z.reshape(len(z), -1), _unflatten_matrices(arrays), backend)
        return result.reshape(len(result), *z.shape[1:]), 1
    operands_with_axes = list(zip(operands, axes, strict=True))
    batch_size = next(x.shape[axis] for x, axis in operands_with_axes if axis is not None)
    z, *arrays = (
        jnp.broadcast_to(x, (batch_size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in operands_with_axes
    )
    matrices = _unflatten_matrices(arrays)
    row_count = matrices[0].num_rows
    _, column_count, width = z.shape
    block_matrices = map(_build_block_diagonal, matrices, (column_count, row_count))
    result = _bind_primitive(z.reshape(-1, width), list(block_matrices), backend)
    return result.reshape(batch_size, row_count, width), 0


def _build_block_diagonal(batch: Csr, column_count: int) -> Csr:
    batch_size, entry_count = batch.values.shape
    block_indices = jnp.arange(batch_size, dtype=jnp.int32)[:, None]
    row_ends = (batch.offsets[:, 1:] + block_indices * entry_count).ravel()
    return Csr(
        values=batch.values.ravel(),
        rows=(batch.rows + block_indices * batch.num_rows).ravel(),
        columns=(batch.columns + block_indices * column_count).ravel(),
        offsets=jnp.pad(row_ends, (1, 0)),
    )


_product_primitive.def_impl(jax.jit(_product_primitive.bind, static_argnames="backend"))
_product_primitive.def_abstract_eval(_infer_result_type)
for _platform in *backends.PLATFORMS, None:
    _rule = mlir.lower_fun(partial(_lower_product, _platform), multiple_results=False)
    mlir.register_lowering(_product_primitive, _rule, _platform)
ad.primitive_jvps[_product_primitive] = _compute_jvp
ad.primitive_transposes[_product_primitive] = _transpose_product
batching.primitive_batchers[_product_primitive] = _batch_product
