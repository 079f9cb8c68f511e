"""The drop-ins for scikit-learn's linear machines, whose intercept is a penalised feature."""

from __future__ import annotations

from dataclasses import field
from typing import Any

import numpy as np

from fastsvm._data.checks import check_matrix, densified
from fastsvm._data.columns import (
    check_label_columns,
    check_target_columns,
    constant_signs,
    has_columns,
    label_totals,
    label_weights,
)
from fastsvm._data.matrix import Csr, Matrix, MatrixLike, VectorLike
from fastsvm._data.targets import (
    ClassWeight,
    check_labels,
    check_targets,
    check_weights,
    class_weights,
    require_two_classes,
    weighted_rows,
)
from fastsvm._estimators.docs import public
from fastsvm._estimators.linear_machine import LinearMachine
from fastsvm._estimators.schema import State
from fastsvm._estimators.scores import Classifier, Regressor
from fastsvm._linear.crammer_singer import descend_jointly
from fastsvm._linear.design import Design
from fastsvm._linear.loss import Loss
from fastsvm._linear.progress import Progress
from fastsvm._linear.strategy import choose, minimise
from fastsvm._model.streaming import only_column
from fastsvm._parameters import BOOLEAN, POSITIVE, one_of, with_constructor
from fastsvm._runtime.cores import thread_count


def _priced(weights: np.ndarray) -> np.ndarray | slice:
    """Select the rows that have weight. The others are left out, so that they affect nothing."""
    rows = weighted_rows(weights)
    return slice(None) if rows is None else rows


@with_constructor
class PenalisedIntercept(LinearMachine):
    """What `LinearSVC` and `LinearSVR` share."""

    _takes_columns = True
    dual: bool | str = "auto"
    fit_intercept: bool = True
    intercept_scaling: float = 1.0

    def _design(self, X: Matrix, rows: np.ndarray | slice) -> Design:
        bias = self.intercept_scaling if self.fit_intercept else 0.0
        return Design(X[rows], bias, thread_count(self.n_jobs))

    def _refuse(self, is_unsupported: object, combination: str) -> None:
        if is_unsupported:
            raise ValueError(f"Unsupported set of arguments: {combination} cannot be combined.")

    def _minimise(self, design: Design, loss: Loss, progress: Progress, seed: int) -> None:
        is_lasso = isinstance(self, LinearSVC) and self.penalty == "l1"
        strategy = choose(design, loss, self.dual, is_lasso, self._forced)
        minimise(strategy, design, loss, progress, seed)

    def _keep(self, X: MatrixLike, design: Design, weights: np.ndarray, attributes: State) -> None:
        intercept: Any = 0.0
        if self.fit_intercept:
            intercept = np.atleast_1d(weights[..., -1] * design.table.bias)
        model = {"coef_": weights[..., :-1], "intercept_": intercept}
        self._commit(self._describe_input(X, design.X.shape) | model | attributes)


@public
@with_constructor
class LinearSVC(PenalisedIntercept, Classifier):
    """Linear support vector classification, one class against the rest.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        "l1" makes many weights zero, and needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        "crammer_singer" solves one joint problem, and ignores `penalty`, `loss` and `dual`.
    class_weight : dict or "balanced", optional
        Multiplies C for each class; with many classes, only in that class's own problem.
    %(linear_parameters)s
    %(running_parameters)s

    Attributes
    ----------
    classes_ : ndarray
    %(linear_attributes)s
    """

    _rules = LinearMachine._rules | {
        "penalty": one_of("l1", "l2"),
        "loss": one_of("hinge", "squared_hinge"),
        "multi_class": one_of("ovr", "crammer_singer"),
    }
    _is_one_against_one = False
    penalty: str = field(default="l2", kw_only=False)
    loss: str = field(default="squared_hinge", kw_only=False)
    multi_class: str = "ovr"
    class_weight: ClassWeight = None
    verbose: int = 0
    intercept_scaling: float = 1

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.multi_class == "ovr":
            is_l1, is_hinge = self.penalty == "l1", self.loss == "hinge"
            self._refuse(is_l1 and is_hinge, "penalty='l1' and loss='hinge'")
            self._refuse(is_l1 and self.dual != "auto" and self.dual, "penalty='l1' and dual=True")
            self._refuse(is_hinge and not self.dual, "loss='hinge' and dual=False")

    def fit(self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike = None) -> LinearSVC:
        """Fit the model. If this fails or is interrupted, the previous fit stays whole.

        %(takes_X_y)s
        self
        """
        self._check_parameters()
        checked = check_matrix(X)
        if has_columns(y):
            return self._fit_labels(X, checked, y, check_weights(sample_weight, len(checked)))
        classes, codes = check_labels(y, len(checked))
        weights = check_weights(sample_weight, len(checked))
        require_two_classes(len(classes))
        by_class = class_weights(self.class_weight, classes, np.bincount(codes, weights))
        # One class with weight is enough, as in a bootstrap, since the intercept is penalised.
        if not (np.bincount(codes, weights) * by_class).any():
            require_two_classes(0, weighted=True)
        train = self._one_against_rest if self.multi_class == "ovr" else self._jointly
        # Against the rest, a class without weight still counts in the other classes' problems.
        rows = _priced(weights if self.multi_class == "ovr" else weights * by_class[codes])
        design = self._design(checked, rows)
        planes, attributes = train(design, codes[rows], self.C * weights[rows], by_class)
        self._keep(X, design, planes, attributes | {"classes_": classes})
        return self

    def _fit_labels(
        self, X: MatrixLike, checked: Matrix, y: VectorLike, weights: np.ndarray
    ) -> LinearSVC:
        self._refuse(
            self.multi_class != "ovr", "multi_class='crammer_singer' and a y of several columns"
        )
        rows = _priced(weights)
        signs, weights = check_label_columns(y, len(checked))[rows], weights[rows]
        totals, design = label_totals(signs, weights), self._design(checked, rows)
        by_class = label_weights(self.class_weight, totals)
        constants = constant_signs(totals * by_class)
        posed = np.flatnonzero(constants == 0)

        def solve(k: int, progress: Progress, seed: int) -> None:
            own = signs[:, posed[k]]
            price = self.C * weights * by_class[posed[k]].take(own > 0)
            self._minimise(design, Loss.of(own * 1.0, price, self.loss != "hinge"), progress, seed)

        planes = np.zeros((len(totals), design.size))
        planes[posed], attributes = self._solve_each(design.X, len(posed), design.size, solve)
        attributes |= {"classes_": np.arange(len(totals)), "_columns": len(totals)}
        attributes["intercept_"] = planes[:, -1] * design.table.bias + constants
        self._keep(X, design, planes, attributes)
        return self

    def _one_against_rest(
        self, design: Design, codes: np.ndarray, price: np.ndarray, by_class: np.ndarray
    ) -> tuple[np.ndarray, State]:
        is_binary = len(by_class) == 2
        problems = len(by_class) - is_binary

        def solve(k: int, progress: Progress, seed: int) -> None:
            is_own = codes == k + is_binary
            factors = by_class[codes] if is_binary else np.where(is_own, by_class[k], 1.0)
            loss = Loss.of(np.where(is_own, 1.0, -1.0), price * factors, self.loss != "hinge")
            self._minimise(design, loss, progress, seed)

        return self._solve_each(design.X, problems, design.size, solve)

    def _jointly(
        self, design: Design, codes: np.ndarray, price: np.ndarray, by_class: np.ndarray
    ) -> tuple[np.ndarray, State]:
        def solve(_: int, progress: Progress, seed: int) -> None:
            descend_jointly(design, codes, price * by_class[codes], progress, seed)

        (planes,), attributes = self._solve_each(design.X, 1, (len(by_class), design.size), solve)
        return planes[1:] - planes[:1] if len(planes) == 2 else planes, attributes

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Return each class's score; with two classes, one score that is positive for the second.

        %(takes_X)s
        ndarray of shape (n_samples, n_classes) or (n_samples,)
        """
        return self._apply(X, only_column)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the class with the highest score, or a 0/1 matrix of labels.

        %(takes_X)s
        ndarray of shape (n_samples,) or (n_samples, n_labels)
        """
        if self._columns:
            return self._apply(X, lambda values: (values > 0).astype(np.int64))

        def labels(values: np.ndarray) -> np.ndarray:
            if len(self.classes_) != max(values.shape[1], 2):
                raise ValueError(
                    f"coef_ has {values.shape[1]} rows, for {len(self.classes_)} classes."
                )
            codes = values.argmax(axis=1) if values.shape[1] > 1 else values[:, 0] > 0
            return np.asarray(self.classes_).take(codes)

        return self._apply(X, labels)

    def sparsify(self) -> LinearSVC:
        """Make `coef_` a SciPy sparse matrix, which saves room after an L1 fit.

        Returns
        -------
        self
        """
        self._require_fitted()
        self.coef_ = Csr.from_dense(np.asarray(self.densify().coef_)).to_scipy()
        return self

    def densify(self) -> LinearSVC:
        """Make `coef_` an array again.

        Returns
        -------
        self
        """
        self._require_fitted()
        self.coef_ = densified(self.coef_)
        return self


@public
@with_constructor
class LinearSVR(PenalisedIntercept, Regressor):
    """Linear support vector regression.

    Parameters
    ----------
    epsilon : float, default=0.0
        Half the width of the tube within which errors are free.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
    %(linear_parameters)s
    %(running_parameters)s

    Attributes
    ----------
    %(linear_attributes)s
    """

    _rules = LinearMachine._rules | {
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive")
    }
    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"
    verbose: int = 0

    def fit(self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike = None) -> LinearSVR:
        """Fit the model. If this fails or is interrupted, the previous fit stays whole.

        %(takes_X_y)s
        self
        """
        self._check_parameters()
        is_squared = self.loss != "epsilon_insensitive"
        self._refuse(not (is_squared or self.dual), "loss='epsilon_insensitive' and dual=False")
        checked = check_matrix(X)
        weights = check_weights(sample_weight, len(checked))
        check, rows = check_target_columns if has_columns(y) else check_targets, _priced(weights)
        targets = check(y, len(checked)).reshape(len(checked), -1)[rows]
        design, price = self._design(checked, rows), self.C * weights[rows]

        def solve(k: int, progress: Progress, seed: int) -> None:
            loss = Loss.of(targets[:, k], price, is_squared, self.epsilon)
            self._minimise(design, loss, progress, seed)

        planes, attributes = self._solve_each(design.X, targets.shape[1], design.size, solve)
        if len(planes) > 1:
            attributes["_columns"] = len(planes)
        self._keep(X, design, planes if len(planes) > 1 else planes[0], attributes)
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the predicted targets.

        %(takes_X)s
        ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        return self._apply(X, only_column)


def l1_min_c(
    X: MatrixLike,
    y: VectorLike,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """Return the C up to which an L1-penalised classifier without class weights is all zeros.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    loss : {"squared_hinge", "log"}, default="squared_hinge"
        That of `LinearSVC`, or of logistic regression.
    fit_intercept, intercept_scaling
        As for `LinearSVC`.

    Returns
    -------
    float
    """
    one_of("squared_hinge", "log").check(l1_min_c, "loss", loss)
    BOOLEAN.check(l1_min_c, "fit_intercept", fit_intercept)
    POSITIVE.check(l1_min_c, "intercept_scaling", intercept_scaling)
    design = Design(check_matrix(X), intercept_scaling if fit_intercept else 0.0)
    classes, codes = check_labels(y, design.count)
    # At w = 0 the loss's gradient is C X'y times 2 or 1 / 2, and w stays there until that exceeds
    # 1.
    signs = (np.where(codes == k, 1.0, -1.0) for k in range(len(classes)))
    steepest = max(float(np.abs(design.combine(own)).max()) for own in signs)
    if steepest == 0:
        raise ValueError("Ill-posed l1_min_c calculation: every C gives zero weights on this data.")
    return (0.5 if loss == "squared_hinge" else 2.0) / steepest
