"""Deep explicit models. Their layers run in one `lax.scan`, so compile time is constant."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.typing import DTypeLike

from migraph.nn.block import Block, Site
from migraph.nn.control import Control, add_control_term, get_control_views
from migraph.nn.layers import Linear, NodeFeatures, standardize_per_graph
from migraph.nn.model import GraphModel, count_hidden_layers
from migraph.nn.parameter_labels import create_no_decay_param, label_parameter
from migraph.nn.views import Adjacency, View
from migraph.utils.arrays import compute_safe_sqrt, get_default_float_dtype
from migraph.utils.serialization import register_stored_class

__all__ = ["EGNN", "GCN", "GCNII", "DeepModel"]

type LayerFunction = Callable[[jax.Array, jax.Array, Site], jax.Array]

init_glorot = nn.initializers.glorot_uniform()


def init_identity(
    key: jax.Array, shape: Sequence[int], dtype: DTypeLike | None = float, *_: object
) -> jax.Array:
    row_count, column_count = shape
    return jnp.eye(row_count, column_count, dtype=dtype)


class ScanBody(nn.Module):
    """The Flax scope that owns the parameters of one scanned layer."""

    apply_layer: Callable[[nn.Module, jax.Array, jax.Array], jax.Array]

    @nn.compact
    def __call__(self, h: jax.Array, depth: jax.Array) -> tuple[jax.Array, jax.Array]:
        h = self.apply_layer(self, h, depth)
        return h, h


def scan_layers(
    apply_layer: LayerFunction, h: jax.Array, layer_count: int, site: Site
) -> jax.Array:
    """Apply `apply_layer(h, depth, site)` for depths 1 to `layer_count`, with unshared weights."""
    if layer_count < 1:
        return h

    def apply_in_scope(module: nn.Module, h: jax.Array, depth: jax.Array) -> jax.Array:
        return apply_layer(h, depth, site._replace(module=module, tag=""))

    scanned_body = nn.scan(
        ScanBody,
        variable_axes={"params": 0, "intermediates": 0, "probes": 0},
        split_rngs={"params": True, "dropout": True},
    )
    name = site.named("layers")
    depths = jnp.arange(1, layer_count + 1, dtype=h.dtype)
    h, states = scanned_body(apply_in_scope, name=name)(h, depths)
    label_parameter(site.module, name, "repeated")
    site.record_hidden_state(states)
    return h


class InitialResidualStack(Block):
    """Layers `apply_layer(h, h0, depth, site)` that all read the state H⁰ = ReLU(X Ω + b)."""

    features: int
    layer_count: int
    apply_layer: Callable[[jax.Array, jax.Array, jax.Array, Site], jax.Array]

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        h0 = site.record_hidden_state(nn.relu(Linear(self.features, name=site.named("input"))(h)))

        def apply_with_h0(h: jax.Array, depth: jax.Array, layer_site: Site) -> jax.Array:
            return self.apply_layer(h, h0, depth, layer_site)

        return scan_layers(apply_with_h0, h0, self.layer_count, site)


class DeepModel(GraphModel):
    """The base class of GCN, GCNII and EGNN.

    Attributes:
        control: the bias type of each layer: none, a bias vector, or the smoothness control term
            in its shared or per-component form.
        batch_norm: whether to standardize each preactivation over the nodes of each graph. This
            has no parameters and no running statistics.
    """

    control: Control = "none"
    batch_norm: bool = False

    @property
    def operator(self) -> View:
        return Adjacency()

    @property
    def submodules(self) -> tuple:
        return self.operator, get_control_views(self.control)


def _apply_norm_and_control(
    model: DeepModel, z: jax.Array, site: Site, name: str = "control"
) -> jax.Array:
    if model.batch_norm:
        z = standardize_per_graph(z, site.structure.graphs)
    return add_control_term(z, model.control, site.structure, site.named(name))


@register_stored_class("GCN")
class GCN(DeepModel):
    """Kipf and Welling 2017: H′ = ReLU(G H W). The last layer has no activation.

    Attributes:
        start: the initializer of the square weights. With "glorot", a deep GCN does not train.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> GCN(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    start: Literal["identity", "glorot"] = "identity"

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        if self.start not in ("identity", "glorot"):
            raise ValueError(f"start is {self.start!r}; it must be 'identity' or 'glorot'.")
        square_init: Any = init_identity if self.start == "identity" else init_glorot

        def apply_convolution(
            h: NodeFeatures,
            width: int,
            name: str,
            kernel_init: nn.initializers.Initializer = init_glorot,
        ) -> jax.Array:
            linear = Linear(width, use_bias=False, kernel_init=kernel_init, name=name)
            return site.structure[self.operator] @ linear(h)

        def apply_layer(h: jax.Array, depth: jax.Array, layer_site: Site) -> jax.Array:
            h = layer_site.apply_dropout(h, self.dropout)
            z = apply_convolution(h, self.hidden, "weight", square_init)
            return nn.relu(_apply_norm_and_control(self, z, layer_site))

        hidden_layer_count = count_hidden_layers(self)
        if hidden_layer_count > 0:
            z = apply_convolution(h, self.hidden, site.named("input"))
            z = _apply_norm_and_control(self, z, site, "input_control")
            h = site.record_hidden_state(nn.relu(z))
            h = scan_layers(apply_layer, h, hidden_layer_count - 1, site)
        if self.node_output_width is None:
            return cast(jax.Array, h)
        if hidden_layer_count > 0:
            h = site.apply_dropout(h, self.dropout)
        z = apply_convolution(h, self.node_output_width, site.named("head"))
        return add_control_term(z, self.control, site.structure, site.named("head_control"))


@register_stored_class("GCNII")
class GCNII(DeepModel):
    """Chen et al. 2020: S = (1 − α) G H + α H⁰;  H′ = ReLU((1 − β) S + β S W).

    Attributes:
        alpha: the weight of the initial residual H⁰.
        theta: sets β = log(θ / l + 1) in layer l. The paper calls it λ.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> GCNII(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    layers: int = 16
    dropout: float = 0.6
    alpha: float = 0.1
    theta: float = 0.5

    @property
    def body(self) -> Block:
        def apply_layer(h: jax.Array, h0: jax.Array, depth: jax.Array, site: Site) -> jax.Array:
            aggregated = site.structure[self.operator] @ site.apply_dropout(h, self.dropout)
            support = (1 - self.alpha) * aggregated + self.alpha * h0
            W = site.module.param(
                "weight", init_glorot, (self.hidden, self.hidden), get_default_float_dtype()
            )
            beta = jnp.log1p(self.theta / depth)
            z = support @ ((1 - beta) * jnp.eye(self.hidden, dtype=W.dtype) + beta * W)
            return nn.relu(_apply_norm_and_control(self, z, site))

        return InitialResidualStack(self.hidden, self.layers, apply_layer)


@register_stored_class("EGNN")
class EGNN(DeepModel):
    """Zhou et al. 2021: H′ = max(((1 − c) G H + (c − β) H + β H⁰) W, b), with W initialized to I.

    Attributes:
        c, beta: the residual weights in that formula.
        floor: the initial value of each channel's learned threshold b.
        penalty: the coefficient of Σ ‖W − I‖, which is sown as "penalty" for the training loss.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> EGNN(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    layers: int = 16
    dropout: float = 0.6
    c: float = 0.2
    beta: float = 0.1
    floor: float = -10.0
    penalty: float = 20.0

    @property
    def body(self) -> Block:
        width = self.hidden
        dtype = get_default_float_dtype()

        def apply_layer(h: jax.Array, h0: jax.Array, depth: jax.Array, site: Site) -> jax.Array:
            G = site.structure[self.operator]
            h = site.apply_dropout(h, self.dropout)
            support = (1 - self.c) * (G @ h) + (self.c - self.beta) * h + self.beta * h0
            W = site.module.param("weight", init_identity, (width, width), dtype)
            floor = create_no_decay_param(site.module, "floor", self.floor, (width,))
            distance_to_identity = compute_safe_sqrt(((W - jnp.eye(width, dtype=dtype)) ** 2).sum())
            site.module.sow("intermediates", "penalty", self.penalty * distance_to_identity)
            return jnp.maximum(_apply_norm_and_control(self, support @ W, site), floor)

        return InitialResidualStack(self.hidden, self.layers, apply_layer)
