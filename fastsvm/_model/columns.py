"""Between one model of several targets or labels, and a model for each of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from fastsvm._data.matrix import Csr, as_csr, stacked
from fastsvm._model.kernel_model import KernelModel

#: The sigmoid of a label that is always set, or with the opposite sign of one that never is, has
#: this offset. It gives a probability as near to 1 as any is allowed to be.
CERTAIN = -40.0


def one_column(model: KernelModel, column: int, has_classes: bool) -> KernelModel:
    """Return the model that a separate fit of one column would have the form of."""
    coef = model.dual_coef[column]
    sides = [coef < 0, coef > 0] if has_classes else [coef != 0]
    kept = np.concatenate([np.flatnonzero(side) for side in sides])
    return dataclasses.replace(
        model,
        support=model.support[kept],
        vectors=model.vectors_at(kept),
        n_support=np.array([side.sum() for side in sides], np.int32),
        dual_coef=coef[None, kept],
        intercept=model.intercept[column : column + 1],
        sigmoids=None if model.sigmoids is None else model.sigmoids[column : column + 1],
    )


def _shared_vectors(models: list[KernelModel], support: np.ndarray) -> object:
    """Gather each row of `support` from the first model that has it."""
    first = models[0]
    if first.kernel.is_pairwise or first.kernel.takes_all_rows:
        return first.vectors
    if not first.kernel.has_vectors:
        raise ValueError("Models of a Python kernel cannot be joined. Fit all the columns at once.")
    is_taken, parts, rows = np.zeros(len(support), bool), [], []
    for model in models:
        places = support.searchsorted(model.support)
        new = np.flatnonzero(~is_taken[places])
        is_taken[places] = True
        parts.append(
            as_csr(model.vectors[new]) if isinstance(first.vectors, Csr) else model.vectors[new]
        )
        rows.append(places[new])
    while len(parts) > 1:  # in pairs, so that no row is copied more than a few times
        parts = [
            stacked(*parts[k : k + 2]) if parts[k + 1 :] else parts[k]
            for k in range(0, len(parts), 2)
        ]
    return parts[0][np.argsort(np.concatenate(rows))]


def joined(columns: Sequence[KernelModel | float]) -> KernelModel:
    """Join models that were fitted on the same rows. A sign stands for a constant label."""
    models = [each for each in columns if isinstance(each, KernelModel)]
    if any(each.kernel != models[0].kernel or each.libsvm for each in models):
        raise ValueError("These models do not share one kernel and one set of rows.")
    support = np.unique(np.concatenate([model.support for model in models]))
    dual, intercept = np.zeros((len(columns), len(support))), np.zeros(len(columns))
    sigmoids = np.zeros((len(columns), 2))
    for k, model in enumerate(columns):
        if not isinstance(model, KernelModel):
            intercept[k], sigmoids[k, 1] = model, model * CERTAIN
            continue
        dual[k, support.searchsorted(model.support)] = model.dual_coef[0]
        intercept[k] = model.plain_intercept()[0]
        sigmoids[k] = 0 if model.sigmoids is None else model.sigmoids[0]
    return dataclasses.replace(
        models[0],
        support=support,
        vectors=_shared_vectors(models, support),
        n_support=np.array([len(support)], np.int32),
        dual_coef=dual,
        intercept=intercept,
        origin=None,
        sigmoids=None if models[0].sigmoids is None else sigmoids,
    )
