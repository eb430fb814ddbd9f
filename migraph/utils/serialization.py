"""Convert configs to JSON data and pytrees to named arrays, under names that never change.

Files hold tags and keys. `register_stored_class` binds them to a class and its fields, so that
renaming either does not change the file format.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from migraph.utils.migrations import FINGERPRINT_KEYS, IMPLIED_VALUES


class _Schema(NamedTuple):
    tag: str
    renamed_fields: Mapping[str, str]


_SCHEMA_BY_CLASS: dict[type, _Schema] = {}
_CLASS_BY_TAG: dict[str, type] = {}


def register_stored_class[C: type](tag: str, /, **renamed_fields: str) -> Callable[[C], C]:
    """Return a decorator that registers a dataclass or named tuple under `tag`.

    Args:
        tag: the name of the class in files. Subclasses do not inherit it.
        renamed_fields: the stored key of each field whose name differs from its key.
    """

    def register_class(cls: C) -> C:
        if _CLASS_BY_TAG.setdefault(tag, cls) is not cls:
            raise ValueError(f"Tag {tag!r} is already registered for {_CLASS_BY_TAG[tag]}.")
        if unknown_fields := renamed_fields.keys() - set(_list_field_names(cls)):
            raise ValueError(f"{cls.__name__} has no field {min(unknown_fields)!r}.")
        _SCHEMA_BY_CLASS[cls] = _Schema(tag, renamed_fields)
        return cls

    return register_class


def get_class(tag: str) -> type:
    """Return the class that is registered under `tag`."""
    if tag not in _CLASS_BY_TAG:
        raise ValueError(f"{tag} is not one of migraph's own classes")
    return _CLASS_BY_TAG[tag]


def get_field_names(cls: type) -> dict[str, str]:
    """Return the field name for each stored key of `cls`, in field order."""
    renamed_fields = _get_schema(cls).renamed_fields
    return {renamed_fields.get(name, name): name for name in _list_field_names(cls)}


def serialize_config(value: Any) -> Any:
    """Convert a config of dataclasses, tuples, paths and scalars to JSON data."""
    if isinstance(value, tuple | list):
        return [serialize_config(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if not dataclasses.is_dataclass(value):
        return str(value) if isinstance(value, Path) else value
    tag = _get_schema(type(value)).tag
    implied_items = IMPLIED_VALUES.get(tag, {}).items()
    return {"type": tag} | {
        key: serialize_config(field_value)
        for key, field_value in _get_stored_values(value).items()
        if (key, field_value) not in implied_items
    }


def deserialize_config(data: Any) -> Any:
    """Invert `serialize_config`. Only registered classes are instantiated."""
    if isinstance(data, list):
        return tuple(map(deserialize_config, data))
    if not isinstance(data, dict):
        return data
    cls = get_class(data["type"])
    field_names = get_field_names(cls)
    values = {key: deserialize_config(item) for key, item in data.items() if key != "type"}
    if unknown_keys := values.keys() - field_names.keys():
        raise ValueError(f"{data['type']} has no setting {min(unknown_keys)!r}")
    values = IMPLIED_VALUES.get(data["type"], {}) | values
    return cls(**{field_names[key]: item for key, item in values.items()})


def matches_serialized(value: Any, data: Any) -> bool:
    """Return whether `data` is the serialized form of `value`. A missing key means the default."""
    if not dataclasses.is_dataclass(value) or not isinstance(data, dict):
        return serialize_config(value) == serialize_config(data)
    tag = _get_schema(type(value)).tag
    data = IMPLIED_VALUES.get(tag, {}) | data
    defaults = {field.name: field.default for field in dataclasses.fields(value)}
    return data.get("type") == tag and all(
        matches_serialized(getattr(value, name), data.get(key, serialize_config(defaults[name])))
        for key, name in get_field_names(type(value)).items()
    )


def format_fingerprint_input(value: Any) -> str:
    """Return the text that represents a preprocessor in the data fingerprint of a run."""
    if not dataclasses.is_dataclass(value):
        return repr(value)
    tag = _get_schema(type(value)).tag
    stored_values = _get_stored_values(value)
    items = (
        f"{key}={format_fingerprint_input(stored_values[key])}" for key in FINGERPRINT_KEYS[tag]
    )
    return f"{tag}({', '.join(items)})"


def flatten_with_keys(tree: Any, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each leaf of `tree` in pytree order, with its path of stored keys joined by "/"."""

    def is_registered_tuple(node: Any) -> bool:
        return isinstance(node, tuple) and type(node) in _SCHEMA_BY_CLASS

    for path, node in jax.tree.leaves_with_path(tree, is_leaf=is_registered_tuple):
        keys = (*prefix, *(jax.tree_util.keystr((entry,), simple=True) for entry in path))
        if is_registered_tuple(node):
            for key, child in _get_stored_values(node).items():
                yield from flatten_with_keys(child, (*keys, key))
        else:
            yield "/".join(keys), node


def _get_schema(cls: type) -> _Schema:
    # A user's class is not registered, but its name still identifies it in a checkpoint.
    return _SCHEMA_BY_CLASS.get(cls) or _Schema(cls.__name__, {})


def _get_stored_values(value: Any) -> dict[str, Any]:
    return {key: getattr(value, name) for key, name in get_field_names(type(value)).items()}


def _list_field_names(cls: Any) -> list[str]:
    if issubclass(cls, tuple):
        return list(cls._fields)
    flax_fields = ("parent", "name") if hasattr(cls, "apply") else ()
    return [field.name for field in dataclasses.fields(cls) if field.name not in flax_fields]
