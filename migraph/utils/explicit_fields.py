"""Distinguish the fields that were passed to a dataclass from those left at their defaults."""

from dataclasses import fields
from typing import Any, Self

_ATTRIBUTE = "_explicit_fields"


class TracksExplicitFields:
    """A dataclass mixin that records which fields the constructor received.

    `dataclasses.replace`, Flax's `clone` and deserialization pass every field, so all fields of
    their results are explicit. The record is not part of equality.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        positional_names = [field.name for field in fields(cls) if not field.kw_only]  # type: ignore[arg-type]
        vars(instance)[_ATTRIBUTE] = (*positional_names[: len(args)], *kwargs)
        return instance


def get_explicit_values(instance: Any) -> dict[str, Any]:
    """Return the fields that were passed to the dataclass `instance`, or all if not recorded."""
    names = vars(instance).get(_ATTRIBUTE, [field.name for field in fields(instance)])
    return {name: getattr(instance, name) for name in names}
