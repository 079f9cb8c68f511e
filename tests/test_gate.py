"""The gate's verdicts, on figures that are given instead of measured."""

import importlib
import math
import shutil

import pytest

from tests.reference import ROOT


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "asv_benchmarks")
    return importlib.import_module("gate")


@pytest.mark.parametrize(
    ("figure", "before", "after", "is_worse"),
    [
        ("instructions", 10**6, 1_019_000, False),
        ("instructions", 10**6, 1_021_000, True),
        ("instructions", 10**6, math.nan, True),
        ("peak bytes", 1000, 2000, False),
        ("peak bytes", 10**7, 1.03e7, True),
    ],
)
def test_a_rise_beyond_its_limit_is_worse(gate, figure, before, after, is_worse):
    rows = list(gate.rises({"fit": {figure: before}}, {"fit": {figure: after}}, gate.LIMITS))
    assert ("**worse**" in "".join(gate.table(rows, set()))) == is_worse
    assert "**worse**" not in "".join(gate.table(rows, {"fit"}))


def test_only_a_new_line_accepts_a_trade(gate, monkeypatch):
    change = b" - `old`: kept.\n-- `gone`: deleted.\n+- `fit-nu` and `search`: a safer bound.\n"
    monkeypatch.setattr(gate, "git", lambda *_: change)
    assert gate.accepted_since("main") == {"fit-nu", "search"}


def test_every_plant_still_changes_the_code(gate, tmp_path):
    plants = importlib.import_module("plants")
    ignore = shutil.ignore_patterns("__pycache__")
    changes = [[edit] for _, edit in plants.REGRESSIONS.values()] + list(plants.HARMLESS.values())
    for k, edits in enumerate(changes):
        package = shutil.copytree(ROOT / "fastsvm", tmp_path / str(k), ignore=ignore)
        plants.apply(edits, package)
        for file, *_ in edits:
            assert (package / file).read_bytes() != (ROOT / "fastsvm" / file).read_bytes()
            compile((package / file).read_bytes(), file, "exec")
