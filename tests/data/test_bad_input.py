"""Bad input names its cause and harms nothing; odd but valid input gives the usual model."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastsvm
from fastsvm import SVC
from tests.reference import MACHINES, blobs, data_for, machine, values

X, y = blobs()


def changed(array, place, value):
    array = array.astype(np.result_type(array, np.array(value)) if value is not None else object)
    array[place] = value
    return array


def corrupted(layout, part, value):
    sparse = layout(X)
    getattr(sparse, part)[5] = value
    return sparse


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (changed(X, (3, 1), np.nan), "NaN at row 3, column 1"),
        (changed(X, (7, 0), -np.inf), "infinity at row 7, column 0"),
        (scipy.sparse.csc_array(changed(X, (3, 1), np.nan)), "NaN at row 3, column 1"),
        (pd.DataFrame(changed(X, (3, 1), np.nan)).astype("Float64"), "NaN"),
        (np.ma.masked_greater(X, 2), "masked"),
        (X[:0], "0 sample"),
        (X[:, :0], "0 feature"),
        (X[:, 0], "2D array"),
        (X[None], "2D array"),
        ([[1, 2], [3]], "rows of one length"),
        (X * 1j, "Complex"),
        (np.full(X.shape, "a"), "must be numeric"),
        (corrupted(scipy.sparse.csr_array, "indices", 2), "column index 2, out of range"),
        (corrupted(scipy.sparse.csr_array, "indices", -1), "column index -1, out of range"),
        (corrupted(scipy.sparse.csc_array, "indices", 10**6), "row index 1000000"),
        (corrupted(scipy.sparse.coo_array, "row", 10**6), "row index 1000000"),
        (corrupted(scipy.sparse.csr_array, "indptr", 10**6), "indptr"),
    ],
)
def test_bad_features(name, bad, message):
    model = machine(name).fit(X, y)
    before = values(model, X)
    with pytest.raises(ValueError, match=message):
        model.fit(bad, y)
    with pytest.raises(ValueError, match=message):
        model.predict(bad)
    np.testing.assert_array_equal(values(model, X), before)


@pytest.mark.parametrize(
    ("labels", "weights", "message"),
    [
        (y[1:], None, "40 rows, but y has 39"),
        (None, None, "y is None"),
        (X[:, :, None], None, "1d array"),
        (X, None, "column 0 has"),
        (y * 0, None, "got 1 class"),
        (X[:, 0], None, "continuous"),
        (changed(y, 4, np.nan), None, "NaN at row 4"),
        (changed(y, 4, None), None, "row 4 is missing"),
        (np.array([*y[1:], "a"], object), None, "mixes"),
        (y, y, "1 class with a positive weight"),
        (y, -y, "weights must contain"),
        (y, y[1:], "sample_weight has shape"),
        (y, changed(y, 2, np.inf), "infinity at row 2"),
    ],
)
def test_bad_labels_and_weights(labels, weights, message):
    with pytest.raises(ValueError, match=message):
        SVC().fit(X, labels, weights)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("C", value) for value in (0, -1, np.nan, "1")),
        *[("kernel", "cubic"), ("gamma", -1), ("gamma", "big"), ("degree", 1.5), ("tol", 0)],
        *[("coef0", np.inf), ("cache_size", 0), ("max_iter", -2), ("n_jobs", 0), ("max_time", -1)],
        *[("class_weight", "even"), ("shrinking", "no"), ("decision_function_shape", "x")],
    ],
)
def test_bad_parameters(name, value):
    with pytest.raises(ValueError, match=f"'{name}' parameter of SVC must be"):
        SVC(**{name: value}).fit(X, y)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("size", [5, 301])
def test_a_bad_entry_of_a_gram_matrix_is_found_wherever_it_lies(value, word, size):
    for row, column in (0, 0), (1, size - 1), (size - 2, 3), (size - 1, size - 1):
        gram = np.eye(size)
        gram[row, column] = value
        with pytest.raises(ValueError, match=f"{word} at row {row}, column {column}"):
            SVC(kernel="precomputed").fit(gram, np.arange(size) % 2)


def test_misuse():
    with pytest.raises(fastsvm.NotFittedError):
        SVC().predict(X)
    with pytest.raises(ValueError, match="3 features, but SVC is expecting 2"):
        SVC().fit(X, y).predict([[1, 2, 3]])
    with pytest.raises(ValueError, match="square"):
        SVC(kernel="precomputed").fit(X, y)
    with pytest.raises(ValueError, match="column for each training row"):
        SVC(kernel="precomputed").fit(X @ X.T, y).predict(X)
    with pytest.raises(ValueError, match="Gram block"):
        SVC(kernel=lambda A, B: A).fit(X, y)
    with pytest.raises(ValueError, match="not among the classes"):
        SVC(class_weight={"1": 2}).fit(X, y)
    with pytest.raises(ValueError, match="Invalid parameter 'c'"):
        SVC().set_params(c=1)


def test_too_many_classes_are_refused_before_memory_is_taken():
    tracemalloc.start()
    with pytest.raises(ValueError, match="Too many classes: 30000"):
        SVC().fit(np.zeros((30_000, 1)), np.arange(30_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000**2 / 10


def mapped(array, folder):
    np.save(folder / "X.npy", array)
    return np.load(folder / "X.npy", mmap_mode="r")


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


@pytest.mark.parametrize("name", MACHINES)
def test_any_dense_array_gives_the_same_bits(name, tmp_path):
    X, y = data_for(name)
    X = np.round(X * 8)
    wanted = values(machine(name).fit(X, y), X)
    forms = [np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X.tolist(), mapped(X, tmp_path)]
    forms += [X.astype(kind) for kind in (">f8", "f2", "f4", "i1", "i8", object)] + [unaligned(X)]
    for form in forms:
        np.testing.assert_array_equal(values(machine(name).fit(form, y), form), wanted)
    assert X.flags.writeable


def untidy(X):
    """int64 indices in reverse order, with every entry split in two."""
    tidy = scipy.sparse.csr_array(X[:, ::-1])
    messy = tidy.copy()
    messy.data, messy.indptr = np.repeat(tidy.data / 2, 2), tidy.indptr.astype(np.int64) * 2
    messy.indices = np.repeat(X.shape[1] - 1 - tidy.indices.astype(np.int64), 2)
    return messy


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("name", MACHINES)
def test_any_sparse_matrix_gives_the_dense_model(name):
    X, y = data_for(name, d=20)
    X = X * (np.random.RandomState(0).rand(*X.shape) < 0.2)
    dense_model, messy = machine(name, tol=1e-9).fit(X, y), untidy(X)
    wanted = values(dense_model, X)
    formats = "csr", "csc", "coo", "lil", "dok", "dia", "bsr"
    for form in [messy, *(scipy.sparse.csr_matrix(X).asformat(kind) for kind in formats)]:
        model = machine(name, tol=1e-9).fit(form, y)
        for found in values(model, form), values(model, X), values(dense_model, form):
            np.testing.assert_allclose(found, wanted, atol=1e-7)
    for part in "data", "indices", "indptr":
        np.testing.assert_array_equal(getattr(messy, part), getattr(untidy(X), part))


def test_the_model_shares_nothing_with_the_callers_arrays():
    features, labels, weights = X.copy(), y.copy(), np.linspace(-1, 2, 40)
    model = SVC().fit(features, labels, weights)
    assert np.array_equal(features, X) and weights[0] == -1
    before = model.decision_function(X)
    features[:], labels[:] = 0, 0
    np.testing.assert_array_equal(model.decision_function(X), before)
