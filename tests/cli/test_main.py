"""The `migraph` command, and its coexistence with user packages named like migraph's."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pandas as pd
import pytest

import migraph
from migraph.cli import main
from tests.helpers.communities import make_communities

ROOT = Path(__file__).parents[2]


def run_python(working_directory, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(working_directory)}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=working_directory, env=environment
    )


def test_predict_reproduces_the_predictions_of_train(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    edges, nodes = make_communities()[:2]
    edges.to_csv("e.csv", index=False)
    nodes.to_csv("n.csv", index=False)
    command = "train e.csv n.csv --label topic --config csv_mlp --training.epochs 2 --out clubs"
    main.main(command.split())
    assert f"device: {jax.devices()[0].device_kind}" in capsys.readouterr().out
    main.main(["predict", "clubs", "e.csv", "n.csv", "--out", "new.csv"])
    pd.testing.assert_frame_equal(pd.read_csv("new.csv"), pd.read_csv("clubs/predictions.csv"))


def test_train_arguments_convert_to_run_arguments():
    actual = main.to_run_arguments(["m.csv", "--smiles=s", "--graph-id", "g", "--seed", "1"])
    expected = "--config csv_mignn --data.graphs m.csv --data.smiles=s --data.graph-id g --seed 1"
    assert actual == expected.split()


@pytest.mark.parametrize(
    ("command", "message"),
    [("train a b c", "unexpected positional argument 'c'"), ("fit", "unknown command 'fit'")],
)
def test_invalid_command_exits_with_usage(command, message):
    with pytest.raises(SystemExit, match=rf"{message}\.\n\nUsage:"):
        main.main(command.split())


def test_version_flag_prints_the_package_version(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["migraph", "--version"])
    main.main()
    assert capsys.readouterr().out == f"migraph {migraph.__version__}\n"


def test_help_does_not_import_the_subcommands(tmp_path):
    script = (
        "import sys; from migraph.cli.main import main; main(['--help']);"
        "assert not {'migraph.runner', 'pandas', 'tyro'} & sys.modules.keys()"
    )
    assert run_python(tmp_path, "-c", script).startswith(b"Usage:")


def test_user_namespace_packages_are_not_shadowed(tmp_path):
    for directory in "experiments/configs", "benchmarks":
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "mine.py").touch()
    script = "import experiments.configs.mine, benchmarks.mine, migraph.cli.main; print('ok')"
    assert b"ok" in run_python(tmp_path, "-c", script)


@pytest.mark.slow
def test_command_does_not_import_a_user_package_named_experiments(tmp_path):
    (tmp_path / "experiments").mkdir()
    for module in "__init__", "cli":
        (tmp_path / "experiments" / f"{module}.py").write_text("raise SystemExit(1)")
    assert b"cora_mignn" in run_python(tmp_path, "-m", "migraph", "run", "--list")
