import numpy as np
import pytest
from matplotlib.figure import Figure

from fastsvm import SVC, SVR, NuSVR, diagnose, plot
from tests.reference import blobs, data_for, machine


def rings(ax):
    return {
        c.get_label(): c.get_offsets() for c in ax.collections if not c.get_label().startswith("_")
    }


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"])
def test_support_vectors_are_ringed_by_role(name):
    X, y = data_for(name, d=1 if "SVR" in name else 2)
    model, ax = machine(name, gamma=1, tol=1e-7).fit(X, y), Figure().subplots()
    assert plot.boundary(model, X, y, ax=ax) is ax
    roles = diagnose(model, X, y).role
    assert len(set(roles[model.support_])) > 1
    for role in set(roles[model.support_]):
        np.testing.assert_array_equal(rings(ax)[role.replace("_", " ")][:, 0], X[roles == role, 0])


def test_the_lines_are_the_boundary_and_the_margins():
    X, y = blobs(sep=4)
    model = SVC(kernel="linear").fit(X, y)
    ax = plot.boundary(model, X, y, Figure().subplots())
    lines = [c for c in ax.collections if c.get_paths() and not len(c.get_facecolor())][:3]
    levels = [model.decision_function(line.get_paths()[0].vertices) for line in lines]
    assert [set(np.round(level, 6)) for level in levels] == [{0}, {-1}, {1}]


def test_many_classes_and_other_data():
    X, y = blobs(90, k=3)
    ax = plot.boundary(SVC().fit(X, y), X[:50] + 0.1, y[:50], Figure().subplots())
    assert list(rings(ax)) == ["0", "1", "2"]


def test_what_cannot_be_drawn():
    X, y = blobs(d=3)
    for model, message in (SVC(), "two features"), (SVR(), "one feature"), (NuSVR(), "one feature"):
        with pytest.raises(ValueError, match=message):
            plot.boundary(model.fit(X, y), X, y)
    with pytest.raises(ValueError, match="precomputed"):
        plot.boundary(SVC(kernel="precomputed").fit(X @ X.T, y), X, y)


def test_the_picture_is_of_the_fit_whatever_is_set_later():
    X, y = data_for("SVR", d=1)
    model = SVR(epsilon=0.2, gamma=1).fit(X, y)
    before = plot.boundary(model, X, y, Figure().subplots())
    after = plot.boundary(model.set_params(epsilon=3, tol=0.5), X, y, Figure().subplots())
    assert "tube, ±0.2" in rings(after) and rings(after).keys() == rings(before).keys()
    np.testing.assert_array_equal(rings(after)["on tube"], rings(before)["on tube"])
