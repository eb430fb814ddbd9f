import io
import sys

import pytest

from migraph.cli import main
from migraph.utils.console import print_text


@pytest.fixture
def console_factory(monkeypatch):
    def replace_stdout(encoding):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding, newline="\n"))
        return sys.stdout

    return replace_stdout


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("utf-8", "Łódź"), ("cp1252", r"\u0141ód\u017a"), ("ascii", r"\u0141\xf3d\u017a")],
)
def test_print_text_escapes_only_unencodable_characters(console_factory, encoding, expected):
    console = console_factory(encoding)
    print_text("Łódź")
    assert console.buffer.getvalue().decode(encoding) == expected + "\n"


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_help_is_printed_in_any_encoding(console_factory, encoding):
    console = console_factory(encoding)
    with pytest.raises(SystemExit) as exit_info:
        main.main(["train", "--help"])
    console.flush()
    assert not exit_info.value.code
    assert b"--data.label" in console.buffer.getvalue()
