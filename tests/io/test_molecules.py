"""Equivalent SMILES yield isomorphic graphs, and stereoisomers yield different graphs."""

import re
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from rdkit import Chem

from migraph.io import stereochemistry
from migraph.io.molecules import ATOM_FEATURE_NAMES, compute_canonical_keys, from_smiles

STEREOISOMERS = {
    "enantiomers": ["N[C@@H](C)C(=O)O", "N[C@H](C)C(=O)O", "NC(C)C(=O)O"],
    "meso": ["C[C@H](O)[C@H](O)C", "C[C@@H](O)[C@H](O)C", "C[C@H](O)[C@@H](O)C"],
    "double bond": ["C/C=C/CO", "C/C=C\\CO", "CC=CCO"],
    "imine": ["[H]/N=C(/C)CC", "[H]/N=C(\\C)CC"],
    "ring": ["C[C@H]1CC[C@@H](O)CC1", "C[C@H]1CC[C@H](O)CC1"],
    "fused rings": ["C1CC[C@H]2CCCC[C@@H]2C1", "C1CC[C@H]2CCCC[C@H]2C1"],
    "sulfoxide": ["C[S@](=O)c1ccccc1", "C[S@@](=O)c1ccccc1"],
    "isotope": ["[2H][C@H](C)O", "[2H][C@@H](C)O"],
}


def hash_graph(smiles, convention="cip"):
    """Return a hash of the atom and bond features that is independent of the atom order."""
    batch, _ = from_smiles([smiles], convention)
    graph = nx.Graph()
    graph.add_nodes_from(
        (index, {"x": row.tobytes().hex()}) for index, row in enumerate(batch.nodes)
    )
    bonds = zip(batch.senders, batch.receivers, batch.edges["features"], strict=True)
    graph.add_edges_from((u, v, {"x": row.tobytes().hex()}) for u, v, row in bonds)
    return nx.weisfeiler_lehman_graph_hash(graph, "x", "x", iterations=5)


def generate_equivalent_smiles(smiles, random_count):
    molecule = Chem.MolFromSmiles(smiles)
    variants = list(Chem.MolToRandomSmilesVect(molecule, random_count, randomSeed=1))
    variants.append(Chem.MolToSmiles(molecule, kekuleSmiles=True))
    variants.append(Chem.MolToSmiles(Chem.AddHs(molecule)))
    for atom in molecule.GetAtoms():
        atom.SetAtomMapNum(1 + atom.GetIdx())
    return [smiles, *variants, Chem.MolToSmiles(molecule)]


@pytest.mark.parametrize("convention", ["cip", "canonical"])
@pytest.mark.parametrize("isomers", STEREOISOMERS.values(), ids=STEREOISOMERS)
def test_graph_distinguishes_stereoisomers_but_not_equivalent_smiles(isomers, convention):
    variants = [generate_equivalent_smiles(smiles, 6) for smiles in isomers]
    hashes = [{hash_graph(smiles, convention) for smiles in group} for group in variants]
    keys = [set(compute_canonical_keys(group)) for group in variants]
    for groups in hashes, keys:
        assert all(len(group) == 1 for group in groups)
        assert all(first != second for first, second in combinations(groups, 2))


def test_chirality_columns_encode_r_and_s():
    is_chirality = np.array(ATOM_FEATURE_NAMES) == "chirality"
    l_alanine, d_alanine, _ = STEREOISOMERS["enantiomers"]  # S and R
    batch, _ = from_smiles([l_alanine, d_alanine])
    assert batch.nodes[[1, 7]][:, is_chirality].tolist() == [[0, 1], [1, 0]]


def test_canonical_convention_preserves_tags_of_canonical_smiles():
    for isomers in STEREOISOMERS.values():
        for smiles in map(Chem.CanonSmiles, isomers):
            assert hash_graph(smiles, "canonical") == hash_graph(smiles, "input")


def test_equivalent_smiles_yield_one_graph_beyond_cip_iteration_limit(monkeypatch):
    monkeypatch.setattr(stereochemistry, "MAX_CIP_ITERATIONS", 1)
    smiles = STEREOISOMERS["fused rings"][0]
    assert {*map(hash_graph, generate_equivalent_smiles(smiles, 6))} == {
        hash_graph(smiles, "canonical")
    }


def to_inchi(smiles):
    return Chem.MolToInchi(Chem.MolFromSmiles(smiles))


@pytest.mark.slow
def test_chiral_dataset_molecule_has_unique_graph_distinct_from_its_enantiomer(real_data):
    all_smiles = pd.read_csv(real_data / "Lipophilicity/raw/Lipophilicity.csv").smiles
    for smiles in all_smiles[all_smiles.str.contains("@")][::4]:
        (graph_hash,) = {*map(hash_graph, generate_equivalent_smiles(smiles, 2))}
        mirrored_smiles = re.sub("@@?", lambda match: "@" if match[0] == "@@" else "@@", smiles)
        is_chiral = to_inchi(mirrored_smiles) != to_inchi(smiles)
        assert (hash_graph(mirrored_smiles) != graph_hash) == is_chiral, smiles
