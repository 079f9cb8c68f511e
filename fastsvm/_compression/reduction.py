"""Make a model of few vectors: exactly for a linear kernel, and else by imitating its answers.

The vectors of such a *reduced set* need not be rows of the data (Burges, "Simplified support vector
decision rules", 1996).
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from fastsvm import kernels
from fastsvm._compression.moving import descend, new_memory
from fastsvm._compression.objective import Imitation, Objective
from fastsvm._compression.teacher import Teacher
from fastsvm._data.checks import check_matrix
from fastsvm._data.matrix import Csr, Matrix, as_csr, as_dense
from fastsvm._data.statistics import middle_of, total_variance
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.pairs import class_pairs, dual_line, own_pairs
from fastsvm._runtime.monitor import ProgressLine

#: A given number of vectors is reached in stages, each with a share of them and some evaluations of
#: the loss. The later vectors then start where the earlier ones leave the most to do, and the
#: lessons are revised after each stage.
_STAGES = (0.5, 4), (0.8, 4), (1.0, 8), (1.0, 8), (1.0, 9)
#: The evaluations for each number of vectors in a search, which starts from the last number's.
_EVALUATIONS_IN_SEARCH = 25
#: A search tries this many times the vectors of its last try.
_GROWTH = 1.6
#: A search gives up at this many vectors for one pair or target, whose every step takes seconds.
_MOST_SEARCHED = 2048
#: The vectors are dense on the features that the rows use, and may have this many values.
MOST_VALUES = 2**23


def _in_layout(
    model: KernelModel, vectors: Matrix, coef: np.ndarray, sizes: np.ndarray
) -> KernelModel:
    """Return a model like this one, of vectors that have a coefficient for every output."""
    if len(model.n_support) > 2:
        owners = np.repeat(np.arange(len(sizes)), sizes)
        pairs = np.array([own_pairs(own, len(sizes)) for own in range(len(sizes))])
        coef = np.take_along_axis(coef, pairs[owners], axis=1)
    elif len(model.n_support) == 2:  # each vector goes to the class that it favours
        sizes = np.bincount(coef[:, 0] > 0, minlength=2)
        order = np.argsort(coef[:, 0] > 0, kind="stable")
        vectors, coef = vectors[order], coef[order]
    return dataclasses.replace(
        model,
        support=np.arange(len(vectors), dtype=np.int32),
        vectors=as_csr(vectors) if model.is_sparse else as_dense(vectors),
        n_support=sizes.astype(np.int32),
        dual_coef=np.ascontiguousarray(coef.T),
        origin=None,
        shows_dense=False,
    )


def of_hyperplanes(model: KernelModel) -> KernelModel:
    """Return a linear kernel's model with one vector for each pair or target: its weights."""
    count, classes = len(model.intercept), len(model.n_support)
    vectors = check_matrix(model.weights())
    if classes <= 2:
        small = _in_layout(model, vectors, np.eye(count), np.array([count]))
    else:
        first, second = class_pairs(classes).T
        dual = np.zeros((classes - 1, count))
        dual[dual_line(first, second), np.arange(count)] = 1
        sizes = np.bincount(first, minlength=classes).astype(np.int32)
        small = dataclasses.replace(
            model,
            support=np.arange(count, dtype=np.int32),
            vectors=vectors,
            n_support=sizes,
            dual_coef=dual,
        )
    return dataclasses.replace(
        small, intercept=model.plain_intercept(), origin=None, shows_dense=False, fidelity=1.0
    )


class Reducer:
    """Fits reduced sets to one model, each starting from the vectors of the last."""

    def __init__(
        self,
        model: KernelModel,
        teacher: Teacher,
        keeps_intercept: bool,
        threads: int,
        random: np.random.RandomState,
        line: ProgressLine,
    ) -> None:
        self._model, self._teacher, self._threads, self._line = model, teacher, threads, line
        self._keeps_intercept, self._kernel = keeps_intercept, model.kernel.parameter
        # The vectors live on the features that the rows use, and for accuracy about their mean.
        X, self._origin = teacher.X, np.zeros(1)
        if isinstance(X, Csr):
            self._features, codes = np.unique(np.append(X.indices, 0), return_inverse=True)
            X = Csr(X.data, codes[:-1], X.indptr, (len(X), len(self._features)))
        else:
            self._features = np.arange(X.shape[1])
            if isinstance(self._kernel, kernels.RBF):
                self._origin = middle_of(X)
                X = X - self._origin
        self._lessons, self._reach = teacher.lessons(X), math.sqrt(total_variance(X)) or 1.0
        if isinstance(self._kernel, kernels.RBF) and self._kernel.gamma > 0:
            self._reach = min(self._reach, self._kernel.gamma**-0.5)
        self._first_lessons = self._lessons
        self._random, self._vectors = random, np.empty((0, len(self._features)))
        #: The class of each vector, and each row's part of the loss that those vectors leave.
        self._owners = np.empty(0, np.int64)
        self._row_losses = np.concatenate([each.weights.sum(axis=1) for each in self._lessons])

    @property
    def most_vectors(self) -> int:
        """The most vectors that memory allows."""
        return MOST_VALUES // len(self._features)

    def _add_vectors(self, count: int) -> None:
        """Draw rows as new vectors until there are `count`, by their shares of the loss.

        A class that has no vector yet is served first.
        """
        priorities = self._row_losses / self._random.exponential(size=len(self._row_losses))
        ends = np.cumsum([0, *(len(each.X) for each in self._lessons)])
        for each, start, stop in zip(self._lessons, ends, ends[1:]):
            if each.group not in self._owners:
                priorities[start + priorities[start:stop].argmax()] = np.inf
        drawn = np.argsort(-priorities, kind="stable")[: count - len(self._owners)]
        vectors, owners = [self._vectors], [self._owners]
        for each, start, stop in zip(self._lessons, ends, ends[1:]):
            rows = drawn[(start <= drawn) & (drawn < stop)] - start
            vectors.append(as_dense(each.X[rows]))
            owners.append(np.full(len(rows), each.group))
        order = np.argsort(np.concatenate(owners), kind="stable")
        self._vectors, self._owners = np.concatenate(vectors)[order], np.concatenate(owners)[order]

    def _grow(self, count: int, evaluations: int) -> Imitation:
        """Add vectors until there are `count`, and then move them all."""

        def report(done: int) -> None:
            if self._line.is_due():
                self._line.show(f"{count} vectors: step {done} of {evaluations}")

        if count > len(self._owners):
            self._add_vectors(count)
            self._memory = new_memory(self._vectors)
        objective = Objective(
            self._kernel, self._lessons, self._sizes(), self._keeps_intercept, self._threads
        )
        with np.errstate(all="ignore"):
            found = descend(
                objective, self._vectors, self._reach, evaluations, report, self._memory
            )
        self._vectors = found.vectors
        errors = np.split(found.errors, np.cumsum([len(each.X) for each in self._lessons])[:-1])
        revised = [
            self._teacher.revised(*each, found.vectors.size)
            for each in zip(self._first_lessons, self._lessons, errors)
        ]
        self._lessons = [lessons for lessons, _ in revised]
        self._row_losses = np.concatenate([losses for _, losses in revised])
        return found

    def _sizes(self) -> np.ndarray:
        return np.bincount(self._owners, minlength=self._teacher.groups)

    def _as_model(self, found: Imitation) -> KernelModel:
        model, units = self._model, self._teacher.units
        used = as_csr(found.vectors + self._origin)
        shape = len(used), model.n_features
        vectors = Csr(used.data, self._features[used.indices], used.indptr, shape)
        small = _in_layout(model, vectors, found.coef * units, self._sizes())
        small = dataclasses.replace(small, intercept=model.intercept + found.intercept * units)
        fidelity = self._teacher.fidelity(small)
        self._line.show(f"{len(vectors)} vectors: fidelity {fidelity:.4f}", last=True)
        return dataclasses.replace(small, fidelity=fidelity)

    def with_vectors(self, count: int) -> KernelModel:
        """Return a model of `count` vectors, with its fidelity."""
        for share, evaluations in _STAGES:
            if int(share * count) >= self._teacher.groups:
                found = self._grow(int(share * count), evaluations)
        return self._as_model(found)

    def with_fidelity(self, fidelity: float) -> KernelModel | None:
        """Return a model of about the fewest vectors that reach `fidelity`.

        If none does, return the most faithful one that was tried, or None if none could be.
        """
        groups, taught = self._teacher.groups, len(self._teacher.taught)
        most = min(len(self._model.support) - 1, taught // 2, self.most_vectors)
        most = min(most, _MOST_SEARCHED * max(1, groups // 2))
        count, best, highest = 2 * groups, None, -math.inf
        while count <= most:
            small = self._as_model(self._grow(count, _EVALUATIONS_IN_SEARCH))
            assert small.fidelity is not None
            if small.fidelity > highest:
                best, highest = small, small.fidelity
            is_last = count == most or _is_hopeless(1 - small.fidelity, 1 - fidelity, count, most)
            if highest >= fidelity or is_last:
                break
            count = min(most, math.ceil(count * _GROWTH))
        return best


def _is_hopeless(misses: float, allowed: float, count: int, most: int) -> bool:
    """Whether even misses that fell with the square of the vectors would stay above `allowed`.

    They usually fall about as fast as the vectors grow. But a few vectors cost little to try.
    """
    return count >= 128 and misses * (count / most) ** 2 > allowed
