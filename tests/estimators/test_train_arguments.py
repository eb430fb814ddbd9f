"""An argument of `mg.train` overrides only what it names, and messages use `logging`."""

import io
import logging
import sys
from dataclasses import replace

import jax
import networkx as nx
import numpy as np
import optax
import pytest

import migraph as mg
from migraph import nn
from migraph.estimators import training
from migraph.training import GraphTask, LinkTask, NodeTask, Settings
from tests.helpers.communities import make_communities

EDGES, NODES = make_communities()
INPUTS = {
    NodeTask: {"graph": EDGES, "nodes": NODES, "label": "topic"},
    LinkTask: {"graph": EDGES, "task": "link"},
    GraphTask: {"graph": [nx.path_graph(3)] * 30, "label": np.arange(30) % 2},
}


class TrainingIntercepted(Exception):
    """Carries the arguments of `train_predictor`, so that no test has to train."""


@pytest.fixture
def resolve_arguments(monkeypatch):
    def intercept_training(training_data, model, settings, *_, **fit_options):
        raise TrainingIntercepted(model, settings, training_data.preprocessor.is_plain)

    def resolve_arguments(task, verbose=False, **arguments):
        """Return the model, the settings and the value of `plain` that `mg.train` would use."""
        with pytest.raises(TrainingIntercepted) as interception:
            mg.train(**INPUTS[task] | arguments, verbose=verbose)
        return interception.value.args

    monkeypatch.setattr(training, "train_predictor", intercept_training)
    return resolve_arguments


@pytest.mark.parametrize("task", INPUTS)
def test_explicit_default_model_gives_the_default_pipeline(resolve_arguments, task):
    expected = task.model, task.settings, False
    assert resolve_arguments(task) == expected
    assert resolve_arguments(task, model=task.model) == expected
    assert resolve_arguments(task, model=type(task.model)()) == expected


@pytest.mark.parametrize("task", INPUTS)
@pytest.mark.parametrize("changes", [{"hidden": 32}, {"dropout": 0.5}, {"tol": 1e-3}])
def test_model_argument_changes_only_that_field(resolve_arguments, task, changes):
    """0.5 and 1e-3 are the class defaults of the MIGNNs, and must still override the task's."""
    expected = task.model.clone(**changes), task.settings, False
    assert resolve_arguments(task, model=type(task.model)(**changes)) == expected
    assert resolve_arguments(task, model=task.model.clone(**changes)) == expected


@pytest.mark.parametrize("task", INPUTS)
def test_setting_changes_only_that_field(resolve_arguments, task):
    _, settings, _ = resolve_arguments(task, settings=Settings(epochs=200))
    assert settings == replace(task.settings, epochs=200)


def test_setting_keeps_the_other_defaults_of_a_plain_model(resolve_arguments):
    _, settings, _ = resolve_arguments(NodeTask, model=nn.GCN(), settings=Settings(epochs=200))
    assert settings == replace(NodeTask.plain_settings, epochs=200)


@pytest.mark.parametrize(
    ("task", "model", "is_plain"),
    [
        (NodeTask, nn.GCN(), True),
        (NodeTask, nn.MIGNN_Residual(), True),
        (NodeTask, nn.MIGNN_Deep(), False),
        (LinkTask, nn.GCN(), False),
        (GraphTask, nn.GIN(), True),
        (GraphTask, nn.MIGNN_Deep(), False),
    ],
)
def test_other_model_is_used_unchanged_and_plain_overrides_its_default(
    resolve_arguments, task, model, is_plain
):
    for plain, expected in (None, is_plain), (True, True), (False, False):
        actual_model, _, actual_plain = resolve_arguments(task, model=model, plain=plain)
        assert (actual_model, actual_plain) == (model, expected)


def test_optimizer_replaces_the_one_from_settings():
    first, second = (
        mg.train(
            **INPUTS[NodeTask],
            model=nn.MLP(hidden=4),
            settings=Settings(epochs=1, learning_rate=learning_rate),
            optimizer=optax.sgd(0.1),
            verbose=False,
        )
        for learning_rate in (0.01, 0.5)
    )
    jax.tree.map(np.testing.assert_array_equal, first.variables, second.variables)


@pytest.mark.parametrize("verbose", [False, True])
def test_messages_are_printed_only_if_verbose_and_no_logger_changes(
    resolve_arguments, capsys, verbose
):
    loggers = logging.getLogger(), logging.getLogger("migraph")
    configurations = [(logger.level, list(logger.handlers)) for logger in loggers]
    resolve_arguments(NodeTask, verbose=verbose)
    output = capsys.readouterr()
    assert (output.out.count("task: classification"), bool(output.out)) == (verbose, verbose)
    assert not output.err
    assert [(logger.level, logger.handlers) for logger in loggers] == configurations


@pytest.mark.parametrize("verbose", [False, True])
def test_messages_reach_configured_handlers(resolve_arguments, caplog, capsys, verbose):
    with caplog.at_level(logging.INFO, "migraph"):
        resolve_arguments(NodeTask, verbose=verbose)
    assert caplog.text.count("task: classification") == 1
    assert capsys.readouterr().out.count("task: classification") == verbose


def test_console_handler_does_not_duplicate_messages(
    resolve_arguments, caplog, capsys, monkeypatch
):
    handlers = [logging.StreamHandler(sys.stdout)]
    monkeypatch.setattr(logging.getLogger("migraph"), "handlers", handlers)
    with caplog.at_level(logging.INFO, "migraph"):
        resolve_arguments(NodeTask, verbose=True)
    assert capsys.readouterr().out.count("task: classification") == 1


def test_unencodable_characters_in_messages_are_escaped(resolve_arguments, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", console)
    resolve_arguments(NodeTask, verbose=True, nodes=NODES.replace("law", "Łódź"))
    assert rb"\u0141\xf3d\u017a" in console.buffer.getvalue()
