import contextlib
import hashlib
import io
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastsvm
from fastsvm import SVC, load, save
from fastsvm import kernels as K
from fastsvm._estimators import schema
from fastsvm._files import native
from tests.files.fixtures import make
from tests.reference import MACHINES, blobs, data_for, dense, mutations, values

X, y = blobs(30, k=3)
FIXTURES = Path(make.__file__).parent


def saved(model):
    file = io.BytesIO()
    save(model, file)
    return file.getvalue()


@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("name", [*MACHINES, "LinearSVC", "LinearSVR", "PrimalSVC"])
def test_every_estimator_comes_back_whole(name, layout, tmp_path):
    X, y = data_for(name, k=3)
    model = getattr(fastsvm, name)().fit(layout(X), y)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    np.testing.assert_array_equal(values(loaded, X), values(model, X))
    assert saved(loaded) == saved(model)


@pytest.mark.parametrize(
    ("model", "rows", "labels"),
    [
        (
            SVC(kernel=2 * K.exp(K.RBF()) + K.Sigmoid(0.1) ** 2, C=np.float32(3)),
            X,
            np.array(list("aéc"))[y],
        ),
        (
            SVC(class_weight={"a": 2}, probability=True, random_state=np.random.RandomState(1)),
            pd.DataFrame(X, columns=["p", "q"]),
            pd.Series(list("abc") * 10),
        ),
        (SVC(kernel="precomputed", C=np.inf), K.RBF()(X), y > 0),
        (SVC(kernel="linear"), X + 1e9, y * 1.0),
    ],
)
def test_awkward_parameters_and_labels(model, rows, labels):
    loaded = load(io.BytesIO(saved(model.fit(rows, labels))))
    assert loaded.predict(rows).dtype == model.predict(rows).dtype
    for method in ["predict", "decision_function"] + ["predict_proba"] * model.probability:
        np.testing.assert_array_equal(getattr(loaded, method)(rows), getattr(model, method)(rows))
    assert fastsvm.diagnose(loaded, rows, labels, pair=loaded.classes_[:2]).kkt_gap < 1.1e-3


def test_sparsified_weights_and_a_stream_survive():
    model = fastsvm.LinearSVC("l1").fit(X, y).sparsify()
    np.testing.assert_array_equal(dense(load(io.BytesIO(saved(model))).coef_), dense(model.coef_))
    stream = fastsvm.PrimalSVC(solver="sgd", random_state=0).partial_fit(X, y, [0, 1, 2])
    resumed = load(io.BytesIO(saved(stream)))
    np.testing.assert_array_equal(resumed.partial_fit(X, y).coef_, stream.partial_fit(X, y).coef_)


def test_what_cannot_be_saved_leaves_the_old_file(tmp_path):
    (tmp_path / "model").write_text("old")
    for kernel in (lambda A, B: A @ B.T), K.Compiled(lambda x, z: x[0] * z[0]) + 1:
        with pytest.raises(ValueError, match="pickle"):
            save(SVC(kernel=kernel).fit(X, y), tmp_path / "model")
    with pytest.raises(fastsvm.NotFittedError):
        save(SVC(), tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_damage_and_newer_versions_are_named():
    content = saved(SVC().fit(X, y))
    for damaged in [content[:k] for k in range(0, len(content), 37)] + list(
        mutations(content, 200)
    ):
        with (
            pytest.raises(ValueError, match=r"damaged|version|cut short")
            if damaged != content
            else contextlib.nullcontext()
        ):
            load(io.BytesIO(damaged))
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        load(io.BytesIO(content[:8] + struct.pack("<I", 99) + content[12:]))


@pytest.mark.parametrize("name", ["svc", "sparse", "sgd"])
def test_mutations_under_a_valid_checksum_give_a_model_or_a_clear_error(name):
    content = (FIXTURES / "v1" / f"{name}.fastsvm").read_bytes()
    end = 20 + struct.unpack_from("<Q", content, 12)[0]
    header, arrays, outcomes = content[20:end], content[end:-32], []
    for new, data in [
        *((h, arrays) for h in mutations(header, 700)),
        *((header, a) for a in mutations(arrays, 300)),
    ]:
        body = content[:12] + struct.pack("<Q", len(new)) + new + data
        try:
            with np.errstate(all="ignore"):
                outcomes.append(
                    len(load(io.BytesIO(body + hashlib.sha256(body).digest())).predict(X))
                )
        except ValueError as error:
            outcomes.append(
                "cannot be loaded" in str(error) or "overflows" in str(error) or str(error)
            )
    assert set(outcomes) == {30, True}


@pytest.mark.parametrize(
    "path",
    sorted(FIXTURES.glob("v*/*.[fp]*")),
    ids=lambda p: f"{p.parent.name}-{p.name}",
)
def test_what_every_release_stored_still_opens(path):
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else load(path)
    wanted = json.loads((path.parent / "expected.json").read_text())[path.stem]
    for opened in model, pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(values(opened, make.rows_for(path.stem)), wanted, atol=1e-10)
    assert getattr(model, "best_estimator_", model).fit_stats_.converged
    if path.stem == "one-class":
        assert fastsvm.diagnose(model, make.X).kkt_gap < 1.1e-3
    if path.stem.startswith("libsvm"):
        text = make.LIBSVM_TEXT if path.stem == "libsvm" else make.LIBSVM_REGRESSION_TEXT
        save(model, file := io.BytesIO(), "libsvm")
        assert file.getvalue().split() == text.split()


@pytest.mark.filterwarnings("error::UserWarning")  # as a guessed base would
@pytest.mark.parametrize("suffix", ["fastsvm", "pickle"])
def test_the_optional_parts_of_version_1_are_restored(suffix):
    def opened(name):
        path = FIXTURES / "v1-additions" / f"{name}.{suffix}"
        return pickle.loads(path.read_bytes()) if suffix == "pickle" else load(path)

    assert opened("stated-base").predict(np.eye(3)).tolist() == [-1, 0, -0.5]
    assert opened("requests").get_metadata_routing().fit.requests == {"sample_weight": "cost"}


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v1*/*.fastsvm")), ids=lambda p: p.stem)
def test_a_released_file_is_saved_again_with_nothing_lost(path):
    def content(file):
        _, state = native.decode(file)
        return {
            part: {k: repr(v) for k, v in state[part].items()}
            for part in ("parameters", "attributes")
        }

    assert content(saved(load(path))) == content(path.read_bytes())


def test_pickles_of_results_find_their_classes_where_version_1_had_them():
    def named(module, name):
        return pickle.loads(f"c{module}\n{name}\n.".encode())

    model = SVC().fit(X, y > 0)
    assert named("fastsvm._estimators.base", "FitStats") is type(model.fit_stats_)
    assert named("fastsvm._diagnosis", "Diagnosis") is type(fastsvm.diagnose(model, X, y > 0))


def test_only_the_schema_and_the_users_own_attributes_are_stored():
    for _, model, is_native in make.models():
        if is_native:
            assert vars(model).keys() - model.get_params().keys() <= schema.FITTED.keys()
    with pytest.raises(AssertionError, match="schema"):
        SVC()._commit({"_new": 1})
    model = SVC().fit(X, y)
    model.note = "mine"
    assert load(io.BytesIO(saved(model))).note == pickle.loads(pickle.dumps(model)).note == "mine"
