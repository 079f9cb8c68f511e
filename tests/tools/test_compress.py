"""`compress` gives an ordinary model of few vectors, and is honest about it."""

import copy
import io
import pickle

import numpy as np
import pytest
import scipy.sparse

import fastsvm
from fastsvm import SVC, SVR, OneClassSVM, compress
from tests.reference import MACHINES, dense, machine, plain_kernel, values


def table(rows=900, classes=2, seed=0):
    """Rows of four features, classes that curve around each other, and a smooth target."""
    random = np.random.RandomState(seed)
    X = random.randn(rows, 4)
    target = np.sin(X[:, 0]) + X[:, 1] ** 2 / 2 + X[:, 2] / 2 + 0.3 * random.randn(rows)
    labels = np.searchsorted(np.quantile(target, np.arange(1, classes) / classes), target)
    return X, labels, target


def fitted(name, classes=2, **parameters):
    X, labels, target = table(classes=classes)
    return machine(name, **parameters).fit(X, target if "SVR" in name else labels), X


NEW = table(3000, seed=1)[0]


def agreement(model, small, X=NEW):
    wanted, found = model.predict(X), small.predict(X)
    if wanted.dtype.kind == "f":
        return 1 - (np.square(found - wanted).mean(axis=0) / wanted.var(axis=0)).max()
    return np.mean(found == wanted)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("name", MACHINES)
def test_few_vectors_give_nearly_the_same_answers_on_new_rows(name, kernel):
    model, X = fitted(name, kernel=kernel, gamma=0.2, degree=2, coef0=1.0)
    before = pickle.dumps(model), X.copy()
    small = compress(model, X, n_vectors=30)
    assert type(small) is type(model) and small.get_params() == model.get_params()
    assert len(small.support_vectors_) == small.n_support_.sum() == 30 < len(model.support_) / 8
    assert agreement(model, small) > 0.97
    assert small.fidelity_ == pytest.approx(agreement(model, small), abs=0.03)
    assert pickle.dumps(model) == before[0] and (before[1] == X).all()
    gram = plain_kernel(kernel, 0.2, 2, 1.0)(NEW, small.support_vectors_)
    np.testing.assert_allclose(
        values(small, NEW), gram @ small.dual_coef_[0] + small.intercept_, atol=1e-7
    )


@pytest.mark.parametrize(("name", "classes"), [("SVC", 2), ("SVC", 4), ("NuSVR", 2)])
def test_by_default_it_finds_few_vectors_that_reach_the_fidelity(name, classes):
    model, _ = fitted(name, classes, gamma=0.1)
    X = table(5000, seed=2)[0]
    small, rough = compress(model, X), compress(model, X, fidelity=0.8)
    assert small.fidelity_ >= 0.99 > rough.fidelity_ >= 0.8
    assert agreement(model, small) > 0.98
    assert len(rough.support_vectors_) < len(small.support_vectors_) < len(model.support_) / 4


@pytest.mark.parametrize(("name", "classes"), [*((name, 2) for name in MACHINES), ("SVC", 4)])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_a_linear_kernel_is_compressed_exactly(name, classes, layout):
    X, labels, target = table(classes=classes)
    model = machine(name, kernel="linear", **({"nu": 0.9} if name == "NuSVC" else {}))
    model.fit(layout(X + 3), target if "SVR" in name else labels)
    small = compress(model, X)
    assert small.support_vectors_.shape[0] == len(model.intercept_) and small.fidelity_ == 1
    np.testing.assert_allclose(values(small, NEW), values(model, NEW), atol=1e-7)
    np.testing.assert_allclose(dense(small.coef_), dense(model.coef_), atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_several_columns_share_the_vectors(estimator, kernel):
    X, _, target = table()
    Y = np.column_stack([target, 1000 * X[:, 3]])
    Y = Y if estimator is SVR else np.column_stack([Y > 0.5, np.zeros(len(X))]).astype(int)
    model = estimator(kernel=kernel, gamma=0.1).fit(X, Y)
    small = compress(model, X, n_vectors=40)
    assert small.predict(NEW).shape == (len(NEW), Y.shape[1]) and len(small.support_vectors_) <= 40
    assert agreement(model, small) > 0.98


def test_sparse_rows_of_a_million_features():
    X, y, _ = table()
    spread = scipy.sparse.csr_array(([1.0] * 4, ([0, 1, 2, 3], [5, 70, 4000, 999_999])))
    model = SVC(gamma=0.2).fit(scipy.sparse.csr_array(X) @ spread, y)
    small = compress(model, scipy.sparse.csr_array(X) @ spread, n_vectors=25)
    assert small.support_vectors_.shape == (25, 1_000_000)
    assert agreement(model, small, scipy.sparse.csr_array(NEW) @ spread) > 0.97


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_units_and_the_origin_of_the_features_do_not_matter(unit):
    X, y, _ = table()
    model = SVC().fit((X + 1e4) * unit, y)
    small = compress(model, (X + 1e4) * unit, n_vectors=25)
    assert agreement(model, small, (NEW + 1e4) * unit) > 0.97


@pytest.mark.parametrize("estimator", [SVC(C=3), OneClassSVM(nu=0.02, gamma=0.1)])
def test_the_minority_is_kept(estimator):
    X, _, target = table(6000)
    model = copy.copy(estimator).fit(X, target > np.quantile(target, 0.98))
    small, rows = compress(model, X), table(20_000, seed=3)[0]
    labels, counts = np.unique(wanted := model.predict(rows), return_counts=True)
    is_rare = wanted == labels[counts.argmin()]
    assert is_rare.mean() < 0.03 and len(small.support_vectors_) < len(model.support_)
    assert np.mean(small.predict(rows)[is_rare] == wanted[is_rare]) > 0.85


@pytest.mark.filterwarnings("ignore:No smaller model")
def test_one_rare_label_among_many_is_kept():
    X, rows = table(3000)[0], table(20_000, seed=3)[0]
    is_rare = np.hypot(X[:, 2] - 1, X[:, 3] - 1) < 0.42
    model = SVC(C=10).fit(X, np.column_stack([X[:, :1] > np.linspace(-0.5, 0.5, 20), is_rare]))
    wanted, found = model.predict(rows)[:, -1], compress(model, X).predict(rows)[:, -1]
    assert 0.01 < wanted.mean() < 0.04 and found[wanted == 1].mean() > 0.85


@pytest.mark.filterwarnings("ignore:No smaller model")
@pytest.mark.parametrize("rows_left", [0, 2])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_a_class_that_the_rows_hardly_have_is_kept(rows_left, layout):
    model, _ = fitted("SVC", 4)
    is_last = model.predict(NEW) == 3
    small = compress(model, layout(np.vstack([NEW[~is_last], NEW[is_last][:rows_left]])))
    assert np.mean(small.predict(NEW[is_last]) == 3) > 0.9


def test_copies_of_the_rows_that_were_learnt_do_not_raise_the_fidelity():
    model, X = fitted("SVR", gamma=1.0)
    once, repeated = (compress(model, np.tile(X[:60], (n, 1)), 40) for n in (1, 10))
    assert repeated.fidelity_ == pytest.approx(once.fidelity_, abs=0.1) and once.fidelity_ < 0.9


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_stay_calibrated(classes):
    model, X = fitted("SVC", classes, probability=True, random_state=0)
    small = compress(model, X, n_vectors=40)
    assert np.abs(small.predict_proba(NEW) - model.predict_proba(NEW)).mean() < 0.02


@pytest.mark.parametrize(("name", "classes"), [("SVC", 2), ("SVC", 3), ("SVR", 2)])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_it_goes_wherever_a_model_goes(name, classes, kernel, tmp_path):
    model, X = fitted(name, classes, kernel=kernel)
    small = compress(model, X, n_vectors=20)
    fastsvm.save(small, tmp_path / "small.npz")
    fastsvm.save(small, tmp_path / "small.model", format="libsvm")
    for back in fastsvm.load(tmp_path / "small.npz"), pickle.loads(pickle.dumps(small)):
        np.testing.assert_array_equal(values(back, NEW), values(small, NEW))
        assert back.fidelity_ == small.fidelity_
    for other in fastsvm.load(tmp_path / "small.model"), fastsvm.to_sklearn(small):
        np.testing.assert_allclose(other.predict(NEW), small.predict(NEW), atol=1e-7)


def test_it_takes_loaded_and_converted_models():
    svm = pytest.importorskip("sklearn.svm")
    X, y, _ = table(classes=3)
    converted, file = fastsvm.from_sklearn(svm.SVC().fit(X, y)), io.BytesIO()
    fastsvm.save(converted, file, format="libsvm")
    for model in converted, fastsvm.load(io.BytesIO(file.getvalue())):
        assert agreement(model, compress(model, X, n_vectors=45)) > 0.96


def test_what_has_no_meaning_says_so_and_a_new_fit_forgets_it():
    model, X = fitted("SVC")
    small, y = compress(model, X, n_vectors=10), table()[1]
    with pytest.raises(AttributeError, match="compressed"):
        _ = small.support_
    with pytest.raises(ValueError, match="compressed model solves no training problem"):
        fastsvm.diagnose(small, X, y)
    assert not hasattr(model, "fidelity_") and not hasattr(small.fit(X, y), "fidelity_")
    np.testing.assert_array_equal(small.support_, model.support_)


@pytest.mark.parametrize("arguments", [{"fidelity": 0.999}, {"n_vectors": 5000}])
def test_a_model_that_cannot_be_smaller_comes_back_as_it_is(arguments):
    X = np.random.RandomState(0).randn(300, 10)
    model = SVC(gamma=2.0).fit(X, np.arange(300) % 2)
    with pytest.warns(UserWarning, match="returned as it is"):
        same = compress(model, X, **arguments)
    assert same is not model and same.fidelity_ == 1
    np.testing.assert_array_equal(same.decision_function(X), model.decision_function(X))


def test_fidelity_is_measured_on_rows_that_were_not_learnt():
    X = np.random.RandomState(0).randn(300, 10)
    model = SVC(gamma=2.0).fit(X, np.arange(300) % 2)
    small = compress(model, X, n_vectors=240)
    assert small.fidelity_ < 0.7 < 0.85 < agreement(model, small, X)


def test_the_result_depends_on_the_seed_alone():
    model, _ = fitted("SVC", 3)
    X = table(5000)[0]
    results = [
        compress(model.set_params(n_jobs=n_jobs), X, 30, random_state=seed).support_vectors_
        for n_jobs, seed in [(1, 0), (3, 0), (3, 1)]
    ]
    np.testing.assert_array_equal(results[0], results[1])
    assert (results[0] != results[2]).any()


def test_a_verbose_model_shows_the_progress(capsys):
    model, X = fitted("SVR")
    compress(model, X, 10)
    assert capsys.readouterr() == ("", "")
    compress(model.set_params(verbose=True), X, 10)
    assert "10 vectors: fidelity 0." in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_vectors": 0}, "n_vectors"),
        ({"n_vectors": 2}, "from 3 to .* Each class needs a vector"),
        ({"fidelity": 99}, "fidelity"),
        ({"X": NEW[:5].repeat(9, axis=0)}, "20 different rows.* has 5"),
        ({"X": NEW[:, :3]}, "3 features"),
        ({"X": NEW * np.nan}, "NaN"),
        ({"model": SVC()}, "not fitted"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    model = fitted("SVR" if "different" in message else "SVC", 3)[0]
    with pytest.raises(ValueError, match=message):
        compress(**{"model": model, "X": NEW, **arguments})


@pytest.mark.parametrize("kernel", ["sigmoid", "laplacian"])
def test_other_kernels_are_refused_by_name(kernel):
    with pytest.raises(ValueError, match=f"(?i)not {kernel}"):
        compress(*fitted("SVC", kernel=kernel))
