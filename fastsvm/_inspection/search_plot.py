"""A fitted search's scores: a heat map for a grid, and points for a search that chose its own."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from fastsvm._inspection.heat_map import Axes, axes_or_new, draw_heat_map, legend_below, literal
from fastsvm._search.results import deciding_scores


def _log_axes(ax: Axes, names: list[str], values: dict[str, list[Any]]) -> list[Any]:
    """Set up the x and y axes for up to two parameters, and return the points' coordinates."""
    coordinates = []
    for axis, name in zip("xy", names):
        own = values[name]
        is_positive = all(isinstance(v, numbers.Real) and 0 < float(v) < np.inf for v in own)
        ax.set(
            **{f"{axis}label": literal(name)}, **({f"{axis}scale": "log"} if is_positive else {})
        )
        coordinates.append(own if is_positive else [literal(value) for value in own])
    return coordinates


def _draw_points(ax: Axes, search: Any, values: dict[str, list[Any]], shown: list[str]) -> Axes:
    """Draw each point on the most rows that it got, coloured by its distance from the best there.

    Scores rise with the rows, so those of different subsamples cannot share one scale.
    """
    from matplotlib.colors import PowerNorm

    scores, rows = deciding_scores(search), search.cv_results_["n_resources"]
    ranks, sizes = deciding_scores(search, "rank"), np.unique(rows)
    behind = np.array([np.fmax.reduce(scores[rows == size]) for size in rows]) - scores
    ax = axes_or_new(ax)
    x, y = (*_log_axes(ax, shown[::-1], values), scores, scores)[:2]
    if len(shown) == 1:
        ax.set(ylabel="mean test score")
    best_at = {(x[k], y[k]): k for k in np.argsort(-ranks, kind="stable")}
    drawn, areas = list(best_at.values()), 40 + 200 * np.searchsorted(sizes, rows) / len(sizes)
    norm = PowerNorm(0.5, 0, np.nanquantile(behind[drawn], 0.8) or 1)
    style = {"cmap": "viridis_r", "norm": norm, "edgecolors": "gray", "linewidths": 0.5}
    dots = ax.scatter(*zip(*best_at), areas[drawn], behind[drawn], **style)
    label = "score's shortfall from the best at that sample size"
    ax.figure.colorbar(dots, ax=ax, label=label, extend="max").ax.invert_yaxis()
    best = getattr(search, "best_index_", ranks.argmin())
    ax.scatter(x[best], y[best], 70, "red", marker="*", label=f"chosen, {scores[best]:.4g}")
    for size in sizes:
        area = areas[rows == size][0]
        ax.scatter([], [], area, "white", edgecolors="gray", label=f"{size} rows")
    legend_below(ax)
    return ax


def draw_search(search: Any, ax: Axes) -> Axes:
    """Draw the two parameters that have the most values, and name any others that vary."""
    candidates, is_auto = search.cv_results_["params"], "n_resources" in search.cv_results_
    names = sorted({name for candidate in candidates for name in candidate})
    values = {name: [candidate.get(name, "unset") for candidate in candidates] for name in names}
    sizes = {name: len(set(map(str, values[name]))) for name in names}
    varied = [name for name in sorted(names, key=lambda name: -sizes[name]) if sizes[name] > 1]
    shown, hidden = sorted(varied[:2]), sorted(varied[2:])
    if is_auto:
        ax = _draw_points(ax, search, values, shown)
    else:
        parameters = {name: values[name] for name in shown}
        ax = draw_heat_map(ax, parameters, deciding_scores(search), "mean test score")
    if hidden:
        ax.set_title(literal(f"Each score is the best over {', '.join(hidden)}"), fontsize="medium")
    return ax
