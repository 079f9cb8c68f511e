"""Watch a classifier's labels while a search follows a score that never looks at them.

As C or gamma falls, the decision values shrink but keep their order. So a score of ranks or of
probabilities stays level, or even rises, while `predict` comes to give one class for every row.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fastsvm._data.matrix import MatrixLike
from fastsvm._estimators.base import Fitted
from fastsvm._search.scoring import Judge
from fastsvm._search.study import Study, Trial

#: The names of the scores that do not call `predict` begin with one of these.
_BLIND = "roc_auc", "average_precision", "neg_log_loss", "neg_brier", "d2_log_loss", "d2_brier"


class _WatchedVerdict(dict[str, Any]):
    """A verdict whose balanced accuracy is not among its metrics, and so not in the results."""

    balanced_accuracy: float


def _judge_labels_too(judge: Judge, model: Fitted, X: MatrixLike, rows: np.ndarray) -> Any:
    verdict = _WatchedVerdict(judge(model, X, rows))
    verdict.balanced_accuracy = judge.balanced_accuracy(model, X, rows)
    return verdict


def watching_labels(study: Study, scoring: Any, refit: Any) -> Study:
    """Return a study that also judges the labels, if the score that steers it does not."""
    if isinstance(scoring, (list, tuple, set)):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, Mapping):
        scoring = scoring[refit if refit in scoring else next(iter(scoring))]
    assert study.y is not None and isinstance(study.judge, Judge)
    if not (isinstance(scoring, str) and scoring.startswith(_BLIND) and study.y.ndim == 1):
        return study
    return study._replace(judge=partial(_judge_labels_too, study.judge))


def balanced_accuracy_of(trial: Trial) -> float:
    """Return the balanced accuracy of a scored trial, or zero if its labels were not watched."""
    return getattr(trial.verdicts[0], "balanced_accuracy", 0.0)
