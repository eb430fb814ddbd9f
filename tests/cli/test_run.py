"""`migraph run` on the benchmark datasets, and its flags."""

import pytest

from migraph import activations, solvers
from migraph.cli import run
from migraph.runner import progress, store
from tests.cli.commands import read_result, run_and_read_result


def test_default_config_runs_without_data_files_and_is_not_overwritten(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("MIGRAPH_DATA", str(tmp_path / "missing"))
    result = run_and_read_result(tmp_path)
    assert (result["format"], result["name"], result["test_mean"]) == (3, "chains_mignn", 1)
    assert result["config"]["model"]["solver"] == {"type": "Auto"}
    assert {"test_std", "val_mean", "versions", "device"} < set(result)
    assert (tmp_path / "curves.png").stat().st_size > 10_000
    assert "100.00" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"already contains result\.json"):
        run_and_read_result(tmp_path)
    store.write_json(tmp_path / "result.json", result | {"device": {"count": 4}})
    with pytest.raises(SystemExit, match="Pass --devices 4"):
        run_and_read_result(tmp_path, "--resume")


@pytest.mark.parametrize(
    "arguments", ["--data.length 1000 --data.classes 3", "--data.directed False --data.classes 3"]
)
@pytest.mark.slow
def test_long_and_undirected_chains_reach_full_accuracy(tmp_path, arguments):
    result = run_and_read_result(tmp_path, *arguments.split(), "--training.patience", "10")
    assert result["test_mean"] == 1


@pytest.mark.slow
def test_failed_run_is_recorded_without_a_mean(tmp_path):
    with pytest.raises(SystemExit, match="forward solve of layer_0 stopped"):
        run_and_read_result(tmp_path, "--model.solver", "picard", "--model.max_steps", "2")
    result = read_result(tmp_path)
    assert result["test_mean"] is None
    assert "max_steps" in result["runs"][0]["failure"]


@pytest.mark.slow
def test_deep_model_run_writes_a_smoothness_plot(real_data, tmp_path):
    arguments = "--config cora_gcn_sct --model.layers 16 --splits 2 --training.epochs 2"
    result = run_and_read_result(tmp_path, *arguments.split())
    assert [entry["seed"] for entry in result["runs"]] == [0, 1]
    assert result["published"] == 0.714
    assert (tmp_path / "smoothness.png").exists()


@pytest.mark.parametrize(
    ("arguments", "metric"),
    [
        ("--config mutag_gin --training.epochs 3", "accuracy"),
        ("--config mutag_wl", "accuracy"),
        ("--config mutag_mlp --data.name ogbg-molbace --training.epochs 1", "roc_auc"),
        ("--config cora_mlp --data.name minesweeper --training.epochs 1", "roc_auc"),
    ],
)
@pytest.mark.slow
def test_run_reports_the_metric_of_its_dataset(real_data, tmp_path, arguments, metric):
    result = run_and_read_result(tmp_path, *arguments.split(), "--splits", "2")
    assert (result["metric"], len(result["runs"])) == (metric, 2)
    assert (result["published"] is None) == ("--data.name" in arguments)
    if "gin" in arguments:
        first_curve, second_curve = (entry["curves"]["test_score"] for entry in result["runs"])
        expected = (max(first_curve) + max(second_curve)) / 2
        assert result["test_selected"]["each_fold"]["mean"] == pytest.approx(expected)


def test_solver_and_activation_flags_accept_a_parameter():
    arguments = "--model.solver douglas-rachford:2 --model.activation leaky-relu:0.1 --splits 2"
    model = run.parse_arguments(["--config", "cora_mignn", *arguments.split()]).experiment.model
    assert model.solver == solvers.DouglasRachford(2)
    assert model.activation == activations.leaky_relu(0.1)


def test_layers_flag_selects_the_preset_of_its_depth():
    options = run.parse_arguments(["--config", "cora_egnn", "--model.layers", "32"])
    assert options == run.parse_arguments(["--config", "cora_egnn_32"])
    assert options.experiment.model.c == 0.15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config cora_mign", "Did you mean cora_mignn"),
        ("--model.hiden 3", "model.hidden"),
        ("--model.solver newton", "not one of"),
        ("--model.solver picard:3", "not one of"),
        ("--model.hidden 0", "hidden is 0"),
        ("--splits 0", "splits is 0"),
        ("--data.name coar", "Did you mean cora"),
        ("--config cora_mlp --data.length 9", "apply only to"),
        ("--config cora_mlp --data.graphs graphs.csv", "--data.graphs"),
        ("--resume nowhere --splits 1", "There is no config at nowhere"),
        ("--list", "Start with one of these"),
    ],
)
def test_run_exits_with_a_message_before_creating_output(tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit) as exit_info:
        run_and_read_result(tmp_path / "out", *arguments.split())
    assert message in "".join([str(exit_info.value), *capsys.readouterr()])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "is damaged"),
        ('{"format": 99}', "has format 99"),
        ('{"format": 1, "name": "cora_gcn", "config": 3}', "not an experiment"),
        ('{"format": 1, "name": "cora_gcn", "config": {"type": "eval"}}', "own classes"),
    ],
)
def test_invalid_config_file_exits_with_a_message(tmp_path, content, message):
    (tmp_path / "config.json").write_text(content)
    with pytest.raises(SystemExit, match=message):
        run.main(["--config", str(tmp_path / "config.json")])


def test_help_lists_the_file_and_model_flags(capsys):
    with pytest.raises(SystemExit):
        run.parse_arguments(["--help"])
    assert {"--data.edges", "--model.solver"} <= set(capsys.readouterr().out.split())


def test_run_prints_progress_when_stdout_is_not_a_terminal(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_INTERVAL_SECONDS", 0)
    run_and_read_result(tmp_path, "--config", "chains_mlp", "--training.epochs", "2")
    assert "epoch 2 of at most 2" in capsys.readouterr().out
