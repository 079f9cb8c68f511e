"""The same one-against-one model with its classes in another order."""

from __future__ import annotations

import dataclasses

import numpy as np

from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.pairs import dual_line, pair_map


def reordered(model: KernelModel, order: np.ndarray) -> KernelModel:
    """Return the model whose class k is `order[k]` of this one."""
    vectors, blocks = [], []
    for new, old in enumerate(order):
        others = np.delete(order, new)
        flips = np.where((np.delete(np.arange(len(order)), new) > new) == (others > old), 1.0, -1.0)
        vectors.append(np.r_[model.class_runs[old]])
        blocks.append(model.dual_coef[dual_line(old, others)][:, vectors[-1]] * flips[:, None])
    rows, (pairs, signs), sigmoids = np.concatenate(vectors), pair_map(order), model.sigmoids
    if sigmoids is not None:
        sigmoids = sigmoids[pairs] * np.column_stack([abs(signs), signs])
    return dataclasses.replace(
        model,
        support=model.support[rows],
        vectors=model.vectors_at(rows),
        n_support=model.n_support[order],
        dual_coef=np.hstack(blocks),
        intercept=model.intercept[pairs] * signs,
        sigmoids=sigmoids,
    )
