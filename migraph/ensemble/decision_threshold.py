"""Tune the decision rule that converts class probabilities to predicted labels."""

from dataclasses import dataclass, replace
from typing import Self

from migraph.ensemble.stage import FitContext, Predictions, Stage
from migraph.preprocessing.target_encoder import TargetEncoder
from migraph.training import Task
from migraph.utils.serialization import register_stored_class


@register_stored_class("DecisionThreshold")
@dataclass(frozen=True)
class DecisionThreshold(Stage[object]):
    """Favours rare classes to maximise the mean validation F1. Probabilities do not change.

    Attributes:
        exponent: the odds of each class are divided by its training prior to this power.
    """

    name = "decision_threshold"

    exponent: float

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        targets = context.preprocessor.targets
        assert targets is not None
        probabilities = Task.of(context.data).decode_outputs(context.validation.outputs)
        return cls(targets.tune_threshold(probabilities, context.validation_labels).prior_exponent)

    def predict(self, predictions: Predictions, query: object) -> Predictions:
        return predictions

    def configure_decoder(self, targets: TargetEncoder) -> TargetEncoder:
        return replace(targets, prior_exponent=self.exponent)
