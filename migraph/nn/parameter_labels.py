"""Labels that layers attach to their parameters, for the optimizer and the model loader."""

from collections.abc import Mapping
from typing import Literal

import jax
from flax import linen as nn
from flax.traverse_util import flatten_dict

from migraph.utils.arrays import get_default_float_dtype
from migraph.utils.pytree import PyTree, PyTreeDataclass, define_static_field

# "no_decay": excluded from weight decay, because zero does not give a simpler model.
# "repeated": in a deep model's scanned layers, which have a separate weight decay.
# "per_component": axis −2 has one row per connected component of the training graph.
ParameterKind = Literal["no_decay", "repeated", "per_component"]

SOWN_NAME = "parameter_labels"


class ParameterLabel(PyTreeDataclass):
    """A label for the parameter or submodule `name`.

    It has no array leaves, so JAX transformations return it unchanged.
    """

    name: str = define_static_field()
    kind: ParameterKind = define_static_field()


type LabelsByModule = Mapping[tuple[str, ...], tuple[ParameterLabel, ...]]


def label_parameter(module: nn.Module, name: str, kind: ParameterKind) -> None:
    """Label the parameter `name` of `module`, or all parameters of its submodule `name`."""
    module.sow("intermediates", SOWN_NAME, ParameterLabel(name, kind))


def exclude_from_weight_decay(module: nn.Module, name: str) -> None:
    label_parameter(module, name, "no_decay")


def create_no_decay_param(
    module: nn.Module, name: str, initial_value: float, shape: tuple[int, ...]
) -> jax.Array:
    """Create a parameter that is filled with `initial_value` and excluded from weight decay."""
    exclude_from_weight_decay(module, name)
    return module.param(
        name, nn.initializers.constant(initial_value), shape, get_default_float_dtype()
    )


def get_parameter_labels(intermediates: Mapping[str, PyTree]) -> LabelsByModule:
    """Return the parameter labels in `intermediates`, keyed by module path."""
    return {
        tuple(module_path): labels
        for (*module_path, name), labels in flatten_dict(intermediates).items()
        if name == SOWN_NAME
    }


def resolve_parameter_labels(params: PyTree, labels_by_module: LabelsByModule) -> PyTree:
    """Return a tree with the structure of `params` whose leaves are sets of label kinds."""
    labelled_prefixes = [
        ((*module_path, label.name), label.kind)
        for module_path, labels in labels_by_module.items()
        for label in labels
    ]

    def find_kinds(
        key_path: tuple[jax.tree_util.DictKey, ...], _: object
    ) -> frozenset[ParameterKind]:
        path = tuple(entry.key for entry in key_path)
        return frozenset(
            kind for prefix, kind in labelled_prefixes if path[: len(prefix)] == prefix
        )

    return jax.tree.map_with_path(find_kinds, params)
