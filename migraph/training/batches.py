"""Batch loaders, which convert a dataset and a split to batches of one fixed shape."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh
from jraph import GraphsTuple

from migraph.datasets import Dataset, Split
from migraph.datasets.links import sample_node_pairs
from migraph.graphs import Capacity, padded_batches
from migraph.nn import GraphModel, Structure
from migraph.operators.adjacency import make_stackable
from migraph.sharding import Layout, on_host, partition, replicate, shard
from migraph.sparse.mesh import shard_rows
from migraph.utils.arrays import AnyArray
from migraph.utils.pytree import PyTree

LABEL_MASK_STRIDE = 3  # With label inputs, a step masks every third training label.


class Batch(NamedTuple):
    """The inputs and labels of one step.

    Attributes:
        graph, structure: the model's inputs.
        labels: the label of each output row.
        train_mask: a boolean mask of the output rows that contribute to the training loss.
        pairs: for link prediction, the two node indices of each output row.
        target_logits: the outputs of the last evaluation, as the targets of the consistency loss.
        initial_values: the equilibria of the last evaluation, to warm-start the solves.
    """

    graph: GraphsTuple
    structure: Structure
    labels: AnyArray
    train_mask: AnyArray
    pairs: AnyArray | None = None
    target_logits: AnyArray | None = None
    initial_values: PyTree = None


class Prepared(NamedTuple):
    """The cached operators and the device placement of a graph, which all its splits share.

    Attributes:
        structure: the result of the model's `prepare`, or None for a graph-level task.
        layout: the assignment of nodes to devices, if the graph is sharded.
        mesh: the devices, or None for the default device.
    """

    structure: PyTree = None
    layout: Layout | None = None
    mesh: Mesh | None = None

    @classmethod
    def create(cls, model: GraphModel, graph: GraphsTuple, mesh: Mesh | None = None) -> Self:
        if mesh is None:
            return cls(jax.device_put(model.prepare(graph)))
        with on_host():
            structure = model.prepare(graph)
            layout = partition(graph, mesh)
        return cls(shard(structure, layout), layout, layout.mesh)

    def shard_graph(self, graph: GraphsTuple) -> GraphsTuple:
        return jax.device_put(graph) if self.layout is None else shard(graph, self.layout)

    def shard_node_array(self, array: np.ndarray) -> jax.Array:
        return jax.device_put(array) if self.layout is None else self.layout.split(array)

    def replicate_tree(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree) if self.mesh is None else replicate(self.mesh, tree)

    def get_output_rows(self, node_indices: np.ndarray) -> np.ndarray:
        """Return the row index of each node in the model's output, which sharding permutes."""
        return node_indices if self.layout is None else self.layout.row_indices[node_indices]


class BatchLoader(ABC):
    """The batches of one split, on one device or on a mesh.

    Attributes:
        held_out: the batches that contain the validation and test items.
        held_out_rows: the row indices of the validation items, then the test items, in the
            concatenated outputs for `held_out`.
        batches_per_pass: the approximate number of training batches in one pass.
        unlabelled_batch: `held_out[0]` with its label inputs zeroed, or None if it has none.
    """

    held_out: list[Batch]
    held_out_rows: np.ndarray
    batches_per_pass = 1
    unlabelled_batch: Batch | None = None

    @abstractmethod
    def iterate_training_batches(
        self, rng: np.random.Generator, pass_index: int = 0
    ) -> Iterator[Batch]:
        """Yield the batches of one pass over the training items. `pass_index` is per epoch."""


class NodeBatchLoader(BatchLoader):
    """Full-graph batches for node-level tasks. On a mesh, the graph is sharded by nodes."""

    def __init__(self, data: Dataset, split: Split, prepared: Prepared) -> None:
        self._data = data
        self._train_nodes = split.train
        self._prepared = prepared
        batch = Batch(
            prepared.shard_graph(data.build_input_graph(split.train)),
            prepared.structure,
            prepared.shard_node_array(data.labels),
            prepared.shard_node_array(_create_item_mask(data, split.train)),
        )
        self.held_out = [batch]
        self.held_out_rows = prepared.get_output_rows(np.concatenate([split.val, split.test]))
        if data.label_inputs:
            unlabelled_graph = data.build_input_graph(np.empty(0, int))
            self.unlabelled_batch = batch._replace(graph=prepared.shard_graph(unlabelled_graph))

    def iterate_training_batches(
        self, rng: np.random.Generator, pass_index: int = 0
    ) -> Iterator[Batch]:
        (batch,) = self.held_out
        if not self._data.label_inputs:
            yield batch
            return
        # To prevent leakage, the loss covers only the nodes whose label inputs are masked. As in
        # dropout, the observed labels are scaled up, because evaluation masks none. The second
        # pass masks all labels, so that the model also predicts on graphs without labels.
        stride = 1 if pass_index == 1 else LABEL_MASK_STRIDE
        masked_nodes = rng.permutation(self._train_nodes)[::stride]
        observed_nodes = np.setdiff1d(self._train_nodes, masked_nodes)
        features = self._data.build_input_graph(
            observed_nodes, 1 / (1 - 1 / LABEL_MASK_STRIDE)
        ).nodes
        yield batch._replace(
            graph=batch.graph._replace(nodes=self._prepared.shard_node_array(features)),
            train_mask=self._prepared.shard_node_array(_create_item_mask(self._data, masked_nodes)),
        )


class PairBatchLoader(BatchLoader):
    """Full-graph batches for link prediction. Each pass resamples the negative training pairs."""

    def __init__(self, data: Dataset, split: Split, prepared: Prepared) -> None:
        assert data.pairs is not None
        self._pairs = data.pairs
        self._node_count = data.graph.n_node.sum()
        self._node_types = data.kinds
        self._negative_indices = split.train[data.labels[split.train, 0] == 0]
        self._prepared = prepared
        batch = Batch(
            prepared.shard_graph(data.graph),
            prepared.structure,
            prepared.replicate_tree(data.labels),
            prepared.replicate_tree(_create_item_mask(data, split.train)),
            prepared.replicate_tree(prepared.get_output_rows(data.pairs)),
        )
        self.held_out = [batch]
        self.held_out_rows = np.concatenate([split.val, split.test])

    def iterate_training_batches(
        self, rng: np.random.Generator, pass_index: int = 0
    ) -> Iterator[Batch]:
        pairs = self._pairs.copy()
        pairs[self._negative_indices] = sample_node_pairs(
            self._node_count, self._node_types, (len(self._negative_indices), 2), rng
        )
        pair_rows = self._prepared.get_output_rows(pairs)
        yield self.held_out[0]._replace(pairs=self._prepared.replicate_tree(pair_rows))


class GraphBatchLoader(BatchLoader):
    """Padded mini-batches of graphs. On a mesh, a batch stacks one sub-batch per device."""

    def __init__(
        self, model: GraphModel, data: Dataset, split: Split, batch_size: int, mesh: Mesh | None
    ) -> None:
        self._model = model
        self._data = data
        self._train_graphs = split.train
        self._mesh = mesh
        device_count = 1 if mesh is None else mesh.size
        self._capacity = Capacity.for_batches(data.graph, -(-batch_size // device_count))
        self.batches_per_pass = -(-len(split.train) // batch_size)
        batches = list(self._iterate_batches(np.concatenate([split.val, split.test])))
        self.held_out = [self._transfer_to_devices(batch) for batch in batches]
        self.held_out_rows = np.flatnonzero([batch.train_mask for batch in batches])

    def iterate_training_batches(
        self, rng: np.random.Generator, pass_index: int = 0
    ) -> Iterator[Batch]:
        batches = self._iterate_batches(rng.permutation(self._train_graphs))
        return map(self._transfer_to_devices, batches)

    def _iterate_batches(self, graph_indices: np.ndarray) -> Iterator[Batch]:
        sub_batches = self._iterate_sub_batches(graph_indices)
        if self._mesh is None:
            yield from sub_batches
            return
        while group := list(itertools.islice(sub_batches, self._mesh.size)):
            padding_batch = group[0]._replace(train_mask=np.zeros_like(group[0].train_mask))
            group += [padding_batch] * (self._mesh.size - len(group))
            yield jax.tree.map(lambda *leaves: np.stack(leaves), *make_stackable(group))

    def _iterate_sub_batches(self, graph_indices: np.ndarray) -> Iterator[Batch]:
        row_count = self._capacity.graphs
        for graph, batch_indices in padded_batches(self._data.graph, graph_indices, self._capacity):
            labels = self._data.labels[np.resize(batch_indices, row_count)]
            is_real_graph = np.arange(row_count) < len(batch_indices)
            yield Batch(graph, self._model.prepare(graph), labels, is_real_graph)

    def _transfer_to_devices(self, batch: Batch) -> Batch:
        return jax.device_put(batch) if self._mesh is None else shard_rows(self._mesh, batch)


def _create_item_mask(data: Dataset, item_indices: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(data.labels)), item_indices)
