from types import SimpleNamespace

from experiments.paper import protocol

MUTAG_INDICES = list(range(188))


def test_protocol_trains_on_nine_folds_and_selects_the_epoch_on_the_mean_curve(
    real_data, tmp_path, monkeypatch, capsys
):
    held_out_indices = []

    def fit_stub(model, data, split, settings, seed):
        assert sorted([*split.train, *split.val]) == MUTAG_INDICES
        held_out_indices.extend(split.val)
        curve = (0.9, 0.8, 0.5) if seed % 2 else (0.1, 0.6, 0.5)
        return SimpleNamespace(epochs=[SimpleNamespace(val_score=score) for score in curve])

    monkeypatch.setattr(protocol, "fit", fit_stub)
    for _ in range(2):  # The second call reads the cached curves.
        protocol.main(out=tmp_path)
        assert "| 70.0 ± 10.0 | 50.0 ± 0.0 | 89.4 |" in capsys.readouterr().out
    assert sorted(held_out_indices) == MUTAG_INDICES
