"""The training configuration, and the optimizer that it defines."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import jax
import optax

from migraph.nn.parameter_labels import ParameterKind
from migraph.utils.explicit_fields import TracksExplicitFields, get_explicit_values
from migraph.utils.pytree import PyTree
from migraph.utils.serialization import register_stored_class


@register_stored_class("Settings")
@dataclass(frozen=True)
class Settings(TracksExplicitFields):
    """The training configuration: Adam with L2 regularization, and early stopping.

    An instance records which fields were passed explicitly, for `with_defaults`. The record does
    not affect equality, and `copy` and `pickle` preserve it. `copy.replace` adds the replaced
    fields to it. `dataclasses.replace` and deserialization pass every field, which makes all of
    them explicit.

    Attributes:
        epochs: the maximum number of epochs.
        patience: the number of epochs without validation improvement after which training stops.
        select: the validation metric that selects the best epoch. The loss breaks ties in score.
        learning_rate: the constant, initial or peak learning rate, depending on the schedule.
        weight_decay: the L2 coefficient. The L2 term is added to the gradient.
        layer_weight_decay: the L2 coefficient in a deep model's repeated layers, if it differs.
        batch_size: the mean number of graphs per batch. Node tasks use the full graph.
        averaging: the window, in steps, of an exponential moving average of the parameters. The
            average is validated and returned. 1 disables it.
        consistency: for node classification, the weight of a consistency loss on all nodes. It is
            the distance between the prediction with dropout and a sharpened one without dropout.
        passes: the number of passes over the training items per epoch, and so per validation.
        shrinkage: an additional L2 coefficient, which is divided by the number of training items.
        annealed: use linear warm-up for a tenth of the epochs and cosine decay to zero, clip the
            gradient norm at 1, and optimize the weights of repeated layers with Muon.
        halving: unless `annealed`, the interval in epochs at which the learning rate is halved.
            0 disables this step decay.

    >>> settings = Settings(epochs=200, learning_rate=0.003)
    """

    epochs: int = 500
    patience: int = 50
    select: Literal["score", "loss"] = "score"
    learning_rate: float = 0.01
    weight_decay: float = 5e-5
    layer_weight_decay: float | None = None
    batch_size: int = 128
    averaging: int = 1
    consistency: float = 0.0
    passes: int = 1
    shrinkage: float = 0.0
    annealed: bool = False
    halving: int = 0

    def __replace__(self, /, **changes: Any) -> Self:
        return type(self)(**get_explicit_values(self) | changes)

    def __post_init__(self) -> None:
        for name in "epochs", "patience", "batch_size", "averaging", "passes":
            if (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} is {value}; it must be at least 1.")
        for name in (
            "learning_rate",
            "weight_decay",
            "layer_weight_decay",
            "consistency",
            "shrinkage",
            "halving",
        ):
            if not 0 <= (value := getattr(self, name) or 0) < math.inf:
                raise ValueError(f"{name} is {value}; it must be finite and at least 0.")
        if self.select not in ("score", "loss"):
            raise ValueError(f"select is {self.select!r}; it must be 'score' or 'loss'.")

    def with_defaults(self, base: "Settings") -> "Settings":
        """Return `base`, overridden by the fields that were passed explicitly to this instance.

        An explicit field overrides `base` even if its value is the class default. All fields of
        the result are explicit.

        >>> merged = Settings(epochs=500).with_defaults(Settings(epochs=25, patience=12))
        >>> merged.epochs, merged.patience
        (500, 12)
        """
        return replace(base, **get_explicit_values(self))

    def to_step_settings(self, train_item_count: int, steps_per_epoch: int) -> "Settings":
        """Return the settings of a compiled step, with `epochs` and `halving` counted in steps.

        Fields that a step does not read are reset, so that changing them causes no recompilation.
        """
        return replace(
            self,
            epochs=self.epochs * steps_per_epoch if self.annealed else 1,
            halving=self.halving * steps_per_epoch,
            patience=1,
            select="score",
            weight_decay=self.weight_decay + self.shrinkage / train_item_count,
        )

    def create_optimizer(self, parameter_labels: PyTree = None) -> optax.GradientTransformation:
        """Return the optimizer that these settings define.

        Args:
            parameter_labels: the set of labels of each parameter, which selects its L2
                coefficient. The optimizer's `update` requires it, but its `init` does not.
        """

        def add_l2_gradient(
            gradient: jax.Array, param: jax.Array, labels: frozenset[ParameterKind]
        ) -> jax.Array:
            return gradient + self._get_weight_decay(labels) * param

        l2_regularization = optax.stateless(
            lambda gradients, params: jax.tree.map(
                add_l2_gradient, gradients, params, parameter_labels
            )
        )
        if not self.annealed:
            schedule: optax.ScalarOrSchedule = self.learning_rate
            if self.halving:
                schedule = optax.exponential_decay(schedule, self.halving, 0.5, staircase=True)
            return optax.chain(l2_regularization, optax.adam(schedule))
        warmup_steps = self.epochs // 10
        muon = optax.contrib.muon(
            optax.warmup_cosine_decay_schedule(0, self.learning_rate, warmup_steps, self.epochs),
            beta=0.9,
            weight_decay=0.1,
            adam_b2=0.99,
            muon_weight_dimension_numbers=_get_muon_dimension_numbers,
            consistent_rms=0.2,
        )
        return optax.chain(l2_regularization, optax.clip_by_global_norm(1.0), muon)

    def _get_weight_decay(self, labels: frozenset[ParameterKind]) -> float:
        if "no_decay" in labels:
            return 0.0
        if "repeated" in labels and self.layer_weight_decay is not None:
            return self.layer_weight_decay
        return self.weight_decay


# Make `help` and `inspect.signature` show the fields instead of the `*args` of `__new__`.
Settings.__new__.__wrapped__ = Settings.__init__  # type: ignore[attr-defined]


def _get_muon_dimension_numbers(params: PyTree) -> PyTree:
    """Select the rank-3 parameters for Muon. They are the stacked kernels of scanned layers."""
    stacked_kernel_axes = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    return jax.tree.map(lambda param: stacked_kernel_axes if param.ndim == 3 else None, params)
