"""Compute stereochemistry codes for the atoms and bonds of an RDKit molecule."""

from contextlib import suppress
from typing import Literal

from rdkit import Chem
from rdkit.Chem import rdCIPLabeler

# An RDKit chiral tag is relative to the order of the atom's bonds, so it changes with the SMILES.
# "cip": R/S and E/Z labels, which depend on neither the SMILES nor the RDKit release.
# "canonical": the tags of the canonical SMILES, for models of format 2, which were trained on tags.
# "input": the tags of the SMILES as written, to resume a run of format 2.
StereoConvention = Literal["cip", "canonical", "input"]
StereoCodes = tuple[list[int], list[int]]

ATOM_CODES = {"R": 1, "r": 1, "S": 2, "s": 2}
BOND_CODES = {"Z": 2, "z": 2, "E": 3, "e": 3}
MAX_CIP_ITERATIONS = 1_250_000  # about a second; symmetric cages need exponentially many


def compute_stereo_codes(molecule: Chem.Mol, convention: StereoConvention) -> StereoCodes:
    """Return a code for each atom and for each bond. It is 0 if no configuration is specified."""
    atom_tags, bond_tags = _read_tags(molecule)
    if convention == "input" or not (any(atom_tags) or any(bond_tags)):
        return atom_tags, bond_tags
    if convention == "cip":
        with suppress(RuntimeError):  # MAX_CIP_ITERATIONS was exceeded
            return _compute_cip_codes(molecule, atom_tags, bond_tags)
    return _compute_canonical_atom_tags(molecule), bond_tags


def _read_tags(molecule: Chem.Mol) -> StereoCodes:
    # Indexing is several times as fast as RDKit's iterators.
    atoms = map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
    bonds = map(molecule.GetBondWithIdx, range(molecule.GetNumBonds()))
    return [int(atom.GetChiralTag()) for atom in atoms], [int(bond.GetStereo()) for bond in bonds]


def _compute_cip_codes(
    molecule: Chem.Mol, atom_tags: list[int], bond_tags: list[int]
) -> StereoCodes:
    labelled_molecule = Chem.Mol(molecule)
    rdCIPLabeler.AssignCIPLabels(labelled_molecule, maxRecursiveIterations=MAX_CIP_ITERATIONS)
    atom_codes = [
        ATOM_CODES.get(_get_cip_label(labelled_molecule.GetAtomWithIdx(index)), 0) if tag else 0
        for index, tag in enumerate(atom_tags)
    ]
    bond_codes = [
        BOND_CODES.get(_get_cip_label(labelled_molecule.GetBondWithIdx(index)), 0) if tag else 0
        for index, tag in enumerate(bond_tags)
    ]
    return atom_codes, bond_codes


def _get_cip_label(atom_or_bond: Chem.Atom | Chem.Bond) -> str:
    return atom_or_bond.GetProp("_CIPCode") if atom_or_bond.HasProp("_CIPCode") else ""


def _compute_canonical_atom_tags(molecule: Chem.Mol) -> list[int]:
    parameters = Chem.SmilesParserParams()
    parameters.removeHs = False  # keeps the atoms of both molecules in correspondence
    tags, _ = _read_tags(Chem.MolFromSmiles(Chem.MolToSmiles(molecule), parameters))
    atom_indices = molecule.GetPropsAsDict(True, True)["_smilesAtomOutputOrder"]
    return [tag for _, tag in sorted(zip(atom_indices, tags, strict=True))]
