"""Check that prediction sees the features that fitting saw."""

from __future__ import annotations

import numpy as np

from fastsvm._data.matrix import MatrixLike
from fastsvm._errors import warn

_MOST_NAMES_SHOWN = 5  # as in scikit-learn's message


def feature_names(X: MatrixLike) -> np.ndarray | None:
    """Return a data frame's column names, if they are strings."""
    # A frame also offers each column as an attribute, so only its class can say what it has.
    if hasattr(type(X), "column_names"):
        names = list(X.column_names)
    elif hasattr(type(X), "columns") or "columns" in getattr(X, "__dict__", ()):
        names = list(X.columns)
    else:
        return None
    strings = sum(isinstance(name, str) for name in names)
    if 0 < strings < len(names):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but only "
            "some of X's are strings. Convert them with X.columns = X.columns.astype(str)."
        )
    return np.array(names, object) if strings else None


def _listing(title: str, names: set[str]) -> str:
    shown = sorted(names)[:_MOST_NAMES_SHOWN] + ["..."] * (len(names) > _MOST_NAMES_SHOWN)
    return f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""


def check_feature_names(owner: str, fitted: np.ndarray | None, X: MatrixLike) -> None:
    """Raise if X's names differ from the `fitted` ones, and warn if only one side has any.

    The wording is what scikit-learn's checks, and users' warning filters, look for.
    """
    given = feature_names(X)
    if fitted is None and given is not None:
        warn(f"X has feature names, but {owner} was fitted without feature names")
    elif fitted is not None and given is None:
        warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
    elif fitted is not None and given is not None and not np.array_equal(fitted, given):
        details = _listing("unseen at fit time", set(given) - set(fitted))
        details += _listing("seen at fit time, yet now missing", set(fitted) - set(given))
        details = details or "Feature names must be in the same order as they were in fit.\n"
        raise ValueError(
            f"The feature names should match those that were passed during fit.\n{details}"
        )
