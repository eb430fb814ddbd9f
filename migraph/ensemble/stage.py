"""The interface of the stages that follow a network in a predictor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from migraph.datasets import Dataset
from migraph.preprocessing.base import Preprocessor
from migraph.preprocessing.target_encoder import TargetEncoder


class Predictions(NamedTuple):
    """The values that pass from stage to stage. Each array has one row per queried item.

    Attributes:
        outputs: the logits or scaled regression values so far, initially the network's.
        base_predictions: further arrays of that shape, which a stacking stage will combine with
            `outputs`. They may be generated lazily, so iterate over them only once.
        mask: flags the rows for which `base_predictions` are valid. None means all rows.
    """

    outputs: np.ndarray
    base_predictions: Iterable[np.ndarray] = ()
    mask: np.ndarray | None = None

    def add_base_predictions(self, arrays: Iterable[np.ndarray]) -> Self:
        return self._replace(base_predictions=chain(self.base_predictions, arrays))


class FitContext(NamedTuple):
    """The inputs of `Stage.fit`.

    Attributes:
        data: the encoded training data, with the split of the run as its only split.
        validation: the predictions of the earlier stages for the validation items.
    """

    data: Dataset
    preprocessor: Preprocessor
    validation: Predictions

    @property
    def validation_labels(self) -> np.ndarray:
        return self.data.labels[self.data.splits[0].val]


class Stage[Query](ABC):
    """One fitted step after the network. A `Query` describes the items to predict.

    A subclass is a frozen dataclass under `register_stored_class`. Its fields, which are
    scalars, tuples or NumPy arrays, are saved with the model.

    Attributes:
        name: the key in `Predictor.named_stages` and in saved models, unique in a predictor.
        reads_labels: whether `predict` needs the known labels of the graph.
    """

    name: ClassVar[str]
    reads_labels: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(cls, context: FitContext) -> Self:
        """Return the fitted stage. It must not read the labels of test items."""

    @abstractmethod
    def predict(self, predictions: Predictions, query: Query) -> Predictions:
        """Return `predictions` with further base predictions, or with new outputs."""

    def configure_decoder(self, targets: TargetEncoder) -> TargetEncoder:
        """Return the target encoder that converts outputs to predicted labels after this stage."""
        return targets


def fit_stages(
    stage_classes: Sequence[type[Stage]],
    data: Dataset,
    preprocessor: Preprocessor,
    network_outputs: np.ndarray,
    query: Any,
) -> tuple[tuple[Stage, ...], np.ndarray]:
    """Fit each stage on the predictions of those before it. Return the stages and their outputs.

    `network_outputs` and `query` cover the validation items, followed by the test items.
    """
    validation_rows = slice(len(data.splits[0].val))
    predictions = Predictions(network_outputs)
    stages = []
    for stage_class in stage_classes:
        predictions = predictions._replace(base_predictions=list(predictions.base_predictions))
        validation = _select_rows(predictions, validation_rows)
        stage = stage_class.fit(FitContext(data, preprocessor, validation))
        predictions = stage.predict(predictions, query)
        stages.append(stage)
    return tuple(stages), predictions.outputs


def apply_stages(stages: Iterable[Stage], network_outputs: np.ndarray, query: Any) -> np.ndarray:
    """Return the outputs for the items of `query` after all `stages`."""
    predictions = Predictions(network_outputs)
    for stage in stages:
        predictions = stage.predict(predictions, query)
    return predictions.outputs


def _select_rows(predictions: Predictions, rows: slice) -> Predictions:
    return Predictions(
        predictions.outputs[rows],
        [array[rows] for array in predictions.base_predictions],
        None if predictions.mask is None else predictions.mask[rows],
    )
