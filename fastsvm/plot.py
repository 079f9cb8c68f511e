"""Pictures of models. They need matplotlib, which is imported only when one is drawn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsvm._data.checks import Rows, check_matrix
from fastsvm._data.matrix import MatrixLike, VectorLike, as_dense
from fastsvm._data.targets import check_targets, check_vector
from fastsvm._errors import NotFittedError, compatible
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.kernel_machine import KernelMachine, model_of, spec_of, task_of
from fastsvm._inspection.diagnosis import ROLES, role_numbers
from fastsvm._inspection.heat_map import Axes, axes_or_new
from fastsvm._inspection.search_plot import draw_search
from fastsvm._model.pairs import class_pairs, winners
from fastsvm._model.predictor import predictor_of
from fastsvm._solver.formulations import NuRegression

__all__ = ["boundary", "search"]

_GRID = 300  # points a side: about one for every two pixels
_RINGS = [None, ("o", "black"), ("s", "dimgray"), ("D", "darkviolet"), ("^", "red")]


def _span(values: np.ndarray) -> np.ndarray:
    room = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - room, values.max() + room, _GRID)


def _values(model: Fitted, X: np.ndarray) -> np.ndarray:
    """Return one column for each pair of classes, or the only one."""
    return predictor_of(model_of(model)).apply(Rows(X), lambda values: values, model.n_jobs)


def _support(model: Fitted, X: np.ndarray) -> np.ndarray:
    """Return the support vectors' rows, or none if X is not the training data."""
    support = model_of(model).support
    is_known = len(X) == model.shape_fit_[0] and np.array_equal(
        X[support], as_dense(model_of(model).vectors)
    )
    return support if is_known else support[:0]


def _roles(model: Fitted, is_support: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """A support vector with no slack to speak of is taken to be free."""
    training = model_of(model).training
    tol = (training.tol if training else model.tol) * (
        min(1, model_of(model).dual_coef.sum()) if hasattr(model, "offset_") else 1
    )
    return role_numbers(task_of(model), is_support, slack <= 1.1 * tol, 1 - slack, tol)


def _ring(ax: Axes, model: Fitted, points: np.ndarray, roles: np.ndarray) -> None:
    for number, (name, ring) in enumerate(zip(ROLES[task_of(model)], _RINGS)):
        if ring and (roles == number).any():
            style = {"marker": ring[0], "edgecolors": ring[1], "facecolors": "none", "s": 90}
            ax.scatter(*points[roles == number].T, label=name.replace("_", " "), zorder=4, **style)


def _contour(
    ax: Axes, grid: Sequence[np.ndarray], values: np.ndarray, level: float, **style: object
) -> None:
    if np.ma.count(values) and values.min() < level < values.max():
        ax.contour(*grid, values.reshape(_GRID, _GRID), [level], colors="black", **style)


def _draw_classes(
    ax: Axes,
    model: Fitted,
    X: np.ndarray,
    y: VectorLike,
    grid: Sequence[np.ndarray],
    values: np.ndarray,
) -> None:
    from matplotlib import colormaps

    classes, fitted, y = model.classes_, model_of(model), check_vector(y, len(X))
    colours = colormaps["tab10" if len(classes) <= 10 else "tab20"](np.arange(len(classes)) % 20)
    regions = winners(values, len(classes), model.break_ties)
    support, roles, own_values = _support(model, X), np.zeros(len(X), int), _values(model, X)
    for number, label in enumerate(classes):
        inside = (regions == number).reshape(_GRID, _GRID) * 1.0
        ax.contourf(*grid, inside, [0.5, 1.5], colors=[colours[number]], alpha=0.15)
        ax.scatter(*X[y == label].T, color=colours[number], s=16, label=str(label), zorder=3)
    for column, pair in enumerate(class_pairs(len(classes))):
        visible = np.ma.masked_where(~np.isin(regions, pair), values[:, column])
        _contour(ax, grid, visible, 0, linewidths=1.4)
        for margin in -1, 1:
            _contour(ax, grid, visible, margin, linewidths=0.7, linestyles="dashed")
        if len(support):  # a row shows its worst role in any pair
            vectors, coef = fitted.pair_coefficients(*pair)
            rows = support[vectors]
            slack = 1 - np.sign(coef) * own_values[rows, column]
            roles[rows] = np.maximum(roles[rows], _roles(model, coef != 0, slack))
    _ring(ax, model, X, roles)


def _draw_one_class(
    ax: Axes, model: Fitted, X: np.ndarray, grid: Sequence[np.ndarray], values: np.ndarray
) -> None:
    inside = (values >= 0).reshape(_GRID, _GRID) * 1.0
    ax.contourf(*grid, inside, [0.5, 1.5], colors="tab:blue", alpha=0.15)
    _contour(ax, grid, values, 0, linewidths=1.4)
    ax.scatter(*X.T, s=16, zorder=3)
    is_support = np.isin(np.arange(len(X)), _support(model, X))
    _ring(ax, model, X, _roles(model, is_support, -_values(model, X)[:, 0]))


def _draw_tube(ax: Axes, model: Fitted, X: np.ndarray, y: np.ndarray) -> None:
    line, support = _span(X), _support(model, X)
    curve, errors = _values(model, line[:, None])[:, 0], np.abs(y - _values(model, X)[:, 0])
    formulation = (model_of(model).training or spec_of(model)).formulation
    if not isinstance(formulation, NuRegression):
        epsilon = formulation.epsilon
    elif len(support):  # nu-SVR's tube is wherever its innermost support vectors are
        epsilon = errors[support].min()
    else:
        epsilon = np.quantile(errors, 1 - formulation.nu)
    ax.fill_between(
        line, curve - epsilon, curve + epsilon, alpha=0.2, label=f"tube, ±{epsilon:.3g}"
    )
    ax.plot(line, curve, color="black", linewidth=1.4)
    ax.scatter(X[:, 0], y, s=16, zorder=3)
    is_support = np.isin(np.arange(len(X)), support)
    _ring(ax, model, np.column_stack([X, y]), _roles(model, is_support, errors - epsilon))


def boundary(model: Fitted, X: MatrixLike, y: VectorLike = None, ax: Axes = None) -> Axes:
    """Draw a kernel machine over its data.

    A classifier on two features shows its regions, boundaries and dashed margins; a one-class
    machine its region; and a regressor on one feature its tube. If X is the training data, the
    support vectors are ringed according to their roles.

    Parameters
    ----------
    model : fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM
    X : array-like of shape (n_samples, 2), or (n_samples, 1) for a regressor
    y : array-like of shape (n_samples,)
        Ignored for one class.
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes
    """
    if not isinstance(model, KernelMachine):
        raise TypeError(
            f"boundary needs one of fastsvm's kernel machines, not {type(model).__name__}."
        )
    kind, points = task_of(model), check_matrix(X)
    width = 1 if kind == "regressor" else 2
    if model_of(model).kernel.is_pairwise:
        raise ValueError("A precomputed kernel cannot be evaluated between the points.")
    if not points.shape[1] == model.n_features_in_ == width:
        raise ValueError(
            f"Drawing {type(model).__name__} needs {('one feature', 'two features')[width - 1]}, "
            f"but the model has {model.n_features_in_} and X has {points.shape[1]}."
        )
    points, ax = as_dense(points), axes_or_new(ax)
    if kind == "regressor":
        _draw_tube(ax, model, points, check_targets(y, len(points)))
    else:
        grid = np.meshgrid(_span(points[:, 0]), _span(points[:, 1]))
        values = _values(model, np.column_stack([axis.ravel() for axis in grid]))
        if kind == "classifier":
            _draw_classes(ax, model, points, y, grid, values)
        else:
            _draw_one_class(ax, model, points, grid, values)
    ax.set(**dict(zip(("xlabel", "ylabel"), getattr(model, "feature_names_in_", ()))))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small")
    return ax


def search(search: Any, ax: Axes = None) -> Axes:
    """Draw a search's mean test scores: a grid's as a heat map, and `AutoSearch`'s as points.

    Parameters
    ----------
    search : fitted GridSearch or AutoSearch
        With more than two varied parameters, the two with the most values are shown. Each place has
        its best score over the others, which the title names.
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes
    """
    if not hasattr(search, "cv_results_"):
        raise compatible(NotFittedError)("This search is not fitted yet. Call 'fit' first.")
    return draw_search(search, ax)
