"""Pictures of Shapley values: one row's, or a summary of all rows'."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastsvm._inspection.heat_map import Axes, legend_below, literal

#: With more features or outputs than these, their names could no longer be read.
_MOST_FEATURES, _MOST_OUTPUTS = 15, 20
_RAISES, _LOWERS = "#d6404e", "#2f7fc1"


def _leading(sizes: np.ndarray, most: int) -> np.ndarray:
    return np.argsort(-sizes, kind="stable")[:most]


def _number(value: float, sign: str = "") -> str:
    """Write about three digits, but a price or a count in full."""
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e9 else f"{value:{sign}.3g}"


def _label_features(ax: Axes, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), [literal(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)


def _draw_row(ax: Axes, result: Any, row: int) -> None:
    """Draw the steps that lead from the base value, at the bottom, to the row's output."""
    values, base = result.values[row], float(result.base_values[row])
    shown = _leading(np.abs(values), _MOST_FEATURES)
    labels = [f"{result.feature_names[j]} = {_number(result.data[row, j])}" for j in shown]
    steps = values[shown]
    if len(shown) < len(values):
        labels.append(f"{len(values) - len(shown)} other features")
        steps = np.append(steps, values.sum() - steps.sum())
    output = base + steps.sum()
    colours = np.where(steps > 0, _RAISES, _LOWERS)
    ax.barh(range(len(steps)), steps, left=output - steps.cumsum(), color=colours)
    beside = ax.secondary_yaxis("right")
    beside.set_ticks(range(len(steps)), [_number(step, "+") for step in steps])
    ax.axvline(base, color="gray", linestyle="dotted", label=f"base value, {_number(base)}")
    ax.axvline(output, color="black", linewidth=0.8, label=f"output, {_number(output)}")
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel(f"the model's output for row {row}")
    legend_below(ax)
    _label_features(ax, labels)


def _draw_summary(ax: Axes, result: Any) -> None:
    """Draw a dot for each row and feature, spread out where many have nearly the same value."""
    shown = _leading(np.abs(result.values).mean(axis=0), _MOST_FEATURES)
    random = np.random.default_rng(0)
    for place, j in enumerate(shown):
        values, data = result.values[:, j], np.asarray(result.data[:, j], float)
        counts, edges = np.histogram(values, 40)
        crowd = counts[np.searchsorted(edges[1:-1], values, "right")] / counts.max()
        least, most = np.nanquantile(data, [0.05, 0.95])
        least, most = (least, most) if least < most else (np.nanmin(data), np.nanmax(data))
        shades = (data - least) / (most - least) if least < most else np.full(len(data), 0.5)
        heights = place + 0.38 * crowd * random.uniform(-1, 1, len(values))
        dots = ax.scatter(values, heights, 9, shades, cmap="coolwarm", vmin=0, vmax=1, linewidths=0)
    bar = ax.figure.colorbar(dots, ax=ax, label="the feature's value", aspect=40)
    bar.set_ticks([0, 1], labels=["low", "high"])
    ax.axvline(0, color="gray", linewidth=0.8, zorder=0)
    ax.set_xlabel("what the feature adds to the output")
    ax.locator_params(axis="x", nbins=5)
    _label_features(ax, [result.feature_names[j] for j in shown])


def _draw_outputs(ax: Axes, result: Any, row: int | None) -> None:
    """Draw a table of features by outputs: one row's values, or the mean of their sizes."""
    cells = np.abs(result.values).mean(axis=0) if row is None else result.values[row]
    features = _leading(np.abs(cells).mean(axis=1), _MOST_FEATURES)
    outputs = np.sort(_leading(np.abs(cells).sum(axis=0), _MOST_OUTPUTS))
    most = np.abs(cells).max() or 1.0
    style = {"cmap": "Reds", "vmin": 0} if row is None else {"cmap": "RdBu_r", "vmin": -most}
    image = ax.imshow(cells[np.ix_(features, outputs)], aspect="auto", vmax=most, **style)
    label = "mean size of what the feature adds" if row is None else f"what it adds for row {row}"
    if row is not None and " vs " in result.output_names[0]:
        label += "\n(red favours the class that is named first)"
    ax.figure.colorbar(image, ax=ax, label=label)
    names = [literal(result.output_names[k]) for k in outputs]
    ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    if len(outputs) < cells.shape[1]:
        ax.set_xlabel(f"the {len(outputs)} of {cells.shape[1]} outputs that the features move most")
    _label_features(ax, [result.feature_names[j] for j in features])


def draw_explanation(ax: Axes, result: Any, row: int | None) -> Axes:
    """Draw the features that matter most."""
    if np.ndim(result.values) == 3:
        _draw_outputs(ax, result, row)
    elif row is None:
        _draw_summary(ax, result)
    else:
        _draw_row(ax, result, row)
    return ax
