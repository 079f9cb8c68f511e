import numpy as np
import pytest
from matplotlib.figure import Figure

from fastsvm import SVC, SVR, NuSVR, diagnose, explain, plot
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


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_crowded_role_is_counted_instead_of_ringed():
    X, y = blobs(1500, sep=1)
    model = SVC().fit(X, y)
    ax = plot.boundary(model, X, y, Figure().subplots())
    wrong = np.sum(diagnose(model, X, y).role == "misclassified")
    assert f"{wrong} misclassified, not ringed" in legend(ax) and "on margin" in rings(ax)


def test_a_pipeline_is_drawn_in_the_units_of_its_input():
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    X, y = data_for("SVR", d=1)
    inner = make_pipeline(StandardScaler(), SVR())
    model = TransformedTargetRegressor(inner, transformer=StandardScaler()).fit(50 * X, 9 * y)
    ax = plot.boundary(model, 50 * X, 9 * y, Figure().subplots())
    line, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, model.predict(line[:, None]), atol=1e-9)
    assert np.isin(rings(ax)["outside tube"][:, 0], 50 * X).all()


def labels(ticks):
    return [tick.get_text() for tick in ticks]


def test_a_row_is_explained_in_steps_from_the_base_value_to_its_output():
    X, _ = blobs(60, 20, sep=0)
    model = SVR(kernel="linear").fit(X, 5 * X[:, 7])
    ax = plot.explanation(result := explain(model, X, X), 3, Figure().subplots())
    names, bars = labels(ax.get_yticklabels()), ax.patches
    assert names[0] == f"x7 = {X[3, 7]:.3g}" and names[-1] == "5 other features"
    assert bars[-1].get_x() == pytest.approx(result.base_values[3])
    assert bars[0].get_x() + bars[0].get_width() == pytest.approx(model.predict(X)[3])
    summary = plot.explanation(result, ax=Figure().subplots())
    assert labels(summary.get_yticklabels())[0] == "x7"
    np.testing.assert_array_equal(summary.collections[0].get_offsets()[:, 0], result.values[:, 7])
    with pytest.raises(ValueError, match="one of the 60 rows"):
        plot.explanation(result, 60)
    with pytest.raises(TypeError, match="what explain returns"):
        plot.explanation(model)


@pytest.mark.parametrize("row", [None, 1])
def test_several_outputs_are_explained_in_a_table_whose_names_stay_text(row):
    X, y = blobs(60, 2, 3)
    result = explain(SVC().fit(X, np.array(["$a^", "b$", "c"])[y]), X[:4], X)
    ax = plot.explanation(result, row, Figure().subplots())
    ax.figure.draw_without_rendering()
    cells = np.abs(result.values).mean(axis=0) if row is None else result.values[row]
    order = [int(name[1:]) for name in labels(ax.get_yticklabels())]
    np.testing.assert_array_equal(ax.images[0].get_array(), cells[order])
    assert labels(ax.get_xticklabels())[0] == r"\$a^ vs b\$"
