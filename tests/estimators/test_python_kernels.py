"""A function gives the model of its own Gram matrix, whatever X holds."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastsvm
from fastsvm._gram.costs import Sizes
from tests.reference import (
    MACHINES,
    blobs,
    data_for,
    dense,
    forced,
    kkt_gap,
    machine,
    plain_kernel,
    values,
)

X, y = blobs(90, 3)
GRAM = np.exp(-np.square(X[:, None] - X).sum(axis=2))
FRAME = pd.DataFrame(X, columns=list("abc"), index=np.arange(90)[::-1])
WORDS = np.array(["".join("ab"[int(v > 1)] for v in row) for row in X])
PIXELS = np.clip(40 * X + 100, 0, 255).astype(np.uint8)


def same_id(A, B):
    return A == B.T


def shared_bits(A, B):
    return (A[:, None] & B).sum(axis=2)


def by_name(A, B):
    return np.outer(A["a"], B["a"]) + np.outer(A["c"], B["c"])


def gaussian(A, B):
    return np.exp(-np.square(A[:, None] - B).sum(axis=2))


def by_norms(A, B):
    return np.exp(2 * A @ B.T - (A * A).sum(axis=1)[:, None] - (B * B).sum(axis=1))


def shared_letters(A, B):
    return np.array([[sum(map(str.__eq__, A[i], b)) for b in B] for i in range(len(A))])


#: X and a function, whose Gram matrix is `function(X, X)`.
AS_GIVEN = {
    "64-bit ids": ((2**60 + y)[:, None], same_id),
    "64-bit ids in a frame": (
        FRAME.assign(id=2**60 + y),
        lambda A, B: A.id.values[:, None] == B.id.values,
    ),
    "row numbers": (np.arange(90)[:, None], lambda A, B: GRAM[np.ix_(A[:, 0], B[:, 0])]),
    "small row numbers": (np.arange(90, dtype=np.uint8)[:, None], lambda A, B: GRAM[A, B.T]),
    "booleans": (X > 1, shared_bits),
    "1-D": (X[:, 0], lambda A, B: np.exp(-np.square(A[:, None] - B))),
    "3-D": (X[:, :, None], lambda A, B: A.reshape(-1, 3) @ B.reshape(-1, 3).T),
    "strings": (WORDS, lambda A, B: A[:, None] == B),
    "a table of strings": (np.c_[WORDS, WORDS], lambda A, B: A[:, :1] == B[:, 1]),
    "a frame": (FRAME, by_name),
    "a frame with text": (FRAME.assign(b=WORDS), by_name),
    "a frame, weighted by name": (
        FRAME,
        lambda A, B: np.dot(A, B.T) * len(getattr(A, "columns", "a")),
    ),
    "a series": (pd.Series(WORDS), lambda A, B: np.outer(A.str.count("b"), B.str.count("b"))),
    "missing values": (
        np.where(X > 2, np.nan, X),
        lambda A, B: np.nan_to_num(A) @ np.nan_to_num(B).T,
    ),
    "complex states": (X + 1j * X[:, ::-1], lambda A, B: abs(A @ B.conj().T) ** 2 / 50),
    "a list of sets": (
        [set(word) | {word} for word in WORDS],
        lambda A, B: [[len(a & b) for b in B] for a in A],
    ),
    "a sparse array": (scipy.sparse.csr_array(X), lambda A, B: dense((A * A) @ (B * B).T) / 9),
}
#: X, a function, and the form of X on which the function is right.
CONVERTED = {
    "pixels": (PIXELS, lambda A, B: A @ B.T / 1e4, PIXELS * 1.0),
    "a power of integers": (PIXELS.astype(int), lambda A, B: (A @ B.T) ** 5 / 1e24, PIXELS * 1.0),
    "counted booleans": (X > 1, lambda A, B: A @ B.T, (X > 1) * 1.0),
    "float32 far from the origin": (np.float32(X + 3000), by_norms, X + 3000),
    "a frame of two types": (FRAME.assign(c=X[:, 2] > 1), gaussian, np.c_[X[:, :2], X[:, 2] > 1]),
    "row numbers in lists": (
        [[k] for k in range(90)],
        lambda A, B: GRAM[A, B.T],
        np.arange(90)[:, None],
    ),
    "a numeric frame": (FRAME, gaussian, X),
    "a list of lists": (X.tolist(), gaussian, X),
    "a series by position": (pd.Series(WORDS), shared_letters, WORDS),
    "strings as a list": (
        WORDS,
        lambda A, B: [[a == b for b in list.copy(B)] for a in A],
        WORDS.tolist(),
    ),
    "a sparse array as a matrix": (
        scipy.sparse.coo_array(X),
        lambda A, B: A * B.T,
        scipy.sparse.csr_matrix(X),
    ),
}
CASES = {name: (rows, function, rows) for name, (rows, function) in AS_GIVEN.items()} | CONVERTED


@pytest.mark.parametrize("name", ["SVC", "SVR", "OneClassSVM"])
@pytest.mark.parametrize("case", CASES)
def test_the_model_is_that_of_the_precomputed_kernel(case, name):
    rows, function, right_form = CASES[case]
    gram = dense(function(right_form, right_form)) * 1.0
    wanted = machine(name, kernel="precomputed", tol=1e-8).fit(gram, y)
    model = machine(name, kernel=function, tol=1e-8).fit(rows, y)
    np.testing.assert_allclose(values(model, rows), values(wanted, gram), atol=1e-5)
    assert fastsvm.diagnose(model, rows, y).kkt_gap < 1e-7


@pytest.mark.parametrize("case", CASES)
def test_a_search_gives_the_scores_of_the_precomputed_kernel(case):
    rows, function, right_form = CASES[case]
    gram, grid = dense(function(right_form, right_form)) * 1.0, {"C": [0.3, 3]}
    ours = fastsvm.GridSearch(fastsvm.SVR(kernel=function, tol=1e-8), grid, cv=3).fit(rows, y)
    wanted = fastsvm.GridSearch(fastsvm.SVR(kernel="precomputed", tol=1e-8), grid, cv=3).fit(
        gram, y
    )
    assert ours.best_score_ == pytest.approx(wanted.best_score_, abs=1e-4)


def test_a_search_over_a_name_and_a_function_gives_each_its_own_form():
    search = fastsvm.GridSearch(fastsvm.SVC(), {"kernel": ["linear", by_name]}).fit(FRAME, y)
    alone = [
        fastsvm.GridSearch(fastsvm.SVC(kernel=k), {}).fit(FRAME, y) for k in ("linear", by_name)
    ]
    assert search.cv_results_["mean_test_score"].tolist() == [s.best_score_ for s in alone]


@pytest.mark.parametrize("case", ["64-bit ids", "booleans", "a frame with text"])
def test_the_support_vectors_are_pickled_as_they_were_given(case):
    rows, function = AS_GIVEN[case]
    model = fastsvm.SVC(kernel=function).fit(rows, y)
    stored = pickle.dumps(model)
    assert b"fastsvm._" not in stored
    np.testing.assert_array_equal(values(pickle.loads(stored), rows), values(model, rows))


def test_a_function_that_fails_on_every_form_shows_its_own_error():
    with pytest.raises(KeyError, match="absent"):
        fastsvm.SVC(kernel=lambda A, B: A["absent"]).fit(FRAME, y)
    with pytest.raises(ValueError, match="missing values"):
        fastsvm.SVC(kernel=gaussian).fit(np.where(X > 2, np.nan, X), y)


def test_new_rows_take_the_form_that_the_fit_had():
    def overlap(A, B):
        return [[len({*map(str, a)} & {*map(str, b)}) for b in B] for a in A]

    ragged = [list(range(label, 3 + k % 4)) for k, label in enumerate(y)]
    table = np.c_[WORDS, WORDS[::-1]].astype(object)
    for function, rows, other_form in (
        (overlap, ragged, ragged[:1]),
        (overlap, table, pd.DataFrame(table[:2])),
        (shared_bits, X > 1, (X > 1).tolist()),
        (gaussian, X, X.astype(object)),
    ):
        model = fastsvm.SVC(kernel=function).fit(rows, y)
        np.testing.assert_allclose(
            values(model, other_form), values(model, rows)[: len(other_form)]
        )


@pytest.mark.parametrize("seed", range(16))
def test_looking_up_mirror_images_keeps_the_promise(seed):
    random, name, kernel = np.random.RandomState(seed), MACHINES[seed % 5], plain_kernel("rbf", 0.5)
    rows, targets = data_for(name, 500, seed=seed)
    model = machine(name, kernel=kernel, cache_size=random.choice([0.3, 1.5, 200]))
    forced(model, stored_gram=False, sizes=Sizes(tile_bytes=2**13, large=150)).fit(rows, targets)
    assert kkt_gap(model, rows, targets, kernel=kernel) <= 1.1e-3
