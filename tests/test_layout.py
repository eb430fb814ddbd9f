"""The import graph follows the package order and has no cycle."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE_PACKAGES = "migraph", "experiments", "benchmarks"
# Each layer may import itself and earlier layers. "migraph" is the top-level __init__.py.
LAYERS = [
    *("migraph.utils", "migraph.sparse", "migraph.activations", "migraph.weights"),
    *("migraph.graphs", "migraph.operators", "migraph.smoothness", "migraph.sharding"),
    *("migraph.solvers", "migraph.nn", "migraph.datasets", "migraph.training"),
    *("migraph.io", "migraph.preprocessing", "migraph.ensemble", "migraph.explain"),
    *("migraph.estimators", "migraph", "migraph.runner", "migraph.cli", "migraph.__main__"),
    *("experiments", "benchmarks"),
]


def build_import_graph(root):
    """Map each source module to those that it imports, also in functions and for type checking."""
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for package in SOURCE_PACKAGES
        for path in (root / package).rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        package = ".".join(path.relative_to(root).parent.parts)
        imported = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                children = [f"{parent}.{alias.name}" for alias in node.names]
                imported |= {child if child in paths else parent for child in children}
        graph[module] = imported & paths.keys()
    return graph


def get_layer_index(module):
    parts = module.split(".")
    return LAYERS.index(".".join(parts[:2]) if parts[0] == "migraph" else parts[0])


def find_upward_imports(graph):
    return sorted(
        (module, imported)
        for module, imports in graph.items()
        for imported in imports
        if get_layer_index(imported) > get_layer_index(module)
    )


def find_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_no_module_imports_a_later_layer():
    assert find_upward_imports(build_import_graph(ROOT)) == []


def test_import_graph_has_no_cycle():
    assert find_cycle(build_import_graph(ROOT)) == []


@pytest.mark.parametrize(
    "statement",
    [
        "import migraph.nn.model",
        "from migraph.nn import model",
        "from ..nn.model import Model",
        "def load():\n    from migraph.nn.model import Model",
    ],
)
def test_checks_detect_each_form_of_import(statement, tmp_path):
    sources = {"utils/arrays.py": statement, "nn/model.py": "import migraph.utils.arrays"}
    for name, source in sources.items():
        path = tmp_path / "migraph" / name
        path.parent.mkdir(parents=True)
        path.write_text(source)
    graph = build_import_graph(tmp_path)
    assert find_upward_imports(graph) == [("migraph.utils.arrays", "migraph.nn.model")]
    assert set(find_cycle(graph)) == {"migraph.utils.arrays", "migraph.nn.model"}
