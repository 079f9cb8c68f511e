"""How well some vectors can imitate a model's decision values, and how that changes as they move.

For rows x with the model's values f and weights w, and vectors z, the loss is

    min over b and c of  sum(w (K b + c - f)^2) + ridge |b|^2,   where K[i, j] = k(x_i, z_j).

That minimum is a least squares solution. Since b is optimal, the gradient in z is the one for fixed
b, which is called variable projection (Golub and Pereyra, 1973):

    gradient of z_j = 2 sum over i of w_i (K b + c - f)_i b_j dk(x_i, z_j) / dz_j.

With more than two classes, a vector belongs to one class and serves only its pairs. Each pair then
has its own least squares problem, on the rows that the model gives to its two classes.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastsvm import kernels
from fastsvm._compile.elementary import LOG2_E, exp2
from fastsvm._compile.jit import jit
from fastsvm._compile.memory import item, load, store
from fastsvm._compile.simd import fma, lanes, minimum, splat
from fastsvm._data.algebra import product
from fastsvm._data.dense_algebra import Cholesky, add_outer_products, padded_zeros
from fastsvm._data.matrix import Csr, Matrix
from fastsvm._gram.matrices import squares
from fastsvm._model.pairs import class_pairs
from fastsvm._runtime.threads import checkpoint, run_tasks

#: The ridge is this share of the median pivot of K'WK, which is what one vector adds to the others.
#: It keeps a vector that hardly reaches the rows from getting a huge coefficient.
_RIDGE = 0.01
#: It also has this share of the mean diagonal, or coefficients could cancel so much that float32,
#: which ONNX uses, could no longer follow them.
_LEAST_RIDGE = 1e-7
#: A block of K has about this many values, so that it stays in the CPU's cache, but at least this
#: many rows, since each block costs a pass over the normal equations.
_BLOCK_VALUES, _LEAST_BLOCK_ROWS = 2**17, 512
#: K is kept between the two passes of an evaluation if it has at most this many values, 128 MB.
_MOST_KEPT_VALUES = 2**24
#: The rows are cut into up to this many parts for the threads, if their normal equations together
#: have at most this many values. Neither depends on the threads, so the result does not.
_MOST_PARTS, _MOST_PART_VALUES = 16, 2**23


class Lessons(NamedTuple):
    """Rows that share their outputs, with the model's value and the weight for each output."""

    X: Matrix
    #: The class that the model gives these rows, or zero if vectors do not belong to classes.
    group: int
    #: The number of each output among the model's pairs or targets.
    outputs: np.ndarray
    values: np.ndarray
    #: It has one column if all the outputs have the same weights.
    weights: np.ndarray

    def cut(self, length: int) -> Iterator[Lessons]:
        """Yield runs of `length` rows."""
        for start in range(0, len(self.X), length):
            run = slice(start, start + length)
            yield Lessons(
                self.X[run], self.group, self.outputs, self.values[run], self.weights[run]
            )


class Imitation(NamedTuple):
    """Vectors, the best coefficients for them, and the loss and its gradient."""

    vectors: np.ndarray
    #: It has a row for each vector and a column for each output. So has the intercept a column.
    coef: np.ndarray
    intercept: np.ndarray
    loss: float
    gradient: np.ndarray
    #: For each vector, a number in proportion to the loss's curvature as that vector alone moves.
    stiffness: np.ndarray
    #: The error in each of each row's values, in the order of the lessons.
    errors: np.ndarray


@jit
def _to_gaussians(K: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> None:
    """Replace each product by 2^(product + by_row + by_column), which is at most 1."""
    for i in range(len(K)):
        for j in range(0, K.shape[1], lanes(K)):
            exponent = load(K, (i, j)) + load(by_column, j) + item(by_row, i)
            store(K, (i, j), exp2(minimum(exponent, 0.0)))


@jit
def _to_powers(K: np.ndarray, shift: float, degree: int, slopes: np.ndarray) -> None:
    """Replace each product by (product + shift)^degree, and put its derivative in `slopes`."""
    for i in range(len(K)):
        for j in range(0, K.shape[1], lanes(K)):
            base, power = fma(load(K, (i, j)), 1.0, shift), splat(K, 1.0)
            for _ in range(degree - 1):
                power = power * base
            store(slopes, (i, j), power * (1.0 * degree))
            store(K, (i, j), power * base if degree > 0 else power)


@jit
def _weigh(
    K: np.ndarray, columns: np.ndarray, extra: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Set each row of `out` to some columns of K, then `extra`, times the root of its weight."""
    for i in range(len(K)):
        root = item(weights, i) ** 0.5
        for j in range(len(columns)):
            store(out, (i, j), root * item(K, (i, item(columns, j))))
        for j in range(extra.shape[1]):
            store(out, (i, len(columns) + j), root * item(extra, (i, j)))


def _ridge_for(H: np.ndarray) -> float:
    if not len(H):
        return 1.0
    least = _LEAST_RIDGE * float(H.diagonal().mean()) + 1e-290
    return least + _RIDGE * float(np.median(Cholesky(H + least * np.eye(len(H))).pivots))


class Objective:
    """The loss of vectors of which `sizes` belong to each class, or of which there is one group.

    The lessons' values have the model's intercept subtracted. With `keeps_intercept`, c is zero.
    """

    def __init__(
        self,
        kernel: kernels.RBF | kernels.Polynomial,
        lessons: list[Lessons],
        sizes: np.ndarray,
        keeps_intercept: bool,
        threads: int,
    ) -> None:
        self._kernel, self._threads, self._keeps_intercept = kernel, threads, keeps_intercept
        self._count, self._is_by_pair = int(sizes.sum()), len(sizes) > 1
        self._outputs = 1 + max(int(each.outputs.max()) for each in lessons)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        #: For each least squares problem, the vectors that serve it.
        self._columns = [np.arange(self._count)]
        if self._is_by_pair:
            pairs = class_pairs(len(sizes))
            self._columns = [np.flatnonzero((owners == a) | (owners == b)) for a, b in pairs]
            self._outputs = len(pairs)
        rows = sum(len(each.X) for each in lessons)
        parts = np.clip(_MOST_PART_VALUES // (self._count + self._outputs) ** 2, 1, _MOST_PARTS)
        height = max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // self._count)
        length = height * -(-rows // parts // height or 1)
        self._parts = [list(part.cut(height)) for each in lessons for part in each.cut(length)]
        self._norms = [[_squared_norms(block.X) for block in part] for part in self._parts]
        self._keeps_values = rows * self._count <= _MOST_KEPT_VALUES
        self._ridges: dict[int, float] = {}

    def _values(self, part: int, block: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a block of K, and the derivative of each entry by gamma x . z."""
        checkpoint()
        K = product(self._parts[part][block].X, self._panel)
        if isinstance(self._kernel, kernels.Polynomial):
            slopes = np.empty(K.shape)
            _to_powers(K, float(self._kernel.coef0), int(self._kernel.degree), slopes)
            return K, slopes
        _to_gaussians(K, -self._scale / 2 * self._norms[part][block], self._by_column)
        return K, K

    def _sum_equations(self, part: int) -> None:
        """Sum A'WA over a part's rows for each of its problems, where A is K, ones and f."""
        outputs = self._parts[part][0].outputs
        problems = outputs.tolist() if self._is_by_pair else [0]
        extra = 1 + (1 if self._is_by_pair else len(outputs))
        sizes = [len(self._columns[problem]) + extra for problem in problems]
        sums = [padded_zeros(size, size) for size in sizes]
        for block, (*_, values, weights) in enumerate(self._parts[part]):
            K, _ = found = self._values(part, block)
            if self._keeps_values:
                self._kept[part, block] = found
            tail = np.ones((len(K), extra))
            for line, problem in enumerate(problems):
                tail[:, 1:] = values[:, line, None] if self._is_by_pair else values
                rows = padded_zeros(len(K), sizes[line])
                _weigh(K, self._columns[problem], tail, weights[:, line].copy(), rows)
                add_outer_products(rows, 1.0, sums[line], self._threads)
        self._equations[part] = dict(zip(problems, sums))

    def _solve(self, problem: int, upper: np.ndarray) -> None:
        columns = self._columns[problem]
        count, size = len(columns), len(columns) + (not self._keeps_intercept)
        H, places = upper[:size, :size], np.arange(count)
        # The ridge stays as it first was, or the gradient would not be that of the loss.
        if problem not in self._ridges:
            self._ridges[problem] = _ridge_for(H[:count, :count])
        ridge = self._ridges[problem]
        H[places, places] += ridge
        factor = Cholesky(H)
        for line, right in enumerate(upper[:size, count + 1 : len(upper)].T):
            solution, output = factor.solve(right), problem + line
            self._coef[columns, output] = solution[:count]
            self._intercept[output] = solution[count:].sum()
            self._stiffness[columns] += np.square(solution[:count]) * H.diagonal()[:count]
            self._loss += ridge * float(np.square(solution[:count]).sum())

    def _sum_gradient(self, part: int) -> None:
        outputs, loss, all_errors = self._parts[part][0].outputs, 0.0, []
        coef = np.zeros((self._panel.shape[1], len(outputs)))
        coef[: self._count] = self._coef[:, outputs]
        pulls, totals = np.zeros(self._panel.shape), np.zeros(len(coef))
        for block, (X, *_, values, weights) in enumerate(self._parts[part]):
            K, slopes = (
                self._kept.pop((part, block)) if self._keeps_values else self._values(part, block)
            )
            errors = product(K, coef) + self._intercept[outputs] - values
            loss += float((weights * errors * errors).sum())
            all_errors.append(errors)
            shares = product(weights * errors, coef.T)
            shares *= slopes
            pulls += product(X, shares, transposed=True)
            totals += shares.sum(axis=0)
        self._sums[part] = np.concatenate(all_errors), loss, pulls, totals

    def at(self, vectors: np.ndarray) -> Imitation:
        """Find the best coefficients for these vectors, and the loss and its gradient."""
        is_gaussian, gamma = isinstance(self._kernel, kernels.RBF), float(self._kernel.gamma)
        self._scale = gamma * (2 * LOG2_E if is_gaussian else 1)
        width = -(-self._count // 8) * 8  # whole SIMD vectors
        self._panel, self._by_column = np.zeros((vectors.shape[1], width)), np.zeros(width)
        self._panel[:, : self._count] = self._scale * vectors.T
        self._by_column[: self._count] = -self._scale / 2 * squares(vectors)
        self._kept: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        self._equations: dict[int, dict[int, np.ndarray]] = {}
        run_tasks(self._sum_equations, range(len(self._parts)), self._threads)
        self._fit_coefficients()
        self._sums: dict[int, tuple[np.ndarray, float, np.ndarray, np.ndarray]] = {}
        run_tasks(self._sum_gradient, range(len(self._parts)), self._threads)
        errors, *sums = zip(*map(self._sums.pop, sorted(self._sums)))
        loss, pulls, totals = (reduce(np.add, each) for each in sums)
        gradient = 2 * gamma * pulls.T[: self._count]
        if is_gaussian:
            gradient = 2 * (gradient - 2 * gamma * totals[: self._count, None] * vectors)
        return Imitation(
            vectors,
            self._coef,
            self._intercept,
            loss + self._loss,
            gradient,
            self._stiffness,
            np.concatenate(errors),
        )

    def _fit_coefficients(self) -> None:
        equations: dict[int, np.ndarray] = {}
        for part in sorted(self._equations):
            for problem, upper in self._equations.pop(part).items():
                equations[problem] = upper + equations[problem] if problem in equations else upper
        self._coef = np.zeros((self._count, self._outputs))
        self._stiffness = np.zeros(self._count)
        self._intercept, self._loss = np.zeros(self._outputs), 0.0
        for problem, upper in equations.items():
            self._solve(problem, upper)


def _squared_norms(X: Matrix) -> np.ndarray:
    return (
        np.bincount(X.entry_rows(), X.data**2, len(X)) * 1.0 if isinstance(X, Csr) else squares(X)
    )
