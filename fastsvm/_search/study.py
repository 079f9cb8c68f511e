"""What a task of a search is given, and what it hands back."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastsvm._data.given import Given
from fastsvm._data.matrix import MatrixLike, as_dense
from fastsvm._estimators.base import Estimator, Fitted
from fastsvm._model.model_kernels import ModelKernel
from fastsvm._parameters import Parameters
from fastsvm._search.folds import Split
from fastsvm._solver.problem import Settings

#: Takes a fitted estimator, some rows of X and their numbers; returns a verdict of any kind.
Judging: TypeAlias = Callable[[Fitted, MatrixLike, np.ndarray], Any]


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """Select rows of an array, a frame, a sparse matrix or a list, and keep its kind."""
    return None if values is None else Given(values)[rows].value


def fresh_for(estimator: Fitted, X: MatrixLike) -> MatrixLike:
    """Copy rows that will be used again, unless the estimator is ours: a step may work in place."""
    return X if isinstance(estimator, Estimator) else take_rows(X, np.arange(len(Given(X))))


def metadata_of_rows(metadata: Parameters, rows: np.ndarray, count: int) -> Parameters:
    """Select rows of those values that have one item for each of `count` rows."""

    def is_by_row(value: Any) -> bool:
        is_list = isinstance(value, (list, tuple))
        return (len(value) if is_list else next(iter(getattr(value, "shape", ())), 0)) == count

    return {k: take_rows(v, rows) if is_by_row(v) else v for k, v in metadata.items()}


class Raw(NamedTuple):
    """The caller's own X and y, and the further arguments of the estimator's `fit`."""

    X: MatrixLike
    y: Any
    metadata: Parameters
    is_pairwise: bool

    def features(self, rows: np.ndarray, train: np.ndarray) -> MatrixLike:
        """Return some rows of X; a precomputed kernel keeps the training columns."""
        X = take_rows(self.X, rows)
        if not self.is_pairwise:
            return X
        return X[:, train] if hasattr(X, "tocsr") else np.asarray(X)[:, train]

    def training(self, train: np.ndarray) -> Raw:
        """Return all this for some training rows."""
        metadata = metadata_of_rows(self.metadata, train, len(Given(self.X)))
        return Raw(
            self.features(train, train), take_rows(self.y, train), metadata, self.is_pairwise
        )


class Portion(NamedTuple):
    """Some splits, and the most training rows and test rows to take from the start of each."""

    splits: tuple[int, ...]
    rows: int
    tested: int

    def of(self, splits: list[Split]) -> list[Split]:
        """Return those rows, in the order that they have in the data."""
        chosen = (splits[k] for k in self.splits)
        return [
            (np.sort(train[: self.rows]), np.sort(test[: self.tested])) for train, test in chosen
        ]


def _renumbered(
    judge: Judging, numbers: np.ndarray, model: Fitted, X: Any, rows: np.ndarray
) -> Any:
    return judge(model, X, numbers[rows])


class Study(NamedTuple):
    """The data, its splits, and the judge of a fitted estimator."""

    X: MatrixLike  # checked, or None if no candidate is a bare kernel machine
    y: np.ndarray | None
    weights: np.ndarray | None
    splits: list[Split]
    judge: Judging
    #: Whether the judge does nothing with its X but hand it to the estimator.
    judge_only_predicts: bool
    judges_training_rows: bool = False
    #: A frame whose column names the fitted estimators should know.
    frame: MatrixLike = None
    #: For any candidate that cannot use the checked X.
    raw: Raw | None = None
    #: Whether a failure is raised, instead of being recorded in its trial.
    raises: bool = False
    #: Whether the fits keep their warnings to themselves, since they only explore.
    is_quiet: bool = False
    #: Whether X is a precomputed kernel.
    is_pairwise: bool = False

    def cut_to(self, portion: Portion | None) -> Study:
        """Return the study of a portion. If it can, it drops the rows that the portion lacks."""
        if portion is None:
            return self
        splits = portion.of(self.splits)
        if self.raw is not None or self.is_pairwise:
            return self._replace(splits=splits)
        rows = np.unique(np.concatenate([part for split in splits for part in split]))
        y, weights = self.truth(rows)
        return self._replace(
            X=self.X[rows],
            y=y,
            weights=weights,
            splits=[(rows.searchsorted(train), rows.searchsorted(test)) for train, test in splits],
            judge=partial(_renumbered, self.judge, rows),
        )

    def fail(self, trial: Trial, error: Exception) -> None:
        """Record why a trial went no further."""
        if self.raises:
            raise error
        trial.error = str(error) or repr(error)

    def features(self, rows: np.ndarray, split: int, kernel: ModelKernel) -> Any:
        """Return some rows of X; a precomputed kernel keeps the split's training columns."""
        if kernel.is_pairwise:
            return as_dense(self.X[rows]).take(self.splits[split][0], axis=1)
        return self.X[rows]

    def truth(self, rows: np.ndarray) -> list[Any]:
        """Return y and the weights of some rows."""
        return [None if values is None else values[rows] for values in (self.y, self.weights)]

    def judged_rows(self, split: int) -> list[np.ndarray]:
        """Return a split's test rows, and then its training rows if those are judged too."""
        return [self.splits[split][1], self.splits[split][0]][: 1 + self.judges_training_rows]

    def judge_trial(
        self, trial: Trial, estimator: Fitted, inputs: Callable[[int, np.ndarray], Any]
    ) -> None:
        """Enter the verdicts on `judged_rows`, whose X is `inputs(place in that list, rows)`."""
        for place, rows in enumerate(self.judged_rows(trial.split)):
            started = time.perf_counter()
            try:
                trial.verdicts.append(self.judge(estimator, inputs(place, rows), rows))
            except Exception as error:  # a user's scorer may raise anything
                self.fail(trial, error)
                return
            trial.score_seconds = trial.score_seconds or time.perf_counter() - started


@dataclasses.dataclass
class Trial:
    """One candidate on one split."""

    candidate: int
    split: int
    verdicts: list[Any] = dataclasses.field(default_factory=list)
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    #: The number of the model's support vectors, if that is known.
    vectors: int = 0
    error: str | None = None
    warnings: list[tuple[str, type[Warning]]] = dataclasses.field(default_factory=list)


EVERYTHING = 2**62  # the `values` of a fitting that gains nothing by waiting for others
#: Turns an estimator's settings into those of one of the fits that run together.
Share: TypeAlias = Callable[[Settings], Settings]
#: Does what is left of the scoring, and returns the trials.
Scoring: TypeAlias = Callable[[], list[Trial]]


class Fitting(NamedTuple):
    """Fits that one thread does in turn."""

    run: Callable[[Share], Scoring]
    #: Whether the scoring runs none of the user's code, so that any thread may do it.
    scores_anywhere: bool = False
    #: About how many numbers it holds from when it is made until it has been scored.
    values: int = 0
