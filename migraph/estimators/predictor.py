"""The interface of a trained model, and the logic that all tasks share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jax.sharding import Mesh

from migraph.datasets.dataset import DataError, Dataset, Level, has_label
from migraph.ensemble.stacking import Stacking
from migraph.ensemble.stage import Stage, fit_stages
from migraph.estimators.persistence import ModelState, write_model
from migraph.explain.explanation import Explanation
from migraph.preprocessing.base import Preprocessor
from migraph.preprocessing.benchmark_preprocessor import BenchmarkPreprocessor
from migraph.preprocessing.target_encoder import TargetEncoder
from migraph.sharding import device_mesh
from migraph.training import NodeTask, Task
from migraph.training.metrics import UndefinedScoreError, score


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictor(ModelState, ABC):
    """A trained pipeline: a preprocessor, a network, and the fitted stages that follow it.

    `train` and `load_model` return the subclass for nodes, links or graphs. Methods take `graph`,
    `nodes` and `label` as `train` does. A model of SMILES also takes a list of them, and a model of
    a benchmark set takes a `Dataset` or a GraphsTuple. A method that does not apply to the task
    raises a `ValueError` that names the alternative.

    Attributes:
        model, variables: the Flax network and its parameters.
        scores: on the validation and test subsets.
        preprocessor, stages, split: see `ModelState`.
        mesh: the devices that predictions are sharded over. It is not saved.
        level: the kind of item that is predicted.
    """

    level: ClassVar[Level]
    _task_description: ClassVar[str]
    # The keyword arguments of `explain` that apply, each with an example.
    _explain_arguments: ClassVar[dict[str, str]]

    mesh: Mesh | None = None

    @property
    def named_stages(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.stages}

    @property
    def blend(self) -> tuple[float, ...]:
        """The stacking weights, the network's first. Empty if the network predicts alone."""
        stacking = self.named_stages.get(Stacking.name)
        return stacking.weights if isinstance(stacking, Stacking) else ()

    @property
    def decoder(self) -> TargetEncoder:
        """The target encoder that converts outputs to labels, with any fitted threshold."""
        targets = self._get_preprocessor().targets
        if targets is None:
            raise ValueError(
                "This model predicts links, and has no labels to predict or evaluate. Use "
                "`predict_links`, and `scores` for the edges that training held out."
            )
        for stage in self.stages:
            targets = stage.configure_decoder(targets)
        return targets

    def on(self, devices: Mesh | int) -> Self:
        """Return a copy that shards one graph by nodes, or many graphs by batches, on `devices`."""
        return replace(self, mesh=device_mesh(devices))

    def read(self, graph: Any, nodes: Any = None, label: Any = None) -> Any:
        """Read and validate the input once. Other methods accept the result as `graph`."""
        return self._get_preprocessor().read_source(graph, nodes, label)

    def predict(self, graph: Any, nodes: Any = None, label: Any = None) -> pd.DataFrame:
        """Return the id, prediction and probabilities of each node or graph, in input order.

        The row of an unreadable SMILES is empty. A node model that reads labels reads the known
        ones, except a node's own and those of rows that the table marks as validation or test. For
        a graph without labels, pass `label=[]`.
        """
        decoder = self.decoder
        source = self._read_with_warnings(graph, nodes, label)
        rows = self._get_preprocessor().get_output_rows(source)
        frame = decoder.to_prediction_frame(
            NodeTask(decoder.task).decode_outputs(self._compute_outputs(source))
        )
        if decoder.task == "classification" and (rows.item_indices < 0).any():
            # A nullable dtype keeps integer classes from becoming floats next to missing rows.
            frame["prediction"] = frame["prediction"].convert_dtypes()
        frame = frame.reindex(rows.item_indices).reset_index(drop=True)
        if rows.ids is not None:
            frame.insert(0, rows.ids.name, rows.ids.array, allow_duplicates=True)
        return frame

    def predict_links(
        self, graph: Any, nodes: Any = None, pairs: Any = None, top: int = 10
    ) -> pd.DataFrame:
        """Return the probability of each of `pairs`, an edge list, or each node's `top` new links.

        Training weights edges and non-edges equally, so the values rank pairs but are too high.
        """
        self._get_preprocessor()  # Raises first, since an old file without one may be for links.
        raise ValueError(f"This model predicts {self._task_description}, not links. Use `predict`.")

    def embed(self, graph: Any, nodes: Any = None, label: Any = None) -> pd.DataFrame:
        """Return the last hidden state of each node, or the pooled one of each graph, by id.

        A link model returns the node vectors whose inner products it scores.
        """
        source = self._read_with_warnings(graph, nodes, label)
        rows = self._get_preprocessor().get_output_rows(source)
        frame = pd.DataFrame(self._compute_embeddings(source))
        return frame.reindex(rows.item_indices).set_axis(rows.index_labels)

    def evaluate(self, graph: Any, nodes: Any = None, label: Any = None) -> dict[str, float]:
        """Return the score of each subset on which the metric is defined, on its labelled rows.

        The training data has the subsets of the training split. Other data has "all", and the
        subsets that its table marks, or for graphs those that it shares with the training split.
        No prediction reads a validation or test label.
        """
        decoder = self.decoder
        preprocessor = self._get_preprocessor()
        source = self._read_with_warnings(graph, nodes, label)
        source_name = preprocessor.get_source_name(source)
        labels = preprocessor.encode_labels(source)
        if not has_label(labels).any():
            raise DataError(f"{source_name} has no labels to score.")
        outputs = self._compute_outputs(source, is_scoring=True)
        scores = {}
        last_error = None
        for name, rows in preprocessor.find_subsets(source, self.split, self.item_keys).items():
            try:
                scores[name] = score(
                    decoder.metric, outputs[rows], labels[rows], decoder.scaler.scales
                )
            except UndefinedScoreError as error:
                last_error = error
        if not scores:
            raise DataError(f"{source_name}: {last_error}")
        return scores

    def explain(
        self,
        graph: Any,
        nodes: Any = None,
        label: Any = None,
        *,
        node: Any = None,
        link: Any = None,
        row: int | None = None,
        target: Any = None,
    ) -> Explanation:
        """Return the influence of every node, edge and feature on one prediction.

        Args:
            graph, nodes, label: as for `predict`.
            node: for a node model, the id of the node to explain.
            link: for a link model, a pair of ids.
            row: for a graph model, the index of a row of `predict`. Optional for a single graph.
            target: the class, label or regression column to explain, by default the predicted one.
        """
        if isinstance(self._get_preprocessor(), BenchmarkPreprocessor):
            raise ValueError(
                "`explain` needs node ids and column names, which a model of a benchmark set does "
                "not have. Train the model with mg.train."
            )
        arguments = {"node": node, "link": link, "row": row, "target": target}
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if invalid_names := arguments.keys() - self._explain_arguments.keys():
            raise self._make_explain_error(f"does not take `{min(invalid_names)}`")
        return self._explain_source(self._read_with_warnings(graph, nodes, label), arguments)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write `model.npz` into the directory `path`, or to `path` itself if it ends in .npz."""
        write_model(self, self.level, path, overwrite)

    def fit_stages(
        self, stage_classes: Sequence[type[Stage]], data: Dataset, source: Any
    ) -> tuple[Self, np.ndarray]:
        """Return a copy with these stages fitted on validation, and its outputs for the test items.

        Args:
            stage_classes: in pipeline order. If they include stacking, `scores` are recomputed.
            data: the data that the network was trained on, with its split as the only one.
            source: the input that `data` encodes, or None for a benchmark set.
        """
        split = data.splits[0]
        network_outputs, query = self._predict_held_out_items(
            data, source, np.r_[split.val, split.test]
        )
        stages, outputs = fit_stages(
            stage_classes, data, self._get_preprocessor(), network_outputs, query
        )
        val_outputs, test_outputs = np.split(outputs, [len(split.val)])
        predictor = replace(self, stages=stages)
        if predictor.blend:
            task = Task.of(data)
            scores = {
                "val": task.score(data, split.val, val_outputs),
                "test": task.score(data, split.test, test_outputs),
            }
            predictor = replace(predictor, scores=scores)
        return predictor, test_outputs

    @abstractmethod
    def _compute_outputs(self, source: Any, is_scoring: bool = False) -> np.ndarray:
        """Return the outputs after all stages, with one row per encoded node or graph."""

    @abstractmethod
    def _compute_embeddings(self, source: Any) -> np.ndarray:
        """Return one vector per encoded node or graph."""

    @abstractmethod
    def _explain_source(self, source: Any, arguments: dict[str, Any]) -> Explanation:
        """Explain the prediction that `arguments`, a subset of `_explain_arguments`, select."""

    @abstractmethod
    def _predict_held_out_items(
        self, data: Dataset, source: Any, items: np.ndarray
    ) -> tuple[np.ndarray, Any]:
        """Return the network's outputs for held-out `items` of `data`, and the stages' query."""

    def _get_preprocessor(self) -> Preprocessor:
        if self.preprocessor is None:
            raise ValueError(
                "This model was saved without its preprocessing, so it cannot read a graph. For "
                "raw outputs, which are standardised in a regression, call model.model.apply("
                "model.variables, graph) on a graph that is scaled as in its training run."
            )
        return self.preprocessor

    def _read_with_warnings(self, graph: Any, nodes: Any, label: Any) -> Any:
        source = self.read(graph, nodes, label)
        if source is not graph:
            for message in self._get_preprocessor().list_warnings(source):
                warnings.warn(message, stacklevel=3)
        return source

    def _make_explain_error(self, problem: str) -> ValueError:
        return ValueError(
            f"This model predicts {self._task_description}, so `explain` {problem}. It takes "
            f"{' and '.join(self._explain_arguments.values())}."
        )
