"""Apply a trained model to a single graph, or to a batch of small graphs."""

from collections.abc import Iterable
from functools import partial
from itertools import batched
from typing import cast

import jax
import numpy as np
from jax.sharding import Mesh
from jraph import GraphsTuple

from migraph import nn
from migraph.graphs import Capacity, padded_batches, weighted_edges
from migraph.graphs.accessors import get_edge_features
from migraph.nn.edges import fold_learned_weights
from migraph.nn.implicit import describe_first_failure
from migraph.nn.inspection import collect_hidden_states
from migraph.operators.adjacency import make_stackable
from migraph.solvers import Report, SolveError
from migraph.sparse.mesh import REPLICATED_SPEC, SHARDED_SPEC, device_mesh, replicate, shard_rows
from migraph.training.batches import Prepared
from migraph.utils.arrays import get_default_float_dtype
from migraph.utils.pytree import PyTree

MIN_EDGE_BUCKET_SIZE = 256
INFERENCE_BATCH_SIZE = 64

type _OutputsAndReports = tuple[jax.Array, dict[str, Report]]


class NodeInference:
    """A model bound to the edges of `graph`, which can be called with different node features."""

    def __init__(
        self, model: nn.GraphModel, variables: PyTree, graph: GraphsTuple, mesh: Mesh | None
    ) -> None:
        if mesh is None:
            graph = pad_edges_to_bucket(model, graph)
        self.graph = graph
        if mesh is not None:
            model, graph = fold_learned_weights(model, variables, graph)
        self._model = model
        self._variables = variables
        self._input_graph = graph
        self._prepared = Prepared.create(model, graph, mesh)

    def __call__(self, graph: GraphsTuple, hidden: bool = False) -> np.ndarray:
        """Return the outputs for the features `graph.nodes`, or the last hidden state if `hidden`.

        Raises:
            SolveError: if a solve fails.
        """
        prepared = self._prepared
        input_graph = prepared.shard_graph(self._input_graph._replace(nodes=graph.nodes))
        outputs, reports = _apply_model(
            self._model, hidden, self._variables, input_graph, prepared.structure
        )
        _check_solves(reports)
        return np.asarray(outputs if prepared.layout is None else prepared.layout.join(outputs))


def pad_edges_to_bucket(model: nn.GraphModel, graph: GraphsTuple) -> GraphsTuple:
    """Pad the edges to a multiple of a bucket size, so that small edits cause no recompilation.

    The padding consists of zero-weight self loops. A user-defined `model` gets `graph` unchanged.
    """
    if not model.is_built_in:
        return graph
    senders, receivers, weights, node_count = weighted_edges(graph)
    bucket_size = max(MIN_EDGE_BUCKET_SIZE, 2 ** len(senders).bit_length() // 16)
    padding_count = -len(senders) % bucket_size
    edges: PyTree = np.pad(weights, (0, padding_count)).astype(get_default_float_dtype())
    if (features := get_edge_features(graph)) is not None:
        edges = {"weight": edges, "features": np.pad(features, ((0, padding_count), (0, 0)))}
    return graph._replace(
        senders=np.pad(senders, (0, padding_count), constant_values=node_count - 1),
        receivers=np.pad(receivers, (0, padding_count), constant_values=node_count - 1),
        edges=edges,
        n_edge=np.r_[graph.n_edge[:-1], graph.n_edge[-1] + padding_count].astype(np.int32),
    )


def compute_graph_outputs(
    model: nn.GraphModel, variables: PyTree, graphs: GraphsTuple, mesh: Mesh | None = None
) -> np.ndarray:
    """Return one row of outputs per graph, from a `model` that has a readout.

    Batch shapes are rounded up to powers of two, so that calls share a compiled program. With a
    `mesh`, the batches are the same, and each device processes one of them at a time.
    """
    min_capacity = Capacity.for_batches(graphs, INFERENCE_BATCH_SIZE)
    capacity = Capacity(*(2 ** int(size).bit_length() for size in min_capacity))
    batches = padded_batches(graphs, np.arange(len(graphs.n_node)), capacity)
    if mesh is not None:
        return _predict_sharded(model, variables, batches, device_mesh(mesh))
    outputs = []
    for batch, graph_indices in batches:
        rows, reports = _apply_model(model, False, variables, batch, model.prepare(batch))
        _check_solves(reports)
        outputs.append(np.asarray(rows)[: len(graph_indices)])
    return np.vstack(outputs)


def _predict_sharded(
    model: nn.GraphModel,
    variables: PyTree,
    batches: Iterable[tuple[GraphsTuple, np.ndarray]],
    mesh: Mesh,
) -> np.ndarray:
    variables = replicate(mesh, variables)
    outputs = []
    for group in batched(batches, mesh.size):
        inputs = [(batch, model.prepare(batch)) for batch, _ in group]
        inputs += inputs[:1] * (mesh.size - len(group))  # Idle devices repeat the first batch.
        stacked_inputs = jax.tree.map(lambda *leaves: np.stack(leaves), *make_stackable(inputs))
        rows_by_device, reports = _apply_model_sharded(
            model, mesh, variables, shard_rows(mesh, stacked_inputs)
        )
        _check_solves(reports)
        for rows, (_, graph_indices) in zip(np.asarray(rows_by_device), group, strict=False):
            outputs.append(rows[: len(graph_indices)])
    return np.vstack(outputs)


def _check_solves(reports: dict[str, Report]) -> None:
    if failure := describe_first_failure(jax.device_get(reports)):
        raise SolveError(f"The solve of {failure}")


@partial(jax.jit, static_argnums=(0, 1))
def _apply_model(
    model: nn.GraphModel,
    returns_hidden_state: bool,
    variables: PyTree,
    graph: GraphsTuple,
    structure: nn.Structure,
) -> _OutputsAndReports:
    result, collections = model.apply(variables, graph, structure, mutable="intermediates")
    intermediates = collections.get("intermediates", {})
    reports = nn.solve_reports(intermediates)
    if returns_hidden_state and (hidden_states := collect_hidden_states(intermediates)):
        return hidden_states[-1], reports
    output_graph = cast(GraphsTuple, result)
    return output_graph.globals if model.readout else output_graph.nodes, reports


@partial(jax.jit, static_argnums=(0, 1))
def _apply_model_sharded(
    model: nn.GraphModel, mesh: Mesh, variables: PyTree, stacked_inputs: PyTree
) -> _OutputsAndReports:
    def apply_on_device(variables: PyTree, inputs: PyTree) -> _OutputsAndReports:
        graph, structure = jax.tree.map(lambda leaf: leaf[0], inputs)
        results = _apply_model(model, False, variables, graph, structure)
        return jax.tree.map(lambda leaf: leaf[None], results)

    apply_on_mesh = jax.shard_map(
        apply_on_device,
        mesh=mesh,
        in_specs=(REPLICATED_SPEC, SHARDED_SPEC),
        out_specs=SHARDED_SPEC,
        check_vma=False,
    )
    return replicate(mesh, apply_on_mesh(variables, stacked_inputs))
