"""Candidates that share no kernel: each is fitted by its own `fit`, on the caller's own rows."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

from fastsvm._errors import silenced
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.linear_machine import Starts, starting_from
from fastsvm._parameters import clone
from fastsvm._runtime.threads import checkpoint
from fastsvm._search.study import EVERYTHING, Fitting, Raw, Study, Trial, fresh_for


def fit_separately(
    study: Study, split: int, estimators: dict[int, Fitted], training: Raw, judged: list[object]
) -> list[Trial]:
    """Fit in turn on one split, whose `judged_rows` have the features `judged`.

    Linear machines that come together differ only in C or epsilon, so each starts from the last.
    """
    trials, starts = [], Starts()
    for candidate, estimator in estimators.items():
        checkpoint()
        trials.append(trial := Trial(candidate, split))
        estimator, started = clone(estimator), time.perf_counter()
        try:
            with starting_from(estimator, starts), silenced(study.is_quiet):
                estimator.fit(fresh_for(estimator, training.X), training.y, **training.metadata)
        except Exception as error:  # a user's estimator may raise anything
            study.fail(trial, error)
            continue
        trial.fit_seconds = time.perf_counter() - started
        study.judge_trial(trial, estimator, lambda place, _: judged[place])
    return trials


def separate_fittings(estimators: dict[int, Fitted], split: int, study: Study) -> Iterator[Fitting]:
    """Yield the one fitting of such candidates. All its work is left to the calling thread."""
    assert study.raw is not None
    train = study.splits[split][0]
    judged = [study.raw.features(rows, train) for rows in study.judged_rows(split)]
    run = partial(fit_separately, study, split, estimators, study.raw.training(train), judged)
    yield Fitting(lambda _: run, values=EVERYTHING)
