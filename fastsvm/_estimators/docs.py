"""The parts of the docstrings that estimators share."""

from __future__ import annotations

import inspect
import re
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)

_METHODS = (
    "fit",
    "predict",
    "decision_function",
    "score",
    "score_samples",
    "predict_proba",
    "predict_log_proba",
)
_X = """
Parameters
----------
X : array-like or sparse matrix of shape (n_samples, n_features)
    For a precomputed kernel, of shape (n_samples, n_training_samples)."""
_RETURNS = "\n\nReturns\n-------"
_PARTS = {
    "takes_X": _X + _RETURNS,
    "takes_X_y": f"""{_X}
y : array-like of shape (n_samples,) or (n_samples, n_columns)
    Several columns are a regressor's targets, or a classifier's labels as a 0/1 matrix.
    `PrimalSVC` takes only one.
sample_weight : array-like of shape (n_samples,), optional
    A negative weight counts as zero.{_RETURNS}""",
    "kernel_parameters": """
kernel : str, kernel object or callable, default="rbf"
    "linear", "poly", "rbf", "sigmoid", "laplacian", "exponential", "tanimoto", "minmax", "chi2",
    "precomputed", an object from `fastsvm.kernels`, or a function ``k(A, B)`` that returns a
    Gram block.
degree : int, default=3
    Of "poly".
gamma : {"scale", "auto"} or float, default="scale"
    Of the named kernels. "scale" is 1 / (n_features * X.var()), and "auto" 1 / n_features.
    For "chi2", "scale" is also multiplied by (X ** 2).mean() / X.mean().
coef0 : float, default=0.0
    Of "poly" and "sigmoid".
tol : float, default=1e-3
    The model's KKT gap is at most 1.1 times this, or `fit` gives a ConvergenceWarning.
shrinking : bool, default=True
    Whether to set aside variables that have settled at a bound.
cache_size : float, default=200
    Megabytes of kernel rows to keep, across all threads.
max_iter : int, default=-1
    Iterations allowed for each pair of classes. -1 still ends a hopeless fit, with a warning.
warm_start : bool, default=False
    Start from the previous fit, if the number of rows and the classes are the same.""",
    "running_parameters": """
verbose : bool, default=False
    Show progress on stderr.
n_jobs : int or None, default=-1
    Threads; -1 is every core that the process may use, and None is 1. It changes no result.
max_time : float, optional
    Seconds of solving, after which the best model so far is kept, with a warning. For a large
    kernel machine, that is the model of a subsample.""",
    "classifier_parameters": """
probability : bool, default=False
    Also fit `predict_proba`, by five-fold cross-validation. `predict` does not depend on it.
class_weight : dict or "balanced", optional
    Multiplies the weights of each class's rows.
decision_function_shape : {"ovr", "ovo"}, default="ovr"
    Whether `decision_function` has a column for each class or for each pair.
break_ties : bool, default=False
    Break tied votes by the decision values, instead of in favour of the first class.
random_state : int or RandomState, optional
    Seeds the folds for `probability`.""",
    "linear_parameters": """
C : float, default=1.0
    The price of each unit of loss.
dual : "auto" or bool, default="auto"
    True starts with dual coordinate descent, and False uses Newton's method alone.
tol : float, default=1e-4
    The objective is within this share of the optimum, or `fit` gives a ConvergenceWarning.
fit_intercept : bool, default=True
intercept_scaling : float, default=1
    The value of the constant feature whose weight, penalised like any other, gives the intercept.
random_state : int or RandomState, optional
    Seeds the order of coordinate descent.
max_iter : int, default=1000
    Sweeps and Newton steps allowed for each problem.""",
    "linear_attributes": """
coef_, intercept_ : ndarray
    One hyperplane for each problem.
n_iter_, n_features_in_, feature_names_in_
    As in scikit-learn.
fit_stats_ : named tuple
    As for the kernel machines; its `kkt_gap` is the duality gap as a share of the objective.""",
    "kernel_attributes": """
support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_ : arrays
    The model, in scikit-learn's layout. `coef_` needs the linear kernel.
gamma_ : float
    The number that `gamma` became.
n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
    As in scikit-learn.
fit_stats_ : named tuple
    iterations, kernel_evaluations, cache_hits, cache_misses, kkt_gap, converged, seconds.""",
}


def _list_arguments_as_documented(cls: Any) -> None:
    """Have `help` follow the docstring. A dataclass would list its bases' arguments first."""
    signature = inspect.signature(cls.__init__)
    places = {name: k for k, name in enumerate(re.findall(r"(?m)^(\w+) :", cls.__doc__ or ""))}
    arguments = list(signature.parameters.values())
    named = [argument for argument in arguments if argument.kind == argument.KEYWORD_ONLY]
    positional = arguments[: len(arguments) - len(named)]
    named.sort(key=lambda argument: places.get(argument.name, len(places)))
    cls.__init__.__signature__ = signature.replace(parameters=positional + named)


def public(cls: Class) -> Class:
    """Complete the docstrings of a public class, and have pickles name it by its public path."""
    parts = {name: text.strip() for name, text in _PARTS.items()}
    methods = (getattr(cls, name) for name in _METHODS if hasattr(cls, name))
    for documented in cls, *methods:
        documented.__doc__ = inspect.cleandoc(documented.__doc__ or "") % parts
    cls.__module__ = "fastsvm"
    _list_arguments_as_documented(cls)
    return cls
