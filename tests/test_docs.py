import inspect
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import migraph as mg
from tests.helpers.doc_examples import run_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_CODE = [page for page in PAGES if "```python" in page.read_text("utf-8")]
PUBLIC_MODULES = {"mg": mg} | {
    f"mg.{name}": value for name in mg.__all__ if inspect.ismodule(value := getattr(mg, name))
}


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
@pytest.mark.slow
def test_every_python_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    text = page.read_text("utf-8")
    # Only the extra "peers" may be absent. An indented or mistyped block counts as not run.
    skipped_count = 0 if find_spec("torch_geometric") else text.count("# needs torch_geometric")
    assert run_page(page) == text.count("```py") - skipped_count


def test_run_page_propagates_errors_and_does_not_count_skipped_blocks(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n```python\n# needs absent_package\nx = 2\n```\n")
    assert run_page(page) == 1
    page.write_text("```python\nx = 1\n```\n```python\nassert x == 2\n```\n")
    with pytest.raises(AssertionError):
        run_page(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_reference_lists_every_public_name_under_its_module(module_name):
    sections = (ROOT / "docs" / "api.md").read_text("utf-8").split("\n## ")[1:]
    (section,) = (text for text in sections if f"`{module_name}`" in text.partition("\n")[0])
    listed_names = {match[0] for match in re.findall(r"`(\w+)([^`]*)`", section)}
    module = PUBLIC_MODULES[module_name]
    public_names = {name for name in module.__all__ if f"mg.{name}" not in PUBLIC_MODULES}
    if module is not mg:  # A name that `mg` re-exports is listed there.
        public_names = {x for x in public_names if getattr(module, x) is not getattr(mg, x, None)}
    assert public_names - listed_names == set()


@pytest.mark.parametrize("module", PUBLIC_MODULES.values(), ids=PUBLIC_MODULES)
def test_public_functions_document_every_argument_and_have_an_example(module):
    for name in module.__all__:
        if inspect.isfunction(function := inspect.unwrap(getattr(module, name))):
            docstring = inspect.getdoc(function)
            args_section = docstring.partition("Args:")[2].split("\n\n")[0]
            entries = re.findall(r"(?m)^    ([\w, ]+):", args_section)
            documented_names = set(re.findall(r"\w+", " ".join(entries)))
            assert set(inspect.signature(function).parameters) == documented_names, name
            assert ">>>" in docstring, name
