import re
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import migraph as mg
from migraph import nn
from migraph.datasets import Dataset, random_split
from migraph.nn.parameter_labels import get_parameter_labels, resolve_parameter_labels
from migraph.runner.configs.catalogue import MODELS
from migraph.training import Epoch, Settings, Task, TrainingError, WeisfeilerLehman, fit
from migraph.training.fit import _History
from migraph.training.steps import StepFunctions
from tests.helpers import reference


def create_toy_dataset(level="node", task="classification"):
    """Return a small dataset whose labels are a function of the first two features."""
    rng = np.random.default_rng(0)
    if level == "node":
        graph = reference.make_random_graph(rng, size=60, pairs=50, features=4)
        signal = graph.nodes[:, :2]
    else:
        graphs = [
            reference.make_random_graph(rng, size=n, pairs=n, features=4) for n in [5, 7, 9] * 12
        ]
        signal = rng.normal(size=(36, 2))
        graph = jraph.batch_np(graphs)
        graph.nodes[:, :2] = np.repeat(signal, graph.n_node, axis=0)
    is_missing = rng.random(signal.shape) < 0.1
    labels, metric = {
        "classification": (signal.argmax(1), "accuracy"),
        "multilabel": (np.where(is_missing, np.nan, signal > 0), "roc_auc"),
        "regression": (np.where(is_missing, np.nan, signal.astype(float)), "rmse"),
    }[task]
    split = random_split(len(labels), 0.5, 0.25)
    return Dataset("toy", graph, labels, (split,), level, task, metric)


def fit_and_record_params(model, data, settings, **options):
    """Return the result of `fit`, and the parameters after each epoch."""
    params_by_epoch = []

    def record_params(epoch, params):
        params_by_epoch.append(jax.device_get(params))

    return fit(model, data, settings=settings, on_epoch=record_params, **options), params_by_epoch


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt


NETWORKS = {
    name: entry.model
    for name, entry in MODELS.items()
    if not entry.supported_datasets and not re.fullmatch(r"mignn_n(?!3d3$|1d1_).*", name)
}
SLOW_MODEL_PATTERN = re.compile("mignn_.*|eignn|gind")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow) if SLOW_MODEL_PATTERN.fullmatch(name) else name
        for name in NETWORKS
    ],
)
def test_parameter_gradients_match_finite_differences(name, x64, rng):
    model = NETWORKS[name]
    model = model.clone(out_features=2, hidden=3, layers=min(model.layers, 2), readout="mean")
    if hasattr(model, "tol"):
        model = model.clone(tol=1e-11)
    graph = jraph.batch_np([reference.make_random_graph(rng, features=4) for _ in range(2)])
    structure = model.prepare(graph)
    shapes = jax.eval_shape(model.init, jax.random.key(0), graph, structure)
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape), shapes)
    flat_params, unravel = ravel_pytree(variables)
    flat_params = np.asarray(flat_params)

    @jax.jit
    @jax.value_and_grad
    def compute_loss_and_gradient(flat_params):
        output = model.apply(unravel(flat_params), graph, structure)
        return jnp.sin(output.nodes).sum() + output.globals.sum()

    def compute_loss(flat_params):
        loss, _ = compute_loss_and_gradient(flat_params)
        return loss

    _, gradient = compute_loss_and_gradient(flat_params)
    finite_differences = [
        (compute_loss(flat_params + step) - compute_loss(flat_params - step)) / 2e-6
        for step in 1e-6 * np.eye(len(flat_params))
    ]
    assert np.abs(gradient).max() > 0.01
    assert_allclose(gradient, finite_differences, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_implicit_layer_learns_largest_weights_for_informative_features():
    model = nn.MIGNN(hidden=1, dropout=0.0, activation=mg.activations.tanh, reach=1.1)
    result = fit(model, create_toy_dataset(), settings=Settings(80, 80, learning_rate=0.05))
    first_weight, second_weight, *noise_weights = np.ravel(result.params["injection_0"]["kernel"])
    assert first_weight * second_weight < 0
    assert min(abs(first_weight), abs(second_weight)) > np.abs(noise_weights).max()


def is_score_better_than(score, threshold, task):
    return score < threshold if task == "regression" else score > threshold


@pytest.mark.parametrize(("task", "threshold"), [("classification", 0.85), ("regression", 0.6)])
def test_fit_learns_graph_level_targets(task, threshold):
    model = nn.MLP(dropout=0.0, readout="mean")
    result = fit(
        model, create_toy_dataset("graph", task), settings=Settings(epochs=40, batch_size=8)
    )
    assert is_score_better_than(result.best.val_score, threshold, task)


@pytest.mark.parametrize(("task", "threshold"), [("multilabel", 0.9), ("regression", 0.6)])
def test_fit_learns_node_level_targets_with_missing_values(task, threshold):
    result = fit(
        nn.MLP(dropout=0.0), create_toy_dataset("node", task), settings=Settings(epochs=60)
    )
    assert is_score_better_than(result.best.test_score, threshold, task)


@pytest.mark.parametrize("level", ["node", "graph"])
def test_reported_scores_match_returned_parameters(level):
    data = create_toy_dataset(level)
    result = fit(nn.GCN(hidden=8), data, settings=Settings(60, 5, "loss", 0.1, batch_size=4))
    assert result.best_epoch == np.argmin([epoch.val_loss for epoch in result.epochs])
    assert len(result.epochs) == result.best_epoch + 6
    output = result.model.apply(result.variables, data.graph)
    is_correct = (output.nodes if level == "node" else output.globals).argmax(1) == data.labels
    split = data.splits[0]
    assert_allclose(result.best.val_score, is_correct[split.val].mean(), rtol=1e-6)
    assert_allclose(result.best.test_score, is_correct[split.test].mean(), rtol=1e-6)


@pytest.mark.parametrize("level", ["node", "graph"])
def test_parameters_depend_on_seed_but_not_on_test_labels(level):
    data = create_toy_dataset(level)
    flipped_labels = data.labels.copy()
    flipped_labels[data.splits[0].test] ^= 1
    run_fit = partial(fit, nn.GCN(hidden=8), settings=Settings(20, 3, batch_size=4))
    original = run_fit(data)
    flipped = run_fit(replace(data, labels=flipped_labels))
    jax.tree.map(np.testing.assert_array_equal, original.params, flipped.params)
    assert_allclose(original.best.test_score, 1 - flipped.best.test_score)
    assert run_fit(data, seed=1).epochs != original.epochs


@pytest.mark.parametrize("level", ["node", "graph"])
@pytest.mark.slow
def test_model_is_not_retraced_across_splits_and_batches(level):
    trace_count = 0

    class TraceCountingModel(nn.MIGNN):
        def build(self, *arguments):
            nonlocal trace_count
            trace_count += 1
            return super().build(*arguments)

    data = create_toy_dataset(level)
    trace_counts = []
    for seed in range(3):
        split = random_split(len(data.labels), 0.4 + seed / 10, 0.2, seed)
        settings = Settings(epochs=1 + seed, batch_size=4)
        fit(TraceCountingModel(hidden=4, control="shared"), data, split, settings, seed=seed)
        trace_counts.append(trace_count)
    assert trace_counts == [4, 4, 4]  # Initialization, adjoint probes, training and evaluation.


@pytest.mark.parametrize("model_class", [nn.MIGNN, nn.GIND])
@pytest.mark.slow
def test_fit_without_dropout_warm_starts_solves_and_resumes_exactly(model_class, tmp_path):
    run_fit = partial(
        fit, model_class(hidden=8, dropout=0.0), create_toy_dataset(), settings=Settings(epochs=6)
    )
    uninterrupted = run_fit()
    assert all(epoch.forward_steps == 1 < epoch.adjoint_steps for epoch in uninterrupted.epochs)

    with pytest.raises(KeyboardInterrupt):
        run_fit(checkpoint=tmp_path / "fit.npz", on_epoch=raise_keyboard_interrupt)
    assert run_fit(checkpoint=tmp_path / "fit.npz").epochs == uninterrupted.epochs


def test_batches_of_acyclic_graphs_have_few_distinct_shapes(rng):
    trees = [
        mg.from_edges(rng.integers(np.arange(1, n)), range(1, n)) for n in rng.integers(9, 20, 300)
    ]
    trees = jraph.batch_np(trees)
    model = nn.MIGNN(self_loops=False)
    capacity = mg.graphs.Capacity.for_batches(trees, 8)
    batches = [batch for batch, _ in mg.graphs.padded_batches(trees, np.arange(300), capacity)]
    schedules = [model.prepare(batch).view_values[0].schedules for batch in batches]
    distinct_shapes = {str(jax.tree.map(np.shape, schedule)) for schedule in schedules}
    assert len(distinct_shapes) <= len(batches) / 5


@pytest.mark.slow
def test_failed_solve_raises_with_layer_name_and_best_model():
    # Training increases ‖W‖ towards 1, until the solver exceeds `max_steps`.
    data = mg.datasets.chains(8, directed=False)
    model = nn.MIGNN(hidden=8, reach=1.5, solver=mg.solvers.Picard(), max_steps=12)
    with pytest.raises(
        TrainingError, match=r"Epoch \d+: the \w+ solve of layer_0 stopped"
    ) as raised:
        fit(model, data, settings=Settings(learning_rate=0.1, weight_decay=0, patience=500))
    result = raised.value.fit
    assert result.best.val_score == max(epoch.val_score for epoch in result.epochs)
    assert np.isfinite(result.model.apply(result.variables, data.graph).nodes).all()


@pytest.mark.parametrize(("val_score", "expected_epoch_count"), [(0.8, 9), (1.0, 4)])
def test_decreasing_loss_delays_early_stopping_unless_score_is_perfect(
    val_score, expected_epoch_count
):
    history = _History(create_toy_dataset(), Settings(patience=3))
    while history.get_min_remaining_epochs():
        val_loss = max(5 - len(history.epochs), 0)
        history.record_epoch(Epoch(0, val_loss, val_score, 0, 0, 0))
    assert len(history.epochs) == expected_epoch_count


@pytest.mark.slow
def test_averaging_matches_moving_average_of_unaveraged_parameters():
    run_fit = partial(fit_and_record_params, nn.MLP(layers=1), create_toy_dataset())
    _, raw_params = run_fit(Settings(epochs=8, averaging=1))
    _, averaged_params = run_fit(Settings(epochs=8, averaging=2))
    step_sizes = [1, 4 / 5, 4 / 6, 4 / 7, *[0.5] * 4]
    expected = 0
    for step_size, raw, averaged in zip(step_sizes, raw_params, averaged_params, strict=True):
        expected = step_size * raw["head"]["kernel"] + (1 - step_size) * expected
        assert_allclose(averaged["head"]["kernel"], expected, atol=1e-6)


def test_consistency_loss_increases_confidence_on_unlabelled_nodes():
    data = create_toy_dataset()
    model = nn.MLP(layers=1, input_dropout=0.1)

    def measure_confidence(consistency):
        settings = Settings(40, 40, learning_rate=0.1, weight_decay=0.1, consistency=consistency)
        result, params_by_epoch = fit_and_record_params(model, data, settings)
        logits = result.model.apply({"params": params_by_epoch[-1]}, data.graph).nodes
        return jax.nn.softmax(logits)[data.splits[0].test].max(1).mean()

    assert measure_confidence(3.0) > measure_confidence(0.0) + 0.015
    with pytest.raises(ValueError, match="requires node classification"):
        fit(model, create_toy_dataset("graph"), settings=Settings(consistency=1.0))


def test_fit_rejects_model_that_is_incompatible_with_dataset():
    with pytest.raises(ValueError, match="out_features is 5, but toy requires 2"):
        fit(nn.GCN(5), create_toy_dataset())
    with pytest.raises(ValueError, match="readout must be None"):
        fit(nn.GCN(readout="sum"), create_toy_dataset())
    with pytest.raises(ValueError, match="toy has level='node'"):
        WeisfeilerLehman().fit(create_toy_dataset(), create_toy_dataset().splits[0])


def test_task_base_class_is_abstract():
    with pytest.raises(TypeError, match="abstract"):
        Task("classification")


@pytest.mark.slow
def test_parameter_labels_select_weight_decay_coefficient(rng):
    model = nn.EGNN(2, hidden=3, layers=2)
    graph = reference.make_random_graph(rng, features=4)
    variables = jax.jit(partial(model.init, mutable=True))(jax.random.key(0), graph)
    params = jax.tree.map(np.ones_like, variables["params"])
    settings = Settings(weight_decay=0.1, layer_weight_decay=0.5)
    optimizer = settings.create_optimizer(
        resolve_parameter_labels(params, get_parameter_labels(variables["intermediates"]))
    )

    def find_decreasing_params(gradient_value):
        gradients = jax.tree.map(lambda param: gradient_value * param, params)
        updates, _ = optimizer.update(gradients, optimizer.init(params), params)
        flat_updates = flatten_dict(updates, sep="/")
        return {path for path, update in flat_updates.items() if (update < 0).all()}

    unrepeated_paths = {"input/kernel", "input/bias", "head/kernel", "head/bias"}
    assert find_decreasing_params(-0.05) == unrepeated_paths | {"layers/weight"}
    assert find_decreasing_params(-0.3) == {"layers/weight"}


def lower_solver_loops(model, data, platform, mesh=None):
    """Lower the training step for `platform`, and return the HLO text of its solver loops."""
    task = Task.of(data)
    steps = StepFunctions(model, task, Settings(), mesh)
    loader = task.create_batch_loader(
        model, data, data.splits[0], 8, task.prepare(model, data, mesh)
    )
    batch = loader.held_out[0]
    state = jax.eval_shape(steps.initialize_state, jax.random.key(0), batch)
    module = jax.jit(steps.train_batch).trace(state, batch).lower(lowering_platforms=(platform,))
    hlo = module.as_text(dialect="hlo")
    computations = dict(re.findall(r"^([\w.]+) [^\n]*\{$(.*?)^\}", hlo, re.MULTILINE | re.DOTALL))

    def inline_callees(name):
        callees = set(re.findall(r"[\w.]+", computations[name])) & computations.keys()
        return "\n".join([computations[name], *map(inline_callees, callees)])

    loops = map(inline_callees, re.findall(r"body=([\w.]+)", hlo))
    # The loops without a matrix product belong to the random number generator.
    return "\n".join(loop for loop in loops if " dot(" in loop or " custom-call(" in loop)


LOWERING_CASES = {
    "mignn": (nn.MIGNN(2), create_toy_dataset),
    "batched nkdp": (nn.MIGNN_NKDP(2, order=2, readout="sum"), lambda: create_toy_dataset("graph")),
    "anderson": (nn.MIGNN_Mon(2, solver=mg.solvers.Anderson()), create_toy_dataset),
    "sweep": (nn.MIGNN(2, self_loops=False), lambda: mg.datasets.chains(5)),
}


@pytest.mark.parametrize("name", LOWERING_CASES)
@pytest.mark.parametrize("platform", ["cpu", "cuda", "rocm", "tpu"])
def test_training_step_lowers_without_scatter_in_solver_loops(name, platform):
    model, create_dataset = LOWERING_CASES[name]
    loops = lower_solver_loops(model, create_dataset(), platform)
    dot_instructions = [line for line in loops.splitlines() if " dot(" in line]
    assert dot_instructions
    assert all("operand_precision={highest,highest}" in line for line in dot_instructions)
    assert ("migraph_" if platform == "cpu" else " gather(") in loops
    assert ("scatter-add" if platform == "cpu" else " scatter(") not in loops
