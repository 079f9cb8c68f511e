"""The KKT cases of a training row, by name."""

from __future__ import annotations

import numpy as np

#: For each kind of machine: the role of a zero coefficient, a free one, and those at their bound.
ROLES = {
    "classifier": ("outside", "on_margin", "inside_margin", "on_boundary", "misclassified"),
    "regressor": ("inside_tube", "on_tube", "outside_tube"),
    "outlier_detector": ("inside", "on_boundary", "outlier"),
}


def role_numbers(
    kind: str, is_support: np.ndarray, is_free: np.ndarray, margins: np.ndarray, tol: float
) -> np.ndarray:
    """Return places in `ROLES[kind]`. A classifier's `margins` are y f(x)."""
    bounded = 2 + (margins <= tol).astype(int) + (margins < -tol) if kind == "classifier" else 2
    return np.where(is_support, np.where(is_free, 1, bounded), 0)
