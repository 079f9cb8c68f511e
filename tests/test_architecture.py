"""Imports point one way, and optional packages wait until they are needed."""

import ast
import graphlib
import re
import sys

from tests.reference import ROOT

#: From the bottom up. A layer may import from itself and from those before it.
LAYERS = [
    "_version _errors _parameters _html",
    "_runtime",
    "_compile",
    "_data",
    "_gram",
    "kernels",
    "_linear",
    "_solver",
    "_shortcuts",
    "_model",
    "_training",
    "_estimators",
    "_files _search _compression _inspection _diagnosis plot",
    "_cli svmutil __init__ __main__",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in (ROOT / "fastsvm").rglob("*.py")
}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


GRAPH = {
    name: {i for i in imported(ast.walk(tree)) if i.startswith("fastsvm")}
    for name, tree in MODULES.items()
}


def test_no_layer_imports_from_a_higher_one():
    edges = [(user, used) for user, imports in GRAPH.items() for used in imports]
    assert len(edges) > 100
    assert not [
        edge for edge in edges if HEIGHT[edge[0].split(".")[1]] < HEIGHT[edge[1].split(".")[1]]
    ]


def test_there_is_no_cycle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(MODULES)


def test_only_numba_and_numpy_are_imported_up_front():
    packages = {name.split(".")[0] for tree in MODULES.values() for name in imported(tree.body)}
    assert packages - sys.stdlib_module_names == {"fastsvm", "llvmlite", "numba", "numpy"}


def test_no_attribute_is_cached_without_a_lock():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree))
    names = {getattr(node, field, None) for node in nodes for field in ("name", "attr")}
    assert "built_once" in names and "cached_property" not in names


def test_the_core_names_no_shortcut():
    """The layers forbid importing one. Nor may the core's code or comments speak of one."""
    shortcut = re.compile(
        r"(?i)proximal|newton|pivot|nystr|subsample|sweeps|neighbourhood|local(matrix|updater)"
        r"|spread.?(out|sets)|merge_copies|strategy\b(?!\.py)"
    )

    def found_in(layer):
        texts = (path.read_text("utf-8") for path in (ROOT / "fastsvm" / layer).rglob("*.py"))
        return {match[0] for text in texts for match in shortcut.finditer(text)}

    assert found_in("_shortcuts") and not found_in("_solver")


def test_only_the_assembly_and_the_choosing_places_import_a_shortcut():
    def is_shortcut(name):
        return name.startswith("fastsvm._shortcuts")

    users = {name for name, used in GRAPH.items() if any(map(is_shortcut, used))}
    assert {name.removeprefix("fastsvm.") for name in users if not is_shortcut(name)} == {
        "_training.strategy",
        "_training.assembly",
        "_training.schedule",
        "_model.predictor",
    }


def test_tools_use_no_private_member_of_an_estimator():
    def private(trees, with_own=False):
        nodes = [
            node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)
        ]
        # A class that has no base cannot be an estimator, so its own members are harmless.
        own = {
            node
            for tree in trees
            for kind in tree.body
            if isinstance(kind, ast.ClassDef) and not kind.bases and not with_own
            for node in ast.walk(kind)
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
        }
        return {node.attr for node in nodes if re.match("_[a-z]", node.attr) and node not in own}

    def within(layers):
        return [tree for name, tree in MODULES.items() if name.split(".")[1] in layers]

    members = private(within(["_estimators"]), with_own=True) - {"_replace", "_asdict"}
    assert "_model" in members
    assert not members & private(
        within(["_files", "_search", "_compression", "_inspection", "plot", "_cli"])
    )
