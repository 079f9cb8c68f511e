"""Approximate features Z, with K close to Z Z', from the kernel rows of a few *landmark* samples.

This is the method of Williams and Seeger, "Using the Nystrom method to speed up kernel machines"
(2001). If L L' is the Gram matrix of the landmarks, then Z = K(samples, landmarks) L'^-1.

The square of L's k-th diagonal entry is the squared distance, in feature space, from landmark k to
the span of the earlier ones. This *unexplained* part of k(x, x) estimates the error of using only
those earlier landmarks.
"""

from __future__ import annotations

import numpy as np

from fastsvm._data.dense_algebra import Cholesky, matrix_product
from fastsvm._data.matrix import runs
from fastsvm._gram.blocks import gram_block
from fastsvm._gram.kernel_matrix import KernelMatrix

#: With more landmarks, the proximal Newton steps cost more than the SMO iterations that they save.
MOST_LANDMARKS = 448
#: Landmarks are taken in blocks of this many, and the unexplained part is averaged over a block.
_BLOCK = 32
#: This share of the mean k(x, x) is added to the diagonal, so that the Gram matrix stays positive
#: definite if landmarks repeat.
_JITTER = 1e-11
#: If more than this share of the mean k(x, x) is left unexplained, the features give no useful
#: start.
_USEFUL_SHARE = 0.05


def nystrom_features(
    matrix: KernelMatrix, ids: np.ndarray, landmarks: np.ndarray, enough: float, threads: int
) -> np.ndarray | None:
    """Return float64 features of the samples `ids`, or None if the landmarks explain too little.

    Landmarks are taken in order until they leave only `enough` of k(x, x) unexplained.
    """
    landmarks = landmarks[: len(landmarks) // _BLOCK * _BLOCK]
    if not len(landmarks):
        return None
    exact, own = matrix.exact_for(landmarks)
    gram = gram_block(exact, own, own, threads)
    size = float(gram.diagonal().mean())
    factor = Cholesky(gram + _JITTER * size * np.eye(len(gram)))
    if not factor.is_definite:
        return None
    left = factor.pivots.reshape(-1, _BLOCK).mean(axis=1)
    if left[-1] > _USEFUL_SHARE * size:
        return None
    rank = _BLOCK * min(1 + int((left > max(enough, 10 * _JITTER * size)).sum()), len(left))
    exact, both = matrix.exact_for(np.concatenate([landmarks[:rank], ids]))
    features = gram_block(exact, both[rank:], both[:rank], threads)
    whitening = np.array([factor.whiten(unit) for unit in np.eye(rank)])
    for run in runs(features):
        features[run] = matrix_product(features[run], whitening)
    return features
