"""The compiled initialization, training and evaluation steps."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict
from jax.sharding import Mesh
from jraph import GraphsTuple

from migraph.nn import GraphModel, adjoint_probes, solve_reports
from migraph.nn.batch_norm import assign_running_statistics, get_running_statistics
from migraph.nn.parameter_labels import (
    ParameterKind,
    get_parameter_labels,
    resolve_parameter_labels,
)
from migraph.solvers import Report
from migraph.sparse import Partition
from migraph.sparse.mesh import REPLICATED_SPEC, SHARD_AXIS, SHARDED_SPEC, replicate
from migraph.training.batches import Batch
from migraph.training.compilation import jit_reproducibly
from migraph.training.settings import Settings
from migraph.training.tasks import Task
from migraph.utils.arrays import AnyArray
from migraph.utils.pytree import PyTree
from migraph.utils.serialization import register_stored_class


@register_stored_class(
    "Training", optimizer_state="optimizer", averaged_params="average", step_count="steps"
)
class TrainState(NamedTuple):
    """The state that a training step updates. The last two fields are None without averaging."""

    params: PyTree
    optimizer_state: optax.OptState
    key: jax.Array
    averaged_params: PyTree = None
    step_count: jax.Array | None = None

    @property
    def eval_params(self) -> PyTree:
        """The parameters to evaluate: the moving average, if averaging is enabled."""
        return self.params if self.averaged_params is None else self.averaged_params


class TrainOutputs(NamedTuple):
    """The loss of a training step, and its solver reports by layer."""

    loss: jax.Array
    forward_reports: dict[str, Report]
    adjoint_reports: dict[str, Report]


class EvalOutputs(NamedTuple):
    """The results of a forward pass on one batch.

    Attributes:
        outputs, losses: one row per item.
        forward_reports, equilibria: the solver report and the solution of each implicit layer.
        parameter_labels: the labels that the layers attached to their parameters.
        batch_stats: the updated running statistics of batch normalization, in training mode.
    """

    outputs: jax.Array
    losses: jax.Array
    forward_reports: dict[str, Report]
    equilibria: PyTree = None
    parameter_labels: PyTree = None
    batch_stats: PyTree = None


@dataclass(frozen=True)
class StepFunctions:
    """The step functions. An instance is their static argument, so all splits share the programs.

    On a mesh, the parameters and all results except the equilibria are replicated.
    """

    model: GraphModel
    task: Task
    settings: Settings
    mesh: Mesh | None = None
    custom_optimizer: optax.GradientTransformation | None = None

    @jit_reproducibly
    def initialize_state(self, key: jax.Array, batch: Batch) -> TrainState:
        init_key, key = jax.random.split(key)
        params = self.model.init(init_key, *self._get_example_inputs(batch))["params"]
        optimizer = self.custom_optimizer or self.settings.create_optimizer()
        state = TrainState(params, optimizer.init(params), key)
        if self.settings.averaging > 1:
            state = state._replace(averaged_params=params, step_count=jnp.int32(0))
        return self._replicate_tree(state)

    @jit_reproducibly
    def train_batch(self, state: TrainState, batch: Batch) -> tuple[TrainState, TrainOutputs]:
        key, dropout_key = jax.random.split(state.key)

        def compute_objective(
            params: PyTree, probes: PyTree
        ) -> tuple[jax.Array, tuple[jax.Array, EvalOutputs]]:
            result, penalty = self._run_forward_pass(params, probes, batch, dropout_key)
            loss = result.losses.mean(where=batch.train_mask)
            if self.settings.consistency:
                target_logits = batch.target_logits
                if target_logits is None:
                    target_result, _ = self._run_forward_pass(state.eval_params, {}, batch, None)
                    target_logits = target_result.outputs
                penalty += self.settings.consistency * compute_consistency_loss(
                    result.outputs, target_logits, batch.structure.graphs.single_group
                )
            return loss + penalty.mean(), (loss, result)

        example_inputs = self._get_example_inputs(batch)
        probes = adjoint_probes(self.model, {"params": state.params}, *example_inputs)
        if self._is_data_parallel:
            device_count = len(batch.labels)
            probes = jax.tree.map(lambda leaf: jnp.zeros((device_count, *jnp.shape(leaf))), probes)
        differentiate = jax.value_and_grad(compute_objective, argnums=(0, 1), has_aux=True)
        (objective, (loss, result)), (gradients, adjoints) = differentiate(state.params, probes)

        parameter_labels = resolve_parameter_labels(state.params, result.parameter_labels)
        if self.custom_optimizer is None:
            optimizer = self.settings.create_optimizer(parameter_labels)
            updates, optimizer_state = optimizer.update(
                gradients, state.optimizer_state, state.params
            )
        else:
            updates, optimizer_state = optax.with_extra_args_support(self.custom_optimizer).update(
                gradients,
                state.optimizer_state,
                state.params,
                value=objective,
                grad=gradients,
                value_fn=lambda params: compute_objective(params, probes)[0],
            )
            updates = jax.tree.map(_mask_frozen_update, updates, gradients, parameter_labels)
        params = assign_running_statistics(
            optax.apply_updates(state.params, updates), result.batch_stats
        )
        state = state._replace(params=params, optimizer_state=optimizer_state, key=key)
        state = self._update_moving_average(state)
        outputs = TrainOutputs(loss, result.forward_reports, solve_reports(adjoints))
        return self._replicate_tree((state, outputs))

    @jit_reproducibly
    def evaluate_batch(self, params: PyTree, batch: Batch) -> EvalOutputs:
        result, _ = self._run_forward_pass(params, {}, batch, None)
        sharded_equilibria = result.equilibria if self._uses_warm_start else None
        result = self._replicate_tree(result._replace(equilibria=None))
        return result._replace(equilibria=sharded_equilibria)

    def add_warm_start(self, batch: Batch, last_eval: EvalOutputs | None) -> Batch:
        """Return `batch` with the consistency targets and initial values from `last_eval`."""
        if last_eval is None:
            return batch
        target_logits = last_eval.outputs if self.settings.consistency else None
        return batch._replace(target_logits=target_logits, initial_values=last_eval.equilibria)

    @property
    def can_reuse_evaluation(self) -> bool:
        return self._uses_warm_start or self.settings.consistency > 0

    @property
    def _uses_warm_start(self) -> bool:
        # Input dropout perturbs an equilibrium so much that a warm start saves no iterations.
        return self.task.is_single_graph and self.model.input_dropout_rate == 0

    @property
    def _is_data_parallel(self) -> bool:
        """Whether a batch has a leading device axis, with one sub-batch per device."""
        return self.mesh is not None and not self.task.is_single_graph

    def _get_example_inputs(self, batch: Batch) -> tuple[GraphsTuple, PyTree]:
        """Return the graph and structure of `batch`, or those of its first sub-batch."""
        inputs = batch.graph, batch.structure
        return jax.tree.map(lambda leaf: leaf[0], inputs) if self._is_data_parallel else inputs

    def _replicate_tree[T](self, tree: T) -> T:
        return tree if self.mesh is None else replicate(self.mesh, tree)

    def _update_moving_average(self, state: TrainState) -> TrainState:
        if state.step_count is None:
            return state
        # The window grows with the step count, so that the random initialization decays quickly.
        step_size = 1 / jnp.minimum(1 + state.step_count / 4, self.settings.averaging)
        averaged_params = optax.incremental_update(state.params, state.averaged_params, step_size)
        return state._replace(averaged_params=averaged_params, step_count=state.step_count + 1)

    def _run_forward_pass(
        self, params: PyTree, probes: PyTree, batch: Batch, dropout_key: jax.Array | None
    ) -> tuple[EvalOutputs, jax.Array]:
        """Return the results for `batch`, and the penalty that the model adds to the loss.

        The model runs in training mode unless `dropout_key` is None.
        """
        if not self._is_data_parallel:
            return self._apply_model(params, probes, batch, dropout_key)

        def apply_on_device(
            params: PyTree, probes: PyTree, batch: Batch, key: jax.Array | None
        ) -> tuple[EvalOutputs, jax.Array]:
            key = None if key is None else jax.random.fold_in(key, jax.lax.axis_index(SHARD_AXIS))
            probes, batch = jax.tree.map(lambda leaf: leaf[0], (probes, batch))
            results = self._apply_model(params, probes, batch, key)
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], results)

        apply_on_mesh = jax.shard_map(
            apply_on_device,
            mesh=self.mesh,
            in_specs=(REPLICATED_SPEC, SHARDED_SPEC, SHARDED_SPEC, REPLICATED_SPEC),
            out_specs=SHARDED_SPEC,
            check_vma=False,
        )
        return apply_on_mesh(params, probes, batch, dropout_key)

    def _apply_model(
        self, params: PyTree, probes: PyTree, batch: Batch, dropout_key: jax.Array | None
    ) -> tuple[EvalOutputs, jax.Array]:
        output_graph, collections = self.model.apply(
            {"params": params, "probes": probes, "guesses": batch.initial_values or {}},
            batch.graph,
            batch.structure,
            train=dropout_key is not None,
            rngs={} if dropout_key is None else {"dropout": dropout_key},
            mutable=("intermediates", "guesses"),
        )
        outputs = self.task.extract_outputs(cast(GraphsTuple, output_graph), batch)
        intermediates = collections.get("intermediates", {})
        penalty = _sum_penalties(intermediates)
        result = EvalOutputs(
            outputs=outputs,
            losses=self.task.compute_losses(outputs, batch.labels),
            forward_reports=solve_reports(intermediates),
            equilibria=collections.get("guesses"),
            parameter_labels=get_parameter_labels(intermediates),
            batch_stats=get_running_statistics(intermediates),
        )
        return result, penalty


def compute_consistency_loss(
    logits: jax.Array, target_logits: AnyArray, all_nodes: Partition
) -> jax.Array:
    """Return the mean squared distance between softmax(logits) and softmax(2 · target_logits)."""
    distances = ((jax.nn.softmax(logits) - jax.nn.softmax(2 * target_logits)) ** 2).sum(1)
    return (all_nodes.sum(distances) / all_nodes.sum(jnp.ones_like(distances)))[0]


def _mask_frozen_update(
    update: jax.Array, gradient: jax.Array, labels: frozenset[ParameterKind]
) -> jax.Array:
    """Zero the update of a frozen parameter, which is exempt from decay and has zero gradient."""
    return jnp.where(gradient.any(), update, 0) if "no_decay" in labels else update


def _sum_penalties(intermediates: PyTree) -> jax.Array:
    sown_items = flatten_dict(intermediates).items()
    penalties = jax.tree.leaves([value for path, value in sown_items if path[-1] == "penalty"])
    return sum((penalty.sum() for penalty in penalties), jnp.zeros(()))
