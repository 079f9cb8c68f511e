"""From `cv` to pairs of training and test rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastsvm._data.matrix import MatrixLike, VectorLike
from fastsvm._data.targets import check_labels, check_weights, is_missing
from fastsvm._errors import warn
from fastsvm._model.probability import stratified_folds

Split = tuple[np.ndarray, np.ndarray]


#: A subsample takes this many rows of every class first, so that a rare one can be learnt, scored
#: and calibrated.
_FIRST_OF_EACH_CLASS = 6


def strata(task: str, y: VectorLike, count: int) -> np.ndarray:
    """Number each row's class, or return zeros if the rows do not have one class each."""
    has_classes = task == "classifier" and np.ndim(y) == 1
    return check_labels(y, count)[1] if has_classes else np.zeros(count, int)


def splits_of(folds: np.ndarray, count: int) -> list[Split]:
    """Hold out each of `count` folds in turn."""
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(count)]


def _unshuffled_folds(codes: np.ndarray, count: int) -> np.ndarray:
    """Make scikit-learn's folds: runs of each class, as long as dealing the sorted rows would give.

    Classes are dealt in the order in which they first appear.
    """
    folds, dealt = np.empty(len(codes), np.int64), 0
    for first in np.sort(np.unique(codes, return_index=True)[1]):
        members = np.flatnonzero(codes == codes[first])
        folds[members] = np.sort((dealt + np.arange(len(members))) % count)
        dealt += len(members)
    return folds


def _checked_rows(rows: Any, count: int) -> np.ndarray:
    try:
        rows = np.arange(count)[np.asarray(rows)]
    except IndexError as error:
        raise ValueError(f"cv must give row numbers below {count}: {error}") from None
    if rows.ndim != 1 or not len(rows):
        raise ValueError("cv must give each split a list of training rows and one of test rows.")
    return rows


def _require_folds(count: int, codes: np.ndarray) -> None:
    if not 2 <= count <= np.bincount(codes).max():
        most = "the rows of the largest class" if codes.any() else "the number of rows"
        raise ValueError(
            f"cv={count} must be at least 2, and at most {most} (n_samples={len(codes)})."
        )


def make_splits(
    cv: Any, X: MatrixLike, y: VectorLike, metadata: dict[str, Any], codes: np.ndarray
) -> list[Split]:
    """Resolve a number of folds, stratified by `codes`, or a splitter, or pairs of row numbers."""
    if cv is None or isinstance(cv, (int, np.integer)):
        count = 5 if cv is None else int(cv)
        _require_folds(count, codes)
        if metadata:
            warn(f"groups is ignored with cv={cv}. Pass a splitter such as GroupKFold.")
        return splits_of(_unshuffled_folds(codes, count), count)
    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        raise ValueError(f"cv must be a number, a splitter or pairs of row numbers, not {cv!r}.")
    pairs = cv
    if hasattr(cv, "split"):
        rest = dict(metadata)
        pairs = cv.split(X, y, rest.pop("groups", None), **rest)
    splits = [
        (_checked_rows(train, len(codes)), _checked_rows(test, len(codes))) for train, test in pairs
    ]
    if not splits:
        raise ValueError("cv gave no splits. If it is a generator, it may have been used up.")
    return splits


def _group_numbers(groups: VectorLike, count: int) -> np.ndarray:
    if np.shape(groups) not in ((count,), (count, 1)):
        raise ValueError(
            f"groups must have a value for each of the {count} rows, but its shape is "
            f"{np.shape(groups)}. Pass a column itself, and not its name."
        )
    groups = np.ravel(groups)
    if missing := [row for row, group in enumerate(groups.tolist()) if is_missing(group)]:
        raise ValueError(f"groups has no value for row {missing[0]}. Give every row a group.")
    return np.unique(groups, return_inverse=True)[1]


def _group_folds(
    groups: np.ndarray, codes: np.ndarray, count: int, random: np.random.RandomState
) -> np.ndarray:
    """Give each group, largest first, to the fold that has least of the classes that it has."""
    shares = 1 / np.bincount(codes)[codes]
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    held, folds = np.zeros((count, codes.max() + 1)), np.empty(len(codes), np.int64)
    for group in sorted(random.permutation(len(members)), key=lambda k: -len(members[k])):
        rows = members[group]
        own = np.bincount(codes[rows], shares[rows], held.shape[1])
        folds[rows] = fold = np.argmin((held * (own + 1e-9)).sum(axis=1))
        held[fold] += own
    return folds


def shuffled_splits(
    cv: int | None,
    codes: np.ndarray,
    groups: VectorLike,
    needs_all_classes: bool,
    random: np.random.RandomState,
) -> list[Split]:
    """Make stratified folds that keep each group whole. With no `cv`, there are up to five."""
    sizes = np.bincount(codes)
    most = sizes[sizes > 1].min(initial=5) if needs_all_classes else sizes.max()
    count = max(2, min(5, int(most))) if cv is None else int(cv)
    if groups is None:
        _require_folds(count, codes)
        folds = stratified_folds(codes, random, count).astype(np.int64)
        folds[sizes[codes] == 1] = -1  # a class's only row cannot be held out
        return [split for split in splits_of(folds, count) if len(split[1])]
    groups = _group_numbers(groups, len(codes))
    count = count if cv else min(count, groups.max() + 1)
    if not 2 <= count <= groups.max() + 1:
        raise ValueError(f"There are {groups.max() + 1} groups, too few for {max(count, 2)} folds.")
    return splits_of(_group_folds(groups, codes, count, random), count)


def in_sampling_order(
    splits: list[Split], codes: np.ndarray, weights: VectorLike, random: np.random.RandomState
) -> list[Split]:
    """Order each split's rows so that any first few are a stratified sample.

    All splits follow one random order, so their samples share most of their rows. Rows without
    weight are left out.
    """
    has_weight, luck = check_weights(weights, len(codes)) > 0, random.random_sample(len(codes))

    def ordered(rows: np.ndarray) -> np.ndarray:
        rows = rows[has_weight[rows]] if has_weight[rows].any() else rows
        rows = rows[np.lexsort((luck[rows], codes[rows]))]
        sizes = np.bincount(codes[rows])
        ranks = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
        keys = np.where(ranks < _FIRST_OF_EACH_CLASS, ranks - len(rows), ranks / sizes[codes[rows]])
        return rows[np.argsort(keys, kind="stable")]

    return [(ordered(train), ordered(test)) for train, test in splits]
