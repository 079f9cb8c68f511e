"""A kernel machine drawn over its data: regions and margins, or a regressor's tube."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastsvm._data.checks import Rows, check_matrix
from fastsvm._data.matrix import MatrixLike, VectorLike, as_dense
from fastsvm._data.targets import check_targets, check_vector
from fastsvm._estimators.features import feature_names
from fastsvm._estimators.kernel_machine import model_of, spec_of, task_of
from fastsvm._estimators.wrappers import Unwrapped
from fastsvm._inspection.diagnosis import ROLES, role_numbers
from fastsvm._inspection.heat_map import Axes, axes_or_new, legend_below, literal
from fastsvm._model.pairs import class_pairs, winners
from fastsvm._model.predictor import predictor_of
from fastsvm._solver.formulations import NuRegression

_GRID = 300  # points a side: about one for every two pixels
#: The marker and the colour that ring a support vector in each role.
_RINGS = [None, ("o", "black"), ("s", "dimgray"), ("D", "darkviolet"), ("^", "firebrick")]
#: A role that has more rows than this is only counted in the legend, as its rings would hide all.
_MOST_RINGS = 120


class _Scene:
    """A machine's points, in the caller's units, and its values at any other such points."""

    def __init__(self, whole: Unwrapped, X: MatrixLike, ax: Axes) -> None:
        self.whole, self.machine, self._given, self.ax = whole, whole.machine, X, ax
        self.points = as_dense(check_matrix(X))
        #: The area of a point's dot, which shrinks as the points get crowded.
        self.area = float(np.clip(16 * (200 / len(self.points)) ** 0.5, 2, 16))

    def _rows(self, points: np.ndarray) -> np.ndarray:
        if self.whole.wrappers and (names := feature_names(self._given)) is not None:
            points = type(self._given)(dict(zip(names, points.T)))
        return as_dense(check_matrix(self.whole.features(points)))

    def values(self, points: np.ndarray) -> np.ndarray:
        """Return one column for each pair of classes, or the only one."""
        rows, machine = self._rows(points), self.machine
        if rows.shape[1] != machine.n_features_in_:
            raise ValueError(
                f"The model has {machine.n_features_in_} features, and X has {rows.shape[1]}."
            )
        return predictor_of(model_of(machine)).apply(
            Rows(rows), lambda values: values, machine.n_jobs
        )

    def support(self) -> np.ndarray:
        """Return the support vectors' rows, or none if the points are not the training data."""
        model, rows = model_of(self.machine), self._rows(self.points)
        is_known = len(rows) == self.machine.shape_fit_[0] and model.fidelity is None
        if is_known and np.allclose(rows[model.support], as_dense(model.vectors), 1e-9, 0):
            return model.support
        return model.support[:0]

    def roles(self, is_support: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """A support vector with no slack to speak of is taken to be free."""
        model, kind = model_of(self.machine), task_of(self.machine)
        tol = model.training.tol if model.training else self.machine.tol
        if kind == "outlier_detector":
            tol *= min(1, model.dual_coef.sum())
        return role_numbers(kind, is_support, slack <= 1.1 * tol, 1 - slack, tol)

    def ring(self, points: np.ndarray, roles: np.ndarray) -> None:
        for number, (name, ring) in enumerate(zip(ROLES[task_of(self.machine)], _RINGS)):
            own, label = points[roles == number], name.replace("_", " ")
            if ring and 0 < len(own) <= _MOST_RINGS:
                style = {"marker": ring[0], "edgecolors": ring[1], "facecolors": "none"}
                size = {"s": 5.5 * self.area, "linewidths": min(1.2, self.area / 9)}
                self.ax.scatter(*own.T, label=label, zorder=4, **style, **size)
            elif ring and len(own):
                self.ax.plot([], [], " ", label=f"{len(own)} {label}, not ringed")

    def contour(
        self, grid: Sequence[np.ndarray], values: np.ndarray, level: float, **style: object
    ) -> None:
        if np.ma.count(values) and values.min() < level < values.max():
            self.ax.contour(
                *grid, values.reshape(_GRID, _GRID), [level], colors="black", zorder=5, **style
            )


def _span(values: np.ndarray) -> np.ndarray:
    room = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - room, values.max() + room, _GRID)


def _draw_classes(
    scene: _Scene, y: VectorLike, grid: Sequence[np.ndarray], values: np.ndarray
) -> None:
    from matplotlib import colormaps

    X, ax, classes = scene.points, scene.ax, scene.machine.classes_
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20"](np.arange(len(classes)) % 20)
    regions, y = winners(values, len(classes), scene.machine.break_ties), check_vector(y, len(X))
    colours = np.zeros((len(X), 4))
    for number, label in enumerate(classes):
        inside = (regions == number).reshape(_GRID, _GRID) * 1.0
        ax.contourf(*grid, inside, [0.5, 1.5], colors=[palette[number]], alpha=0.15)
        ax.scatter([], [], color=palette[number], s=16, label=literal(label))
        colours[y == label] = palette[number]
    order = np.random.default_rng(0).permutation(len(X))  # so that no class covers another
    ax.scatter(*X[order].T, color=colours[order], s=scene.area, linewidths=0, zorder=3)
    support, roles, own_values = scene.support(), np.zeros(len(X), int), scene.values(X)
    for column, pair in enumerate(class_pairs(len(classes))):
        visible = np.ma.masked_where(~np.isin(regions, pair), values[:, column])
        scene.contour(grid, visible, 0, linewidths=1.4)
        for margin in (-1, 1) if len(classes) == 2 else ():  # many pairs' margins make a tangle
            scene.contour(grid, visible, margin, linewidths=0.7, linestyles="dashed")
        if len(support):  # a row shows its worst role in any pair
            vectors, coef = model_of(scene.machine).pair_coefficients(*pair)
            rows = support[vectors]
            slack = 1 - np.sign(coef) * own_values[rows, column]
            roles[rows] = np.maximum(roles[rows], scene.roles(coef != 0, slack))
    scene.ring(X, roles)


def _draw_one_class(scene: _Scene, grid: Sequence[np.ndarray], values: np.ndarray) -> None:
    X, inside = scene.points, (values >= 0).reshape(_GRID, _GRID) * 1.0
    scene.ax.contourf(*grid, inside, [0.5, 1.5], colors="tab:blue", alpha=0.15)
    scene.contour(grid, values, 0, linewidths=1.4)
    scene.ax.scatter(*X.T, s=scene.area, linewidths=0, zorder=3)
    is_support = np.isin(np.arange(len(X)), scene.support())
    scene.ring(X, scene.roles(is_support, -scene.values(X)[:, 0]))


def _draw_tube(scene: _Scene, y: np.ndarray) -> None:
    X, line, support = scene.points, _span(scene.points), scene.support()
    errors = np.abs(scene.whole.targets(y) - scene.values(X)[:, 0])
    formulation = (model_of(scene.machine).training or spec_of(scene.machine)).formulation
    if not isinstance(formulation, NuRegression):
        epsilon = formulation.epsilon
    elif len(support):  # nu-SVR's tube is wherever its innermost support vectors are
        epsilon = errors[support].min()
    else:
        epsilon = np.quantile(errors, 1 - formulation.nu)
    values = scene.values(line[:, None])
    low, curve, high = (scene.whole.predictions(values + k * epsilon)[:, 0] for k in (-1, 0, 1))
    label = "tube" if scene.whole.transforms_target else f"tube, ±{epsilon:.3g}"
    scene.ax.fill_between(line, low, high, color="tab:orange", alpha=0.35, label=label, zorder=3.5)
    scene.ax.plot(line, curve, color="black", linewidth=1.4, zorder=5)
    scene.ax.scatter(X[:, 0], y, s=scene.area, linewidths=0, zorder=3)
    is_support = np.isin(np.arange(len(X)), support)
    scene.ring(np.column_stack([X, y]), scene.roles(is_support, errors - epsilon))


def draw_boundary(whole: Unwrapped, X: MatrixLike, y: VectorLike, ax: Axes) -> Axes:
    """Check that a machine can be drawn, and draw it."""
    if whole.wrappers and any(isinstance(value, str) for value in np.asarray(X).flat):
        raise ValueError("boundary draws only columns of numbers, and X has one of text.")
    machine, kind, given = whole.machine, task_of(whole.machine), check_matrix(X).shape[1]
    width = 1 if kind == "regressor" else 2
    if model_of(machine).kernel.is_pairwise:
        raise ValueError("A precomputed kernel cannot be evaluated between the points.")
    if model_of(machine).columns:
        raise ValueError(
            "A model of several targets or labels has no one boundary. Fit one column."
        )
    if given != width or not (whole.wrappers or machine.n_features_in_ == width):
        raise ValueError(
            f"Drawing {type(machine).__name__} needs {('one feature', 'two features')[width - 1]}, "
            f"but the model has {machine.n_features_in_} and X has {given}."
        )
    scene = _Scene(whole, X, ax := axes_or_new(ax))
    if kind == "regressor":
        _draw_tube(scene, check_targets(y, len(scene.points)))
    else:
        spans = [_span(column) for column in scene.points.T]
        if model_of(machine).kernel.takes_counts and not whole.wrappers:
            spans = [span.clip(0) for span in spans]
        grid = np.meshgrid(*spans)
        values = scene.values(np.column_stack([axis.ravel() for axis in grid]))
        if kind == "classifier":
            _draw_classes(scene, y, grid, values)
        else:
            _draw_one_class(scene, grid, values)
    if (names := feature_names(X)) is None:
        names = getattr(machine, "feature_names_in_", None)
    if names is not None:
        ax.set(**dict(zip(("xlabel", "ylabel"), map(literal, names))))
    if ax.get_legend_handles_labels()[0]:
        legend_below(ax)
    return ax
