"""Time a training step (dropout, loss, gradient and Adam) with migraph and with each peer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import jax
import numpy as np
import optax
import torch
from jraph import GraphsTuple
from torch.nn import functional

import migraph as mg
from benchmarks.common import cases, measure
from benchmarks.common.solution_checks import (
    compute_error_ratio,
    compute_gradient_bound,
    compute_relative_error,
    compute_value_bound,
)
from benchmarks.peers import peer_tuning, torch_standard, torch_tuned
from benchmarks.peers.peer_tables import Case
from benchmarks.peers.torch_device import get_device, make_synchronous, to_csr, to_numpy, to_tensor
from benchmarks.peers.torch_mignn import UNLABELLED, PeerOperations, Trainer, flatten_params
from migraph.nn import ImplicitModel
from migraph.runner.configs import registry
from migraph.sparse import SparseMatrix
from migraph.training import NodeTask
from migraph.training.batches import Batch
from migraph.training.steps import StepFunctions

CLASSES = 7
# The model code is independent of the width, so it is checked once per graph, up to a size limit.
CHECKED_SIZE = 3e6  # nodes × width
CHECK_TOL = 1e-5  # at the models' own 1e-3, flipped units could hide a wrong gradient


class TrainingBenchmark:
    """One model's training on one graph. All widths share the operators and the trials of (b).

    With a consistency loss, the work is a whole epoch: the evaluation and then the step.
    """

    def __init__(
        self, model: Any, settings: mg.training.Settings, graph: GraphsTuple, labels: np.ndarray
    ) -> None:
        self.model = model.clone(out_features=CLASSES)
        # The optimiser runs, but W does not change, so every step solves the same problem.
        self.settings = replace(settings, learning_rate=0.0)
        self.features = graph.nodes
        self.labels = to_tensor(labels, torch.long)
        structure = model.prepare(graph)
        self.batch = jax.device_put(Batch(graph, structure, labels.clip(0), labels != UNLABELLED))
        self.torch_graph = torch_tuned.Graph.create(
            structure.view_values[0].matrix.to_scipy(), graph.n_node
        )
        self._damping: peer_tuning.Damping | None = None

    def compile_step(self, width: int) -> None:
        model = self.model.clone(hidden=width)
        steps, state = self._initialize_training(model)
        jax.block_until_ready(self._run_migraph_step(steps, state))
        if isinstance(model, ImplicitModel) and len(self.labels) * width <= CHECKED_SIZE:
            self._run_without_dropout(model, state)

    def compare_peers(self, width: int, seconds: float) -> dict[str, Any]:
        model = self.model.clone(hidden=width)
        size = len(self.labels) * width
        steps, state = self._initialize_training(model)
        trainer = self._create_trainer("tuned", model, state)
        should_check = self._damping is None and size <= CHECKED_SIZE
        if self._damping is None:
            trial = partial(self._run_tuned_step, trainer)
            self._damping = peer_tuning.find_best_damping(self.torch_graph, model.tol, trial)
        tuned = self._damping.create_solver(self.torch_graph, model.tol)
        functions: dict[str, Callable] = {
            "migraph": partial(self._run_migraph_step, steps, state),
            "tuned": make_synchronous(partial(self._run_tuned_step, trainer, tuned)),
        }
        if self._damping.is_feasible_for_slow_peers(size):
            usual = self._build_standard_step(
                self._create_trainer("usual", model, state), model, state
            )
            functions["usual"] = make_synchronous(usual)
        jax.block_until_ready(functions["migraph"]())  # compiles
        times, _ = peer_tuning.time_with_fallback(functions, tuned, seconds)
        checks = self._check_peers(model, state, list(functions)[1:]) if should_check else {}
        return {"seconds": times, "checks": checks, "alpha": tuned.alpha}

    def compare_explicit_model(self, seconds: float) -> dict[str, Any]:
        """Time GCN or GCNII against PyTorch Geometric's. The tests show that the layers agree."""
        sizes = self.features.shape[1], self.model.hidden, CLASSES
        if isinstance(self.model, mg.nn.GCNII):
            network: Any = torch_standard.GCNII(*sizes, self.model.layers).to(get_device())
        else:
            network = torch_standard.GCN(*sizes).to(get_device())
        optimizer = torch.optim.Adam(
            network.parameters(),
            self.settings.learning_rate,
            weight_decay=self.settings.weight_decay,
        )

        def run_step() -> None:
            optimizer.zero_grad()
            functional.cross_entropy(
                network(self._dense, self.torch_graph.G), self.labels
            ).backward()
            optimizer.step()

        functions: dict[str, Callable] = {
            "migraph": partial(self._run_migraph_step, *self._initialize_training(self.model)),
            "usual": make_synchronous(run_step),
        }
        jax.block_until_ready([call() for call in functions.values()])
        return {"seconds": measure.time_interleaved_calls(functions, seconds).seconds, "checks": {}}

    def _initialize_training(self, model: Any) -> tuple[StepFunctions, Any]:
        steps = StepFunctions(model, NodeTask("classification"), self.settings)
        return steps, steps.initialize_state(jax.random.key(0), self.batch)

    def _run_migraph_step(self, steps: StepFunctions, state: Any) -> Any:
        batch = self.batch
        if self.settings.consistency:
            batch = batch._replace(
                target_logits=steps.evaluate_batch(state.eval_params, batch).outputs
            )
        return steps.train_batch(state, batch)[0]

    def _run_tuned_step(self, trainer: Trainer, solve: Callable) -> None:
        trainer.run_training_step(
            solve,
            trainer.compute_outputs_and_losses(solve)[0] if self.settings.consistency else None,
        )

    def _build_standard_step(self, trainer: Trainer, model: Any, state: Any) -> Callable[[], None]:
        """Build peer (a)'s step, with pass counts from (b) and an extra solve for the targets."""
        counter = self._create_trainer("tuned", model, state)

        def create_standard_solver(trial: peer_tuning.Trial) -> torch_standard.Equilibrium:
            steps = peer_tuning.count_min_steps(self.torch_graph, model.tol, trial)
            return torch_standard.Equilibrium(self.torch_graph.G, steps)

        solve = create_standard_solver(partial(self._run_tuned_step, counter))
        if not self.settings.consistency:
            return partial(trainer.run_training_step, solve)
        infer = create_standard_solver(counter.predict)

        def run_epoch() -> None:
            trainer.compute_outputs_and_losses(infer)
            trainer.run_training_step(solve, trainer.predict(infer))

        return run_epoch

    def _check_peers(self, model: Any, state: Any, peers: list[str]) -> dict[str, dict[str, float]]:
        """Compare each peer's outputs and Adam moments with migraph's, without dropout."""
        model, outputs, next_state = self._run_without_dropout(model, state)
        expected_moments = _group_by_layer(
            flatten_params(optax.tree.get(next_state.optimizer_state, "mu"))
        )
        bound = compute_value_bound(CHECK_TOL, gain=1 - 1 / model.reach)
        solve = torch_tuned.Equilibrium(self.torch_graph, CHECK_TOL)
        checks = {}
        for peer in peers:
            trainer = self._create_trainer(peer, model, state)
            predicted = to_numpy(trainer.predict(solve))
            checks[peer] = {
                "outputs": compute_error_ratio(compute_relative_error(outputs, predicted), bound)
            }
            if peer == "tuned":
                self._run_tuned_step(trainer, solve)
            else:
                self._build_standard_step(trainer, model, state)()
            for layer, actual_moments in _group_by_layer(trainer.get_moments()).items():
                error = compute_relative_error(expected_moments[layer], actual_moments)
                checks[peer][f"gradient of {layer}"] = compute_error_ratio(
                    error, compute_gradient_bound(bound)
                )
        return checks

    def _run_without_dropout(self, model: Any, state: Any) -> tuple[Any, jax.Array, Any]:
        """Return the model without dropout, its outputs, and the state after one step."""
        model = model.clone(dropout=0.0, input_dropout=0.0, tol=CHECK_TOL)
        steps = StepFunctions(model, NodeTask("classification"), self.settings)
        return (
            model,
            steps.evaluate_batch(state.eval_params, self.batch).outputs,
            self._run_migraph_step(steps, state),
        )

    def _create_trainer(self, peer: str, model: Any, state: Any) -> Trainer:
        dropout = torch_tuned.apply_dropout if peer == "tuned" else functional.dropout

        def compute_injection(kernel: torch.Tensor, rate: float) -> torch.Tensor:
            if peer == "tuned" and isinstance(self.features, SparseMatrix):
                return self._sparse(kernel, rate)
            return dropout(self._dense, rate) @ kernel

        parts = PeerOperations(compute_injection, dropout, fused=peer == "tuned")
        return Trainer(model, self.settings, state.params, self.labels, parts)

    @cached_property
    def _sparse(self) -> torch_tuned.SparseFeatures:
        return torch_tuned.SparseFeatures(self.features.to_scipy())

    @cached_property
    def _dense(self) -> torch.Tensor:
        x = self.features
        return to_csr(x.to_scipy()).to_dense() if isinstance(x, SparseMatrix) else to_tensor(x)


def list_cases(name: cases.GraphName, graph: GraphsTuple, widths: Sequence[int]) -> Iterator[Case]:
    """Yield the plain MIGNN at each width, and on Cora also `cora_mignn`, GCN and GCNII."""
    training = create_plain_training(name, graph)
    for width in widths:
        yield Case(
            "steps",
            width,
            "MIGNN",
            partial(training.compare_peers, width),
            partial(training.compile_step, width),
        )
    if name != "cora":
        return
    training = create_cora_training()
    width = training.model.hidden
    title = "cora_mignn, with evaluation"
    yield Case(
        "models",
        width,
        title,
        partial(training.compare_peers, width),
        partial(training.compile_step, width),
    )
    for model in mg.nn.GCN(), mg.nn.GCNII(layers=32):
        training = create_random_label_training(model, graph)
        title = f"{type(model).__name__}, {model.layers} layers"
        yield Case(
            "models",
            model.hidden,
            title,
            training.compare_explicit_model,
            partial(training.compile_step, model.hidden),
        )


def create_plain_training(name: cases.GraphName, graph: GraphsTuple) -> TrainingBenchmark:
    """Use the model of cora_mignn_plain, on the chains with the reach of chains_mignn."""
    model: Any = registry.build_config(registry.ConfigName("cora", "mignn_plain")).model
    if name == "chains":
        model = model.clone(self_loops=False, reach=1000.0)
    return create_random_label_training(model, graph)


def create_random_label_training(model: mg.nn.GraphModel, graph: GraphsTuple) -> TrainingBenchmark:
    labels = np.random.default_rng(0).integers(CLASSES, size=graph.nodes.shape[0])
    return TrainingBenchmark(model, mg.training.Settings(), graph, labels)


def create_cora_training() -> TrainingBenchmark:
    """Use the model and settings of cora_mignn, on its first split."""
    experiment: Any = registry.build_config(registry.ConfigName("cora", "mignn"))
    data = experiment.data.load_data().data
    labels = np.full(len(data.labels), UNLABELLED)
    train = data.splits[0].train
    labels[train] = data.labels[train]
    return TrainingBenchmark(experiment.model, experiment.training, data.graph, labels)


def _group_by_layer(arrays: dict[str, Any]) -> dict[str, np.ndarray]:
    """Concatenate each layer's arrays, since a scalar's gradient, such as γ's, may be near 0."""
    layers = groupby(sorted(arrays), lambda name: name.split("/")[0])
    return {
        layer: np.concatenate([to_numpy(arrays[name]).ravel() for name in names])
        for layer, names in layers
    }
