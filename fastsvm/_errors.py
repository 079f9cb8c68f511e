"""The package's errors and warnings, which double as scikit-learn's when that is in use."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any


class ConvergenceWarning(UserWarning):
    """A solver stopped short of `tol`. The message names the likely cause and the cure."""

    __module__ = "fastsvm"


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""

    __module__ = "fastsvm"


class DataConversionWarning(UserWarning):
    """An input had to be reshaped."""


class UndefinedMetricWarning(UserWarning):
    """A score has no value on this data."""


class FitFailedWarning(RuntimeWarning):
    """Some candidates of a search could not be fitted or scored."""


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


@functools.cache
def _joined(ours: Any, theirs: Any) -> type:
    def reduce(self: Exception) -> Any:
        return _rebuild, (ours, self.args)

    namespace = {"__module__": ours.__module__, "__reduce__": reduce}
    return type(ours.__name__, (ours, theirs), namespace)


def _rebuild(kind: type[Exception], args: tuple[Any, ...]) -> Exception:
    return compatible(kind)(*args)


def compatible(kind: Any) -> Any:
    """Return `kind`, made a subclass of scikit-learn's namesake if that has been imported."""
    theirs = getattr(sys.modules.get("sklearn.exceptions"), kind.__name__, None)
    return kind if theirs is None else _joined(kind, theirs)


_is_silenced = contextvars.ContextVar("is_silenced", default=False)


@contextlib.contextmanager
def silenced(is_on: bool = True) -> Iterator[None]:
    """Drop our own warnings on this thread. A filter would drop those of other threads too."""
    token = _is_silenced.set(is_on or _is_silenced.get())
    try:
        yield
    finally:
        _is_silenced.reset(token)


def warn(message: str, kind: type[Warning] = UserWarning) -> None:
    """Warn, pointing at the first caller outside the package."""
    if _is_silenced.get():
        return
    package, frame, level = os.path.dirname(__file__) + os.sep, sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, compatible(kind), stacklevel=level)
