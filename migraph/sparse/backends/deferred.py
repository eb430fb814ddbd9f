"""Call a kernel from traced code, but load its compiler only when a program is lowered for it."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.tree_util import PyTreeDef

from migraph.utils.pytree import PyTree

_deferred_call = Primitive("migraph_kernel")
_deferred_call.multiple_results = True


def call_deferred(
    function: Callable[..., Sequence[jax.Array]],
    result_types: Sequence[jax.ShapeDtypeStruct],
    *operands: PyTree,
    **options: Hashable,
) -> list[jax.Array]:
    """Return `function(*operands, **options)`, which is traced at lowering time.

    `operands` are pytrees of arrays. Under `vmap`, the function runs once per batch element.
    """
    leaves, tree = jax.tree.flatten(operands)
    return _deferred_call.bind(
        *map(jnp.asarray, leaves),
        function=function,
        tree=tree,
        options=tuple(options.items()),
        results=tuple(jax.core.ShapedArray(result.shape, result.dtype) for result in result_types),
    )


def _call_function(
    *leaves: jax.Array, function: Callable, tree: PyTreeDef, options: tuple, **_: Hashable
) -> Sequence[jax.Array]:
    return function(*tree.unflatten(leaves), **dict(options))


def _call_eagerly(*leaves: jax.Array, **params: Hashable) -> list[jax.Array]:
    return jax.jit(partial(_deferred_call.bind, **params))(*leaves)


def _map_over_batch(
    leaves: Sequence[jax.Array], axes: Sequence[int | None], **params: Hashable
) -> tuple:
    def call_on_element(element: dict[int, jax.Array]) -> list[jax.Array]:
        return _deferred_call.bind(*(element.get(i, x) for i, x in enumerate(leaves)), **params)

    batched_leaves = {
        i: jnp.moveaxis(leaves[i], axis, 0) for i, axis in enumerate(axes) if axis is not None
    }
    results = lax.map(call_on_element, batched_leaves)
    return results, [0] * len(results)


_deferred_call.def_impl(_call_eagerly)
_deferred_call.def_abstract_eval(lambda *leaves, results, **params: results)
mlir.register_lowering(_deferred_call, mlir.lower_fun(_call_function))
batching.primitive_batchers[_deferred_call] = _map_over_batch
