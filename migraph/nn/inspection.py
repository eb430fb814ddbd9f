"""Extract the hidden states of a model, and measure their smoothness."""

from collections.abc import Mapping
from functools import partial

import jax
from jraph import GraphsTuple

from migraph import smoothness
from migraph.nn.model import GraphModel
from migraph.nn.views import Structure
from migraph.utils.arrays import AnyArray
from migraph.utils.pytree import PyTree


def hidden_states(
    model: GraphModel, variables: Mapping[str, PyTree], graph: GraphsTuple
) -> list[jax.Array]:
    """Return the output of each hidden layer of `model`, without dropout.

    Args:
        model: a `GraphModel`.
        variables: the variables of `model`.
        graph: a GraphsTuple.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> model = mg.nn.GCN(hidden=4, layers=2)
    >>> variables = model.init(jax.random.key(0), path)
    >>> hidden_states(model, variables, path)[0].shape
    (3, 4)
    """
    return _compute_hidden_states(model, variables, graph, model.prepare(graph))


def diagnose(
    model: GraphModel,
    variables: Mapping[str, PyTree],
    graph: GraphsTuple,
    mask: AnyArray | None = None,
) -> smoothness.Diagnosis:
    """Return the smoothness measures of each hidden state of `model`.

    Args:
        model: a `GraphModel`.
        variables: the variables of `model`.
        graph: an undirected GraphsTuple.
        mask: a boolean array that is false for the padding nodes of a batch.

    >>> import numpy as np
    >>> import migraph as mg
    >>> path = mg.to_undirected(mg.from_edges([0, 1], [1, 2], nodes=np.eye(3)))
    >>> model = mg.nn.GCN(hidden=4, layers=2)
    >>> variables = model.init(jax.random.key(0), path)
    >>> verdict = diagnose(model, variables, path).verdict
    """
    return smoothness.diagnose(graph, hidden_states(model, variables, graph), mask)


@partial(jax.jit, static_argnums=0)
def _compute_hidden_states(
    model: GraphModel, variables: Mapping[str, PyTree], graph: GraphsTuple, structure: Structure
) -> list[jax.Array]:
    _, collections = model.apply(variables, graph, structure, mutable="intermediates")
    return collect_hidden_states(collections.get("intermediates", {}))


def collect_hidden_states(intermediates: Mapping[str, PyTree]) -> list[jax.Array]:
    """Return the hidden states in `intermediates` in layer order, with scanned layers unstacked."""
    states: list[jax.Array] = []
    for state in intermediates.get("hidden", ()):
        states.extend(state if state.ndim == 3 else [state])
    return states
