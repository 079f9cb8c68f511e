"""`fastsvm grid -auto`, which lets `AutoSearch` find the ranges."""

from __future__ import annotations

import math
import os

from fastsvm._cli.flags import Flags, UsageError
from fastsvm._cli.problem import Problem
from fastsvm._files.streams import writing
from fastsvm._inspection.heat_map import save_figure
from fastsvm._inspection.search_plot import draw_search
from fastsvm._parameters import Parameters
from fastsvm._search.auto import AutoSearch

#: The letter of each parameter's flag, in the order in which they are printed.
_LETTERS = {"C": "c", "gamma": "g", "epsilon": "p", "nu": "n"}


def _ranges(flags: Flags, arguments: list[str], problem: Problem) -> Parameters:
    """Return the values that the command line has fixed."""
    estimator, ranges = problem.estimator, {}
    for name, letter in _LETTERS.items():
        exponents = flags[f"-log2{letter}"] if f"-log2{letter}" in arguments else None
        if exponents and exponents != [None]:
            ranges[name] = [2.0**exponent for exponent in exponents]
        elif exponents or f"-{letter}" in arguments:
            ranges[name] = [getattr(estimator, name, None)]
    return {name: values for name, values in ranges.items() if hasattr(estimator, name)}


def _in_order(parameters: Parameters) -> dict[str, float]:
    return {letter: parameters[name] for name, letter in _LETTERS.items() if name in parameters}


def search(flags: Flags, arguments: list[str], problem: Problem, out_path: str) -> None:
    """Search, and print the best values as flags and then as `grid.py`'s last line has them."""
    if flags["-resume"]:
        raise UsageError("-auto cannot resume, since it chooses each point from those before.")
    if problem.svm_type == "one_class":
        raise UsageError("-auto needs labels to learn from, so it cannot tune -s 2.")
    is_regression = not len(problem.labels)
    title, factor = ("mse", -1) if is_regression else ("rate", 100)
    found = AutoSearch(
        problem.estimator,
        _ranges(flags, arguments, problem),
        cv=flags["-v"] if "-v" in arguments else None,
        scoring="neg_mean_squared_error" if is_regression else None,
        refit=False,
        verbose=not flags["-q"],
    ).fit(problem.X, problem.y)
    results, best = vars(found)["cv_results_"], _in_order(vars(found)["best_params_"])
    score = factor * vars(found)["best_score_"]
    print(
        "Best:",
        *(f"-{letter} {value:.6g}" for letter, value in best.items()),
        f"({title}={score:g})",
    )
    print(*(f"{value:.6g}" for value in best.values()), f"{score:g}")
    if out_path != os.devnull:
        with writing(out_path) as file:
            for point, rows, mean in zip(
                *map(results.get, ("params", "n_resources", "mean_test_score"))
            ):
                words = [
                    f"log2{k}={math.log2(v) if v else -math.inf:g}"
                    for k, v in _in_order(point).items()
                ]
                file.write(
                    " ".join([*words, f"{title}={factor * mean:g}", f"rows={rows}\n"]).encode()
                )
    if flags["-png"]:
        save_figure(draw_search(found, None), flags["-png"])
