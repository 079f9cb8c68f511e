"""train, predict, scale and grid, against LIBSVM's own programs where they are installed."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fastsvm import SVC, dump_svmlight_file, load_svmlight_file
from fastsvm import kernels as K
from fastsvm._cli.main import main
from tests.reference import blobs, data_for, run_python

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="needs LIBSVM's programs")
NUMBER = r"-?\d+\.?\d*(?:e[-+]?\d+)?"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, codes = blobs(150, 4, 3)
    X[abs(X) < 0.4] = 0
    dump_svmlight_file(X, np.array([7, -2, 5])[codes], "three")
    dump_svmlight_file(X, np.where(codes, 1, -1), "two")
    dump_svmlight_file(*data_for("SVR", 150, 4), "real")
    dump_svmlight_file(
        np.column_stack([np.arange(1, 151), K.RBF(0.2)(X)]), codes, "gram", zero_based=True
    )
    dump_svmlight_file(np.column_stack([X[:, :3] * 2, X[:, 3] * 0, X[:, 0]]), codes, "wider")


@pytest.fixture
def ours(capfd):
    def run(command, status=0):
        assert main(command.split()) == status
        printed = capfd.readouterr()
        return printed.err if status else printed.out

    return run


def theirs(command):
    return subprocess.run(
        f"svm-{command}".split(), check=True, capture_output=True, text=True
    ).stdout


def assert_alike(found, wanted, atol):
    assert re.sub(NUMBER, "#", found) == re.sub(NUMBER, "#", wanted)
    numbers = (np.array(re.findall(NUMBER, text), float) for text in (found, wanted))
    np.testing.assert_allclose(*numbers, atol=atol, rtol=atol)


@needs_libsvm
@pytest.mark.parametrize(
    ("options", "data"),
    [
        ("", "two"),
        ("-c 3 -g 0.5 -h 0 -m 5 -w-2 4 -w5 0.5", "three"),
        ("-s 1 -n 0.41 -t 1 -d 2 -r 1", "three"),
        ("-t 3 -g 0.01 -r -0.5", "two"),
        ("-t 4", "gram"),
        ("-s 2 -n 0.31", "two"),
        ("-s 3 -p 0.2 -t 0", "real"),
        ("-s 4 -n 0.31 -c 2", "real"),
    ],
)
def test_train_and_predict(options, data, ours):
    printed = ours(f"train -e 1e-7 {options} {data}")
    wanted = theirs(f"train -e 1e-7 {options} {data} peer")
    assert_alike(
        *(re.sub(r"(?m)^[.*]*\n|#iter = \d+", "", text) for text in (printed, wanted)), 1e-4
    )
    assert_alike(
        *(Path(name).read_text().partition("SV\n")[0] for name in (f"{data}.model", "peer")), 1e-4
    )
    test = "gram" if data == "gram" else "wider"
    for model in f"{data}.model", "peer":
        assert_alike(
            ours(f"predict {test} {model} mine"), theirs(f"predict {test} {model} wanted"), 1e-5
        )
        assert_alike(Path("mine").read_text(), Path("wanted").read_text(), 1e-9)


@needs_libsvm
@pytest.mark.parametrize(("options", "data"), [("", "two"), ("", "three"), ("-s 3", "real")])
def test_probabilities_and_cross_validation(options, data, ours):
    assert ours(f"train -q -b 1 {options} {data} model") == ""
    for flag in "-b 1", "":
        assert_alike(
            ours(f"predict {flag} {data} model mine"),
            theirs(f"predict {flag} {data} model wanted"),
            1e-5,
        )
        assert_alike(Path("mine").read_text(), Path("wanted").read_text(), 1e-5)
    assert_alike(
        ours(f"train -q -v 150 {options} {data}"), theirs(f"train -q -v 150 {options} {data}"), 1e-3
    )
    assert_alike(
        ours(f"train -q -v 5 -b 1 {options} {data}"),
        theirs(f"train -q -v 5 -b 1 {options} {data}"),
        0.1,
    )


def test_one_class_probabilities(ours):
    svmutil = pytest.importorskip("libsvm.svmutil")
    ours("train -s 2 -b 1 -n 0.31 -g 0.001 -e 1e-7 two model")
    ours("predict -b 1 wider model out")
    rows = svmutil.svm_read_problem("wider")[1]
    labels, _, chances = svmutil.svm_predict([], rows, svmutil.svm_load_model("model"), "-q -b 1")
    assert Path("out").read_text().startswith("label normal outlier\n")
    np.testing.assert_allclose(np.loadtxt("out", skiprows=1), np.column_stack([labels, chances]))
    peer = svmutil.svm_train(
        *svmutil.svm_read_problem("two"), "-q -s 2 -b 1 -n 0.31 -g 0.001 -e 1e-7"
    )
    # Rows on the boundary may count on either side, which moves the marks by a row or two.
    marks = svmutil.svm_load_model("model").prob_density_marks[:10]
    np.testing.assert_allclose(marks, peer.prob_density_marks[:10], atol=0.1 * np.ptp(marks))


@needs_libsvm
@pytest.mark.parametrize("options", ["", "-l 0", "-l -3 -u 0.5 -y 0 1"])
def test_scale(options, ours):
    assert ours(f"scale {options} -s mine three") == theirs(f"scale {options} -s wanted three")
    assert Path("mine").read_text() == Path("wanted").read_text()
    assert ours("scale -r wanted wider") == theirs("scale -r mine wider")


def test_the_tools_work_together_without_libsvm(ours):
    Path("scaled").write_text(ours("scale three"))
    X, y = load_svmlight_file("scaled", dense=True)
    assert (X.min(axis=0).tolist(), X.max(axis=0).tolist()) == ([-1] * 4, [1] * 4)
    assert "Total nSV" in ours("train -e 1e-7 scaled")
    assert "label 7 -2 5\n" in Path("scaled.model").read_text()
    assert ours("predict scaled scaled.model out").endswith("/150) (classification)\n")
    np.testing.assert_array_equal(np.loadtxt("out"), SVC(gamma=0.25, tol=1e-7).fit(X, y).predict(X))


def test_one_label_and_no_labels(ours):
    Path("same").write_text("3 1:1\n3 1:2\n")
    Path("bare").write_text("1:1\n2:2\n")
    ours("train same")
    assert ours("predict bare same.model out") == ""
    assert Path("out").read_text() == "3\n3\n"


def test_grid(ours):
    lines = ours(
        "grid -log2c -1,3,2 -log2g 1,-3,-2 -v 3 -svmtrain x -gnuplot null -h 0 -png map.png three"
    ).splitlines()
    assert len(lines) == 10 and all(
        re.fullmatch(r"\[local\] \S+ \S+ \S+ \(best c=\S+, g=\S+, rate=\S+\)", x) for x in lines[:9]
    )
    c, g, rate = map(float, lines[-1].split())
    assert rate == max(float(line.split()[3]) for line in lines[:9])
    assert ours(f"train -v 3 -c {c} -g {g} three") == f"Cross Validation Accuracy = {rate:g}%\n"
    assert re.fullmatch(r"(log2c=\S+ log2g=\S+ rate=\S+\n){9}", Path("three.out").read_text())
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    resumed = ours("grid -log2c -1,5,2 -log2g 1,-3,-2 -v 3 -resume three")
    assert (resumed.count("[resumed]"), resumed.count("[local]")) == (9, 3)
    assert len(ours("grid -log2g null -out null two").splitlines()) == 12


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train absent", "No such file"),
        ("train -z 1 two", "unknown option -z"),
        ("train -c two", "-c needs cost"),
        ("train -s 9 two", "-s needs type"),
        ("train -c -1 two", "'C' parameter"),
        ("train -v 1 two", "n must >= 2"),
        ("train real", "real, line 1: the label"),
        ("train -s 1 -n 0.9 two", "nu is infeasible"),
        ("train -t 4 two", "0:row_number"),
        ("train two no/such/folder", "no/such/folder"),
        ("predict two two out", "not a fastsvm or LIBSVM model"),
        ("predict two", "usage"),
        ("scale -l 2 two", "inconsistent"),
        ("scale -r two two", "two, line 1"),
        ("grid -log2c 1,5,-1 two", "-log2c needs"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(command, cause, ours):
    before = os.listdir()
    assert re.fullmatch(f"fastsvm {command.split()[0]}: .*{cause}.*\n", ours(command, status=1))
    assert os.listdir() == before


def test_help_compiles_nothing_and_the_tools_need_no_scipy(tmp_path):
    code = """
        import os, sys
        sys.modules["scipy.sparse"] = None
        from fastsvm._cli.main import main
        from fastsvm._runtime.monitor import compile_seconds
        names = "demo", "train", "predict", "scale", "grid", "--version"
        statuses = [main([name, "--help"]) for name in names]
        assert compile_seconds() == 0
        os.chdir(sys.argv[1])
        commands = "scale two", "train two", "predict two two.model out"
        statuses += [main(words.split()) for words in commands]
        print(set(statuses))
    """
    printed = run_python(code, tmp_path)
    assert "-log2c begin,end,step" in printed and printed.endswith("{0}\n")


def test_a_class_without_weight_leaves_the_model(ours):
    ours("train -w7 0 three model")
    labels = re.search(r"label (.*)", Path("model").read_text())[1]
    assert sorted(labels.split()) == ["-2", "5"]


def test_errors_use_the_names_in_the_file_and_the_command(ours):
    assert re.search(r"class -1 has .* class 1,", ours("train -s 1 -n 0.99 two", 1))
    assert "-w7" in ours("train -w7 -1 three", 1)


def test_earlier_grid_results_stay_until_there_are_new_ones(ours):
    results, earlier = Path("two.out"), "log2c=0.0 rate=50.0"
    results.write_text(earlier)
    ours("grid -t 1 -d 9 -log2g 900,900,1 two", 1)
    assert results.read_text() == earlier
    ours("grid -log2c 0,1,1 -log2g null -resume two.out two")
    assert re.fullmatch(rf"{earlier}\nlog2c=1.0 rate={NUMBER}\n", results.read_text())
    ours("grid -log2c 2,2,1 -log2g null two")
    assert re.fullmatch(rf"log2c=2.0 rate={NUMBER}\n", results.read_text())
