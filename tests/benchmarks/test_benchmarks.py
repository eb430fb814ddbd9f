"""The benchmarks of the solvers and of a device run. Nothing here asserts a speed."""

import json
import re

import jax
import pytest

from benchmarks import solvers
from benchmarks.accelerator import accelerator_benchmark
from benchmarks.common import cases, device_checks, measure
from migraph.sparse import SparseMatrix


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.slow
def test_solver_benchmark_records_measurements_and_device(tiny_graph, tmp_path, devices):
    options = {"only": ("Auto", "Picard", "Sweep"), "devices": devices, "seconds": 0.01}
    solvers.main(("small",), (4,), ("monotone",), out=tmp_path / "s.json", **options)
    result = json.loads((tmp_path / "s.json").read_text())
    assert result["device"]["platform"] == jax.default_backend()
    assert re.fullmatch(r".+ CPU, \d+ cores", result["hardware"]) or jax.default_backend() != "cpu"
    for case in result["cases"]:
        assert (case["exchanged_bytes"] > 0) == (devices > 1)
        auto = case["solvers"]["Auto"]
        assert auto["history"]["residual"][-1] <= 1e-4
        assert auto["forward_passes"] > 1 < auto["adjoint_passes"]
    assert (tmp_path / "s.png").exists()


@pytest.mark.slow
def test_accelerator_report_passes_all_checks(tiny_graph, tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "load_graph", lambda name: None if name == "cora" else tiny_graph)
    accelerator_benchmark.main(("small",), (4,), 0.01, tmp_path / "report.md")
    report, record_text = (
        (tmp_path / f"report.{suffix}").read_text("utf-8") for suffix in ("md", "json")
    )
    assert measure.get_device_name() in report
    assert report.count("passed") == len(json.loads(record_text)["checks"]) == 17


def test_product_check_fails_on_low_precision(monkeypatch):
    multiply = SparseMatrix.__matmul__
    monkeypatch.setattr(SparseMatrix, "__matmul__", lambda G, z: multiply(G, z).astype("bfloat16"))
    assert next(device_checks.check_products())[1] > 1
