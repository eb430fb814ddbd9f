import json

import networkx as nx
import numpy as np
from numpy.testing import assert_allclose

import migraph as mg
from benchmarks.accuracy import accuracy_benchmark, accuracy_sets, baselines
from tests.helpers.communities import make_communities


def test_adamic_adar_matches_networkx():
    data = mg.datasets.hold_out_links(mg.from_networkx(nx.karate_club_graph(), weight=None))
    training_graph, pairs = (
        nx.from_scipy_sparse_array(mg.graphs.to_scipy(data.graph)),
        data.pairs.tolist(),
    )
    expected = [score for *_, score in nx.adamic_adar_index(training_graph, pairs)]
    assert_allclose(np.ravel(next(baselines.predict_by_adamic_adar(data))), expected, rtol=1e-5)


def test_command_marks_best_score_and_reuses_stored_results(tmp_path, monkeypatch, capsys):
    source = accuracy_sets.BenchmarkInput(*make_communities(), "topic", {})
    monkeypatch.setattr(accuracy_sets, "load_source", lambda *_: source)
    for only in ("largest class",), ("propagation",):
        accuracy_benchmark.main(("made up",), only, out=tmp_path / "a.json")
    results = json.loads((tmp_path / "a.json").read_text())["sets"]["made up"]
    assert results["largest class"]["test"] < 0.5 < 0.9 < results["propagation"]["test"]
    assert (
        f"**{100 * results['propagation']['test']:.1f}**"
        in capsys.readouterr().out.splitlines()[-1]
    )
