"""The files of earlier releases load, give the same predictions, and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rdkit import Chem

import migraph as mg
from migraph.cli import run, tune
from migraph.training import fit
from tests.fixtures import make_format_1, make_format_2

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"
FORMAT_1_OUTPUTS = dict(np.load(FORMAT_1 / "outputs.npz"))
FORMAT_1_MODELS = sorted(FORMAT_1_OUTPUTS.keys() - {"checkpoint"})
FORMAT_2 = Path(__file__).parent / "fixtures" / "format-2"
FORMAT_2_OUTPUTS = dict(np.load(FORMAT_2 / "outputs.npz"))
FORMAT_2_SCORES = json.loads((FORMAT_2 / "scores.json").read_text())


def predict_held_out_rows(model, edges, nodes, label=None):
    """Return the outputs for the rows outside the training subset, and the mask of those rows.

    Earlier releases predicted them from the training labels alone, which a split column selects.
    """
    is_held_out = ~nodes.index.isin(nodes.id.argsort()[model.split.train])
    marked = nodes.assign(split=np.where(is_held_out, "test", "train"))
    return model.predict(edges, marked, label).select_dtypes(float)[is_held_out], is_held_out


@pytest.fixture
def format_1_copy(tmp_path, monkeypatch):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FORMAT_1_MODELS)
@pytest.mark.slow
def test_format_1_model_keeps_its_outputs(name, tmp_path):
    mg.load_model(FORMAT_1 / "models" / f"{name}.npz").save(tmp_path)
    model = mg.load_model(tmp_path)
    task = name.partition(".")[2]
    if task == "labels":
        actual, rows = predict_held_out_rows(model, *make_format_1.tables())
    else:
        actual = make_format_1.outputs(model, task)
        rows = slice(None)
    # Both were solved to a tolerance of 1e-3, by different solvers.
    assert_allclose(actual, FORMAT_1_OUTPUTS[name][rows], rtol=3e-3, atol=3e-3)


@pytest.mark.slow
def test_format_1_checkpoint_resumes_to_the_same_epochs(format_1_copy):
    resumed_epochs = []
    result = fit(
        make_format_1.MODELS["gind"].clone(hidden=3),
        make_format_1.small_graphs(),
        settings=make_format_1.FIT,
        checkpoint="checkpoint.npz",
        on_epoch=lambda epoch, _: resumed_epochs.append(epoch),
    )
    assert len(resumed_epochs) == 2
    assert_allclose(
        np.array(result.epochs)[:, :4], FORMAT_1_OUTPUTS["checkpoint"][:, :4], atol=2e-3
    )


@pytest.mark.parametrize("task", ["amounts", "links"])
@pytest.mark.slow
def test_format_1_run_resumes_to_the_same_result(task, format_1_copy):
    run.main(["--resume", f"stopped-{task}"])
    actual, expected = (
        json.loads(Path(path).read_text())["runs"][0]["curves"]
        for path in (f"stopped-{task}/result.json", f"result-{task}.json")
    )
    for curve, values in expected.items():
        assert_allclose(actual[curve], values, rtol=1e-4)


@pytest.mark.slow
def test_format_1_search_resumes_and_its_config_runs(format_1_copy, capsys):
    (config,) = Path("search").glob("*.json")
    run.main(["--config", str(config), "--out", "run"])
    assert json.loads(Path("run/result.json").read_text())["config"]["model"]["hidden"] == 4
    arguments = "--config chains_mlp --data.length 10 --training.epochs 4 --model.hidden 4"
    tune.main(f"{arguments} --trials 3 --out search".split())
    assert "trial 1:" not in capsys.readouterr().out
    assert json.loads(config.read_text())["search"]["trials"] == 3


@pytest.fixture
def format_2_copy(tmp_path, monkeypatch):
    shutil.copytree(FORMAT_2, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", sorted(FORMAT_2_OUTPUTS.keys() - {"checkpoint"}))
@pytest.mark.slow
def test_format_2_model_keeps_its_outputs_and_scores(name, tmp_path):
    mg.load_model(FORMAT_2 / "models" / f"{name}.npz").save(tmp_path)
    model = mg.load_model(tmp_path)
    arguments = make_format_2.get_prediction_arguments(name)
    scores = FORMAT_2_SCORES.get(name)
    if "label_propagation" in model.named_stages:
        outputs, rows = predict_held_out_rows(model, *arguments)
        scores = {subset: scores[subset] for subset in ("val", "test")}
    else:
        outputs = make_format_2.compute_outputs(model, name)
        rows = slice(None)
    if name == "chiral-molecules":  # Only a canonical SMILES keeps its features.
        smiles = arguments[0].smiles
        rows = (smiles == smiles.map(Chem.CanonSmiles)).to_numpy()
        scores = None
        outputs = outputs[rows]
        assert rows.sum() >= 10
    assert_allclose(outputs, FORMAT_2_OUTPUTS[name][rows], rtol=3e-3, atol=3e-3)
    if scores:
        actual = model.evaluate(*arguments)
        assert {subset: actual[subset] for subset in scores} == pytest.approx(
            scores, rel=3e-3, abs=3e-3
        )


@pytest.mark.slow
def test_format_2_molecule_model_distinguishes_enantiomers_but_not_equivalent_smiles():
    model = mg.load_model(FORMAT_2 / "models" / "chiral-molecules.npz")
    l_alanine, equivalent, d_alanine = model.predict(
        ["N[C@@H](C)C(=O)O", "C[C@H](N)C(=O)O", "N[C@H](C)C(=O)O"]
    ).prediction
    assert equivalent == pytest.approx(l_alanine, abs=1e-4)
    assert abs(d_alanine - l_alanine) > 0.01


@pytest.mark.slow
def test_format_2_run_resumes_from_its_repeated_command(format_2_copy):
    run.main(f"{make_format_2.RUN_COMMANDS['chiral']} --out stopped-chiral --resume".split())
    assert mg.load_model("stopped-chiral").preprocessor.stereo_convention == "canonical"


@pytest.mark.slow
def test_format_2_checkpoint_resumes_to_the_same_epochs(format_2_copy):
    resumed_epochs = []
    result = make_format_2.fit_with_checkpoint(
        "checkpoint.npz", on_epoch=lambda epoch, _: resumed_epochs.append(epoch)
    )
    assert len(resumed_epochs) == 2
    expected = FORMAT_2_OUTPUTS["checkpoint"]
    assert_allclose(np.array(result.epochs)[:, :4], expected[:, :4], atol=2e-3)


@pytest.mark.parametrize("name", make_format_2.RUN_COMMANDS)
@pytest.mark.slow
def test_format_2_run_resumes_to_the_same_result(name, format_2_copy):
    run.main(["--resume", f"stopped-{name}"])
    actual, expected = (
        json.loads(Path(path).read_text())["runs"][0]
        for path in (f"stopped-{name}/result.json", f"result-{name}.json")
    )
    for curve in "train_loss", "val_loss", "val_score", "test_score":
        assert_allclose(actual["curves"][curve], expected["curves"][curve], rtol=3e-3)
    assert actual["test"] == pytest.approx(expected["test"], rel=3e-3, abs=1e-3)
