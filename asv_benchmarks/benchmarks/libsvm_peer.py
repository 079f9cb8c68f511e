"""LIBSVM's own Python binding, behind scikit-learn's class names."""

import functools
from typing import Any

import numpy as np
import scipy.sparse
from libsvm import svmutil

_KERNELS = "linear", "poly", "rbf", "sigmoid"
_FLAGS = {"C": "c", "gamma": "g", "degree": "d", "coef0": "r", "nu": "n", "epsilon": "p"}


class _Machine:
    def __init__(self, kind: int, kernel: str = "rbf", **parameters: float) -> None:
        flags = " ".join(f"-{_FLAGS[name]} {value}" for name, value in parameters.items())
        self._options = f"-q -e 0.001 -m 200 -s {kind} -t {_KERNELS.index(kernel)} {flags}"

    def fit(self, X: Any, y: np.ndarray) -> "_Machine":
        self._model = svmutil.svm_train(y * 1.0, scipy.sparse.csr_matrix(X), self._options)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.array(svmutil.svm_predict([], scipy.sparse.csr_matrix(X), self._model, "-q")[0])


SVC, NuSVC, OneClassSVM, SVR, NuSVR = (functools.partial(_Machine, kind) for kind in range(5))
