"""Run a seeded subset of the reliability benchmark, and test that its checks detect violations."""

import numpy as np
import pytest

from benchmarks.reliability import reliability_benchmark
from benchmarks.reliability.random_problems import EDGE_COUNT, SETUPS, generate_problem

# One setup, Auto on padded batches, so that there is one program to compile.
SEEDS = range(1, 150 * len(SETUPS), len(SETUPS))


@pytest.fixture(autouse=True)
def only_auto_solver(monkeypatch):
    monkeypatch.setattr(
        reliability_benchmark, "SOLVERS", {"Auto": reliability_benchmark.SOLVERS["Auto"]}
    )


@pytest.mark.slow
def test_random_problems_have_no_violations():
    seeds = reliability_benchmark.solve_problems(SEEDS)
    assert {name: seeds[name, "Auto"] for name in reliability_benchmark.VIOLATIONS} == {
        name: [] for name in reliability_benchmark.VIOLATIONS
    }
    for name in reliability_benchmark.COUNTS:
        assert len(seeds[name, "Auto"]) > len(SEEDS) / 2


@pytest.mark.parametrize(
    "seed",
    [9466, 52, 213],
    ids=["a row converges before its inputs", "tanh with outliers", "tanh with a stiff W"],
)
@pytest.mark.slow
def test_auto_converges_on_ill_conditioned_problems(seed):
    finding_names = {finding for finding, _ in reliability_benchmark.solve_problems([seed])}
    assert "converged" in finding_names
    assert not finding_names & set(reliability_benchmark.VIOLATIONS)


def test_problem_is_deterministic_with_fixed_shape():
    for seed in range(200):
        np.testing.assert_equal(generate_problem(seed), generate_problem(seed))
        assert len(generate_problem(seed).get_padded_edges()[0]) == EDGE_COUNT


@pytest.mark.slow
def test_each_check_detects_its_violation():
    instance = generate_problem(SEEDS[0])
    B = np.abs(np.random.default_rng(0).normal(size=instance.B.shape)).astype(np.float32)
    B[0] *= 1e6
    W = 0.5 * np.eye(instance.setup.width, dtype=np.float32)
    adjacency = np.eye(len(B), dtype=np.float32)
    instance = instance._replace(adjacency=adjacency, W=W, B=B, cotangent=B)
    correct = reliability_benchmark.solve_problem(instance)

    def find_violations(dB=correct.dB, **changes):
        outcome = correct._replace(solution=correct.solution.replace(**changes), dB=dB)
        return set(reliability_benchmark.list_findings(instance, outcome)) & set(
            reliability_benchmark.VIOLATIONS
        )

    perturbed_value = correct.solution.value.copy()
    perturbed_value[1] *= 1.01
    assert find_violations() == set()
    assert find_violations(value=perturbed_value) == {"node over tol"}
    assert "graph over tol" in find_violations(value=1.01 * correct.solution.value)
    assert find_violations(value=1.0001 * 2 * B, error_bound=1e-5) == {"error over bound"}
    assert find_violations(dB=1.01 * correct.dB) == {"adjoint over tol"}


@pytest.mark.slow
def test_command_lists_violating_seeds_and_fails(monkeypatch, capsys):
    monkeypatch.setattr(
        reliability_benchmark, "list_findings", lambda *_: ["problems", "node over tol"]
    )
    with pytest.raises(SystemExit, match="violates its tolerance"):
        reliability_benchmark.main(1, SEEDS[3])
    assert f"| node over tol | 1 | {SEEDS[3]} |" in capsys.readouterr().out
