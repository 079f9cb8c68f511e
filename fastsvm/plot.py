"""Pictures of models. They need matplotlib, which is imported only when one is drawn."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastsvm._data.matrix import MatrixLike, VectorLike
from fastsvm._errors import NotFittedError, compatible
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.wrappers import unwrap
from fastsvm._inspection.boundary_plot import draw_boundary
from fastsvm._inspection.explanation_plot import draw_explanation
from fastsvm._inspection.heat_map import Axes, axes_or_new
from fastsvm._inspection.search_plot import draw_search

__all__ = ["boundary", "explanation", "search"]


def boundary(model: Fitted, X: MatrixLike, y: VectorLike = None, ax: Axes = None) -> Axes:
    """Draw a kernel machine over its data.

    A classifier on two features shows its regions, and with two classes also its dashed margins. A
    one-class machine shows its region, and a regressor on one feature its tube. If X is the
    training data, the support vectors are ringed by their roles, unless a role has too many to see.

    Parameters
    ----------
    model : fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM
        It may be inside a pipeline, a transformed target or a search.
    X : array-like of shape (n_samples, 2), or (n_samples, 1) for a regressor
    y : array-like of shape (n_samples,)
        Ignored for one class.
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes
    """
    return draw_boundary(unwrap(model, "boundary"), X, y, ax)


def explanation(result: Any, row: int | None = None, ax: Axes = None) -> Axes:
    """Draw the Shapley values of the features that matter most.

    One row shows the steps from the base value to its output. A summary has a dot for each row and
    feature, coloured by the feature's value. With several outputs, either is a table of colours.

    Parameters
    ----------
    result : what `explain` returns
    row : int, optional
        The row of `result` to draw. By default, all are summarised.
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes
    """
    if not hasattr(result, "base_values"):
        raise TypeError(f"explanation draws what explain returns, not a {type(result).__name__}.")
    if np.ndim(result.data) != 2:
        raise ValueError("Pass the whole result, and choose one of its rows with row=.")
    count = len(result.values)
    if row is not None and not (isinstance(row, (int, np.integer)) and -count <= row < count):
        raise ValueError(f"row must be the number of one of the {count} rows, not {row!r}.")
    return draw_explanation(axes_or_new(ax), result, row)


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
