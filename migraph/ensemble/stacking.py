"""Combine the network's outputs with base predictions, using weights fitted on validation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from migraph.ensemble.stage import FitContext, Predictions, Stage
from migraph.training import Task
from migraph.utils.serialization import register_stored_class

MAX_FIT_ENTRIES = 2 * 10**7  # Larger validation predictions are subsampled.
RIDGE_PENALTY = 0.1
# With fewer labels outside the most frequent one, the penalty grows, so that noise is not fitted.
MIN_MINORITY_LABELS = 20
UNIFORM_WEIGHT_PENALTY = 10.0


@register_stored_class("Stacking")
@dataclass(frozen=True)
class Stacking(Stage[object]):
    """Replaces the outputs by a weighted sum, in the rows that have valid base predictions.

    Attributes:
        weights: that of the incoming outputs, followed by one for each base prediction.
    """

    name = "stacking"

    weights: tuple[float, ...]

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        predictions = [context.validation.outputs, *context.validation.base_predictions]
        return cls(cls.fit_weights(Task.of(context.data), predictions, context.validation_labels))

    @staticmethod
    def fit_weights(
        task: Task, predictions: Sequence[np.ndarray], labels: np.ndarray
    ) -> tuple[float, ...]:
        """Minimise the loss, with a ridge penalty towards using `predictions[0]` alone."""
        stride = 1 + len(predictions) * predictions[0].size // MAX_FIT_ENTRIES
        sample = np.stack([array[::stride] for array in predictions]), labels[::stride]
        sample = jax.device_put(sample)
        majority_count = int(np.unique(labels, axis=0, return_counts=True)[1].max())
        minority_count = max(len(labels) - majority_count, 1)
        penalty = RIDGE_PENALTY + (MIN_MINORITY_LABELS / minority_count) ** 2

        def compute_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = _compute_loss_and_gradient(task, weights, penalty, *sample)
            return float(loss), np.asarray(gradient, float)

        initial_weights = np.eye(len(predictions))[0]
        bounds = [(0, None)] + [(None, None)] * (len(predictions) - 1)
        result = scipy.optimize.minimize(
            compute_objective, initial_weights, jac=True, method="L-BFGS-B", bounds=bounds
        )
        return tuple(result.x.tolist())

    def predict(self, predictions: Predictions, query: object) -> Predictions:
        outputs, base_predictions, mask = predictions
        if mask is not None and not mask.any():
            return Predictions(outputs)
        total = compute_weighted_sum(self.weights, chain([outputs], base_predictions))
        return Predictions(total if mask is None else np.where(mask[:, None], total, outputs))


@register_stored_class("ConvexStacking")
class ConvexStacking(Stacking):
    """A weighted mean of two models, each of which is a complete predictor."""

    @staticmethod
    def fit_weights(
        task: Task, predictions: Sequence[np.ndarray], labels: np.ndarray
    ) -> tuple[float, ...]:
        """Search a grid of weights, with a penalty that keeps them near 0.5 for few labels."""
        first, second = predictions
        candidates = np.linspace(0, 1, 21)
        mixtures = (jnp.asarray(first + weight * (second - first)) for weight in candidates)
        losses = np.array([task.compute_losses(outputs, labels).sum() for outputs in mixtures])
        if task.labels == "regression":
            # As a Gaussian log-likelihood, an exact fit outweighs the penalty.
            losses = len(labels) / 2 * np.log(losses + 1e-12)
        penalties = UNIFORM_WEIGHT_PENALTY * (candidates - 0.5) ** 2
        second_weight = float(candidates[np.argmin(losses + penalties)])
        return 1 - second_weight, second_weight


def compute_weighted_sum[A: np.ndarray | jax.Array](
    weights: Sequence[float], arrays: Iterable[A]
) -> A:
    return sum(weight * array for weight, array in zip(weights, arrays, strict=True))  # type: ignore[misc, return-value]


@partial(jax.jit, static_argnums=0)
@partial(jax.value_and_grad, argnums=1)
def _compute_loss_and_gradient(
    task: Task, weights: jax.Array, penalty: float, predictions: jax.Array, labels: jax.Array
) -> jax.Array:
    outputs = jnp.tensordot(weights, predictions, 1, precision="highest")
    regularization = penalty * ((weights[0] - 1) ** 2 + (weights[1:] ** 2).sum())
    return task.compute_losses(outputs, labels).mean() + regularization / len(labels)
