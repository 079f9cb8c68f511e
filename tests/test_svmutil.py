"""`fastsvm.svmutil`, by closed forms and against the real package."""

import io
import pickle

import numpy as np
import pytest
import scipy.sparse

from fastsvm import svmutil as ours
from tests.reference import blobs, data_for, plain_kernel

X, CODES = blobs(90, 4, 3)
X[abs(X) < 0.4] = 0
TARGETS = {
    "three": np.array([7, -2, 5])[CODES],
    "two": np.where(CODES, 1, -1),
    "real": data_for("SVR", 90, 4)[1],
}
FORMS = {
    "array": np.asarray,
    "lists": np.ndarray.tolist,
    "dicts": lambda X: [{k + 1: v for k, v in enumerate(row) if v} for row in X.tolist()],
    "csr": scipy.sparse.csr_matrix,
}


@pytest.fixture
def theirs():
    return pytest.importorskip("libsvm.svmutil")


def assert_same_model(mine, real):
    for getter in "svm_type", "nr_class", "labels", "sv_indices", "nr_sv", "SV":
        assert getattr(mine, f"get_{getter}")() == getattr(real, f"get_{getter}")(), getter
    np.testing.assert_allclose(mine.get_sv_coef(), real.get_sv_coef(), atol=2e-3, rtol=1e-3)
    np.testing.assert_allclose(mine.rho, real.rho[: len(mine.rho)], atol=1e-4)
    assert mine.is_probability_model() == real.is_probability_model()


def assert_same_predictions(mine, real, atol=1e-4):
    for found, wanted in zip(mine, real):
        np.testing.assert_allclose(found, wanted, atol=atol)
    assert type(mine[0]) is type(mine[2]) is list and type(mine[0][0]) is float


def test_two_points_by_hand(capsys):
    model = ours.svm_train([-1, 1], [{1: -1}, {1: 1, 3: 0}], "-t 0 -c 10 -q")
    assert (model.get_labels(), model.get_sv_coef()) == ([1, -1], [(0.5,), (-0.5,)])
    assert (model.get_SV(), model.get_sv_indices()) == ([{1: 1.0}, {1: -1.0}], [2, 1])
    rows = [[3], (np.array([0, 5]), np.array([-2.0, 9]))]
    labels, figures, values = ours.svm_predict([1, 1], rows, pickle.loads(pickle.dumps(model)))
    assert (labels, figures[:2], values) == ([1, -1], (50, 2), [[3], [-2]])
    assert capsys.readouterr().out == "Accuracy = 50% (1/2) (classification)\n"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("three", "-c 3 -w7 2 -w-2 0.5"),
        ("two", "-t 1 -d 2 -r 1"),
        ("two", "-s 1 -n 0.4 -g 0.3"),
        ("real", "-s 3 -p 0.2"),
        ("real", "-s 4"),
    ],
)
def test_models_and_predictions_are_libsvms(theirs, target, options, form, capsys):
    y, rows, options = TARGETS[target], FORMS[form](X), f"{options} -e 1e-7 -q"
    mine, real = (library.svm_train(y, rows, options) for library in (ours, theirs))
    assert_same_model(mine, real)
    test = FORMS[form](np.c_[X + 0.1, X[:, 0]])
    found = ours.svm_predict(y, test, mine)
    printed = capsys.readouterr().out
    assert_same_predictions(found, theirs.svm_predict(y, test, real))
    assert printed[:22] == capsys.readouterr().out[:22]


@pytest.mark.parametrize("form", FORMS)
def test_a_precomputed_kernel(theirs, form):
    gram, y = np.c_[np.arange(1, 91), plain_kernel("rbf", 0.3)(X, X)], TARGETS["three"]
    rows = [dict(enumerate(row)) for row in gram] if form == "dicts" else FORMS[form](gram)
    mine, real = (
        library.svm_train(library.svm_problem(y, rows, isKernel=True), "-t 4 -e 1e-7 -q")
        for library in (ours, theirs)
    )
    assert mine.get_sv_indices() == real.get_sv_indices()
    assert_same_predictions(ours.svm_predict(y, rows, mine), theirs.svm_predict(y, rows, real))


@pytest.mark.parametrize("flags", ["", "-b 1"])
@pytest.mark.parametrize(("target", "kind"), [("three", 0), ("two", 1), ("two", 2), ("real", 3)])
def test_files_pass_both_ways(theirs, target, kind, flags, tmp_path):
    y, path = TARGETS[target], str(tmp_path / "model")
    for writer in ours, theirs:
        writer.svm_save_model(path, writer.svm_train(y, X, f"-s {kind} -b 1 -q"))
        mine, real = ours.svm_load_model(path), theirs.svm_load_model(path)
        assert_same_model(mine, real)
        assert kind < 3 or mine.get_svr_probability() == real.get_svr_probability()
        found, wanted = (
            ours.svm_predict([], X + 0.1, mine, flags),
            theirs.svm_predict([], X + 0.1, real, flags),
        )
        assert_same_predictions(found, wanted, 1e-9)


def test_cross_validation_returns_its_figure(theirs, capsys):
    for target, options in ("three", "-v 90"), ("real", "-v 90 -s 3"):  # which has no random folds
        found, wanted = (
            m.svm_train(TARGETS[target], X, f"{options} -q -e 1e-7") for m in (ours, theirs)
        )
        assert found == pytest.approx(wanted, abs=1e-4)
    assert capsys.readouterr().out.count("Cross Validation") == 6


def test_parameters_are_attributes():
    parameter, problem = ours.svm_parameter("-q -w1 3"), ours.svm_problem(TARGETS["two"], X)
    parameter.C, parameter.kernel_type = 0.5, ours.kernel_names.LINEAR
    model = ours.svm_train(problem, parameter)
    assert (max(model.sv_coef[0]), min(model.sv_coef[0])) == (1.5, -0.5)
    assert (problem.l, problem.n, model.param.C, model.param.kernel_type) == (90, 4, 0.5, 0)
    assert " C: 0.5" in str(parameter)
    assert ours.svm_train(problem, model.param).sv_coef == model.sv_coef
    parameter.set_to_default_values()
    assert (parameter.C, parameter.nr_weight) == (1, 0)


def test_reading_scaling_and_evaluating(theirs):
    text = "1 1:2 3:-1.5\n-1\n2.5 2:0 3:4 5:1\n"
    assert ours.svm_read_problem(io.StringIO(text)) == theirs.svm_read_problem(io.StringIO(text))
    (y, x), (real_y, real_x) = (m.svm_read_problem(io.StringIO(text), True) for m in (ours, theirs))
    assert y.tolist() == real_y.tolist() and (x != real_x).nnz == 0
    scaled, wanted = (m.csr_scale(x, m.csr_find_scale_param(x, 0, 2)) for m in (ours, theirs))
    np.testing.assert_allclose(scaled.toarray(), wanted.toarray(), atol=1e-15)
    assert ours.evaluations(y, [1, 2, 3]) == pytest.approx(theirs.evaluations(y, [1, 2, 3]))


def test_scaling_rows_of_another_width():
    with pytest.warns(UserWarning, match="lower=0"):
        scaling = ours.csr_find_scale_param(scipy.sparse.eye(4, 2, format="csr"))
    for row, wanted in ([1], [1, -1]), ([0, 0.5, 7], [-1, 0, 0]):
        assert ours.csr_scale(scipy.sparse.csr_matrix([row]), scaling).toarray().tolist() == [
            wanted
        ]


@pytest.mark.parametrize(
    ("y", "x", "options", "cause"),
    [
        ([1, 2], [{1: 1}], "", "inconsistent numbers"),
        ([1, 2], [{1: 1}, {-1: 1}], "", "index must be"),
        ([1, 2], [{1: 1}, {"a": 1}], "", "index must be"),
        ([1, 2], [{1: 1}, {1: np.nan}], "", "NaN at row 1"),
        ([1, 2], [1, 2], "", "A row must be"),
        ([1, 2.5], [[1], [2]], "", "Row 1: the label 2.5"),
        ([1, 2], [[1], [2]], "-z 1", "unknown option"),
        ([1, 2], [[1], [2]], "c 1", "not a flag"),
        ([1, 2], [[1], [2]], "-v 1", "n must >= 2"),
        ([1, 2], [[0, 1, 0], [2, 0, 1]], "-t 4", "0:row_number"),
    ],
)
def test_bad_input_names_its_cause(y, x, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ours.svm_train(y, x, options)
