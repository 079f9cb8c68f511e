"""Watch a classifier's labels while a search follows a score that never looks at them.

As C or gamma falls, the decision values shrink but keep their order. So a score of ranks or of
probabilities stays level, or even rises, while `predict` comes to give one class for every row.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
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


def watching_labels(study: Study, scoring: Any, steering: Callable[[list[str]], str]) -> Study:
    """Return a study that also judges the labels, if the score that steers it does not.

    `steering` picks that score's metric from the names of all the metrics.
    """
    assert study.y is not None and isinstance(study.judge, Judge)
    metric = steering(list(study.judge.scorers))
    # In a list, a metric has the name of its score. A lone metric has the empty name.
    score = scoring[metric] if isinstance(scoring, Mapping) else metric or scoring
    if not (isinstance(score, str) and score.startswith(_BLIND) and study.y.ndim == 1):
        return study
    return study._replace(judge=partial(_judge_labels_too, study.judge))


def balanced_accuracy_of(trial: Trial) -> float:
    """Return the balanced accuracy of a scored trial, or zero if its labels were not watched."""
    return getattr(trial.verdicts[0], "balanced_accuracy", 0.0)
