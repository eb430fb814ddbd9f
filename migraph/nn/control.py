"""The smoothness control term as a layer."""

from typing import Literal, get_args

import jax
from flax import linen as nn
from jraph import GraphsTuple

from migraph.nn.parameter_labels import label_parameter
from migraph.nn.views import SmoothEigenspace, Structure, View
from migraph.smoothness import Eigenspace, eigenspace
from migraph.utils.arrays import get_default_float_dtype

Control = Literal["none", "bias", "shared", "component"]


class SmoothnessControl(nn.Module):
    """The term Σᵢ eᵢ αᵢᵀ, to add to a preactivation. It lies in M and is initialized to zero.

    αᵢ = w ⊙ cᵢ, where cᵢ holds the coefficients of the layer's input on component i.

    It follows Wang, Baker, Hauck and Wang (2023), on activation functions and over-smoothing.

    Attributes:
        per_component: whether to learn one w per connected component, which restricts the model
            to its training graph. By default w is shared, and the model runs on any graph.

    >>> import numpy as np
    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> SmoothnessControl().init_with_output(jax.random.key(0), pair, np.eye(2))[0].shape
    (2, 2)
    """

    per_component: bool = False

    @nn.compact
    def __call__(self, graph: GraphsTuple | Eigenspace, h: jax.Array) -> jax.Array:
        M = eigenspace(graph)
        coefficients = M.coefficients(h)
        shape = coefficients.shape if self.per_component else coefficients.shape[1:]
        if self.per_component:
            if M.fixed_shape:
                raise ValueError(
                    "per_component=True requires a single graph whose eigenspace is built outside "
                    "jit. For batches and traced graphs, use per_component=False "
                    "(control='shared')."
                )
            trained_gain: jax.Array | None = self.get_variable("params", "gain")
            if trained_gain is not None and len(trained_gain) != len(coefficients):
                raise ValueError(
                    f"The per-component gain was trained on {len(trained_gain)} connected "
                    f"components, but this graph has {len(coefficients)}. To run on other graphs, "
                    "train with per_component=False (control='shared')."
                )
            label_parameter(self, "gain", "per_component")
        gain = self.param("gain", nn.initializers.zeros, shape, get_default_float_dtype())
        return M.expand(gain * coefficients)


class Bias(nn.Module):
    @nn.compact
    def __call__(self, h: jax.Array) -> jax.Array:
        return self.param("bias", nn.initializers.zeros, h.shape[1:], get_default_float_dtype())


def get_control_views(control: Control) -> tuple[View, ...]:
    return (SmoothEigenspace(),) if control in ("shared", "component") else ()


def add_control_term(z: jax.Array, control: Control, structure: Structure, name: str) -> jax.Array:
    """Add the term that `control` selects to the preactivation `z`. It is initialized to zero."""
    if control not in get_args(Control):
        raise ValueError(f"control is {control!r}; it must be one of {get_args(Control)}.")
    if control == "none":
        return z
    if control == "bias":
        return z + Bias(name=name)(z)
    layer = SmoothnessControl(per_component=control == "component", name=name)
    return z + layer(structure[SmoothEigenspace()], z)
