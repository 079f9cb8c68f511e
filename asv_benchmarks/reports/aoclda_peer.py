"""AMD's AOCL-DA, behind scikit-learn's class names. It has no one-class machine."""

import functools
from typing import Any

import numpy as np
from aoclda import svm


class _Machine:
    def __init__(self, name: str, **parameters: Any) -> None:
        self._model, self._is_classifier = getattr(svm, name)(**parameters), name.endswith("C")

    def fit(self, X: np.ndarray, y: np.ndarray) -> "_Machine":
        if self._is_classifier:  # the library takes only the labels 0, 1, 2 and so on
            self._classes, y = np.unique(y, return_inverse=True)
        self._model.fit(X, y.astype(float))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        predicted = self._model.predict(X)
        return self._classes[predicted.astype(int)] if self._is_classifier else predicted


SVC, NuSVC, SVR, NuSVR = (
    functools.partial(_Machine, name) for name in ("SVC", "NuSVC", "SVR", "NuSVR")
)
