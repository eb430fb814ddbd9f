"""The peers meet migraph's convergence criterion, and the checks detect violations."""

import json
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("torchdeq", reason="needs the peers extra")

import migraph as mg
from benchmarks.common import cases
from benchmarks.common.hardware_limits import HardwareLimits
from benchmarks.common.solution_checks import SolutionAndGradients, SolutionChecker
from benchmarks.peers import (
    peer_benchmark,
    peer_solves,
    peer_tables,
    peer_training,
    peer_tuning,
    torch_device,
    torch_replay,
    torch_standard,
    torch_tuned,
)
from benchmarks.peers.torch_mignn import Trainer
from migraph.runner.configs import registry

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CSR tensor support|invariant checks)")

TOL = 1e-4


@pytest.mark.slow
def test_command_checks_every_peer_and_resumes(tiny_graph, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        peer_benchmark, "measure_hardware_limits", lambda: HardwareLimits(1e10, 1e11)
    )
    monkeypatch.setattr(torch_device, "match_jax_precision", lambda: None)  # would outlast the test
    options = {"widths": (4,), "weights": ("near-I",), "seconds": 0, "out": tmp_path / "p.json"}
    peer_benchmark.main(("small",), only="solves", **options)
    (solve,) = json.loads(options["out"].read_text())["cases"]
    assert list(solve["checks"]) == ["migraph", "tuned", "usual", "jraph"]
    assert solve["alpha"] < 1

    peer_benchmark.main(("small",), resume=True, **options)
    resumed_solve, step = json.loads(options["out"].read_text())["cases"]
    assert resumed_solve == solve
    assert list(step["checks"]) == ["tuned", "usual"]
    assert "without the chains" in capsys.readouterr().out
    with pytest.raises(ValueError, match="another tolerance"):
        peer_benchmark.main(("small",), resume=True, tol=1e-3, **options)


@pytest.mark.slow
def test_training_check_detects_missing_consistency_loss(tiny_graph, monkeypatch):
    experiment = registry.build_config(registry.ConfigName("cora", "mignn"))
    labels = np.where(np.arange(60) % 2, np.arange(60) % 7, peer_training.UNLABELLED)

    def list_failures():
        training = peer_training.TrainingBenchmark(
            experiment.model, experiment.training, tiny_graph, labels
        )
        row = {"graph": "small", "width": 4, "detail": "gated"} | training.compare_peers(4, 0)
        assert list(row["checks"]) == ["tuned", "usual"]
        return peer_tables.list_failed_checks([row])

    assert not list_failures()
    train = Trainer.run_training_step
    monkeypatch.setattr(
        Trainer, "run_training_step", lambda self, solve, targets: train(self, solve)
    )
    assert list_failures()


@pytest.mark.slow
def test_explicit_model_is_timed_against_pytorch_geometric(tiny_graph):
    row = peer_training.create_random_label_training(
        mg.nn.GCNII(layers=3), tiny_graph
    ).compare_explicit_model(0)
    assert list(row["seconds"]) == ["migraph", "usual"]


@pytest.fixture
def solve_case():
    """Return a checker, a tuned solver and a function that runs it, for two directed graphs."""
    rng = np.random.default_rng(0)
    endpoints = np.hstack([rng.integers(40, size=(2, 120)), rng.integers(40, 60, size=(2, 60))])
    graph, n_node = mg.from_edges(*endpoints, 60), np.array([40, 20])
    G, W = (
        cases.build_operator("small", graph).matrix.to_scipy(),
        cases.make_weight("small", "easy", 6),
    )
    B, cotangent = cases.make_node_matrices(graph, 6)
    B[:5] *= 100  # with only the graph-level criterion, these would mask other nodes' errors
    run = peer_solves.make_torch_runner(W, B, cotangent)
    solver = torch_tuned.Equilibrium(torch_tuned.Graph.create(G, n_node), TOL)
    checker = SolutionChecker(G, W, B, cotangent, n_node, TOL)
    return (
        checker,
        solver,
        lambda solver: SolutionAndGradients(*map(torch_device.to_numpy, run(solver))),
    )


@pytest.mark.parametrize("alpha", [0.6, 1.0, 1.1])
def test_tuned_peer_converges_at_each_step_size(solve_case, alpha):
    checker, solver, run = solve_case
    assert max(checker(run(replace(solver, alpha=alpha)), run(solver)).values()) <= 1


def test_torchdeq_runs_minimum_converging_step_count(solve_case):
    checker, solver, run = solve_case
    steps = peer_tuning.count_min_steps(solver.graph, TOL, run)

    def run_checks(removed_steps):
        counts = {direction: count - removed_steps for direction, count in steps.items()}
        return checker(run(torch_standard.Equilibrium(solver.graph.G, counts)), run(solver))

    assert max(run_checks(0).values()) <= 1
    assert min(run_checks(2)["stopping rule"], run_checks(2)["adjoint"]) > 1


def test_checker_detects_small_errors(solve_case):
    checker, solver, run = solve_case
    correct = run(solver)
    untransposed = replace(solver, graph=solver.graph._replace(transposed=solver.graph.G))
    assert checker(run(untransposed), correct)["adjoint"] > 1
    assert checker(run(untransposed), correct, mixed=True)["adjoint"] > 1
    assert checker(correct._replace(z=1.01 * correct.z), correct)["value"] > 1
    assert checker(correct._replace(dB=1.001 * correct.dB), correct)["adjoint"] > 1
    assert checker(correct._replace(dW=1.01 * correct.dW), correct)["dW"] > 1


def test_diverging_step_size_falls_back_to_picard(solve_case):
    _, solver, run = solve_case
    tuned = peer_tuning.Damping(alpha=3.0, picard_steps=20).create_solver(solver.graph, TOL)
    _, outputs = peer_tuning.time_with_fallback({"tuned": lambda: run(tuned)}, tuned, 0)
    np.testing.assert_array_equal(outputs["tuned"].z, run(solver).z)


@pytest.mark.parametrize("alpha", [1.0, 0.85])
def test_replayed_peer_matches_tuned_peer(tiny_graph, monkeypatch, alpha):
    if torch_device.get_device().type != "cuda":  # the capture then simply runs the steps
        monkeypatch.setattr("torch.cuda.CUDAGraph", mock.Mock)
        monkeypatch.setattr("torch.cuda.graph", lambda *_, **__: nullcontext())
    arrays = cases.make_weight("small", "easy", 4), *cases.make_node_matrices(tiny_graph, 4)
    solver = torch_tuned.Equilibrium(
        peer_solves.SolveBenchmark("small", tiny_graph, TOL).torch_graph, TOL, alpha
    )
    expected = peer_solves.make_torch_runner(*arrays)(solver)
    for pair in zip(torch_replay.capture_solve(solver, *arrays)(), expected, strict=True):
        np.testing.assert_allclose(*map(torch_device.to_numpy, pair), rtol=1e-5, atol=1e-5)
