"""Margins, slacks and the proof of optimality, computed afresh from a model and its data.

With coefficients b, f = Kb and |w|^2 = b'f, each machine's primal is |w|^2 / 2 plus the price of
its slacks, and its dual is t'b - |w|^2 / 2. Both are in the units of the returned model, in which
nu-SVC is the C-SVC whose C is the size of its largest possible coefficient.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from fastsvm._data.given import Unchecked
from fastsvm._data.matrix import MatrixLike, VectorLike
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.kernel_machine import KernelMachine, model_of, task_of
from fastsvm._estimators.wrappers import unwrap
from fastsvm._html import card, listing
from fastsvm._inspection.parts import (
    Part,
    chosen_outputs,
    part_of,
    training_data,
    training_of,
    values_of,
)
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.predictor import predictor_of
from fastsvm._solver.formulations import (
    CClassification,
    EpsilonRegression,
    Formulation,
    NuClassification,
    NuRegression,
    OneClass,
)
from fastsvm._solver.jobs import blank_jobs
from fastsvm._solver.kkt import kkt_state
from fastsvm._training.soundness import model_advice

_DEFINITENESS_ROWS = 1000  # whose eigenvalues take a fraction of a second
_KNOWN_PRIMALS = CClassification, NuClassification, EpsilonRegression, NuRegression, OneClass
_OTHER_CLASS = "other_class"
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


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What `diagnose` returns."""

    primal_objective: float
    dual_objective: float
    duality_gap: float
    kkt_gap: float
    margin_width: float
    slack: np.ndarray
    distance: np.ndarray
    role: np.ndarray
    reason: str | None
    advice: tuple[str, ...] = ()

    def _figures(self) -> dict[str, str]:
        names = "primal_objective", "dual_objective", "duality_gap", "kkt_gap", "margin_width"
        figures = {name.replace("_", " "): f"{getattr(self, name):.6g}" for name in names}
        roles, counts = np.unique(self.role, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return figures | {"rows": ", ".join(f"{counts[k]} {roles[k]}" for k in order)}

    def _notes(self) -> list[str]:
        return [note for note in (self.reason, *self.advice) if note]

    def _repr_html_(self) -> str | None:
        return card("Diagnosis", True, [listing("Figures", self._figures(), True)], self._notes())

    def __repr__(self) -> str:
        lines = (f"{name:18}{text}" for name, text in self._figures().items())
        return "\n".join([*lines, *self._notes()])


def _why_indefinite(
    model: KernelModel, X: MatrixLike, part: Part, squared_norm: float
) -> str | None:
    """Look for proof, among the support vectors first, that the kernel has no feature space."""
    sample = part.rows[np.argsort(part.coef == 0, kind="stable")[:_DEFINITENESS_ROWS]]
    if (gram := model.kernel.doubtful_gram(X, sample)) is None:
        return None
    values = np.linalg.eigvalsh(gram)
    noise = 1e-7 * np.abs(values).max()  # a precomputed kernel may have been through float32
    if min(values[0], squared_norm / max(float(np.square(part.coef).sum()), 1e-300)) >= -noise:
        return None
    return (
        f"The kernel is indefinite on this data (it has the eigenvalue {values[0]:.3g}), "
        "so |w| does not exist, and the figures that need it are NaN."
    )


def _tube_width(errors: np.ndarray, weights: np.ndarray, nu: float) -> float:
    """Return nu-SVR's best epsilon: the least that leaves at most nu of the weight outside."""
    order = np.argsort(-errors)
    within = np.cumsum(weights[order]) > nu * weights.sum()
    return float(errors[order][within][0]) if within.any() else 0.0


def _slack_and_price(
    formulation: Formulation, kind: str, part: Part, f: np.ndarray, w: np.ndarray, b: float
) -> tuple[np.ndarray, float]:
    """Return each row's slack, and all of the primal but |w|^2 / 2."""
    if kind == "outlier_detector":
        slack = np.maximum(-f, 0)
        return slack, float((w * slack).sum() + formulation.nu * w.sum() * b)
    price, slack = 0.0, np.maximum(1 - part.y * f, 0)
    if kind == "regressor":
        errors, epsilon = np.abs(part.y - f), formulation.epsilon
        if isinstance(formulation, NuRegression):
            epsilon = _tube_width(errors, w, formulation.nu)
            price = formulation.nu * w.sum() * epsilon
        slack = np.maximum(errors - epsilon, 0)
    price += float((w * slack).sum())
    return slack, formulation.C * price if math.isfinite(formulation.C) else 0.0


def diagnose(
    model: Fitted,
    X: MatrixLike,
    y: VectorLike = None,
    sample_weight: VectorLike = None,
    pair: VectorLike = None,
) -> Diagnosis:
    """Measure a kernel machine's geometry and optimality, in float64 and in bounded memory.

    Parameters
    ----------
    model : fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM
        It may be inside a pipeline, a transformed target or a search.
    X, y, sample_weight
        The training data, as given to `fit`. Other data is refused.
    pair : (label, label) or int, optional
        Which two classes, or which column of y. Signs are those of the pair's "ovo" decision value.
        By default, objectives are summed over all of them, and the other figures are the worst. A
        row's `distance` is then its least in favour of its own class, or NaN for a regressor.

    Returns
    -------
    Diagnosis
        Prints as a summary, and has these attributes.

        primal_objective, dual_objective, duality_gap : float
            The optimum lies between the two objectives.
        kkt_gap : float
            What `tol` limits.
        margin_width : float
            2 / |w|, in the kernel's feature space.
        slack, distance : ndarray of shape (n_samples,)
            How far each row violates its constraint, and f(x) / |w|.
        role : ndarray of str
            "outside", "on_margin", "inside_margin", "on_boundary" or "misclassified" for a
            classifier; "inside_tube", "on_tube" or "outside_tube" for a regressor; "inside",
            "on_boundary" or "outlier" for one class. Rows not in `pair` are "other_class", and
            their slack is NaN.
        reason : str or None
            Why the figures that need |w| are NaN: the kernel is indefinite.
        advice : tuple of str
            Signs that the model is probably bad, such as unscaled features, each with its cure.
    """
    whole = unwrap(model, "diagnose")
    machine, fitted = whole.machine, model_of(whole.machine)
    X, y, weights = training_data(whole, X, y, sample_weight)
    outputs, values_at = chosen_outputs(machine, pair), values_of(machine, X, y)
    found = None
    for part in (part_of(machine, y, weights, column) for column in outputs):
        is_constant = task_of(machine) == "classifier" and np.ptp(part.y[part.weights > 0]) == 0
        if is_constant:  # a label that was never solved for
            continue
        # One part is enough to examine the kernel, which takes a while.
        own = _diagnose_part(machine, X, part, values_at(part), found is None)
        found = _joined(found, own, part, len(y), ROLES[task_of(machine)])
    if found is None:
        raise ValueError("That label is constant, so it has no machine to diagnose.")
    if len(outputs) == 1:
        values = predictor_of(fitted).apply(
            Unchecked(X), lambda v: v[:, outputs[0]], machine.n_jobs
        )
        with np.errstate(invalid="ignore"):
            found = dataclasses.replace(found, distance=values * (found.margin_width / 2))
    advice = model_advice(fitted, task_of(machine), X, y, weights, getattr(machine, "classes_", ()))
    return dataclasses.replace(found, advice=tuple(advice))


def _joined(
    earlier: Diagnosis | None, own: Diagnosis, part: Part, count: int, roles: tuple[str, ...]
) -> Diagnosis:
    """Add a part's diagnosis to that of the earlier parts. Each row keeps its worst figures."""
    if earlier is None:
        slack, distance = np.full((2, count), np.nan)
        role = np.full(count, _OTHER_CLASS, "U13")
        earlier = Diagnosis(0.0, 0.0, 0.0, 0.0, math.inf, slack, distance, role, own.reason)
    rows = part.rows
    is_worse = earlier.role[rows] == _OTHER_CLASS
    for place, name in enumerate(roles):
        is_worse |= (own.role == name) & np.isin(earlier.role[rows], roles[:place])
    earlier.role[rows[is_worse]] = own.role[is_worse]
    earlier.slack[rows] = np.fmax(earlier.slack[rows], own.slack)
    earlier.distance[rows] = np.fmin(earlier.distance[rows], own.distance)
    return dataclasses.replace(
        earlier,
        primal_objective=earlier.primal_objective + own.primal_objective,
        dual_objective=earlier.dual_objective + own.dual_objective,
        duality_gap=earlier.duality_gap + own.duality_gap,
        kkt_gap=max(earlier.kkt_gap, own.kkt_gap),
        margin_width=float(np.minimum(earlier.margin_width, own.margin_width)),
    )


def _diagnose_part(
    model: KernelMachine, X: MatrixLike, part: Part, f: np.ndarray, examines_kernel: bool
) -> Diagnosis:
    """Diagnose a problem's own rows from their decision values f."""
    w = part.weights
    kind, (stated, tol, _) = task_of(model), training_of(model)
    intercept = model_of(model).intercept[part.column]
    if type(stated) not in _KNOWN_PRIMALS:
        raise TypeError(f"diagnose does not know the primal problem of {type(stated).__name__}.")
    formulation = stated
    if isinstance(stated, NuClassification):
        formulation = CClassification(np.abs(part.coef).sum() / (stated.nu * w.sum()))
    tol *= formulation.unit(part.y, w)
    kkt_gap, linear_term, is_free = _optimality(formulation, stated, part, f - intercept, w)
    slack, price = _slack_and_price(formulation, kind, part, f, w, intercept)
    squared_norm = float((part.coef * (f - intercept)).sum())
    dual = linear_term - squared_norm / 2
    reason = _why_indefinite(model_of(model), X, part, squared_norm) if examines_kernel else None
    squared_norm = math.nan if reason else max(squared_norm, 0.0)
    primal = float(squared_norm / 2 + price)
    if math.isinf(formulation.C):
        primal = _hard_primal(kind, primal, float(slack[w > 0].max()), tol)
    role = np.array(ROLES[kind])[role_numbers(kind, part.coef != 0, is_free, part.y * f, tol)]
    width = 2 / math.sqrt(squared_norm) if squared_norm else math.inf
    gap = float(np.maximum(primal - dual, 0.0))
    with np.errstate(invalid="ignore"):
        distance = part.y * f * (width / 2) if kind == "classifier" else np.full(len(f), np.nan)
    return Diagnosis(primal, dual, gap, kkt_gap, width, slack, distance, role, reason)


def _optimality(
    formulation: Formulation, stated: Formulation, part: Part, f: np.ndarray, w: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Return the KKT gap, the dual's linear term t'b, and which rows have a free variable."""
    variables, starts = formulation.variables(np.arange(len(f)), part.y, w), np.zeros(1, np.int64)
    jobs = blank_jobs(starts, starts + len(variables))
    formulation.constrain(jobs, variables, starts)
    formulation.guess(jobs, variables, starts, part.coef)
    coef, lower, upper = variables["coef"], variables["lower"], variables["upper"]
    near = 1e-11 * np.abs(coef)  # nu-SVC's rescaling leaves a coefficient this near its bound
    coef[:] = np.where(coef - near < lower, lower, np.where(coef + near > upper, upper, coef))
    variables["gradient"] = variables["linear_term"] - f[variables["row"]]
    if isinstance(stated, NuClassification):
        variables["group"] = part.y < 0
    gap = max(
        0.0, *(s.highest - s.lowest for s in (kkt_state(variables, group) for group in (0, 1)))
    )
    is_free = ((lower < coef) & (coef < upper)).reshape(-1, len(f)).any(axis=0)
    gap /= formulation.unit(part.y, w)
    return gap, float((variables["linear_term"] * coef).sum()), is_free


def _hard_primal(kind: str, half_squared_norm: float, worst_slack: float, tol: float) -> float:
    """With C=inf the primal needs a feasible point, which scaling a separator up provides."""
    if kind == "classifier":
        return half_squared_norm / (1 - worst_slack) ** 2 if worst_slack < 1 else math.inf
    return half_squared_norm if worst_slack <= 1.1 * tol else math.inf
