import pandas as pd

from migraph.io.writers import write_csv


def test_csv_writer_escapes_spreadsheet_formulas(tmp_path):
    cells = ["=1+1", " +x", "-5", "007", "a;=b", "\tc", "-1+2"]
    write_csv(pd.DataFrame({"@id": cells, "p": -0.5}), tmp_path / "p.csv")
    expected = ["'=1+1", "' +x", "-5", "007", "a;=b", "'\tc", "'-1+2"]
    assert pd.read_csv(tmp_path / "p.csv", dtype=str)["'@id"].tolist() == expected
    assert '"a;=b"' in (tmp_path / "p.csv").read_text()
