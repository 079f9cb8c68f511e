"""Signs that a model is probably bad although its fit converged, each with its cure."""

from __future__ import annotations

import numpy as np

from fastsvm._data.given import Unchecked
from fastsvm._data.matrix import Samples, VectorLike
from fastsvm._data.statistics import column_ranges
from fastsvm._gram.blocks import gram_block
from fastsvm._gram.formula import RATIOS, measures
from fastsvm._gram.layout import CUSTOM, DOT
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.pairs import winners
from fastsvm._model.predictor import predictor_of
from fastsvm._training.advice import DWARFS, scaling_advice

#: The checks sample this many rows and support vectors, whose kernel values take 16 MB.
_SAMPLE_ROWS, _SAMPLE_VECTORS = 100, 20_000
#: A model may only be memorising if this share of its rows are support vectors. Noisy classes and a
#: small epsilon reach this share too, so it is only a hint.
_NEARLY_ALL = 0.8
#: A row is too isolated to learn from if its kernel value with its nearest neighbour is below this
#: share of its value with itself.
_ALONE = 0.15
#: The kernel is nearly constant if its values' standard deviation is below this share of their
#: mean.
_CONSTANT = 0.01
#: A model is flat if the standard deviation of its decision values is below this share of the
#: margin, or for a regressor, of the targets' standard deviation.
_FLAT = 0.5
#: Targets are too large if their standard deviation is over this many times C. It then takes as
#: many support vectors to move a prediction by one standard deviation.
_LARGE_TARGET = 10.0
#: A class is a minority if it has at most this share of the largest class's rows. So many of its
#: rows are tried, to see whether it is ever predicted.
_MINORITY, _SAMPLE_MINORITY = 0.7, 500


def _spaced(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def _kernel_advice(model: KernelModel, X: Samples, rows: int, is_flat: bool) -> str | None:
    """Say if the kernel is nearly constant or too local, judging by a sample of support vectors."""
    vectors = model.vectors[_spaced(len(model.support), _SAMPLE_VECTORS)]
    matrix, sample = model.kernel.prediction_matrix(vectors), _spaced(len(vectors), _SAMPLE_ROWS)
    gram, share = gram_block(matrix, sample, np.arange(len(vectors)), 1), len(model.support) / rows
    has_gamma = not measures(matrix.formula) <= RATIOS
    if is_flat and has_gamma and gram.std() < _CONSTANT * abs(gram.mean()):
        return (
            f"The kernel is nearly constant (its values lie within {np.ptp(gram):.2g} of each "
            "other), so the model hardly depends on X. Raise gamma, or use gamma='scale'."
        )
    own = gram[np.arange(len(sample)), sample].copy()
    gram[np.arange(len(sample)), sample] = 0
    is_local = not measures(matrix.formula) & {DOT, CUSTOM, *RATIOS}
    if is_local and share >= _NEARLY_ALL and np.mean(gram.max(axis=1) < _ALONE * own) > 0.5:
        cure = scaling_advice(X) or "Scale the features, or lower gamma."
        return (
            f"{share:.0%} of the rows are support vectors, and the kernel is nearly 0 between most "
            f"of them and any other, so the model only memorises. {cure}"
        )
    return None


def _dwarfing_advice(model: KernelModel, X: Samples) -> str | None:
    if model.kernel.takes_counts:  # such features must not be standardised
        return None
    columns, least, greatest = column_ranges(X)
    ranges = greatest - least
    others = np.sort(ranges[ranges > 0])[:-1]
    if not len(others) or ranges.max() <= DWARFS * np.median(others):
        return None
    return (
        f"Column {columns[ranges.argmax()]} spans {ranges.max():.3g}, and the usual column "
        f"{np.median(others):.3g}, so the kernel ignores most features. Scale them, for example "
        "with StandardScaler."
    )


def _target_advice(model: KernelModel, spread: float, weight: float, is_flat: bool) -> str | None:
    assert model.training is not None
    C, epsilon = model.training.formulation.C, model.training.formulation.epsilon
    cure = "Scale y, for example with TransformedTargetRegressor and StandardScaler"
    if is_flat and spread > _LARGE_TARGET * C * weight:
        return (
            f"The targets' standard deviation, {spread:.3g}, is far beyond what C={C:g} can reach, "
            f"so the predictions hardly vary. {cure}, or raise C to about that size."
        )
    if is_flat and 0 < spread < epsilon:
        return (
            f"The targets' standard deviation, {spread:.3g}, is below epsilon={epsilon:g}, so the "
            f"tube holds nearly all of them. {cure}, or lower epsilon."
        )
    return None


def _ignored_class_advice(
    model: KernelModel, X: Samples, y: np.ndarray, used: np.ndarray, classes: VectorLike
) -> str | None:
    """Say if the rarest class is predicted for none of a sample of its own rows."""
    sizes = np.bincount(y[used], minlength=len(classes))
    rarest = int(sizes.argmin())
    own = used[y[used] == rarest]
    if len(own) > _MINORITY * sizes.max():
        return None
    sample = Unchecked(X[own[_spaced(len(own), _SAMPLE_MINORITY)]])
    if rarest in predictor_of(model).apply(sample, lambda values: winners(values, len(classes)), 1):
        return None
    return (
        f"The class {np.asarray(classes).tolist()[rarest]!r} has {len(own) / len(used):.1%} of the "
        "rows, and the model never predicts it, even for those. Use class_weight='balanced' or a "
        "larger C, and tune for a score such as 'balanced_accuracy'."
    )


def model_advice(
    model: KernelModel,
    task: str,
    X: Samples,
    y: np.ndarray,
    weights: np.ndarray,
    classes: VectorLike,
) -> list[str]:
    """Return what seems wrong with a model of this checked training data."""
    used, found = np.flatnonzero(weights), []
    sample = X[used[np.random.default_rng(0).permutation(len(used))[:_SAMPLE_ROWS]]]
    values = predictor_of(model).apply(Unchecked(sample), lambda values: values, 1)
    variation = values.std(axis=0).max()
    scale = float(y[used].std()) if task == "regressor" else 1.0
    if task == "outlier_detector":
        scale = _CONSTANT * float(np.abs(model.intercept).max())
    is_flat = bool(variation < _FLAT * scale)
    if model.kernel.has_vectors and not model.kernel.is_linear and len(model.support) > 2:
        found.append(_kernel_advice(model, X, len(used), is_flat) or _dwarfing_advice(model, X))
    if task == "regressor":
        found.append(_target_advice(model, scale, float(weights[used].mean()), is_flat))
    if len(model.n_support) > 1:
        found.append(_ignored_class_advice(model, X, y, used, classes))
    return [line for line in found if line]
