"""The published variants of EIGNN and GIND, unrolled for a fixed step count without a solver."""

import math

import jax
import jax.numpy as jnp
from flax import linen as nn

from migraph import weights
from migraph.nn.block import Block, Site
from migraph.nn.blocks import Embedded
from migraph.nn.layers import NodeFeatures
from migraph.nn.model import GraphModel
from migraph.nn.models.baselines.implicit import IncidenceMatrix
from migraph.nn.parameter_labels import create_no_decay_param, exclude_from_weight_decay
from migraph.nn.views import Adjacency, View
from migraph.utils.arrays import AnyArray, get_default_float_dtype
from migraph.utils.serialization import register_stored_class

__all__ = ["PublishedEIGNN", "PublishedGIND"]

MAX_TRUNCATION_ERROR = 1e-3  # of EIGNN's series, relative to its first term


@register_stored_class("PublishedEIGNN")
class PublishedEIGNN(GraphModel):
    """Liu et al. 2021: Y = Z B, where Z = G Z W + X and W is as wide as the features.

    It evaluates Y = Σ Gᵏ X (Wᵏ B) without forming Z, and supports only node-level outputs.

    Attributes:
        gamma: see `weights.gram`.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> PublishedEIGNN(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    dropout: float = 0.0
    gamma: float = 0.8

    @property
    def submodules(self) -> tuple:
        return (Adjacency(),)

    def build(self, h: NodeFeatures, site: Site) -> jax.Array:
        if self.node_output_width is None:
            raise ValueError(
                "PublishedEIGNN requires out_features and readout=None; got "
                f"out_features={self.out_features} and readout={self.readout!r}. Use EIGNN instead."
            )
        G = site.structure[Adjacency()]
        node_count, width = h.shape
        initializer = nn.initializers.lecun_normal()
        F = self.param("F", initializer, (width, width), get_default_float_dtype())
        B = self.param("B", initializer, (width, self.node_output_width), get_default_float_dtype())
        W = weights.gram(F, self.gamma)
        term_count = math.ceil(math.log(MAX_TRUNCATION_ERROR * (1 - self.gamma), self.gamma))
        projections = [B]
        for _ in range(term_count - 1):
            projections.append(W @ projections[-1])
        terms = (h @ jnp.hstack(projections)).reshape(node_count, term_count, -1).swapaxes(0, 1)

        def apply_horner_step(total: jax.Array, term: AnyArray) -> tuple[jax.Array, None]:
            return G @ total + term, None

        output, _ = jax.lax.scan(apply_horner_step, 0 * terms[0], terms, reverse=True)
        return output


class DampedIteration(Block):
    """The unrolled iteration of `PublishedGIND`, with truncated backpropagation."""

    step_size: float
    step_count: int
    gradient_step_count: int
    smoothing: float
    learning_rate_factor: float
    incidence: View = IncidenceMatrix()

    def build(self, h: jax.Array, site: Site) -> jax.Array:
        D, scale = site.structure[self.incidence]
        scale = jnp.asarray(scale, h.dtype)[:, None]
        width = h.shape[1]
        module = site.module
        initial_K = module.param("K", nn.initializers.he_normal(), (width, width), h.dtype)
        exclude_from_weight_decay(module, "K")
        # Adam's step size is scale-invariant, so scaling an offset scales its learning rate.
        factor = self.learning_rate_factor
        K_offset = factor * create_no_decay_param(module, "K_change", 0.0, (width, width))
        gain_offset = factor * create_no_decay_param(module, "gain_change", 0.0, (width,))

        def update_state(z: jax.Array, h: jax.Array, K: jax.Array, gain: jax.Array) -> jax.Array:
            z -= 2 * self.smoothing / len(z) * (D.T @ (D @ z))
            flux = jnp.tanh(D @ ((z + h / scale) @ K))
            std = jnp.sqrt(flux.var() + 1e-20) + 1e-5
            return (1 - self.step_size) * z - self.step_size * ((D.T @ flux) * gain / std) @ K.T

        inputs = h, jax.lax.stop_gradient(initial_K) + K_offset, 1 + gain_offset
        detached_inputs = jax.lax.stop_gradient(inputs)
        z = jax.lax.fori_loop(
            0,
            self.step_count - self.gradient_step_count,
            lambda _, z: update_state(z, *detached_inputs),
            0 * jax.lax.stop_gradient(h),
        )
        for _ in range(self.gradient_step_count):
            z = update_state(z, *inputs)
        return h + scale * z


@register_stored_class("PublishedGIND")
class PublishedGIND(GraphModel):
    """Chen et al. 2022: damped steps of Z = −Ĝᵀ N(tanh(Ĝ (Z + H / s) K)) Kᵀ, and then H + s Z.

    Ĝ and s are from `operators.incidence`. N divides by the standard deviation over all edges, so
    the model does not support batches. The defaults are the authors' hyperparameters for Cora.

    Attributes:
        alpha: the step size.
        steps: the number of steps, starting from Z = 0.
        traced: the number of final steps to backpropagate through.
        smoothing: the weight of the Dirichlet energy, which a gradient step lowers in each step.
        pace: the learning rate of K and of N's gain, relative to that of the other parameters.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> PublishedGIND(out_features=2).init_with_output(jax.random.key(0), path)[0].nodes.shape
    (3, 2)
    """

    hidden: int = 128
    dropout: float = 0.8
    alpha: float = 0.145
    steps: int = 32
    traced: int = 4
    smoothing: float = 0.021
    pace: float = 1.06e-4

    @property
    def body(self) -> Block:
        if self.readout or not 1 <= self.traced <= self.steps:
            raise ValueError(
                "PublishedGIND requires readout=None and 1 ≤ traced ≤ steps; got "
                f"readout={self.readout!r}, traced={self.traced} and steps={self.steps}."
            )
        iteration = DampedIteration(self.alpha, self.steps, self.traced, self.smoothing, self.pace)
        return Embedded(self.hidden, iteration)
