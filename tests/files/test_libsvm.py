"""LIBSVM's model files, both ways, against LIBSVM itself where it is installed."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastsvm import SVC, LinearSVC, load, save
from fastsvm import kernels as K
from tests.reference import blobs, data_for, machine, mutations, values

TYPES = ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"]
KERNELS = ["linear", "poly", "rbf", "sigmoid", "precomputed"]
CASES = [(name, 2) for name in TYPES] + [("SVC", 4), ("NuSVC", 3)]
HEAD = "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 3\nrho 0 0 0\n"
HEAD += "label 7 2 5\nnr_sv 1 1 1\nSV\n"
CYCLE = HEAD + "1 -1 1:1 \n0 1 1:1 \n0 0 1:1 \n"  # at x = 1, each class wins one pair


def text_of(model):
    file = io.BytesIO()
    save(model, file, format="libsvm")
    return file.getvalue()


def for_libsvm(X, kernel):
    if kernel != "precomputed":
        return X, [dict(enumerate(row, 1)) for row in X.tolist()]
    gram = K.RBF(0.3)(X)
    return gram, [dict(enumerate([k + 1, *row])) for k, row in enumerate(gram.tolist())]


def assert_same_predictions(svmutil, theirs, ours, X, rows):
    if not hasattr(ours, "classes_"):
        found = svmutil.svm_predict([], rows, theirs, "-q")[2]
        np.testing.assert_allclose(values(ours, X), np.ravel(found), atol=1e-9)
        return
    # svm_predict's buffer for decision values is too small for a multi-class nu-SVC.
    nodes = (svmutil.gen_svm_nodearray(row, isKernel=0 in row)[0] for row in rows)
    np.testing.assert_array_equal(
        ours.predict(X), [svmutil.libsvm.svm_predict(theirs, x) for x in nodes]
    )
    chances = np.array(svmutil.svm_predict([], rows, theirs, "-q -b 1")[2])
    # Coupling stops at a threshold, so the order of the classes shows in its last digits.
    np.testing.assert_allclose(
        ours.predict_proba(X), chances[:, np.argsort(theirs.get_labels())], atol=5e-3
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("name", "classes"), CASES)
def test_both_ways_with_libsvm(name, classes, kernel, tmp_path):
    svmutil, path = pytest.importorskip("libsvm.svmutil"), str(tmp_path / "model")
    X, y = data_for(name, 90, k=classes)
    y, (X, rows) = y if "SVR" in name else np.array([7, -2, 5, 0])[y], for_libsvm(X / 3, kernel)
    ours = machine(
        name,
        kernel=kernel,
        gamma=0.3,
        coef0=0.1,
        **({"probability": True} if "SVC" in name else {}),
    )
    save(ours.fit(X, y), path, format="libsvm")
    assert_same_predictions(svmutil, svmutil.svm_load_model(path), ours, X, rows)
    options = f"-q -b 1 -s {TYPES.index(name)} -t {KERNELS.index(kernel)} -g 0.3 -r 0.1"
    problem = svmutil.svm_problem(y.tolist(), rows, isKernel=kernel == "precomputed")
    svmutil.svm_save_model(path, svmutil.svm_train(problem, svmutil.svm_parameter(options)))
    assert_same_predictions(svmutil, svmutil.svm_load_model(path), load(path), X, rows)
    save(load(path), path, format="libsvm")
    assert_same_predictions(svmutil, svmutil.svm_load_model(path), load(path), X, rows)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.sampled_from(CASES),
    st.sampled_from(KERNELS[:4]),
    st.integers(0, 999),
    st.sampled_from([0, 12345678.9]),
)
def test_a_round_trip_keeps_every_digit(case, kernel, seed, offset):
    X, y = data_for(case[0], 36, k=case[1], seed=seed)
    X = X / 7 + offset * (kernel == "rbf")
    model = machine(case[0], kernel=kernel, gamma=0.4, coef0=0.1).fit(X, y)
    loaded = load(io.BytesIO(text_of(model)))
    loaded.decision_function_shape = "ovo"
    np.testing.assert_allclose(values(loaded, X), values(model, X), rtol=0, atol=1e-11)
    assert text_of(loaded) == text_of(model)


def test_a_loaded_model_keeps_its_label_order_for_ties(tmp_path):
    model = load(io.BytesIO(CYCLE.encode()))
    save(model, tmp_path / "native")
    assert model.classes_.tolist() == [2, 5, 7]
    for each in model, load(tmp_path / "native"):
        assert each.predict([[1], [0]]).tolist() == [7, 5]
    assert text_of(model).decode() == CYCLE


def test_a_loaded_model_takes_any_width():
    X, y = blobs(d=3)
    padded = np.column_stack([X[:, :2], np.zeros(40)])
    model = SVC(gamma=0.5).fit(padded, y)
    loaded = load(io.BytesIO(text_of(model)))
    for given_rows, meant in (X, X), (X[:, :1], X * [1, 0, 0]):
        np.testing.assert_allclose(
            loaded.decision_function(given_rows), model.decision_function(meant)
        )


def test_what_the_format_cannot_hold():
    X, y = blobs()
    for model, reason in [
        (SVC().fit(X, np.array(["a", "b"])[y]), "integer labels"),
        (SVC(kernel=K.RBF() + 1).fit(X, y), "has no kernel"),
        (SVC(kernel="laplacian").fit(X, y), "has no kernel"),
        (LinearSVC().fit(X, y), "cannot hold a LinearSVC"),
    ]:
        with pytest.raises(ValueError, match=reason):
            text_of(model)


def test_a_file_cut_before_its_last_line_is_refused():
    content = text_of(SVC().fit(*blobs(9, k=3)))
    for length in range(content.rindex(b"\n", 0, -1) + 2):
        with pytest.raises(ValueError, match="cut short"):
            load(io.BytesIO(content[:length]))


def test_vectors_without_coefficients_are_refused():
    with pytest.raises(ValueError, match="line 9"):
        load(io.BytesIO((HEAD + "1:1\n" * 3).encode()))


def test_mutated_files_give_a_model_or_a_clear_error():
    X, y = blobs(12, k=3, sep=4)
    outcomes = set()
    for content in mutations(text_of(SVC(kernel="poly").fit(X, y)), 1500):
        try:
            outcomes.add(len(load(io.BytesIO(content)).predict(X)))
        except ValueError as error:
            outcomes.add(str(error).startswith("<file>") or "overflows" in str(error) or str(error))
    assert outcomes == {12, True}
