"""The node-level, link-level and graph-level tasks, with their default models and settings."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.special
from jax.sharding import Mesh
from jraph import GraphsTuple

from migraph import nn
from migraph.activations import identity
from migraph.datasets import Dataset, Split
from migraph.datasets.dataset import LabelType, Level
from migraph.graphs.accessors import get_edge_features
from migraph.solvers import Picard
from migraph.training.batches import (
    Batch,
    BatchLoader,
    GraphBatchLoader,
    NodeBatchLoader,
    PairBatchLoader,
    Prepared,
)
from migraph.training.metrics import score
from migraph.training.settings import Settings
from migraph.utils.arrays import AnyArray


def _create_complete_settings(**overrides: Any) -> Settings:
    """Return settings whose fields are all explicit, so that `with_defaults` changes none."""
    return Settings(**overrides).with_defaults(Settings())


@dataclass(frozen=True)
class Task(ABC):
    """The batching, loss, score and decoding for one type of item: nodes, node pairs or graphs.

    Attributes:
        labels: the label type.
        is_single_graph: whether every step runs on the same graph, so that its operators and
            equilibria can be reused.
        model, settings: the default model and training settings.
        plain_settings: the default settings for a model without engineered features.
    """

    labels: LabelType

    is_single_graph: ClassVar[bool] = True
    model: ClassVar[nn.GraphModel]
    settings: ClassVar[Settings] = _create_complete_settings()
    plain_settings: ClassVar[Settings] = _create_complete_settings()

    @staticmethod
    def of(data: Dataset) -> "Task":
        """Return the task for the level and label type of `data`."""
        return TASK_CLASSES[data.level](data.task)

    @abstractmethod
    def configure_outputs(self, model: nn.GraphModel, data: Dataset) -> nn.GraphModel:
        """Return `model` with the output width, readout and other fields that this task sets."""

    @abstractmethod
    def create_batch_loader(
        self, model: nn.GraphModel, data: Dataset, split: Split, batch_size: int, prepared: Prepared
    ) -> BatchLoader:
        """Return the batch loader for `split`."""

    @abstractmethod
    def extract_outputs(self, output_graph: GraphsTuple, batch: Batch) -> jax.Array:
        """Return one row per item of `batch`, from the graph that the model returned."""

    def configure_model(
        self, model: nn.GraphModel, data: Dataset, is_sharded: bool
    ) -> nn.GraphModel:
        """Return `model` with all its data-dependent fields set from `data`."""
        model = self.configure_outputs(model, data).adapted_to(data.graph)
        # Sharded operators do not support learned edge weights.
        if is_sharded and getattr(model, "learned_weights", False):
            return model.clone(learned_weights=False)
        return model

    def prepare(self, model: nn.GraphModel, data: Dataset, mesh: Mesh | None) -> Prepared:
        """Return the operators and device placement that all splits of `data` share."""
        return Prepared.create(model, data.graph, mesh)

    def check_settings(self, settings: Settings, data: Dataset) -> None:
        if settings.consistency and self != NodeTask("classification"):
            raise ValueError(
                f"consistency={settings.consistency} requires node classification, but "
                f"{data.name} has level={data.level!r} and task={data.task!r}."
            )

    def compute_losses(self, outputs: jax.Array, labels: AnyArray) -> jax.Array:
        """Return the cross-entropy or squared error of each row. Missing labels contribute 0."""
        if self.labels == "classification":
            is_true_class = labels[:, None] == jnp.arange(outputs.shape[1])
            return -jnp.where(is_true_class, jax.nn.log_softmax(outputs), 0).sum(1)
        is_labelled = ~jnp.isnan(labels)
        is_regression = self.labels == "regression"
        compute_loss = optax.squared_error if is_regression else optax.sigmoid_binary_cross_entropy
        losses = compute_loss(outputs, jnp.where(is_labelled, labels, 0))
        return jnp.where(is_labelled, losses, 0).mean(1)

    def score(self, data: Dataset, item_indices: np.ndarray, outputs: np.ndarray) -> float:
        """Return `data.metric` of the `outputs` for `item_indices`, or NaN if there are none."""
        if not len(item_indices):
            return np.nan
        return score(data.metric, outputs, data.labels[item_indices], data.units)

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Convert logits to probabilities. Regression outputs are only cast to float64."""
        outputs = outputs.astype(float)
        if self.labels == "classification":
            return scipy.special.softmax(outputs, 1)
        return outputs if self.labels == "regression" else scipy.special.expit(outputs)


class NodeTask(Task):
    """Node-level prediction: one output row per node of a single graph."""

    model = nn.Adaptive()
    plain_settings = _create_complete_settings(averaging=10)
    settings = _create_complete_settings(
        epochs=25,
        patience=12,
        learning_rate=0.03,
        weight_decay=0.0,
        layer_weight_decay=0.0,
        passes=5,
        shrinkage=0.6,
        annealed=True,
    )

    def configure_outputs(self, model: nn.GraphModel, data: Dataset) -> nn.GraphModel:
        if isinstance(model, nn.Adaptive):
            model = model.clone(labels_near=data.label_inputs > 0)
        _check_no_readout(model, data)
        return _set_output_width(model, data)

    def create_batch_loader(
        self, model: nn.GraphModel, data: Dataset, split: Split, batch_size: int, prepared: Prepared
    ) -> BatchLoader:
        return NodeBatchLoader(data, split, prepared)

    def extract_outputs(self, output_graph: GraphsTuple, batch: Batch) -> jax.Array:
        return output_graph.nodes


class LinkTask(Task):
    """Link prediction: the logit of a node pair is the inner product of its two embeddings."""

    # The embeddings of a linear equilibrium rank links best. A bias or dropout degrades them.
    model = nn.MIGNN(activation=identity, control="none", dropout=0.0)
    settings = _create_complete_settings(epochs=60, patience=15, learning_rate=0.02)

    def configure_outputs(self, model: nn.GraphModel, data: Dataset) -> nn.GraphModel:
        _check_no_readout(model, data)
        return model.clone(out_features=model.out_features or model.hidden)

    def create_batch_loader(
        self, model: nn.GraphModel, data: Dataset, split: Split, batch_size: int, prepared: Prepared
    ) -> BatchLoader:
        return PairBatchLoader(data, split, prepared)

    def extract_outputs(self, output_graph: GraphsTuple, batch: Batch) -> jax.Array:
        assert batch.pairs is not None
        return self.compute_pair_logits(output_graph.nodes, batch.pairs)

    @staticmethod
    def compute_pair_logits[Array: (np.ndarray, jax.Array)](
        embeddings: Array, pairs: AnyArray
    ) -> Array:
        """Return a column with the inner product of the two `embeddings` of each row of `pairs`."""
        return (embeddings[pairs[:, 0]] * embeddings[pairs[:, 1]]).sum(1, keepdims=True)


class GraphTask(Task):
    """Graph-level prediction: one output row per graph, from a readout of its nodes."""

    is_single_graph = False
    model = nn.MIGNN_Residual(
        dropout=0.0,
        input_dropout=0.0,
        solver=Picard(),
        tol=1e-2,
        max_steps=10_000,
        edge_features=None,
    )
    settings = _create_complete_settings(
        epochs=60, patience=60, learning_rate=0.002, weight_decay=0.0, batch_size=32, annealed=True
    )

    def configure_outputs(self, model: nn.GraphModel, data: Dataset) -> nn.GraphModel:
        if getattr(model, "edge_features", False) is None:
            model = model.clone(edge_features=get_edge_features(data.graph) is not None)
        return _set_output_width(model, data).clone(readout=model.readout or "sum")

    def prepare(self, model: nn.GraphModel, data: Dataset, mesh: Mesh | None) -> Prepared:
        return Prepared(mesh=mesh)

    def create_batch_loader(
        self, model: nn.GraphModel, data: Dataset, split: Split, batch_size: int, prepared: Prepared
    ) -> BatchLoader:
        return GraphBatchLoader(model, data, split, batch_size, prepared.mesh)

    def extract_outputs(self, output_graph: GraphsTuple, batch: Batch) -> jax.Array:
        return output_graph.globals


TASK_CLASSES: dict[Level, type[Task]] = {"node": NodeTask, "graph": GraphTask, "pair": LinkTask}


def _set_output_width(model: nn.GraphModel, data: Dataset) -> nn.GraphModel:
    if model.out_features not in (None, data.num_outputs):
        raise ValueError(
            f"out_features is {model.out_features}, but {data.name} requires {data.num_outputs}."
        )
    return model.clone(out_features=data.num_outputs)


def _check_no_readout(model: nn.GraphModel, data: Dataset) -> None:
    if model.readout is not None:
        raise ValueError(
            f"readout must be None for the {data.level}-level dataset {data.name}; got "
            f"{model.readout!r}."
        )
