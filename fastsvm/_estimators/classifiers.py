"""The kernel classifiers."""

from __future__ import annotations

import numpy as np

from fastsvm._data.matrix import MatrixLike
from fastsvm._data.targets import ClassWeight
from fastsvm._errors import NotFittedError, compatible
from fastsvm._estimators.base import available_if
from fastsvm._estimators.docs import public
from fastsvm._estimators.kernel_machine import KernelMachine, model_of
from fastsvm._estimators.scores import Classifier
from fastsvm._model.pairs import class_scores, winners
from fastsvm._model.probability import probabilities
from fastsvm._model.streaming import only_column, set_labels
from fastsvm._parameters import Seed, with_constructor
from fastsvm._solver.formulations import CClassification, NuClassification


def _without_probability(estimator: KernelClassifier) -> str | None:
    return None if estimator.probability not in (False, "deprecated") else "when probability=False"


@with_constructor
class KernelClassifier(KernelMachine, Classifier):
    """One machine for each pair of classes, or for each column of labels."""

    _takes_columns = True
    probability: bool = False
    class_weight: ClassWeight = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Seed = None

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the class that wins the most pairs, or a 0/1 matrix of labels.

        %(takes_X)s
        ndarray of shape (n_samples,) or (n_samples, n_labels)
        """
        if self._columns:
            return self._apply(X, set_labels, signs_only=True)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        return self._apply(X, self._labels, signs_only=not self.break_ties)

    def _labels(self, values: np.ndarray) -> np.ndarray:
        classes, model = self.classes_, self._model
        if model.libsvm is None or model.in_file_order is None:
            return classes.take(winners(values, len(classes), self.break_ties))
        order, pairs, signs = model.in_file_order  # which ties follow
        values = values.take(pairs, axis=1) * signs
        return classes.take(order.take(winners(values, len(classes), self.break_ties)))

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Return the decision values.

        %(takes_X)s
        ndarray
            With two classes, of shape (n_samples,) and positive for ``classes_[1]``. Otherwise
            with a column for each class ("ovr") or each pair ("ovo"), or for each label.
        """

        def shape(values: np.ndarray) -> np.ndarray:
            if len(self.classes_) == 2 or self._columns:
                return only_column(values)
            by_pair = self.decision_function_shape == "ovo"
            return values if by_pair else class_scores(values, len(self.classes_))

        return self._apply(X, shape)

    @available_if(_without_probability)
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the probability of each class or label; needs ``probability=True``.

        %(takes_X)s
        ndarray of shape (n_samples, n_classes)
        """
        sigmoids = model_of(self).sigmoids
        if sigmoids is None:
            raise compatible(NotFittedError)("predict_proba needs a fit with probability=True.")
        count = 0 if self._columns else len(self.classes_)
        return self._apply(X, lambda values: probabilities(values, sigmoids, count))

    @available_if(_without_probability)
    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the logarithm of `predict_proba`.

        %(takes_X)s
        ndarray of shape (n_samples, n_classes)
        """
        return np.log(self.predict_proba(X))

    @property
    def probA_(self) -> np.ndarray:
        """The slope of each pair's sigmoid; empty without `probability`."""
        sigmoids = model_of(self).sigmoids
        return np.empty(0) if sigmoids is None else sigmoids[:, 0].copy()

    @property
    def probB_(self) -> np.ndarray:
        """The offset of each pair's sigmoid for its first class; empty without `probability`."""
        sigmoids = model_of(self).sigmoids
        if sigmoids is None:
            return np.empty(0)
        return sigmoids[:, 1] * (-1 if len(sigmoids) == 1 or self._columns else 1)


@public
@with_constructor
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
    C: float = 1.0


@public
@with_constructor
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
    nu: float = 0.5
