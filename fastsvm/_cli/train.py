"""`fastsvm train`, in place of `svm-train`."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastsvm._cli.flags import Flags, parse
from fastsvm._cli.problem import TRAINING_FLAGS, Problem, load_problem
from fastsvm._cli.validation import LAPLACE, cross_validate, regression_figures
from fastsvm._errors import warn
from fastsvm._estimators.kernel_machine import adopt, spec_of
from fastsvm._files.libsvm import DENSITY_MARKS, REGRESSORS, LibsvmModel, orientation, write_libsvm
from fastsvm._files.streams import writing
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.pairs import class_pairs
from fastsvm._model.probability import FOLDS
from fastsvm._training.builder import Fit
from fastsvm._training.fit import fit_model
from fastsvm._training.soundness import model_advice

_USAGE = """train [options] training_file [model_file]

Train a model, as LIBSVM's svm-train does. The model file is by default training_file.model."""


def validate(problem: Problem, folds: int) -> float:
    """Cross-validate, and print and return the accuracy or the mean squared error."""
    found: list[np.ndarray] = []
    cross_validate(problem, [{}], folds, lambda _, predicted: found.append(predicted))
    if problem.svm_type not in REGRESSORS:
        print(
            f"Cross Validation Accuracy = {(accuracy := 100 * np.mean(found[0] == problem.y)):g}%"
        )
        return float(accuracy)
    error, correlation = regression_figures(found[0], problem.y)
    print(f"Cross Validation Mean squared error = {error:g}")
    print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
    return error


def _parts(problem: Problem, model: KernelModel) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Yield each problem's coefficients, their rows' class weights, and its number of rows."""
    if not len(problem.labels):
        yield model.dual_coef[0], np.ones(len(model.support)), len(problem.y)
        return
    sizes = np.bincount(problem.y)[problem.estimator.classes_]
    weights = np.repeat(problem.estimator.class_weight_, model.n_support)
    for pair in class_pairs(len(sizes)):
        vectors, coef = model.pair_coefficients(*pair)
        yield coef, weights[vectors], sizes[list(pair)].sum()


def _summary(problem: Problem, fit: Fit) -> Iterator[str]:
    """Yield the lines that svm-train prints."""
    kind, model = problem.svm_type, fit.model
    rhos = -orientation(kind, len(model.n_support)) * model.plain_intercept() + 0.0
    margins = spec_of(problem.estimator).formulation.margins(fit.jobs)
    figures = fit.jobs[["iterations", "objective", "bias_0", "bias_1"]].tolist()
    for k, ((coef, weights, rows), rho) in enumerate(zip(_parts(problem, model), rhos)):
        iterations, objective, first_bias, last_bias = figures[k]
        margin = 1.0 if margins is None else margins[k]
        C = 1 / margin if kind == "nu_svc" else getattr(problem.estimator, "C", 1.0)
        yield f"*\noptimization finished, #iter = {iterations}"
        if kind in ("c_svc", "epsilon_svr") and len(set(weights)) <= 1:
            yield f"nu = {np.abs(coef).sum() / (C * weights.max(initial=0) * rows or 1):f}"
        elif kind == "nu_svc":
            yield f"C = {C:f}"
        elif kind == "nu_svr":
            yield f"epsilon = {(first_bias - last_bias) / 2:f}"
        yield f"obj = {-objective / margin**2:f}, rho = {rho:f}"
        is_bounded = np.abs(coef) >= C * weights * (1 - 1e-12)
        yield f"nSV = {np.count_nonzero(coef)}, nBSV = {is_bounded.sum()}"
    if len(problem.labels):
        yield f"Total nSV = {len(model.support)}"


def _laplace_scale(problem: Problem, say: Callable[[str], None]) -> np.ndarray:
    """The mean size of the cross-validated errors, without those beyond five deviations."""
    errors: list[np.ndarray] = []
    cross_validate(
        problem, [{}], min(FOLDS, len(problem.y)), lambda _, p: errors.append(np.abs(problem.y - p))
    )
    scale = errors[0][errors[0] <= 5 * 2**0.5 * errors[0].mean()].mean()
    say(f"{LAPLACE} {scale:g}")
    return np.array([scale])


def _density_marks(problem: Problem) -> np.ndarray:
    """Marks midway between the fifths of the negative training values, zero, and the positive."""
    values, half = np.sort(problem.estimator.decision_function(problem.X)), DENSITY_MARKS // 2
    negative = int(np.searchsorted(values, 0))
    if min(negative, len(values) - negative) < half:
        warn("too few positive or negative decision values for probabilities; the model has none.")
        return np.empty(0)
    below = np.arange(half) * negative // half
    above = negative - 1 + np.arange(1, half + 1) * (len(values) - negative) // half
    edges = np.concatenate([values[below], [0], values[above]])
    return (edges[:-1] + edges[1:]) / 2


def _one_label_model(problem: Problem) -> KernelModel:
    warn("training data in only one class.")
    kernel, none = spec_of(problem.estimator).kernel.resolved(problem.X), np.empty(0, np.int32)
    sigmoids = np.empty((0, 2)) if problem.estimator.probability else None
    return KernelModel(
        kernel,
        support=none,
        vectors=problem.X[none],
        n_support=np.zeros(1, np.int32),
        dual_coef=np.empty((0, 0)),
        intercept=np.empty(0),
        n_features=2,
        sigmoids=sigmoids,
    )


def train(problem: Problem, flags: Flags) -> LibsvmModel:
    """Fit the problem's estimator, and print what svm-train does, and any advice."""
    spread, with_probability = np.empty(0), flags["-b"]
    say: Any = (lambda line: None) if flags["-q"] else print
    if len(problem.labels) == 1:
        return LibsvmModel(problem.svm_type, _one_label_model(problem), problem.labels, spread)
    if with_probability and problem.svm_type in REGRESSORS:
        spread = _laplace_scale(problem, say)
    data, fit, seconds = fit_model(spec := spec_of(problem.estimator), problem.X, problem.y)
    adopt(problem.estimator, data, fit, None, seconds)
    if not flags["-q"]:
        print(*_summary(problem, fit), sep="\n")
    labels = problem.labels[getattr(problem.estimator, "classes_", [])]  # weight 0 drops a class
    if not (flags["-q"] or spec.verbose):  # which has printed it
        for line in model_advice(fit.model, spec.task, data.X, data.y, data.weights, labels):
            print(line, file=sys.stderr)
    if with_probability and problem.svm_type == "one_class":
        spread = _density_marks(problem)
    model = fit.model
    if problem.serials is not None:
        model = dataclasses.replace(model, support=problem.serials[model.support])
    return LibsvmModel(problem.svm_type, model, labels, spread)


def run(arguments: list[str]) -> None:
    """Train or cross-validate."""
    flags, paths = parse(arguments, _USAGE, TRAINING_FLAGS, (1, 2))
    problem = load_problem(flags, paths[0])
    if flags["-v"]:
        validate(problem, flags["-v"])
        return
    # Opened first, so that a bad path does not cost a whole fit.
    with writing(paths[1] if paths[1:] else os.path.basename(paths[0]) + ".model") as file:
        write_libsvm(file, train(problem, flags))
