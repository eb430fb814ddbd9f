"""A molecule file yields one row per molecule, in input order."""

import gzip
import io

import pandas as pd
import pytest
from rdkit import Chem

from migraph.cli import main
from migraph.datasets import DataError
from migraph.io.graph_collection import GraphCollection, read_collection
from migraph.io.molecule_files import apply_default_smiles_column
from migraph.io.options import Options

SMILES = ["CCO", "C[C@H](N)C(=O)O", "C/C=C\\C#N"]


def read_molecule_text(path, text, smiles_column=None) -> GraphCollection:
    content = text.encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    options = apply_default_smiles_column(path, Options(smiles=smiles_column))
    return read_collection(path, None, None, options)


def format_lines(template, header=""):
    return header + "".join(template.format(smiles, index) for index, smiles in enumerate(SMILES))


@pytest.mark.parametrize(
    ("filename", "text", "smiles_column", "expected_columns"),
    [
        ("m.smi", format_lines("{}\n"), None, ["smiles"]),
        ("m.SMI.gz", format_lines("{}  m{}\r\n", "\ufeff# comment\n"), "mol", ["mol", "2"]),
        ("m.smi", format_lines("{0} m{1} 0.{1}\n"), "1", ["1", "2", "3"]),
        ("m.smi", format_lines("m{1} {0}\n"), "2", ["1", "2"]),
        ("m.smi", format_lines("{0}\tan acid\t0.{1}\n"), None, ["smiles", "2", "3"]),
        ("m.smi", format_lines("{} m{}\n", "SMILES Name \n"), None, ["SMILES", "Name"]),
        ("m.smi", format_lines("{}\tm{}\n", "canonical_smiles\tid\n"), None, ["smiles", "id"]),
        ("m.smi", format_lines("{},{}\n", "smiles,y\n"), None, ["smiles", "y"]),
        ("m.csv", format_lines("{},{}\n"), "1", ["1", "2"]),
        ("m.csv", format_lines("{1},{0}\n", "name,smiles\n"), "1", ["name", "1"]),
        ("m.csv", format_lines("{1},{0}\n", "#,smiles\n"), "smiles", ["#", "smiles"]),
    ],
)
def test_smiles_file_yields_expected_columns_and_molecules(
    tmp_path, filename, text, smiles_column, expected_columns
):
    collection = read_molecule_text(tmp_path / filename, text, smiles_column)
    assert list(collection.table.frame) == expected_columns
    assert collection.table.get_text(collection.id_column).tolist() == SMILES
    assert collection.graph.n_node.tolist() == [3, 6, 5]


def test_smi_parser_keeps_names_with_spaces_and_invalid_first_row(tmp_path):
    collection = read_molecule_text(
        tmp_path / "m.smi", "C1CC broken ring\nCCO\nC[C@H](N)O |&1:1| a racemate\n"
    )
    assert collection.table.get_text("2").tolist() == ["broken ring", "", "a racemate"]
    assert collection.row_indices.tolist() == [1, 2]
    with pytest.raises(DataError, match="line 3: has 4 fields, but the header has 3"):
        read_molecule_text(tmp_path / "m.smi", "smiles name y\nCC ethane 1\nCCO ethyl alcohol 2\n")


def test_single_column_table_keeps_row_with_empty_cell(tmp_path):
    frame = pd.DataFrame({"smiles": ["CCO", None, "CCN"]})
    frame.to_excel(tmp_path / "m.xlsx", index=False)
    for collection in (
        read_molecule_text(tmp_path / "m.csv", f"\n{frame.to_csv(index=False)}  \n\n", "smiles"),
        read_collection(tmp_path / "m.xlsx", None, None, Options(smiles="smiles")),
    ):
        assert collection.table.get_text("smiles").tolist() == ["CCO", "", "CCN"]
        assert collection.row_indices.tolist() == [0, 2]


def format_sd_text(force_v3000=False):
    buffer = io.StringIO()
    with Chem.SDWriter(buffer) as writer:
        writer.SetForceV3000(force_v3000)
        for index, smiles in enumerate(SMILES):
            molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
            molecule.SetProp("_Name", "" if index == 1 else f"é{index}")
            molecule.SetProp("SMILES", "C")  # the structure must override this field
            if index < 2:
                molecule.SetProp("code", f"00{index}")
            writer.write(molecule)
    return buffer.getvalue()


@pytest.mark.parametrize("force_v3000", [False, True])
@pytest.mark.parametrize(("filename", "newline"), [("m.sdf", "\r\n"), ("m.sd.gz", "\n")])
def test_sd_file_yields_smiles_titles_and_data_fields(tmp_path, force_v3000, filename, newline):
    text = format_sd_text(force_v3000).replace("\n", newline)
    table = read_molecule_text(tmp_path / filename, text).table
    expected = {"smiles": SMILES, "name": ["é0", "", "é2"], "code": ["000", "001", ""]}
    assert table.frame.to_dict("list") == expected


def test_invalid_sd_record_keeps_its_row(tmp_path):
    first_record, _, third_record, _ = format_sd_text().split("$$$$\n")
    collection = read_molecule_text(
        tmp_path / "m.sdf", f"{first_record}$$$$\nbroken\n$$$$\n{third_record}"
    )
    assert collection.table.get_text("smiles").tolist() == [SMILES[0], "", SMILES[2]]
    assert collection.format_invalid_rows()[0].endswith("at record 2")


def test_train_command_infers_smiles_option_for_molecule_file():
    expected = ["--data.graphs", "m.sdf.gz", "--data.label", "y", "--data.smiles", "smiles"]
    assert main.to_run_arguments(["m.sdf.gz", "--label", "y"])[2:] == expected
