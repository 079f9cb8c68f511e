"""Large batches vote in float32, and must still give float64's labels."""

import numpy as np
import pytest

from fastsvm import SVC
from tests.reference import blobs


@pytest.mark.parametrize("classes", [2, 4])
def test_rows_a_hair_from_the_boundary_get_the_labels_of_float64(classes):
    X, y = blobs(800, 3, classes, sep=1)
    model = SVC(gamma=0.5).fit(X, y)

    def one_by_one(rows):
        return np.concatenate([model.predict(part) for part in np.array_split(rows, 40)])

    own = one_by_one(X)
    first, second = (np.resize(X[own == label], (1500, 3)) for label in (0, 1))
    second = np.random.RandomState(0).permutation(second)
    for _ in range(35):  # bisection
        middle = (first + second) / 2
        is_first = (one_by_one(middle) == 0)[:, None]
        first, second = np.where(is_first, middle, first), np.where(is_first, second, middle)
    rows = np.vstack([first, second])
    np.testing.assert_array_equal(model.predict(rows), one_by_one(rows))
    assert (model.predict(rows)[:1500] == 0).all()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("features", [3, 20, 200])
def test_values_beyond_float32_get_the_labels_of_float64(features, classes):
    X, y = blobs(1500, features, classes, sep=0.1)
    model, rows = SVC().fit(X, y), X.copy()
    for k, value in enumerate([-3.4e38, 3.4e38, -1e39, 1e39, -1e150, 1e150] * 2):
        rows[k, : 1 if k < 6 else features] = value
    np.testing.assert_array_equal(model.predict(rows)[:12], model.predict(rows[:12]))
