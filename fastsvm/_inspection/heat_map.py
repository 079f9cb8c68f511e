"""A score over one or two parameters, drawn for `plot.search` and for the command line."""

from __future__ import annotations

import numbers
import os
from typing import Any, TypeAlias

import numpy as np

from fastsvm._files.streams import writing

Axes: TypeAlias = Any  # matplotlib's, which is not imported until it is needed

_MOST_LABELLED_CELLS = 150  # with more, the numbers overlap


def axes_or_new(ax: Axes) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError('Plots need matplotlib: pip install ".[plot]" in the clone.') from None
    return pyplot.subplots(layout="constrained")[1]


def legend_below(ax: Axes) -> None:
    """Put the legend under the axes, where it covers no points."""
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.13), "frameon": False}
    ax.legend(fontsize="small", ncols=3, labelspacing=1, columnspacing=1, **below)


def literal(text: object) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return str(text).replace("$", r"\$")


def save_figure(ax: Axes, path: str) -> None:
    """Write the axes' figure, in the format that the path's ending names."""
    with writing(path) as file:
        ax.figure.savefig(file, format=os.path.splitext(path)[1][1:] or "png")


def _ticks(values: list[Any]) -> tuple[list[str], list[int]]:
    """Return the labels of the distinct values, and each value's place among them."""
    is_numeric = all(isinstance(value, numbers.Real) for value in values)
    keys = values if is_numeric else [str(value) for value in values]
    distinct = sorted(set(keys)) if is_numeric else list(dict.fromkeys(keys))
    labels = [f"{key:.4g}" if is_numeric else literal(key) for key in distinct]
    return labels, [distinct.index(key) for key in keys]


def draw_heat_map(
    ax: Axes, parameters: dict[str, list[Any]], scores: np.ndarray, title: str
) -> Axes:
    """Draw the first parameter up the side and the second along; a cell shows its best score."""
    names = ["", "", *list(parameters)[:2]][-2:]
    (row_labels, rows), (column_labels, columns) = (
        _ticks(parameters.get(n, [""] * len(scores))) for n in names
    )
    cells = np.full((len(row_labels), len(column_labels)), np.nan)
    np.fmax.at(cells, (rows, columns), scores)
    ax = axes_or_new(ax)
    # The colours are spent on the better scores, and the worst third all look alike.
    least, most = np.nanquantile(cells, [1 / 3, 1])
    limits = {"vmin": least} if least < most and cells.size > 6 else {}
    image = ax.imshow(cells, origin="lower", aspect="auto", **limits)
    ax.figure.colorbar(image, ax=ax, label=title, extend="min" if limits else "neither")
    ax.set_yticks(range(len(row_labels)), row_labels)
    ax.set_xticks(range(len(column_labels)), column_labels, rotation=45 * (len(column_labels) > 6))
    ax.set(ylabel=names[0], xlabel=names[1])
    for row, column in np.argwhere(~np.isnan(cells)) if cells.size <= _MOST_LABELLED_CELLS else ():
        score = cells[row, column]
        style = {"color": "black" if image.norm(score) > 0.6 else "white", "fontsize": 7}
        weight = "bold" if score == np.nanmax(cells) else "normal"
        ax.text(column, row, f"{score:.3g}", ha="center", va="center", fontweight=weight, **style)
    return ax
