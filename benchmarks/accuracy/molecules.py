"""Sets of molecules for `benchmarks.accuracy`, and their baselines."""

import copy
import importlib.util
import json
import math
from collections.abc import Iterator
from typing import Any

import jraph
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import migraph as mg
from benchmarks.accuracy.accuracy_sets import BenchmarkInput
from migraph.datasets import Dataset
from migraph.datasets.restricted_pickle import read_pickle
from migraph.training import GraphTask

# The file, its column of labels, and the metric.
SETS = {
    "ESOL": (
        "ogbg_molesol/mapping/mol.csv.gz",
        "measured log solubility in mols per litre",
        "rmse",
    ),
    "BACE": ("ogbg_molbace/mapping/mol.csv.gz", "Class", "roc_auc"),
    "Lipophilicity": ("Lipophilicity/raw/Lipophilicity.csv", "exp", "rmse"),
    "molhiv": ("ogbg_molhiv/mapping/mol.csv.gz", "HIV_active", "roc_auc"),
}
SMALL_SETS, ALL_SETS = ("ESOL", "BACE", "Lipophilicity"), (*SETS, "Peptides")


def load_source(name: str) -> BenchmarkInput:
    root = mg.datasets.data_root()
    options = {"smiles": "smiles"}
    if name == "Peptides":
        table = pd.read_csv(root / "peptides_func/raw/peptide_multi_class_dataset.csv.gz")
        labels = pd.DataFrame(table.labels.map(json.loads).tolist()).add_prefix("function ")
        subsets = read_pickle(root / "peptides_func/raw/splits_random_stratified_peptide.pickle")
        table = labels.assign(smiles=table.smiles, split="")
        for part, rows in subsets.items():
            table.loc[rows, "split"] = part
        return BenchmarkInput(table, None, [*labels], options | {"metric": "average_precision"})
    path, label, metric = SETS[name]
    options |= {"split": "scaffold", "metric": metric}
    return BenchmarkInput(pd.read_csv(root / path), None, label, options)


def get_baselines(molecules: BenchmarkInput) -> dict[str, Any]:
    if isinstance(molecules.label, list):  # both baselines are for a single label
        return {}
    results = {"forest": lambda data: _predict_by_random_forest(molecules.graph.smiles, data)}
    return results | (
        {"GINE": _predict_by_gine} if importlib.util.find_spec("torch_geometric") else {}
    )


def _predict_by_random_forest(smiles: pd.Series, data: Dataset) -> Iterator[np.ndarray]:
    """Fit 500 trees to 2,048 counts of Morgan fingerprints of radius 2."""
    from rdkit import Chem
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    compute_fingerprint = GetMorganGenerator(2).GetCountFingerprintAsNumPy
    train = data.splits[0].train
    x = np.stack([compute_fingerprint(Chem.MolFromSmiles(text)) for text in smiles])
    if data.task == "regression":
        forest = RandomForestRegressor(500, max_features=0.1, random_state=0)
        yield forest.fit(x[train], data.labels[train, 0]).predict(x)[:, None]
    else:
        forest = RandomForestClassifier(500, random_state=0)
        yield forest.fit(x[train], data.labels[train]).predict_proba(x)


def _predict_by_gine(data: Dataset) -> Iterator[np.ndarray]:
    """Train GINE with migraph's learning rate and dropout, and with higher ones."""
    for learning_rate, dropout in (0.004, 0.1), (0.002, 0.0):
        yield from _train_gine(data, learning_rate, dropout)


def _train_gine(data: Dataset, learning_rate: float, dropout: float) -> Iterator[np.ndarray]:
    """Yield the outputs after each epoch, with migraph's features, model size and schedule."""
    import torch
    from torch import nn
    from torch_geometric.data import Batch, Data
    from torch_geometric.nn import GINEConv, global_add_pool

    torch.manual_seed(0)
    width = GraphTask.model.hidden
    settings = GraphTask.settings
    train, val, test = data.splits[0]
    graphs = [
        Data(
            torch.tensor(g.nodes),
            torch.tensor(np.stack([g.senders, g.receivers])).long(),
            torch.tensor(g.edges["features"]),
        )
        for g in jraph.unbatch_np(copy.deepcopy(data.graph))  # it changes its input
    ]

    def build_mlp(outputs: int, hidden_module: Any) -> Any:
        return nn.Sequential(
            nn.Linear(width, width), hidden_module, nn.ReLU(), nn.Linear(width, outputs)
        )

    input_layer = nn.Linear(graphs[0].x.shape[1], width)
    head = build_mlp(data.num_outputs, nn.Dropout(dropout))
    bond_feature_count = graphs[0].edge_attr.shape[1]
    layers = [
        GINEConv(build_mlp(width, nn.BatchNorm1d(width)), edge_dim=bond_feature_count)
        for _ in range(GraphTask.model.layers)
    ]
    modules = nn.ModuleList([input_layer, head, *layers])
    step_count = math.ceil(len(train) / settings.batch_size)
    optimizer = torch.optim.Adam(modules.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, learning_rate, step_count * settings.epochs, pct_start=0.1
    )
    if data.task == "regression":
        loss, labels = nn.MSELoss(), torch.tensor(data.labels).float()
    else:
        loss, labels = nn.CrossEntropyLoss(), torch.tensor(data.labels).long()

    def compute_outputs(batch: Any) -> Any:
        h = input_layer(batch.x)
        for layer in layers:
            h = h + layer(h, batch.edge_index, batch.edge_attr).relu()
        return head(global_add_pool(h, batch.batch) / 10)

    rng = np.random.default_rng(0)
    held_out = np.r_[val, test]
    held_out_batch = Batch.from_data_list([graphs[n] for n in held_out])
    for _ in range(settings.epochs):
        modules.train()
        for batch_indices in np.array_split(rng.permutation(train), step_count):
            optimizer.zero_grad()
            loss(
                compute_outputs(Batch.from_data_list([graphs[n] for n in batch_indices])),
                labels[batch_indices],
            ).backward()
            optimizer.step()
            schedule.step()
        modules.eval()
        results = np.zeros((len(graphs), data.num_outputs))
        with torch.no_grad():
            results[held_out] = compute_outputs(held_out_batch).numpy()
        yield results
