"""The candidates of a grid, and scikit-learn's table of their results."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from fastsvm._errors import FitFailedWarning, warn
from fastsvm._parameters import Parameters
from fastsvm._search.study import Trial

_ROWS_SHOWN = 8  # enough to show whether the best stands alone
_OPEN_ENDED = "C", "gamma", "nu", "epsilon"
_NOTABLE = 1e-3  # of a score; a smaller gain is a row or two, and no reason to search on


def list_candidates(param_grid: Any, combine: bool = True) -> list[Parameters]:
    """List the combinations in scikit-learn's order. Without `combine`, only check the grid."""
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
        combinations = itertools.product(*(grid[name] for name in names if combine))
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


def metric_names(trials: list[Trial]) -> list[str]:
    """Return the names of the metrics. A lone one has the name ""."""
    return list(dict.fromkeys(name for t in trials for verdict in t.verdicts for name in verdict))


def score_in(trial: Trial, metric: str, place: int = 0, error_score: float = np.nan) -> float:
    """Return a trial's score on its test rows, or with `place` 1 on its training rows."""
    value = trial.verdicts[place].get(metric, np.nan) if place < len(trial.verdicts) else ""
    return error_score if isinstance(value, str) else value


def _summary(values: np.ndarray, is_tried: np.ndarray, title: str) -> Parameters:
    with np.errstate(invalid="ignore"):
        mean, spread = values.mean(axis=1, where=is_tried), values.std(axis=1, where=is_tried)
    return {f"mean_{title}": mean, f"std_{title}": spread}


def _score_columns(scores: np.ndarray, is_tried: np.ndarray, title: str) -> Parameters:
    columns = {f"split{k}_{title}": column.copy() for k, column in enumerate(scores.T)}
    columns |= _summary(scores, is_tried, title)
    if title.startswith("test"):
        losses = np.where(np.isnan(means := columns[f"mean_{title}"]), np.inf, -means)
        columns[f"rank_{title}"] = np.searchsorted(np.sort(losses), losses).astype(np.int32) + 1
    return columns


def tabulate(
    candidates: list[Parameters],
    trials: list[Trial],
    splits: int,
    with_training: bool = False,
    error_score: float = np.nan,
) -> Parameters:
    """Return `cv_results_`. Means are over the splits on which a candidate was tried."""
    trials = sorted(trials, key=lambda trial: (trial.candidate, trial.split))
    is_tried = np.zeros((len(candidates), splits), bool)
    is_tried[[trial.candidate for trial in trials], [trial.split for trial in trials]] = True

    def table(values: list[float]) -> np.ndarray:
        cells = np.full(is_tried.shape, np.nan)
        cells[is_tried] = values
        return cells

    results = _summary(table([trial.fit_seconds for trial in trials]), is_tried, "fit_time")
    results |= _summary(table([trial.score_seconds for trial in trials]), is_tried, "score_time")
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        results[f"param_{name}"] = _parameter_column(name, candidates)
    results["params"] = candidates
    for metric in metric_names(trials):
        for place, part in enumerate(["test", "train"][: 1 + with_training]):
            scores = table([score_in(trial, metric, place, error_score) for trial in trials])
            results |= _score_columns(scores, is_tried, f"{part}_{metric or 'score'}")
    return results


def _faults(trial: Trial) -> list[str | None]:
    """Return for each test metric why it has no value, if it has none."""
    if not trial.verdicts:
        return [trial.error]
    return [
        value if isinstance(value, str) else "the score is NaN" if np.isnan(value) else None
        for value in trial.verdicts[0].values()
    ]


def fault_of(trial: Trial) -> str | None:
    """Return the first thing that went wrong in a trial, if anything did."""
    return next(filter(None, [*_faults(trial), trial.error]), None)


def pass_on_troubles(candidates: list[Parameters], trials: list[Trial], error_score: float) -> None:
    """Give one warning for the failures, and one for each kind of warning that fits gave."""
    failures = {
        t.candidate: f"{candidates[t.candidate]}, split {t.split}: {fault}"
        for t in sorted(trials, key=lambda trial: -trial.split)
        if (fault := fault_of(t))
    }
    if len({trial.candidate for trial in trials if all(_faults(trial))}) == len(candidates):
        raise ValueError(f"All the candidates failed. The first is {failures[0]}")
    if failures:
        listing = "\n".join(failures[k] for k in sorted(failures)[:10])
        score = "NaN" if np.isnan(error_score) else f"{error_score:g} there"
        warn(
            f"{len(failures)} of {len(candidates)} candidates failed, and score {score}:\n"
            + listing,
            FitFailedWarning,
        )
    heard = [(kind, t.candidate, message) for t in trials for message, kind in t.warnings]
    for kind in dict.fromkeys(kind for kind, *_ in heard):
        alike = [(candidate, message) for other, candidate, message in heard if other is kind]
        candidate, message = min(alike)
        summary = f"{len(alike)} of {len(trials)} fits warned, first for {candidates[candidate]}"
        warn(f"{summary}: {message}", kind)


def edge_advice(
    candidates: list[Parameters], scores: np.ndarray, best: int, ranges: Parameters | None = None
) -> list[str]:
    """Say which parameters scored best at an end of their range, and better than inside it.

    A parameter's range is that of the candidates, unless `ranges` has it.
    """
    advice = []
    for name, chosen in candidates[best].items():
        values = [candidate.get(name) for candidate in candidates]
        tried: list[Any] = sorted(
            {v for v in (ranges or {}).get(name, values) if isinstance(v, numbers.Real)}
        )
        if (
            name.split("__")[-1] not in _OPEN_ENDED
            or len(tried) < 3
            or chosen not in (tried[0], tried[-1])
        ):
            continue
        inside = [score for value, score in zip(values, scores) if value in tried[1:-1]]
        is_limit = chosen in (0, np.inf) or (chosen == 1 and name.split("__")[-1] == "nu")
        if not is_limit and scores[best] > np.fmax.reduce(inside, initial=-np.inf) + _NOTABLE * abs(
            scores[best]
        ):
            end, way = ("smallest", "smaller") if chosen == tried[0] else ("largest", "larger")
            advice.append(
                f"The best {name}, {chosen:g}, is the {end} that was tried: add {way} ones."
            )
    return advice


def deciding_scores(search: Any, figure: str = "mean") -> np.ndarray:
    """Return a fitted search's "mean" or "rank" by the metric that `refit` names, or the first."""
    columns = [name for name in search.cv_results_ if name.startswith(f"{figure}_test_")]
    named = f"{figure}_test_{search.refit}"
    return search.cv_results_[named if named in columns else columns[0]]


def leading_rows(search: Any) -> list[list[object]]:
    """Return a header, and the parameters and mean test scores of a search's best candidates."""
    results = search.cv_results_
    names = list(dict.fromkeys(name for candidate in results["params"] for name in candidate))
    means = [name for name in results if name.startswith(("mean_test_", "n_resources"))]
    rows: list[list[object]] = [[*names, *means]]
    for k in np.argsort(deciding_scores(search, "rank"), kind="stable")[:_ROWS_SHOWN]:
        candidate = results["params"][k]
        rows.append([*(candidate.get(name, "") for name in names), *(results[m][k] for m in means)])
    return rows
