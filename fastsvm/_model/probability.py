"""Probabilities from decision values: a sigmoid for each pair of classes, then pairwise coupling.

The sigmoids follow Platt, "Probabilistic outputs for support vector machines and comparisons to
regularized likelihood methods" (1999). The coupling follows Wu, Lin and Weng, "Probability
estimates for multi-class classification by pairwise coupling" (2004).

All the pairs are fitted together, so their values lie in one array. The *run* of pair k is the part
from `ends[k]` to `ends[k + 1]`.
"""

from __future__ import annotations

import math

import numpy as np

from fastsvm._compile.jit import inline, jit

FOLDS = 5  # as in LIBSVM
#: A pair's folds are not aligned if no fold's offset exceeds this share of the values' standard
#: deviation. Such offsets add at most 4% to the variance, and leaving them gives a model with a
#: firm margin exactly Platt's sigmoid.
_LARGEST_SHIFT = 0.2
#: Decision values that differ by less than this share of their size count as equal.
_NOISE = 1e-13
#: A pair's probability stays this far from 0 and 1, as in LIBSVM, so that the coupling is well
#: posed.
_LEAST_PROBABILITY = 1e-7


def stratified_folds(
    codes: np.ndarray, random: np.random.RandomState, count: int = FOLDS
) -> np.ndarray:
    """Return each row's fold. The rows of a class are shuffled and dealt to the folds in turn."""
    order = random.permutation(len(codes))
    order = order[np.argsort(codes[order], kind="stable")]
    folds = np.empty(len(codes), np.int64)
    folds[order] = np.arange(len(codes)) % count
    return folds


@inline
def _loss_and_step(
    values: np.ndarray, targets: np.ndarray, weights: np.ndarray, a: float, b: float
) -> tuple[float, float, float, float]:
    """Return the log loss at (a, b), the Newton step in a and b, and the decrease it promises."""
    loss = slope_a = slope_b = ab = 0.0
    aa = bb = 1e-12
    for k in range(len(values)):
        f, z = values[k], a * values[k] + b
        small = math.exp(-abs(z))
        loss += weights[k] * (z * (targets[k] - (z < 0)) + math.log1p(small))
        p = (small if z >= 0 else 1.0) / (1 + small)
        residual, curvature = weights[k] * (targets[k] - p), weights[k] * p * (1 - p)
        slope_a, slope_b = slope_a + f * residual, slope_b + residual
        aa, ab, bb = aa + f * f * curvature, ab + f * curvature, bb + curvature
    determinant = aa * bb - ab * ab + 1e-14 * aa * bb
    step_a = (ab * slope_b - bb * slope_a) / determinant
    step_b = (ab * slope_a - aa * slope_b) / determinant
    return loss, step_a, step_b, -(slope_a * step_a + slope_b * step_b)


@inline
def _minimise(
    values: np.ndarray, targets: np.ndarray, weights: np.ndarray, b: float
) -> tuple[float, float]:
    """Return the (a, b) of least log loss, by Newton steps with backtracking from (0, b)."""
    a, length = 0.0, 1.0
    best = _loss_and_step(values, targets, weights, a, b)
    for _ in range(200):
        loss, step_a, step_b, decrease = best
        if not length * decrease > 1e-10 * loss:
            break
        trial = _loss_and_step(values, targets, weights, a + length * step_a, b + length * step_b)
        if trial[0] <= loss - 1e-4 * length * decrease:
            a, b, best, length = a + length * step_a, b + length * step_b, trial, 1.0
        else:
            length /= 2
    return a, b


@jit
def _minimise_each(
    values: np.ndarray, targets: np.ndarray, weights: np.ndarray, ends: np.ndarray, out: np.ndarray
) -> None:
    for k in range(len(out)):
        own = slice(ends[k], ends[k + 1])
        out[k, 0], out[k, 1] = _minimise(values[own], targets[own], weights[own], out[k, 1])


def _run_means(values: np.ndarray, weights: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each run between `ends`, along the last axis."""
    totals = np.add.reduceat(weights, ends[:-1], axis=-1)
    return np.add.reduceat(weights * values, ends[:-1], axis=-1) / totals


class HeldOutValues:
    """Gathers each row's decision value from the fold that held it out.

    With a weak margin, a fold's intercept is set by whichever class happens to be heavier in that
    fold. The intercept then jumps between +1 and -1 from fold to fold, which hides the differences
    between the rows. In such a pair the folds are *aligned*: each fold's values are shifted so
    that, on its training rows, they have the same mean as the full model's values `of_model`.
    """

    def __init__(
        self, of_model: np.ndarray, folds: np.ndarray, weights: np.ndarray, ends: np.ndarray
    ) -> None:
        self._folds, self._weights, self._ends = folds, weights, ends
        # A row that no fold holds out keeps the full model's value.
        self._values = of_model
        deviations = of_model - _run_means(of_model, weights, ends).repeat(np.diff(ends))
        self._spreads = np.sqrt(_run_means(deviations * deviations, weights, ends))
        #: For each fold and pair, the shift that aligns the fold's values. The last row stays zero,
        #: for the rows that no fold holds out.
        self._shifts = np.zeros((FOLDS + 1, len(ends) - 1))
        for fold in range(FOLDS):
            self._shifts[fold] = self._training_means(of_model, fold)

    def _training_means(self, values: np.ndarray, fold: int) -> np.ndarray:
        return _run_means(values, self._weights * (self._folds != fold), self._ends)

    def add(self, fold: int, values: np.ndarray) -> None:
        """Record the decision values that one fold's model gives to all the rows."""
        self._shifts[fold] -= self._training_means(values, fold)
        np.copyto(self._values, values, where=self._folds == fold)

    def aligned(self) -> np.ndarray:
        """Return the held-out values, aligned where needed. Every fold must have been added."""
        is_drowned = np.abs(self._shifts).max(axis=0) > _LARGEST_SHIFT * self._spreads
        pairs = np.arange(len(is_drowned)).repeat(np.diff(self._ends))
        return self._values + (self._shifts * is_drowned)[self._folds, pairs]


def fit_sigmoids(
    values: np.ndarray, y: np.ndarray, weights: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Fit P(y = 1 | f) = 1 / (1 + exp(A f + B)) to each run between `ends`; return rows of (A, B).

    As in Platt (1999), the targets are not 0 and 1. They are moved slightly inwards, as if one more
    row of each class had been seen. A is never positive, so that a probability never falls as its
    decision value rises.
    """
    starts, sizes = ends[:-1], ends[1:] - ends[:-1]
    counts = np.add.reduceat(weights > 0, starts, dtype=np.float64)
    weights = weights * (counts / np.add.reduceat(weights, starts)).repeat(sizes)
    positive = np.add.reduceat(weights * (y > 0), starts)
    high, low = (positive + 1) / (positive + 2), 1 / (counts - positive + 2)
    targets = np.where(y > 0, high.repeat(sizes), low.repeat(sizes))
    flat = np.zeros((len(starts), 2))
    flat[:, 1] = np.log(1 / _run_means(targets, weights, ends) - 1)
    # The fit uses standardised values, since a weak margin leaves the raw ones all nearly equal.
    middles = _run_means(values, weights, ends)
    deviations = values - middles.repeat(sizes)
    spreads = np.sqrt(_run_means(deviations * deviations, weights, ends))
    spreads[spreads <= _NOISE * np.abs(middles)] = np.inf
    sigmoids = flat.copy()
    _minimise_each(deviations / spreads.repeat(sizes), targets, weights, ends, sigmoids)
    sigmoids[:, 0] /= spreads
    sigmoids[:, 1] -= sigmoids[:, 0] * middles
    return np.where(sigmoids[:, :1] < 0, sigmoids, flat)


def matching_sigmoids(
    values: np.ndarray, known_values: np.ndarray, pairs: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Return the sigmoids of `values` that best give what the `known` ones give on `known_values`.

    `pairs` has the pair of each value. A pair that has too few values keeps its sigmoid.
    """
    order, sizes = np.argsort(pairs, kind="stable"), np.bincount(pairs, minlength=len(known))
    slopes, offsets = known[pairs[order]].T
    targets = 0.5 - 0.5 * np.tanh((slopes * known_values[order] + offsets) / 2)
    # The known sigmoid is applied first, so that the fit is of values of a moderate size.
    logits, found = slopes * values[order] + offsets, np.zeros((len(known), 2))
    _minimise_each(logits, targets, np.ones(len(order)), np.append(0, sizes.cumsum()), found)
    matched = known * found[:, :1] + found * [0, 1]
    return np.where(((sizes >= 2 * FOLDS) & (matched[:, 0] < 0))[:, None], matched, known)


@inline
def _coupling_matrix(first_wins: np.ndarray, Q: np.ndarray) -> None:
    """Fill the Q of `_couple`, given the probability that each pair's first class wins."""
    pair = 0
    for a in range(len(Q)):
        Q[a, a] = 0.0
    for a in range(len(Q)):
        for b in range(a + 1, len(Q)):
            r = first_wins[pair]
            Q[a, a] += (1 - r) * (1 - r)
            Q[b, b] += r * r
            Q[a, b] = Q[b, a] = -r * (1 - r)
            pair += 1


@inline
def _descend(Q: np.ndarray, p: np.ndarray, Qp: np.ndarray) -> bool:
    """Improve p by one sweep over the classes, or return False if it is already optimal."""
    count, value, worst = len(p), 0.0, 0.0
    for a in range(count):
        Qp[a] = 0.0
        for b in range(count):
            Qp[a] += Q[a, b] * p[b]
        value += p[a] * Qp[a]
    for a in range(count):
        worst = max(worst, abs(Qp[a] - value))
    # This is LIBSVM's threshold, so that a model from LIBSVM gives the same probabilities here.
    if worst < 0.005 / count:
        return False
    for a in range(count):
        change = (value - Qp[a]) / Q[a, a]
        p[a] += change
        value = (value + change * (change * Q[a, a] + 2 * Qp[a])) / ((1 + change) * (1 + change))
        for b in range(count):
            Qp[b], p[b] = (Qp[b] + change * Q[a, b]) / (1 + change), p[b] / (1 + change)
    return True


@jit
def _couple(first_wins: np.ndarray, Q: np.ndarray, Qp: np.ndarray, out: np.ndarray) -> None:
    """Find each row's class probabilities p, as in Wu, Lin and Weng (2004).

    They sum to 1 and minimise p'Qp, the sum of (r_ba p_a - r_ab p_b)^2 over the pairs. Here r_ab is
    the probability that class a beats class b.
    """
    for row in range(len(out)):
        _coupling_matrix(first_wins[row], Q)
        for _ in range(max(100, len(Q))):
            if not _descend(Q, out[row], Qp):
                break


def probabilities(values: np.ndarray, sigmoids: np.ndarray, count: int) -> np.ndarray:
    """Return the probabilities of `count` classes, from each pair's values and sigmoid (A, B).

    A `count` of zero stands for columns of labels, each of which gets the probability of being set.
    """
    positive = 0.5 - 0.5 * np.tanh((values * sigmoids[:, 0] + sigmoids[:, 1]) / 2)
    positive = positive.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    if count == 0:
        return positive
    if count == 2:
        return np.hstack([1 - positive, positive])
    out = np.full((len(values), count), 1 / count)
    _couple(positive, np.empty((count, count)), np.empty(count), out)
    return out
