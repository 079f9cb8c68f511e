"""`fastsvm predict`, in place of `svm-predict`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastsvm._cli.flags import Flag, parse, switch, up_to
from fastsvm._cli.validation import LAPLACE, regression_figures
from fastsvm._data.checks import Rows
from fastsvm._data.matrix import Csr
from fastsvm._errors import warn
from fastsvm._files.conversion import to_libsvm
from fastsvm._files.data import read_data
from fastsvm._files.libsvm import DENSITY_MARKS, REGRESSORS, LibsvmModel
from fastsvm._files.models import read_model
from fastsvm._files.streams import writing
from fastsvm._model.pairs import winners
from fastsvm._model.probability import probabilities
from fastsvm._model.streaming import only_column

_USAGE = """predict [options] test_file model_file output_file

Predict with a model, as LIBSVM's svm-predict does."""
_FLAGS = {
    "-b": Flag("0|1", up_to(1), 0, "whether to predict by probability, and write those; default 0"),
    "-q": switch("quiet"),
}


def _predict(
    stored: LibsvmModel, X: Csr, by_probability: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the predictions, and the probabilities if asked."""
    count, labels = len(stored.labels), stored.labels
    if count == 1:
        return np.full(len(X), labels[0]), np.ones((len(X), 1)) if by_probability else None
    model, rows = stored.model.aligned_with(Rows(X))
    if count and by_probability:
        sigmoids: Any = model.sigmoids
        chances = model.apply(rows, lambda values: probabilities(values, sigmoids, count), -1)
        return labels[chances.argmax(axis=1)], chances
    if count:
        codes = model.apply(rows, lambda values: winners(values, count), -1, signs_only=True)
        return labels[codes], None
    values = model.apply(rows, only_column, -1)
    if stored.svm_type != "one_class":
        return values, None
    marks_passed = np.searchsorted(np.sort(stored.spread), values, "right")
    inside = (marks_passed / DENSITY_MARKS).clip(0.001, 0.999)
    chances = np.column_stack([inside, 1 - inside])
    return np.where(values > 0, 1, -1), chances if by_probability else None


def _lines(stored: LibsvmModel, predicted: np.ndarray, chances: np.ndarray | None) -> Iterable[str]:
    if chances is None:
        return (f"{value:.17g}" for value in predicted.tolist())
    title = "label normal outlier"
    if len(stored.labels):
        title = " ".join(map(str, ["labels", *stored.labels]))
    rows = (
        " ".join([f"{label:.17g}", *(f"{p:g}" for p in row)])
        for label, row in zip(predicted.tolist(), chances.tolist())
    )
    return [title, *rows]


def _results(stored: LibsvmModel, predicted: np.ndarray, y: np.ndarray) -> str:
    if stored.svm_type in REGRESSORS:
        error, correlation = regression_figures(predicted, y)
        return (
            f"Mean squared error = {error:g} (regression)\n"
            f"Squared correlation coefficient = {correlation:g} (regression)"
        )
    right = int(np.sum(predicted == y))
    return f"Accuracy = {right / len(y) * 100:g}% ({right}/{len(y)}) (classification)"


def run(arguments: list[str]) -> None:
    """Write the predictions, and print how good they are."""
    flags, (test_path, model_path, output_path) = parse(arguments, _USAGE, _FLAGS, (3, 3))
    stored, messages = read_model(model_path), []
    if not isinstance(stored, LibsvmModel):
        stored = to_libsvm(stored, "To predict with this model, use fastsvm.load in Python.")
    has_probability = stored.model.sigmoids is not None or len(stored.spread) > 0
    if flags["-b"] and not has_probability:
        raise ValueError("Model does not support probability estimates. Train it with -b 1.")
    if has_probability and not flags["-b"]:
        messages.append("Model supports probability estimates, but disabled in prediction.")
    if flags["-b"] and stored.svm_type in REGRESSORS:
        messages.append(f"{LAPLACE}{stored.spread[0]:g}")
    X, y, blame = read_data(test_path)
    predicted, chances = _predict(stored, X.with_width(max(X.shape[1], 1)), flags["-b"])
    with writing(output_path) as file:
        file.write("".join(f"{line}\n" for line in _lines(stored, predicted, chances)).encode())
    fractions = np.flatnonzero(y % 1 > 0)
    if stored.svm_type not in REGRESSORS and len(fractions):
        warn(
            str(
                blame(
                    fractions[0],
                    f"the label {y[fractions[0]]:g} is no class, so there is no accuracy.",
                )
            )
        )
    elif not np.isnan(y[0]):
        messages.append(_results(stored, predicted, y))
    if messages and not flags["-q"]:
        print("\n".join(messages))
