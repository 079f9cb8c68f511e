"""Advice on models that converge but are bad, and the views for notebooks."""

import html.parser
import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import datasets
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

import fastsvm
from fastsvm import SVC, SVR, GridSearch, NuSVC, NuSVR, OneClassSVM, diagnose
from fastsvm._cli.main import main
from tests.reference import blobs, data_for, run_python

pytestmark = pytest.mark.filterwarnings("error")
X, y = blobs(300, 4)
ROWS, TARGETS = data_for("SVR", 300)


@pytest.mark.parametrize(
    ("model", "X", "y", "words"),
    [
        (SVC(gamma=0.25), X * 100, y, "only memorises. Column . reaches"),
        (SVC(gamma=1e3), X, y, "only memorises. Scale the features, or lower gamma"),
        (SVR(gamma=1e4), ROWS, TARGETS, "only memorises"),
        (SVC(), X * [1, 1, 5e3, 1], y, "Column 2 spans .* StandardScaler"),
        (SVC(gamma=1e-7), X, y, "nearly constant.* Raise gamma"),
        (SVC(kernel="poly", gamma=1e-6, coef0=1), X, y, "nearly constant"),
        (SVR(gamma=1e-7), ROWS, TARGETS, "nearly constant"),
        (OneClassSVM(gamma=1e-7), X, y, "nearly constant"),
        (SVR(), ROWS, 2e5 + 1e5 * TARGETS, "far beyond what C=1 can reach.* Scale y"),
        (NuSVR(kernel="linear"), ROWS, 1e5 * TARGETS, "far beyond what C=1"),
        (SVR(), ROWS, TARGETS / 100, "below epsilon=0.1"),
        (SVC(), X, np.where(np.arange(300) % 25, "well", "ill"), "'ill' has 4.0%.* never predicts"),
        (SVC(), X, np.where(np.arange(300) % 25, y, 7), "class 7 has 4.0%.* class_weight"),
    ],
)
def test_a_bad_model_gets_its_cure_but_no_warning(model, X, y, words, capsys):
    [advice] = (found := diagnose(model.fit(X, y), X, y)).advice
    assert re.search(words, advice) and advice in repr(found)
    assert capsys.readouterr().err == ""
    model.set_params(verbose=True).fit(X, y)
    assert capsys.readouterr().err.endswith(f"{advice}\n")


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_sound_classifiers_get_none(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X = X / 16 if name == "digits" else scale(X)
    for model in SVC(), SVC(kernel="poly"), SVC(C=1e5, gamma=1e-5), NuSVC(nu=0.1):
        assert diagnose(model.fit(X, y), X, y).advice == ()
    assert diagnose(OneClassSVM(nu=0.1).fit(X), X).advice == ()


def test_sound_regressors_and_mere_noise_get_none():
    X, y = datasets.load_diabetes(return_X_y=True)
    noise = np.random.RandomState(0).randn(len(y))
    for model, target in (SVR(), scale(y)), (SVR(C=100), y), (SVR(), noise), (SVC(), noise > 0):
        assert diagnose(model.fit(X, target), X, target).advice == ()


def test_the_command_line_prints_advice(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fastsvm.dump_svmlight_file(X * 100, y, "data")
    for words, is_advised in ("train data", True), ("train -q data", False):
        assert main(words.split()) == 0
        assert ("only memorises" in capsys.readouterr().err) == is_advised
    assert main(["grid", "-log2c", "null", "-log2g", "-12,-4,4", "-out", "null", "data"]) == 0
    assert "is the smallest that was tried" in capsys.readouterr().err


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text():
    label, name = "<script>alert(1)</script>", "<img src=x>&amp;"
    frame, labels = pd.DataFrame(X, columns=[name, *"bcd"]), np.where(y, label, "b")
    weights = [{label: 2}, None]
    search = GridSearch(SVC(), {"class_weight": weights}, scoring={name: "accuracy"}, refit=name)
    for shown in (
        search.fit(frame, labels),
        search.best_estimator_,
        fastsvm.LinearSVC().fit(frame, labels),
    ):
        page = Page(shown._repr_html_())
        assert page.tags <= {"div", "b", "span", "details", "summary", "table", "tr", "td", "th"}
        assert label in page.text and name in page.text


def test_views_show_the_state():
    assert (
        "not fitted" in SVC()._repr_html_() and "not fitted" in GridSearch(SVC(), {})._repr_html_()
    )
    model = SVC(gamma=1e3).fit(X, y)
    assert "n_support_[150, 150]" in Page(model._repr_html_()).text
    assert "only memorises" in diagnose(model, X, y)._repr_html_()
    assert "SVC" in sklearn.utils.estimator_html_repr(make_pipeline(GridSearch(model, {})))
    with sklearn.config_context(display="text"):
        assert model._repr_html_() is None


def test_views_need_no_scikit_learn():
    code = """
        import sys, fastsvm
        sys.modules["sklearn"] = None
        search = fastsvm.GridSearch(fastsvm.LinearSVC(), {"C": [1]}, cv=2)
        best = search.fit([[0], [1]] * 2, [0, 1] * 2).best_estimator_
        print("best_score_" in search._repr_html_(), "classes_" in best._repr_html_())
    """
    assert run_python(code) == "True True\n"


@pytest.mark.parametrize("kernel", ["sigmoid", "poly"])
def test_nearly_orthogonal_rows_are_sound_under_a_kernel_of_dot_products(kernel):
    X = np.c_[np.eye(200), 0.35 * (y := np.arange(200) % 2)]
    assert diagnose(SVC(kernel=kernel, degree=1).fit(X, y), X, y).advice == ()
