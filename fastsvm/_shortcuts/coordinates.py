"""Start a linear kernel's problem by coordinate descent, which needs no kernel row.

With w = X'b at hand, one variable's gradient costs one product with a row (Hsieh, Chang, Lin,
Keerthi and Sundararajan, ICML 2008). A few passes put most variables at their final bounds, so SMO
then needs only the kernel rows of the free ones.

One coefficient cannot move alone while their sum s must be zero. So the method of multipliers
charges bias * s + penalty * s^2 / 2 for the sum, and after each pass adds penalty * s to the bias.
The rows count as centred on their mean m, which makes the passes far more effective and changes
nothing once s is zero. A variable with the row x then has

    gradient = t - (x - m) . (w - s m) - bias - penalty s,    curvature = |x - m|^2 + penalty.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, unrolled
from fastsvm._compile.memory import item
from fastsvm._linear.design import Design, Table, add, dot, prefetch_row
from fastsvm._linear.dual import RESTING_SHARE
from fastsvm._linear.loss import inner
from fastsvm._linear.shuffle import shuffle, swap
from fastsvm._solver.descent import Descent

#: The penalty on the sum, as a share of the mean |x - m|^2. A larger one shortens every step.
_PENALTY_SHARE = 0.05
#: The passes end at this violation, in the problem's unit. SMO is the faster from there on.
_ROUGH_VIOLATION = 0.03
#: They also end after this many visits for each variable, which only a large C needs.
_MOST_VISITS = 30
#: A compiled call reads about this many values of X, which takes a few milliseconds.
_VALUES_A_CALL = 2**23

_STATE = np.dtype(
    [(name, "f8") for name in ("sum", "bias", "mean_score", "violation")] + [("active", "i8")]
)


class _Centred(NamedTuple):
    """The rows, and what is needed to treat them as centred."""

    table: Table
    #: For each row, x . m and the curvature.
    with_mean: np.ndarray
    curvatures: np.ndarray
    mean_square: float
    penalty: float


@inline
def _pass(
    rows: _Centred, variables: np.ndarray, order: np.ndarray, w: np.ndarray, states: np.ndarray
) -> None:
    """Step through the active variables, which come first in `order`.

    A variable leaves them if it is far from moving, compared with the last pass's worst violation.
    """
    state, k, worst = states[0], 0, 0.0
    while k < state.active:
        v = variables[item(order, k)]
        if k + 2 < state.active:
            prefetch_row(rows.table, variables[item(order, k + 2)].row)
        with_mean = item(rows.with_mean, v.row)
        score = dot(rows.table, v.row, w) - state.mean_score
        score += state.sum * (rows.mean_square - with_mean + rows.penalty)
        gradient = v.linear_term - score - state.bias
        rise = gradient if v.coef < v.upper else -np.inf
        fall = -gradient if v.coef > v.lower else -np.inf
        violation = rise if rise > fall else fall
        if violation < -RESTING_SHARE * state.violation:
            state.active -= 1
            swap(order, k, state.active)
            continue
        if violation > 0:
            coef = v.coef + gradient / item(rows.curvatures, v.row)
            coef = v.upper if coef > v.upper else v.lower if coef < v.lower else coef
            add(rows.table, v.row, coef - v.coef, w)
            state.sum += coef - v.coef
            state.mean_score += (coef - v.coef) * with_mean
            v.coef, worst = coef, violation if violation > worst else worst
        k += 1
    state.bias += rows.penalty * state.sum
    state.violation = worst


@unrolled
def _passes(
    rows: _Centred,
    variables: np.ndarray,
    order: np.ndarray,
    random: np.ndarray,
    w: np.ndarray,
    states: np.ndarray,
    goal: float,
    most_visits: int,
) -> int:
    """Make passes for about `most_visits`, and return the visits. Reaching `goal` ends them.

    The goal counts only in a pass over all the variables, after which none is left active.
    """
    state, visits = states[0], 0
    while visits < most_visits and state.active > 0:
        has_all = state.active == len(order)
        visits += state.active + 1
        shuffle(order[: state.active], random)
        _pass(rows, variables, order, w, states)
        if not state.violation > goal:
            state.active = 0 if has_all else len(order)
    return visits


def _centred(design: Design) -> _Centred:
    step = design.count // 256 + 1  # a few hundred rows give a mean that is good enough
    shares = np.zeros(design.count)
    shares[::step] = 1 / len(shares[::step])
    mean = design.combine(shares)
    with_mean, mean_square = design.scores(mean), inner(mean, mean)
    squares = np.maximum(design.squared_norms - 2 * with_mean + mean_square, 0.0)
    penalty = _PENALTY_SHARE * float(squares.mean()) or 1.0
    return _Centred(design.table, with_mean, squares + penalty, mean_square, penalty)


def _descend(descent: Descent, design: Design, variables: np.ndarray) -> None:
    rows, count, states = _centred(design), len(variables), np.zeros(1, _STATE)
    states["violation"], states["active"] = np.inf, count
    order, random, w = np.arange(count), np.zeros(1, np.int64), np.zeros(design.size)
    goal, left = _ROUGH_VIOLATION * descent.problem.unit, _MOST_VISITS * count
    visits_a_call = 1 + _VALUES_A_CALL * design.count // (1 + len(design.table.values))
    while left > 0 and states["active"][0] and descent.may_go_on(float(states["violation"][0])):
        left -= _passes(rows, variables, order, random, w, states, goal, min(left, visits_a_call))


def start_by_coordinates(descent: Descent) -> None:
    """Set the coefficients and the gradients of a problem that has no start yet."""
    variables, features = descent.all_set.variables, descent.matrix.features
    assert features is not None
    if variables["coef"].any():
        return
    # The copy numbers its rows within those that this problem uses.
    used, own = np.zeros(len(features), bool), variables.copy()
    used[variables["row"]] = True
    own["row"] = (np.cumsum(used) - 1)[variables["row"]]
    rows = features[slice(None) if used.all() else np.flatnonzero(used)]
    design = Design(rows, 0.0, descent.settings.threads)
    with np.errstate(all="ignore"):
        _descend(descent, design, own)
    if not np.isfinite(own["coef"]).all():
        return
    descent.monitor.note("Coordinate descent on the features gives the start.")
    variables["coef"] = own["coef"]
    descent.make_feasible()
    w = design.combine(np.bincount(own["row"], variables["coef"], design.count))
    variables["gradient"] = variables["linear_term"] - design.scores(w)[own["row"]]
    variables["applied_coef"] = variables["coef"]
