"""The candidates of a grid, and scikit-learn's table of their results."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from fastsvm._errors import FitFailedWarning, warn
from fastsvm._parameters import Parameters
from fastsvm._search.study import Trial


def list_candidates(param_grid: Any) -> list[Parameters]:
    """List the combinations in scikit-learn's order."""
    candidates = []
    for grid in param_grid if isinstance(param_grid, (list, tuple)) else [param_grid]:
        if not isinstance(grid, Mapping):
            raise ValueError(f"param_grid must be a dict or a list of dicts, not {grid!r}.")
        names = sorted(grid)
        for name in names:
            values: Any = grid[name]
            is_list = np.iterable(values) and isinstance(values, Sized)
            if isinstance(values, (str, Mapping)) or not is_list or not len(values):
                raise ValueError(f"param_grid[{name!r}] must be a non-empty list, not {values!r}.")
        combinations = itertools.product(*(grid[name] for name in names))
        candidates += [dict(zip(names, chosen)) for chosen in combinations]
    if not candidates:
        raise ValueError("param_grid is empty.")
    return candidates


def _parameter_column(name: str, candidates: list[Parameters]) -> np.ndarray:
    values = [candidate[name] for candidate in candidates if name in candidate]
    is_numeric = all(isinstance(value, (int, float, np.number)) for value in values)
    column = np.ma.masked_all(len(candidates), np.array(values).dtype if is_numeric else object)
    for k, candidate in enumerate(candidates):
        if name in candidate:
            column[k] = candidate[name]
    return column


def tabulate(candidates: list[Parameters], trials: list[Trial]) -> Parameters:
    """Return `cv_results_`."""
    trials = sorted(trials, key=lambda trial: (trial.candidate, trial.split))
    rows = [(trial.fit_seconds, trial.score_seconds, trial.verdict) for trial in trials]
    fit, score, scores = np.array(rows, float).reshape(len(candidates), -1, 3).transpose(2, 0, 1)
    results: Parameters = {}
    for name, seconds in ("fit_time", fit), ("score_time", score):
        results |= {f"mean_{name}": seconds.mean(axis=1), f"std_{name}": seconds.std(axis=1)}
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        results[f"param_{name}"] = _parameter_column(name, candidates)
    results["params"] = candidates
    results |= {f"split{k}_test_score": column.copy() for k, column in enumerate(scores.T)}
    means = scores.mean(axis=1)
    losses = np.where(np.isnan(means), np.inf, -means)
    ranks = np.searchsorted(np.sort(losses), losses).astype(np.int32) + 1
    return results | {
        "mean_test_score": means,
        "std_test_score": scores.std(axis=1),
        "rank_test_score": ranks,
    }


def pass_on_troubles(candidates: list[Parameters], trials: list[Trial]) -> None:
    """Give one warning for the failures, and one for each kind of warning that fits gave."""
    failures = {
        t.candidate: f"{candidates[t.candidate]}, split {t.split}: {t.error or 'the score is NaN'}"
        for t in reversed(trials)
        if t.error or np.isnan(t.verdict)
    }
    if len(failures) == len(candidates):
        raise ValueError(f"All the candidates failed. The first is {failures[0]}")
    if failures:
        listing = "\n".join(failures[k] for k in sorted(failures)[:10])
        warn(
            f"{len(failures)} of {len(candidates)} candidates failed, and score NaN:\n{listing}",
            FitFailedWarning,
        )
    heard = [(kind, t.candidate, message) for t in trials for message, kind in t.warnings]
    for kind in dict.fromkeys(kind for kind, *_ in heard):
        alike = [(candidate, message) for other, candidate, message in heard if other is kind]
        candidate, message = min(alike)
        summary = f"{len(alike)} of {len(trials)} fits warned, first for {candidates[candidate]}"
        warn(f"{summary}: {message}", kind)
