"""What an estimator's `kernel` can be: a name, a `Kernel`, a Python function or "precomputed"."""

from __future__ import annotations

from typing import Any

from fastsvm import kernels

#: The class that each name stands for, and the parameters that it takes from the estimator.
NAMED_KERNELS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "linear": (kernels.Linear, ()),
    "poly": (kernels.Polynomial, ("degree", "gamma", "coef0")),
    "rbf": (kernels.RBF, ("gamma",)),
    "sigmoid": (kernels.Sigmoid, ("gamma", "coef0")),
    "laplacian": (kernels.Laplacian, ("gamma",)),
    "exponential": (kernels.Exponential, ("gamma",)),
}


def is_precomputed(kernel: Any) -> bool:
    """Whether X is a Gram matrix. `kernel` need not have been checked."""
    return isinstance(kernel, str) and kernel == "precomputed"


def is_python_kernel(kernel: Any) -> bool:
    """Whether `kernel` is a function that needs the GIL, and may take rows of any kind."""
    return callable(kernel) and not isinstance(kernel, kernels.Kernel)
