"""The labels of LIBSVM's multi-label files, in which a row begins with a list such as `0,3,17`."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from fastsvm._data.columns import MOST_COLUMNS, MOST_VALUES
from fastsvm._files.faults import Text

_LIST = re.compile(rb"(?m)^([ \t]*)(\+?\d+(?:\.0*)?(?:,[ \t]*\+?\d+(?:\.0*)?)*,?)(?=[ \t\r#]|$)")


def without_lists(content: bytes) -> bytes:
    """Put the label 0 in place of each list, padded so that no offset changes."""
    return _LIST.sub(lambda found: found[1] + b"0".ljust(len(found[2])), content)


def label_matrix(
    text: Text, offsets: np.ndarray, has_label: np.ndarray, count: int | None
) -> np.ndarray:
    """Return the 0/1 matrix of the rows at `offsets`. It has `count` columns, if that is given."""
    lists = {found.start(2): found[2] for found in _LIST.finditer(text.content)}
    limit = min(count or MOST_COLUMNS, MOST_VALUES // len(offsets))
    rows, labels = list[int](), list[int]()
    for row in np.flatnonzero(has_label).tolist():
        if (words := lists.get(offsets[row])) is None:
            raise text.error(offsets[row], "a label must be a whole number from 0 up.")
        own = [float(word) for word in words.rstrip(b",").split(b",")]
        if max(own) >= limit:
            raise text.error(
                offsets[row], f"label {max(own):.0f} is beyond the limit of {limit - 1}."
            )
        rows += [row] * len(own)
        labels += map(int, own)
    matrix = np.zeros((len(offsets), count or max(labels, default=0) + 1), np.uint8)
    matrix[rows, labels] = 1
    return matrix


def label_lists(signs: np.ndarray) -> Iterator[str]:
    """Spell the labels of each row that are set."""
    return (",".join(map(str, np.flatnonzero(row > 0).tolist())) for row in signs)
