"""`fastsvm grid`, in place of LIBSVM's `grid.py`."""

from __future__ import annotations

import math
import os
import re
import sys
from typing import IO, Any

import numpy as np

from fastsvm._cli import auto
from fastsvm._cli.flags import Flag, UsageError, parse, switch
from fastsvm._cli.problem import TRAINING_FLAGS, load_problem
from fastsvm._cli.validation import cross_validate
from fastsvm._errors import warn
from fastsvm._estimators.base import Fitted
from fastsvm._files.streams import is_plain_file
from fastsvm._inspection.heat_map import draw_heat_map, save_figure
from fastsvm._search.results import edge_advice

_USAGE = """grid [options] [training options] data_file

Cross-validate a grid of C and gamma, as LIBSVM's grid.py does, and print the best."""
_MOST_STEPS = 1000  # of one range; more is surely a mistyped step

#: The exponents of C and gamma; None for one that is not searched.
Point = tuple[Any, Any]


def _exponents(text: str) -> list[Any]:
    if text == "null":
        return [None]
    begin, end, step = map(float, text.split(","))
    if not (step and 0 <= (end - begin) / step < _MOST_STEPS and max(abs(begin), abs(end)) < 1000):
        raise ValueError(text)
    return [begin + k * step for k in range(math.floor((end - begin) / step + 1e-9) + 1)]


_FLAGS = {
    "-auto": switch(
        "find the ranges, also of -p and -n; a value or range that is given stays fixed"
    ),
    "-log2c": Flag("begin,end,step", _exponents, range(-5, 16, 2), "or null; default -5,15,2"),
    "-log2g": Flag("begin,end,step", _exponents, range(3, -16, -2), "or null; default 3,-15,-2"),
    "-out": Flag("path", str, None, "of the results, or null; default data_file.out"),
    "-png": Flag("path", str, None, "draw a heat map; needs matplotlib"),
    "-resume": Flag(
        "[path]", str, None, "skip the points in earlier results; default data_file.out"
    ),
    "-svmtrain": Flag("path", str, None, "ignored"),
    "-gnuplot": Flag("path", str, None, "ignored"),
    **TRAINING_FLAGS,
    "-v": Flag("n", int, 5, "the number of folds; default 5"),
}


def _earlier_results(path: str) -> dict[Point, float]:
    results = {}
    with open(path, errors="replace") as file:
        for line in file:
            found = {
                key: float(value)
                for key, value in re.findall(r"(log2c|log2g|rate)=(-?[\d.]+(?:e-?\d+)?)", line)
            }
            if "rate" in found:
                results[found.get("log2c"), found.get("log2g")] = found["rate"]
    return results


class _Scoreboard:
    """Prints results in grid.py's words, and keeps the best."""

    def __init__(self) -> None:
        self.rates: dict[Point, float] = {}
        self._leaders: list[Point] = []

    def best(self) -> dict[str, float]:
        (point,) = self._leaders
        values = {
            name: 2.0**exponent for name, exponent in zip("cg", point) if exponent is not None
        }
        return values | {"rate": self.rates[point]}

    def advice(self, estimator: Fitted) -> list[str]:
        candidates = [_parameters_at(point, estimator) for point in self.rates]
        rates, best = np.array(list(self.rates.values())), list(self.rates).index(self._leaders[0])
        return edge_advice(candidates, rates, best)

    def record(self, point: Point, rate: float, worker: str, out: IO[str] | None) -> None:
        self.rates[point] = rate
        # Ties go to the smaller C, and then to the smaller gamma.
        rivals = [*self._leaders, point]
        self._leaders = [min(rivals, key=lambda p: (-self.rates[p], p[0] or 0, p[1] or 0))]
        given = {name: e for name, e in zip(("log2c", "log2g"), point) if e is not None}
        given["rate"] = rate
        best = ", ".join(f"{name}={value}" for name, value in self.best().items())
        print(f"[{worker}]", *given.values(), f"(best {best})", flush=True)
        if out is not None:  # written line by line, so that an interrupted search can be resumed
            print(*(f"{name}={value}" for name, value in given.items()), file=out, flush=True)


def _prepare_for_results(path: str, keep: bool) -> None:
    """Empty the file, or else end its last line."""
    if not is_plain_file(path):
        return
    with open(path, "r+b" if keep else "w+b") as file:
        if file.read()[-1:] not in (b"", b"\n"):
            file.write(b"\n")


def _draw(path: str, rates: dict[Point, float]) -> None:
    axes = {name: [p[k] for p in rates] for k, name in enumerate(("log2(C)", "log2(gamma)"))}
    searched = {name: values for name, values in axes.items() if values[0] is not None}
    save_figure(draw_heat_map(None, searched, np.array(list(rates.values())), "accuracy, %"), path)


def _parameters_at(point: Point, estimator: Fitted) -> dict[str, float]:
    exponents = zip(("C", "gamma"), point)
    return {name: 2.0**e for name, e in exponents if e is not None and hasattr(estimator, name)}


def run(arguments: list[str]) -> None:
    """Search, printing each result and then the best."""
    flags, (path,) = parse(arguments, _USAGE, _FLAGS, (1, 1))
    usual = os.path.basename(path) + ".out"
    out_path = os.devnull if flags["-out"] == "null" else flags["-out"] or usual
    if flags["-auto"]:
        auto.search(flags, arguments, load_problem(flags, path), out_path)
        return
    points = [(c, g) for g in flags["-log2g"] for c in flags["-log2c"]]
    if points == [(None, None)] or flags["-s"] > 2:
        raise UsageError(
            "grid searches C, gamma or both for accuracy, so not with -s 3 or -s 4. Add -auto."
        )
    for fixed, searched in ("-c", "-log2c"), ("-g", "-log2g"):
        if fixed in arguments and flags[searched] != [None]:
            warn(
                f"{fixed} is ignored, since that value is searched. To fix it, add {searched} null."
            )
    problem = load_problem(flags, path)
    board, resume = _Scoreboard(), flags["-resume"]
    if resume:
        for point, rate in _earlier_results(usual if resume is True else resume).items():
            board.record(point, rate, "resumed", None)
    points = [point for point in points if point not in board.rates]
    # Earlier results stay until there is a new one.
    with open(out_path, "a") as out:
        earlier = len(board.rates)

        def report(k: int, predicted: np.ndarray) -> None:
            if len(board.rates) == earlier:
                _prepare_for_results(out_path, bool(resume))
            rate = float(f"{100 * np.mean(predicted == problem.y):g}")
            board.record(points[k], rate, "local", out)

        changes = [_parameters_at(point, problem.estimator) for point in points]
        cross_validate(problem, changes, flags["-v"], report)
    print(*board.best().values())
    for line in board.advice(problem.estimator):
        print(line, file=sys.stderr)
    if flags["-png"]:
        _draw(flags["-png"], board.rates)
