"""The scalar scores that explanations differentiate.

The score objects are static arguments of a compiled function, so they compare by value.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jraph import GraphsTuple

from migraph.ensemble.label_propagation import Array, LabelPropagation, build_transition_matrix
from migraph.ensemble.link_heuristics import compute_differentiable_features
from migraph.ensemble.stacking import compute_weighted_sum
from migraph.io.table import format_names
from migraph.preprocessing.target_encoder import TargetEncoder
from migraph.training import NodeTask


class AttributionTarget(NamedTuple):
    """Selects a score from a row of outputs: a log-odds, or a regression value in its own units.

    Attributes:
        selector: the one-hot row of the explained output, times its scale for a regression.
        competitor_weights: for a class, the softmax over the other classes, which gives the
            gradient of its log-odds. Zero for other tasks.
    """

    selector: np.ndarray
    competitor_weights: np.ndarray

    @classmethod
    def from_outputs(
        cls, targets: TargetEncoder, outputs: np.ndarray, name: object
    ) -> tuple[Self, str]:
        """Return the target for the output `name`, and a description of its prediction.

        With `name` None, it is the predicted class, the most probable label or the first column.
        """
        names = targets.names
        if name is not None and str(name) not in names:
            raise ValueError(f"target is {name!r}; it must be one of {format_names(names)}.")
        decoded = NodeTask(targets.task).decode_outputs(outputs[None])[0]
        if name is not None:
            column = names.index(str(name))
        elif targets.task == "classification":
            column = int(targets.select_classes(decoded[None])[0].argmax())
        else:
            column = 0 if targets.task == "regression" else int(decoded.argmax())
        selector = np.eye(len(names), dtype=np.float32)[column]
        competitor_weights = np.zeros(len(names), np.float32)
        if targets.task == "regression":
            selector *= targets.scaler.scales
            description = (
                f"{names[column]} is {targets.scaler.inverse_transform(decoded)[column]:.4g}"
            )
            return cls(selector, competitor_weights), description
        if targets.task == "classification":
            competitor_weights = np.asarray(jax.nn.softmax(np.where(selector, -np.inf, outputs)))
        description = f"{names[column]} has probability {decoded[column]:.3f}"
        return cls(selector, competitor_weights), description

    @property
    def gradient(self) -> np.ndarray:
        """The gradient of `compute_score` at the outputs that this target was created from."""
        return self.selector - self.competitor_weights

    def compute_score(self, outputs: np.ndarray) -> float:
        """Return the log-odds or the regression value for one row of `outputs`."""
        outputs = np.asarray(outputs, float)
        score = self.selector @ outputs
        if self.competitor_weights.any():
            score -= scipy.special.logsumexp(outputs[self.selector == 0])
        return float(score)

    def compute_linearized_score(self, outputs: jax.Array) -> jax.Array:
        """Return a linear function of `outputs` that has the gradient of `compute_score`."""
        return (self.gradient * outputs).sum()


@dataclass(frozen=True)
class NodeScore:
    """The score of one node. Without `propagation`, it is that of the network alone."""

    propagation: LabelPropagation | None = None
    stacking_weights: tuple[float, ...] = ()

    def __call__(
        self,
        output: GraphsTuple,
        graph: GraphsTuple,
        label_matrix: Array,
        arguments: tuple[AttributionTarget, jax.Array],
    ) -> jax.Array:
        target, rows = arguments
        if self.propagation is None:
            return target.compute_linearized_score(output.nodes[rows[0]])
        base_predictions = self.propagation.generate_base_predictions(
            build_transition_matrix(graph), output.nodes, label_matrix, rows
        )
        predictions = [output.nodes[rows], *base_predictions]
        return target.compute_linearized_score(
            compute_weighted_sum(self.stacking_weights, predictions)[0]
        )


@dataclass(frozen=True)
class LinkScore:
    """The logit of one pair. Without `stacking_weights`, it is that of the network alone."""

    stacking_weights: tuple[float, ...]

    def __call__(
        self,
        output: GraphsTuple,
        graph: GraphsTuple,
        label_matrix: Array,
        arguments: tuple[jax.Array, jax.Array],
    ) -> jax.Array:
        pair, random_signs = arguments
        inner_product = jnp.prod(output.nodes[pair], 0).sum()
        if not self.stacking_weights:
            return inner_product
        features = compute_differentiable_features(graph, pair, random_signs)
        return jnp.sum(compute_weighted_sum(self.stacking_weights, [inner_product, *features]))


def compute_graph_score(
    output: GraphsTuple, graph: GraphsTuple, label_matrix: Array, target: AttributionTarget
) -> jax.Array:
    return target.compute_linearized_score(output.globals[0])
