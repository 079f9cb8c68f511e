"""The compiled scanner of lines like `1 qid:3 2:0.5 7:1e-3 # comment`.

It only finds faults; `rows` explains them. The text must end with a newline, which stops each loop.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.memory import item, store

LARGEST_INDEX = 2**31 - 1  # LIBSVM's, whose indices are C ints
_NEWLINE, _SPACE, _TAB, _RETURN, _HASH, _COLON = b"\n \t\r#:"
_PLUS, _MINUS, _POINT, _ZERO, _E, _Q, _I, _D = b"+-.0eqid"
_POWERS = np.array([float(10**k) for k in range(23)])  # each is exact

# The items of `Scanned.counts`.
ROWS, ENTRIES, HARD, FAULT = range(4)


class Scanned(NamedTuple):
    """What a piece of text holds.

    A number that needs more care than one exact division is left as NaN in `values` or `leading`,
    and listed in `hard` as its start, its end, and its place (negative in `leading`).
    """

    leading: np.ndarray  # the numbers before the features; NaN if there are none
    offsets: np.ndarray  # where each row starts in the text
    ends: np.ndarray  # of each row's entries
    indices: np.ndarray
    values: np.ndarray
    hard: np.ndarray
    counts: np.ndarray


@inline
def _is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | (byte == _RETURN)


@inline
def _ends_token(byte: int) -> bool:
    return _is_blank(byte) | (byte == _NEWLINE) | (byte == _HASH)


@inline
def _skip_blanks(text: np.ndarray, at: int) -> int:
    while _is_blank(item(text, at)):
        at += 1
    return at


@inline
def _digits(text: np.ndarray, at: int, total: int) -> tuple[int, int]:
    """Append digits to `total`, which sticks once it is too large to be exact."""
    while _ZERO <= item(text, at) < _ZERO + 10:
        total = total * 10 + (item(text, at) - _ZERO) if total < 2**53 else total
        at += 1
    return at, total


@inline
def _sign(text: np.ndarray, at: int) -> tuple[int, int]:
    byte = item(text, at)
    return at + ((byte == _PLUS) | (byte == _MINUS)), -1 if byte == _MINUS else 1


@inline
def _number(text: np.ndarray, start: int, out: Scanned, place: int) -> tuple[int, float]:
    """Read a whole token as a number; return its end, or -1, and its value.

    If the digits and the power of ten are both exact, so is the rounding (Clinger, 1990).
    """
    first, sign = _sign(text, start)
    at, mantissa = _digits(text, first, 0)
    digits, exponent = at - first, 0
    if item(text, at) == _POINT:
        end, mantissa = _digits(text, at + 1, mantissa)
        at, digits, exponent = end, digits + end - at - 1, at + 1 - end
    if item(text, at) | 32 == _E:
        first, direction = _sign(text, at + 1)
        at, power = _digits(text, first, 0)
        digits, exponent = digits * (at > first), exponent + direction * power
    if digits == 0 or not _ends_token(item(text, at)):
        return -1, 0.0
    if mantissa < 2**53 and -22 <= exponent <= 22:
        size = mantissa * _POWERS[exponent] if exponent > 0 else mantissa / _POWERS[-exponent]
        return at, sign * size
    hard = out.counts[HARD]
    out.hard[hard, 0], out.hard[hard, 1], out.hard[hard, 2] = start, at, place
    out.counts[HARD] = hard + 1
    return at, np.nan


@inline
def _scan_leading(text: np.ndarray, at: int, out: Scanned, row: int) -> int:
    """Read the label or the coefficients, and pass over a query id. A fault at p returns ~p."""
    width = out.leading.shape[1]
    is_bare = width == 1 and item(text, _digits(text, at, 0)[0]) == _COLON
    for column in range(width):
        end, value = (at, np.nan) if is_bare else _number(text, at, out, ~(row * width + column))
        if end < 0:
            return ~at
        out.leading[row, column], at = value, _skip_blanks(text, end)
    is_query = item(text, at) == _Q and item(text, at + 1) == _I and item(text, at + 2) == _D
    if is_query and item(text, at + 3) == _COLON:
        end = _digits(text, _sign(text, at + 4)[0], 0)[0]
        return _skip_blanks(text, end) if _ends_token(item(text, end)) else ~at
    return at


@jit
def scan(text: np.ndarray, at: int, stop: int, out: Scanned) -> None:
    """Scan the whole lines from `at` to `stop`. `counts[FAULT]` is left at a bad token, if any."""
    rows = entries = 0
    while at < stop:
        at = _skip_blanks(text, at)
        if not _ends_token(item(text, at)):
            out.offsets[rows], at = at, _scan_leading(text, at, out, rows)
            while at >= 0 and not _ends_token(item(text, at)):
                colon, index = _digits(text, at, 0)
                if colon == at or item(text, colon) != _COLON or index > LARGEST_INDEX:
                    at = ~at
                    break
                end, value = _number(text, _skip_blanks(text, colon + 1), out, entries)
                store(out.indices, entries, index)
                store(out.values, entries, value)
                at, entries = _skip_blanks(text, end) if end >= 0 else ~at, entries + 1
            if at < 0:
                out.counts[FAULT] = ~at
                return
            out.ends[rows], rows = entries, rows + 1
        while item(text, at) != _NEWLINE:
            at += 1
        at += 1
    out.counts[ROWS], out.counts[ENTRIES] = rows, entries
