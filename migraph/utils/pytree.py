"""Frozen dataclasses that are pytrees."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self, dataclass_transform

import jax

type PyTree = Any  # A nested container of arrays, which has no static type.


def define_static_field(**options: Any) -> Any:
    """Return a dataclass field that is stored in the pytree structure instead of as a leaf."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(define_static_field, dataclasses.field))
class PyTreeDataclass:
    """Base class that makes each subclass a frozen dataclass and registers it as a pytree.

    This avoids `jax.tree_util.register_dataclass`, and so Flax's `PyTreeNode`. With those, classes
    that have the same fields get equal tree structures (JAX 0.10 to 0.12), and a cache may then
    return the compiled program of one class for another, such as that of ReLU for tanh.
    """

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        static_names = [field.name for field in fields if field.metadata.get("static")]
        child_names = [field.name for field in fields if field.name not in static_names]

        def flatten_node(node: Self) -> tuple[list, tuple]:
            children = [
                (jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in child_names
            ]
            return children, tuple(getattr(node, name) for name in static_names)

        def unflatten_node(static_values: tuple, children: Iterable[PyTree]) -> PyTree:
            values = (*static_values, *children)
            return cls(**dict(zip(static_names + child_names, values, strict=True)))

        jax.tree_util.register_pytree_with_keys(cls, flatten_node, unflatten_node)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
