"""Convert SMILES to graphs with atom and bond features, using RDKit."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jraph import GraphsTuple

from migraph.datasets import Split

try:
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdMolDescriptors
    from rdkit.Chem.Scaffolds import MurckoScaffold
except ModuleNotFoundError as error:
    raise ValueError('Reading SMILES requires RDKit: pip install -e ".[molecules]"') from error

from migraph.io.stereochemistry import StereoConvention, compute_stereo_codes

# The one-hot encoded values of each property. Any other value, such as a rare element, is all 0.
ATOM_CATEGORIES: dict[str, tuple[int, ...]] = {
    "element": (5, 6, 7, 8, 9, 14, 15, 16, 17, 34, 35, 53),
    "bonds": (0, 1, 2, 3, 4),
    "hydrogens": (0, 1, 2, 3),
    "charge": (-1, 1),
    "hybridisation": (2, 3, 4),
    "chirality": (1, 2),
    "aromatic": (1,),
    "smallest ring": (3, 4, 5, 6, 7),
    "rings": (1, 2, 3),
}
BOND_CATEGORIES = {"order": (1, 2, 3, 12), "conjugated": (1,), "in a ring": (1,), "Z or E": (2, 3)}
ATOM_FEATURE_NAMES = [name for name, values in ATOM_CATEGORIES.items() for _ in values]
ATOM_FEATURE_NAMES += ["logP", "refractivity", "polar surface", "mass"]
# Scales an atom's contributions to logP, refractivity and polar surface, and its mass, to about 1.
DESCRIPTOR_SCALES = np.array([2, 0.3, 0.05, 0.03], np.float32)


class _MoleculeArrays(NamedTuple):
    """The features of one molecule before encoding. Each bond has one row per direction."""

    atom_codes: np.ndarray
    atom_descriptors: np.ndarray
    bond_endpoints: np.ndarray
    bond_codes: np.ndarray


def from_smiles(
    smiles_strings: Iterable[str], stereo_convention: StereoConvention = "cip"
) -> tuple[GraphsTuple, np.ndarray]:
    """Return a batch of the valid molecules, and the mask of the valid `smiles_strings`."""
    molecules = []
    is_valid = []
    for smiles in smiles_strings:
        molecule = _parse_smiles(smiles)
        is_valid.append(molecule is not None)
        if molecule is not None:
            molecules.append(_extract_features(molecule, stereo_convention))
    if not molecules:
        return GraphsTuple(**dict.fromkeys(GraphsTuple._fields)), np.array(is_valid)
    batch = _MoleculeArrays(*map(np.concatenate, zip(*molecules, strict=True)))
    n_node = np.array([len(arrays.atom_codes) for arrays in molecules], np.int32)
    n_edge = np.array([len(arrays.bond_codes) for arrays in molecules], np.int32)
    node_offsets = np.repeat(n_node.cumsum() - n_node, n_edge).astype(np.int32)
    senders, receivers = (batch.bond_endpoints + node_offsets[:, None]).T
    atom_features = [
        _encode_one_hot(batch.atom_codes, ATOM_CATEGORIES),
        batch.atom_descriptors * DESCRIPTOR_SCALES,
    ]
    graph = GraphsTuple(
        nodes=np.hstack(atom_features, dtype=np.float32),
        edges={"features": _encode_one_hot(batch.bond_codes, BOND_CATEGORIES).astype(np.float32)},
        receivers=receivers,
        senders=senders,
        globals=None,
        n_node=n_node,
        n_edge=n_edge,
    )
    return graph, np.array(is_valid)


def compute_scaffold_split(smiles_strings: Iterable[str]) -> Split:
    """Split 80/10/10 by Murcko scaffold as OGB does, with the most frequent scaffolds in train."""
    indices_by_scaffold = defaultdict(list)
    for index, smiles in enumerate(smiles_strings):
        molecule = _parse_smiles(smiles)
        scaffold = MurckoScaffold.MurckoScaffoldSmiles(mol=molecule, includeChirality=True)
        indices_by_scaffold[scaffold].append(index)
    groups = sorted(indices_by_scaffold.values(), key=lambda group: (len(group), group[0]))
    molecule_count = sum(map(len, groups))
    train: list[int] = []
    val: list[int] = []
    test: list[int] = []
    for group in reversed(groups):
        if len(train) + len(group) <= 0.8 * molecule_count:
            train += group
        elif len(train) + len(val) + len(group) <= 0.9 * molecule_count:
            val += group
        else:
            test += group
    return Split(*(np.array(sorted(indices), int) for indices in (train, val, test)))


def compute_canonical_keys(smiles_strings: Iterable[str]) -> list[str]:
    """Return the canonical isomeric SMILES of each of `smiles_strings`, which must be valid."""
    return [Chem.MolToSmiles(_parse_smiles(smiles)) for smiles in smiles_strings]


def parse_sd_record(record: str) -> tuple[str, dict[str, str]]:
    """Return the SMILES and the data fields of an SD `record`, both empty if it is invalid."""
    supplier = Chem.SDMolSupplier()
    with rdBase.BlockLogs():
        supplier.SetData(record.rstrip("\n") + "\n\n$$$$\n")
        molecule = next(supplier, None)
    if molecule is None:
        return "", {}
    fields = {name: molecule.GetProp(name) for name in molecule.GetPropNames()}
    return Chem.MolToSmiles(molecule), fields


def get_atom_symbols(smiles: str) -> list[str]:
    """Return the element symbol of each atom in `smiles`, in node order."""
    molecule = _parse_smiles(smiles)
    assert molecule is not None
    return [atom.GetSymbol() for atom in molecule.GetAtoms()]


def _parse_smiles(smiles: str) -> Chem.Mol | None:
    """Return the molecule, or None if `smiles` is invalid."""
    # RDKit parses the text after a space as a name, which would truncate the molecule.
    if len(smiles.partition(" |")[0].split()) != 1:
        return None
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
    if molecule is not None and ":" in smiles:
        # Atom map numbers would affect the canonical order and stereo perception.
        for atom in molecule.GetAtoms():
            atom.SetAtomMapNum(0)
        Chem.AssignStereochemistry(molecule, cleanIt=True, force=True)
    return molecule


def _extract_features(molecule: Chem.Mol, stereo_convention: StereoConvention) -> _MoleculeArrays:
    atom_stereo_codes, bond_stereo_codes = compute_stereo_codes(molecule, stereo_convention)
    ring_info = molecule.GetRingInfo()
    atoms = list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())))
    atom_codes = [
        (
            atom.GetAtomicNum(),
            atom.GetDegree(),
            atom.GetTotalNumHs(),
            atom.GetFormalCharge(),
            atom.GetHybridization(),
            atom_stereo_codes[index],
            atom.GetIsAromatic(),
            ring_info.MinAtomRingSize(index),
            ring_info.NumAtomRings(index),
        )
        for index, atom in enumerate(atoms)
    ]
    atom_descriptors = np.column_stack(
        [
            rdMolDescriptors._CalcCrippenContribs(molecule),
            rdMolDescriptors._CalcTPSAContribs(molecule),
            [atom.GetMass() for atom in atoms],
        ]
    )
    bond_endpoints = []
    bond_codes = []
    for index, stereo_code in enumerate(bond_stereo_codes):
        bond = molecule.GetBondWithIdx(index)
        begin_index, end_index = bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()
        codes = bond.GetBondType(), bond.GetIsConjugated(), bond.IsInRing(), stereo_code
        bond_endpoints += [(begin_index, end_index), (end_index, begin_index)]
        bond_codes += [codes, codes]
    return _MoleculeArrays(
        atom_codes=np.array(atom_codes, np.int16),
        atom_descriptors=atom_descriptors.astype(np.float32),
        bond_endpoints=np.array(bond_endpoints, np.int32).reshape(-1, 2),
        bond_codes=np.array(bond_codes, np.int32).reshape(-1, len(BOND_CATEGORIES)),
    )


def _encode_one_hot(codes: np.ndarray, categories: dict[str, tuple[int, ...]]) -> np.ndarray:
    return np.hstack(
        [codes[:, [index]] == np.array(values) for index, values in enumerate(categories.values())]
    )
