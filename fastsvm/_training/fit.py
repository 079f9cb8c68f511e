"""A kernel machine's fit, from top to bottom."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastsvm._data.algebra import shifted
from fastsvm._data.matrix import Csr, MatrixLike, VectorLike
from fastsvm._errors import warn
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._model.kernel_model import KernelModel
from fastsvm._runtime.monitor import Monitor
from fastsvm._solver.problem import Settings
from fastsvm._training.advice import troubles
from fastsvm._training.builder import Fit, ModelBuilder
from fastsvm._training.soundness import model_advice
from fastsvm._training.spec import FitSpec, TrainingSet, training_set
from fastsvm._training.strategy import Strategy, choose_matrix
from fastsvm._training.time_limit import solve_in_time

#: A kernel value times a coefficient must stay below this, so that sums of such products are
#: finite.
_LARGEST_PRODUCT = 1e290


def fit_model(
    spec: FitSpec,
    X: MatrixLike,
    y: VectorLike,
    sample_weight: VectorLike = None,
    previous: tuple[KernelModel, int, Sequence[object]] | None = None,
) -> tuple[TrainingSet, Fit, float]:
    """Train one model. Return the checked data, the fit, and the seconds that it took.

    `previous` has an earlier model, the number of rows it was trained on, and its classes. The fit
    starts from that model if the number of rows and the classes are the same now.
    """
    monitor = Monitor(spec.max_time, spec.verbose, spec.settings.tol)
    # 1. Check the data, and resolve what depends on it: gamma, class weights and folds.
    X = spec.kernel.training_samples(X)
    data = training_set(spec, X, y, sample_weight)
    require_feasible(spec, data)
    # 2. Bind the kernel to the rows, at a precision that `tol` allows.
    is_warm = previous is not None and _is_alike(*previous, data)
    builder = ModelBuilder(spec.formulation, data, previous[0] if previous and is_warm else None)
    matrix, origin = bind_kernel([builder], spec.settings, spec.forced)
    # 3. Choose a strategy, solve a problem for each pair of classes, and build the model.
    fit = solve_in_time(matrix, origin, builder, spec.settings, spec.forced, monitor)
    # 4. Warn if the fit fell short. With `verbose`, also say what seems wrong with the model.
    if fit.subsample is None:
        monitor.report(fit.gap, len(fit.model.support), last=True)
    else:
        monitor.say(
            f"kept the model of a subsample of {fit.subsample[0]} rows, "
            f"{len(fit.model.support)} support vectors, {monitor.seconds:.1f} s"
        )
    for message, category in troubles(spec, data, fit):
        warn(message, category)
    if spec.verbose:
        y, weights = data.as_given(data.y), data.as_given(data.weights)
        for line in model_advice(fit.model, spec.task, X, y, weights, data.classes.tolist()):
            monitor.say(line)
    return data, fit, monitor.seconds


def _is_alike(model: KernelModel, rows: int, classes: Sequence[object], data: TrainingSet) -> bool:
    has_same_classes = model.columns or classes == data.classes.tolist()
    return bool((rows, model.columns) == (data.given_shape[0], data.columns) and has_same_classes)


def require_feasible(spec: FitSpec, data: TrainingSet) -> None:
    """Refuse parameters that some pair of classes cannot meet."""
    if len(data.classes):
        totals = np.bincount(data.y, data.weights)[: len(data.classes)]
        spec.formulation.require_feasible(totals, data.classes)
    for column, totals in enumerate(data.label_totals() if data.has_labels else ()):
        try:
            if totals.all():
                spec.formulation.require_feasible(totals, np.arange(2))
        except ValueError as error:
            raise ValueError(f"In column {column} of y: {error}") from None


def bind_kernel(
    builders: Sequence[ModelBuilder], settings: Settings, forced: Strategy
) -> tuple[KernelMatrix, Csr | None]:
    """Return the kernel matrix that the builders share, and the origin subtracted from its rows.

    The origin is None if the rows were not shifted.
    """
    kernel, X = builders[0].data.kernel, builders[0].data.X
    origin = kernel.origin(X) if builders[0].formulation.balanced else None
    boxes = [builder.box for builder in builders]
    unit = min(builder.unit for builder in builders) or 1.0
    matrix = choose_matrix(kernel, shifted(X, origin), settings, max(boxes), unit, forced)
    coef = max([1.0, *(box for box in boxes if box < np.inf)])
    # A Python kernel is not called for this; the solver itself notices if its sums overflow.
    norm = matrix.largest_norm if matrix.is_compiled else 0.0
    if not norm * norm * coef < _LARGEST_PRODUCT:
        raise ValueError(
            "Kernel values overflow float64, or would once multiplied by C and the weights. "
            "Scale the features, or lower gamma, degree or C."
        )
    return matrix, origin
