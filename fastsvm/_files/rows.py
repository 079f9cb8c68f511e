"""Lines of `index:value` pairs to sparse rows, and back. Data and model files both use them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import IO

import numpy as np

from fastsvm._data.matrix import Csr, Matrix, as_csr
from fastsvm._files import scanner
from fastsvm._files.faults import Text
from fastsvm._files.scanner import ENTRIES, FAULT, HARD, ROWS, Scanned
from fastsvm._runtime.cores import thread_count
from fastsvm._runtime.threads import run_tasks

_PIECE_BYTES = 2**20  # of text for one task: milliseconds of work, in the CPU's cache
_WRITTEN_ROWS = 512  # formatted at a time, so that the text never lies in memory whole


def scan_piece(text: Text, start: int, stop: int, width: int) -> Scanned:
    """Scan the whole lines from `start` to `stop`, or raise at their first fault."""
    content = np.frombuffer(text.content, np.uint8)
    lines, colons = (int(np.count_nonzero(content[start:stop] == byte)) for byte in b"\n:")
    lines = min(lines, (stop - start) // width + 1)  # each leading number takes room in the text
    out = Scanned(
        np.empty((lines, width)),
        np.empty(lines, np.int64),
        np.empty(lines, np.int64),
        np.empty(colons, np.int64),
        np.empty(colons),
        np.empty((colons + lines * width, 3), np.int64),
        np.array([0, 0, 0, -1]),
    )
    scanner.scan(content, start, stop, out)
    text.require_no_error_cell(start, stop if out.counts[FAULT] < 0 else int(out.counts[FAULT]))
    if out.counts[FAULT] >= 0:
        raise text.explain(int(out.counts[FAULT]))
    starts, ends, places = out.hard[: out.counts[HARD]].T
    numbers = np.array([float(text.content[a:b]) for a, b in zip(starts.tolist(), ends.tolist())])
    if np.isinf(numbers).any():
        raise text.error(starts[np.isinf(numbers)][0], "a number is too large for float64.")
    out.values[places[places >= 0]] = numbers[places >= 0]
    out.leading.reshape(-1)[~places[places < 0]] = numbers[places < 0]
    rows, entries = out.counts[ROWS], out.counts[ENTRIES]
    by_row = {name: getattr(out, name)[:rows] for name in ("leading", "offsets", "ends")}
    return out._replace(indices=out.indices[:entries], values=out.values[:entries], **by_row)


def _in_order(text: Text, X: Csr, offsets: np.ndarray) -> Csr:
    if X.is_canonical():
        return X
    rows = X.entry_rows()
    order = np.lexsort((X.indices, rows))
    X = Csr(X.data[order], X.indices[order], X.indptr, X.shape)
    repeats = np.flatnonzero((np.diff(X.indices) == 0) & (np.diff(rows) == 0))
    if len(repeats):
        raise text.error(offsets[rows[repeats[0]]], f"index {X.indices[repeats[0]]} is repeated.")
    return X


def parse_rows(
    text: Text, start: int = 0, width: int = 1, may_mix: bool = False
) -> tuple[np.ndarray, Csr, np.ndarray]:
    """Return each row's `width` leading numbers, the rows, and their offsets in the text.

    A feature's column is its index as written. Either every row has its leading numbers, or none
    does and they are NaN. With `may_mix`, only some may have them.
    """
    text = text if text.content.endswith(b"\n") else text._replace(content=text.content + b"\n")
    cuts = [start]
    while cuts[-1] < len(text.content) or len(cuts) == 1:
        cuts.append(text.content.find(b"\n", cuts[-1] + _PIECE_BYTES) + 1 or len(text.content))
    results: dict[int, Scanned | ValueError] = {}

    def work(k: int) -> None:
        try:
            results[k] = scan_piece(text, cuts[k], cuts[k + 1], width)
        except ValueError as error:  # kept, so that the first fault in the file is the one reported
            results[k] = error

    run_tasks(work, range(len(cuts) - 1), thread_count(-1))
    pieces, entries = [], 0
    for _, piece in sorted(results.items()):
        if isinstance(piece, ValueError):
            raise piece
        pieces.append(piece._replace(ends=piece.ends + entries)[:5])
        entries += len(piece.values)
    leading, offsets, ends, indices, values = map(np.concatenate, zip(*pieces))
    is_bare = np.isnan(leading).any(axis=1)
    if is_bare.any() and not (is_bare.all() or may_mix):
        raise text.error(offsets[is_bare.argmax()], "this row has no label, but others do.")
    X = Csr(
        values, indices, np.concatenate([[0], ends]), (len(ends), int(indices.max(initial=-1)) + 1)
    )
    return leading, _in_order(text, X, offsets), offsets


def exactly(number: float) -> str:
    """Return the shortest text that reads back as the same float64."""
    return repr(float(number)).removesuffix(".0")


def write_rows(
    file: IO[bytes],
    leading: Iterable[str],
    X: Matrix,
    first_index: int,
    spell: Callable[[float], str] = exactly,
    end: str = "\n",
) -> None:
    """Write each row after its `leading` text, with `spell(value)` for the numbers."""
    leading = iter(leading)
    for start in range(0, len(X), _WRITTEN_ROWS):
        rows = as_csr(X[start : start + _WRITTEN_ROWS])
        pairs = [
            f" {i}:{spell(v)}"
            for i, v in zip((rows.indices + first_index).tolist(), rows.data.tolist())
        ]
        bounds = rows.indptr.tolist()
        lines = (next(leading) + "".join(pairs[a:b]) for a, b in itertools.pairwise(bounds))
        lines = ((line or "1:0") + end for line in lines)  # an empty line would be no row at all
        file.write("".join(lines).encode())
