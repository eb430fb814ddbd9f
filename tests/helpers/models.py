"""Initialize and apply models, and compute their layers in float64 NumPy."""

import jax
import numpy as np

import migraph as mg
from tests.helpers import reference

KEY = jax.random.key(0)


def init_perturbed_variables(model, graph, rng):
    """Initialize `model` and add noise, since many initial parameters are zero or the identity."""
    variables = jax.jit(model.init)(KEY, graph, model.prepare(graph))
    return jax.tree.map(lambda p: np.asarray(p) + 0.1 * rng.normal(size=p.shape), variables)


def sample_variables(model, graph, structure, rng):
    """Return variables whose entries have random signs, and magnitudes between 0.5 and 1."""
    shapes = jax.eval_shape(lambda: model.init(KEY, graph, structure))
    return jax.tree.map(
        lambda leaf: rng.uniform(0.5, 1, leaf.shape) * rng.choice([-1, 1], leaf.shape), shapes
    )


def apply_model(model, variables, graph):
    return jax.jit(model.apply)(variables, graph, model.prepare(graph))


def apply_relu(x):
    return np.maximum(x, 0)


def apply_linear(x, params):
    return x @ params["kernel"] + params.get("bias", 0)


def apply_layer_norm(h, params):
    std = np.sqrt(h.var(1, keepdims=True) + 1e-6)
    return params["scale"] * (h - h.mean(1, keepdims=True)) / std + params["bias"]


def solve_cayley_equilibrium(params, suffix, reach, G, B):
    """Solve Z = ReLU(G Z W + B) for the Cayley weight of `params[f"layer_{suffix}"]`."""
    weight = params[f"layer_{suffix}"]["weight"]
    return reference.solve_equilibrium(
        G, mg.weights.cayley(weight["C"] / reach, weight["gamma"]), B
    )
