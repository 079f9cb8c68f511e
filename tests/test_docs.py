"""The examples in the docs run, and their links lead somewhere."""

import doctest
import importlib.util
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import fastsvm
from fastsvm import svmutil
from fastsvm._model.predictor import Routes
from fastsvm._training.strategy import SWITCHES
from tests.reference import ROOT

PAGES = {path.name: path for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
TEXTS = {name: path.read_text("utf-8") for name, path in PAGES.items()}
#: Not every Python or emulator can run these. CI runs each one's examples on some Python that can.
OPTIONAL = "onnxruntime", "mlflow", "skops", "dask"
ABSENT = [name for name in OPTIONAL if not importlib.util.find_spec(name)]


@pytest.mark.parametrize("page", sorted(name for name in PAGES if "```python" in TEXTS[name]))
def test_examples(page, tmp_path):
    def run(*arguments):
        env = {**os.environ, "MPLBACKEND": "agg", "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-W", "error::UserWarning:__main__", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    blocks = re.findall(r"```python\n(.*?)```", TEXTS[page], re.S)
    script = "\n".join(b for b in blocks if not any(f"import {name}" in b for name in ABSENT))
    (tmp_path / "example.py").write_text(script, "utf-8")
    run("example.py")
    for words, target in re.findall(r"(?m)^fastsvm ([a-z]+ -.*?)(?: > (\S+))?$", TEXTS[page]):
        (tmp_path / (target or "printed")).write_text(run("-m", "fastsvm", *shlex.split(words)))
    for figure in tmp_path.glob("*.png") if "FASTSVM_FIGURES" in os.environ else ():
        shutil.copy(figure, os.environ["FASTSVM_FIGURES"])


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#]+)", TEXTS[page])]
    assert links and not [(p, link) for p, link in links if not (PAGES[p].parent / link).exists()]


def test_links_to_sections_name_a_heading():
    def anchors(text):
        headings = re.findall(r"(?m)^#+ (.*)", text)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    pattern = r"\]\((?:docs/)?(\w+\.md)?#([^)]+)"
    links = [(to or page, part) for page in PAGES for to, part in re.findall(pattern, TEXTS[page])]
    assert links and not [link for link in links if link[1] not in anchors(TEXTS[link[0]])]


def test_the_architecture_explains_every_switch_and_no_other():
    switches = {*SWITCHES, *Routes._fields} - {"sizes"}
    table = TEXTS["architecture.md"].split("| Switch |")[1].split("\n\n")[0]
    assert set(re.findall(r"(?m)^\| `(\w+)`", table)) == switches | {"compiled_newton"}


def test_the_reference_names_everything_public():
    names = [*fastsvm.__all__, *fastsvm.kernels.__all__, *fastsvm.plot.__all__, *svmutil.__all__]
    code = " ".join(re.findall(r"`+([^`]+)`+", TEXTS["api.md"]))
    assert not set(names) - set(re.findall(r"\w+", code))


@pytest.mark.parametrize("documented", [fastsvm.SVC, fastsvm.kernels])
def test_examples_in_docstrings(documented):
    example = doctest.DocTestParser().get_doctest(documented.__doc__, {}, "example", None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", [name for name in fastsvm.__all__ if re.search("SV[CRM]", name)])
def test_docstrings_name_every_argument(name):
    kind = getattr(fastsvm, name)
    methods = [member for key, member in inspect.getmembers(kind, callable) if key[0] != "_"]
    for documented in kind, *methods:
        arguments = set(inspect.signature(documented).parameters) - {"self"}
        assert "%(" not in documented.__doc__
        assert arguments <= set(re.findall(r"\w+", documented.__doc__)), documented
