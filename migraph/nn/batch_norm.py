"""Batch normalization for the baseline models that were published with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict
from jraph import GraphsTuple

from migraph.graphs import count_nodes
from migraph.nn.block import Site
from migraph.nn.layers import Linear
from migraph.nn.parameter_labels import create_no_decay_param
from migraph.nn.views import View
from migraph.utils.arrays import AnyArray, get_array_module
from migraph.utils.pytree import PyTree

MOMENTUM = 0.9  # Flax's convention: the weight of the old running average. PyTorch calls this 0.1.
EPSILON = 1e-5
UPDATE_PREFIX = "updated_"


@dataclass(frozen=True)
class NodeMask(View):
    """A boolean mask that is false for padding nodes.

    A batch of several graphs is assumed to end in jraph's padding.
    """

    def build(self, graph: GraphsTuple) -> AnyArray:
        node_count = count_nodes(graph)
        if len(graph.n_node) == 1:
            return np.ones(node_count, bool)
        xp = get_array_module(graph.n_node)
        graph_sizes = xp.asarray(graph.n_node)
        padding_graph_index = len(graph_sizes) - 1 - xp.argmax(graph_sizes[::-1] > 0)
        return np.arange(node_count) < node_count - graph_sizes[padding_graph_index]


class BatchNorm(nn.Module):
    """`flax.linen.BatchNorm` over the rows in `mask`, with its running statistics in "params".

    Model files store only "params", with the running mean as "mean" and the running standard
    deviation as "spread". In training mode their new values are sown, and `fit` assigns those in
    place of the optimizer's update.
    """

    @nn.compact
    def __call__(self, h: jax.Array, mask: AnyArray, train: bool) -> jax.Array:
        shape = h.shape[1:]
        mean = create_no_decay_param(self, "mean", 0.0, shape)
        std = create_no_decay_param(self, "spread", 1.0, shape)
        scale = create_no_decay_param(self, "scale", 1.0, shape)
        bias = create_no_decay_param(self, "bias", 0.0, shape)
        variables = {
            "params": {"scale": scale, "bias": bias},
            "batch_stats": {"mean": mean, "var": std**2},
        }
        # The fast variance, E[h²] − E[h]², cancels catastrophically on sums over neighbours.
        norm = nn.BatchNorm(
            momentum=MOMENTUM, epsilon=EPSILON, use_fast_variance=False, parent=None
        )
        inference_output = cast(jax.Array, norm.apply(variables, h, use_running_average=True))
        if not train:
            return inference_output

        # Fewer than two rows have no variance, as when a batch of molecules has one ring. Then the
        # running statistics are used and not updated. The discarded branch gets a full mask, since
        # the mean of zero rows is NaN, which would propagate to the gradient.
        has_variance = mask.sum() > 1
        safe_mask = (mask | ~has_variance)[:, None]
        training_output, updates = norm.apply(
            variables, h, use_running_average=False, mask=safe_mask, mutable="batch_stats"
        )
        updated_mean = jnp.where(has_variance, updates["batch_stats"]["mean"], mean)
        updated_variance = jnp.where(has_variance, updates["batch_stats"]["var"], std**2)
        self.sow("intermediates", UPDATE_PREFIX + "mean", updated_mean)
        self.sow("intermediates", UPDATE_PREFIX + "spread", jnp.sqrt(updated_variance))
        return jnp.where(has_variance, training_output, inference_output)


def apply_batch_norm_mlp(
    h: jax.Array, width: int, mask: AnyArray, site: Site, depth: int = 2
) -> jax.Array:
    """Apply a linear layer, batch normalization and ReLU, `depth` times."""
    for index in range(depth):
        layer_site = site.create_child(index)
        h = Linear(width, use_bias=False, name=layer_site.named("linear"))(h)
        h = nn.relu(BatchNorm(name=layer_site.named("norm"))(h, mask, site.train))
    return h


def get_running_statistics(intermediates: Mapping[str, PyTree]) -> dict[tuple[str, ...], jax.Array]:
    """Return the updated running statistics in `intermediates`, keyed by parameter path."""
    return {
        (*module_path, name.removeprefix(UPDATE_PREFIX)): sown_values[0]
        for (*module_path, name), sown_values in flatten_dict(intermediates).items()
        if name.startswith(UPDATE_PREFIX)
    }


def assign_running_statistics(
    params: PyTree, statistics: Mapping[tuple[str, ...], jax.Array]
) -> PyTree:
    """Return `params` with the running `statistics` assigned, averaged over any device axis."""
    if not statistics:
        return params
    flat_params = flatten_dict(params)
    for path, values in statistics.items():
        flat_params[path] = values.reshape(-1, *flat_params[path].shape).mean(0)
    return unflatten_dict(flat_params)
