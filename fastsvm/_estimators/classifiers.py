"""The kernel classifiers."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastsvm._data.targets import weigh_classes
from fastsvm._errors import NotFittedError, compatible
from fastsvm._estimators.base import available_if
from fastsvm._estimators.docs import public
from fastsvm._estimators.kernel_machine import KernelMachine, Plan, Say
from fastsvm._estimators.rules import random_source
from fastsvm._estimators.scores import Classifier
from fastsvm._model.pairs import class_pairs, class_scores, require_room_for_pairs, winners
from fastsvm._model.probability import FOLDS, probabilities, stratified_folds
from fastsvm._model.reordering import pair_map
from fastsvm._model.request import Calibration, Data, Trained
from fastsvm._solver.formulations import CClassification, NuClassification


def _without_probability(estimator: KernelClassifier) -> str | None:
    return None if estimator.probability not in (False, "deprecated") else "when probability=False"


class KernelClassifier(KernelMachine, Classifier):
    """One machine for each pair of classes."""

    probability: bool
    class_weight: Any
    class_weight_: np.ndarray
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    def _with_targets(self, plan: Plan, y: Any) -> Plan:
        classes, codes, weights, by_class = weigh_classes(
            y, plan.request.weights, self.class_weight
        )
        require_room_for_pairs(len(classes), len(codes))
        calibration = None
        if not _without_probability(self):
            calibration = self._calibration(codes, weights, plan.request.weights)
        request = plan.request._replace(weights=weights, calibration=calibration)
        attributes = {"classes_": classes, "class_weight_": by_class}
        data = Data(plan.data.X, codes, len(classes))
        return Plan(plan.kernel, data, request, plan.attributes | attributes)

    def _calibration(self, codes: np.ndarray, weights: np.ndarray, own: np.ndarray) -> Calibration:
        used, folds = np.flatnonzero(weights), np.full(len(codes), -1)
        folds[used] = stratified_folds(codes[used], random_source(self.random_state))
        folds[np.bincount(codes[used])[codes] == 1] = -1  # a class's only row cannot be held out
        return Calibration(folds, own * (weights > 0))

    def _can_continue(self, plan: Plan) -> bool:
        classes = plan.attributes["classes_"]
        return super()._can_continue(plan) and self.classes_.tolist() == classes.tolist()

    def _adopt(self, plan: Plan, trained: Trained, seconds: float, say: Say) -> None:
        sigmoids = trained.model.sigmoids
        if sigmoids is not None:
            sizes = np.bincount(plan.data.y[plan.request.weights > 0])
            smaller = sizes[np.array(class_pairs(len(sizes)))].min(axis=1)
            if (smaller[sigmoids[:, 0] >= 0] < 2 * FOLDS).any():
                say("Some classes have too few rows to calibrate probabilities.", UserWarning)
        super()._adopt(plan, trained, seconds, say)

    def predict(self, X: Any) -> np.ndarray:
        """Return the class that wins the most pairs.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            For a precomputed kernel, of shape (n_samples, n_training_samples).

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        return self._apply(X, self._labels, signs_only=not self.break_ties)

    def _labels(self, values: np.ndarray) -> np.ndarray:
        classes = self.classes_
        if self._from_libsvm:  # ties follow the order of the file's labels
            pairs, signs = pair_map(self._from_libsvm["order"])
            classes = classes[self._from_libsvm["order"]]
            values = values.take(pairs, axis=1) * signs
        return classes.take(winners(values, len(classes), self.break_ties))

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the decision values.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray
            With two classes, of shape (n_samples,) and positive for ``classes_[1]``. Otherwise
            with a column for each class ("ovr") or each pair ("ovo").
        """

        def shape(values: np.ndarray) -> np.ndarray:
            if len(self.classes_) == 2:
                return values[:, 0]
            by_pair = self.decision_function_shape == "ovo"
            return values if by_pair else class_scores(values, len(self.classes_))

        return self._apply(X, shape)

    @available_if(_without_probability)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class; needs ``probability=True``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        sigmoids = self._fitted_model().sigmoids
        if sigmoids is None:
            raise compatible(NotFittedError)("predict_proba needs a fit with probability=True.")
        return self._apply(X, lambda values: probabilities(values, sigmoids, len(self.classes_)))

    @available_if(_without_probability)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return np.log(self.predict_proba(X))

    @property
    def probA_(self) -> np.ndarray:
        """The slope of each pair's sigmoid; empty without `probability`."""
        sigmoids = self._fitted_model().sigmoids
        return np.empty(0) if sigmoids is None else sigmoids[:, 0].copy()

    @property
    def probB_(self) -> np.ndarray:
        """The offset of each pair's sigmoid for its first class; empty without `probability`."""
        sigmoids = self._fitted_model().sigmoids
        if sigmoids is None:
            return np.empty(0)
        return sigmoids[:, 1] * (-1 if len(sigmoids) == 1 else 1)


@public
class SVC(KernelClassifier):
    """C-support vector classification.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for each unit of slack. ``float("inf")`` asks for a hard margin.
    %(kernel_parameters)s
    %(classifier_parameters)s
    %(running_parameters)s

    Attributes
    ----------
    classes_, class_weight_, probA_, probB_ : ndarray
        As in scikit-learn.
    %(kernel_attributes)s

    Examples
    --------
    >>> from fastsvm import SVC
    >>> SVC().fit([[0, 0], [1, 1]], ["low", "high"]).predict([[0.9, 0.8]]).tolist()
    ['high']
    """

    _formulation = CClassification

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        probability: bool = False,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = -1,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self._store(locals())


@public
class NuSVC(KernelClassifier):
    """Nu-support vector classification.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the share of margin errors, and a lower bound on that of support vectors.
    %(kernel_parameters)s
    %(classifier_parameters)s
    %(running_parameters)s

    Attributes
    ----------
    classes_, class_weight_, probA_, probB_ : ndarray
        As in scikit-learn.
    %(kernel_attributes)s
    """

    _formulation = NuClassification
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        probability: bool = False,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = -1,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self._store(locals())

    def _formulate(self, plan: Plan) -> Plan:
        totals = np.bincount(plan.data.y, plan.request.weights)[: plan.data.class_count]
        require_feasible_nu(self.nu, totals, plan.attributes["classes_"])
        return super()._formulate(plan)


def require_feasible_nu(nu: float, totals: np.ndarray, labels: np.ndarray) -> None:
    """Refuse a nu too large for some pair of classes, given the weight of each class."""
    largest_nu = 2 * totals.min() / (totals.min() + totals.max())
    if nu > largest_nu * (1 + 1e-12):
        light, heavy = labels[[totals.argmin(), totals.argmax()]].tolist()
        raise ValueError(
            f"The specified nu is infeasible: class {light!r} has weight {totals.min():g} "
            f"against {totals.max():g} for class {heavy!r}, so nu can be at most "
            f"{largest_nu * (1 + 1e-13):.12g}, not {nu:g}."
        )
