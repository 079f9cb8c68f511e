"""The text of LIBSVM's model files."""

from __future__ import annotations

import math
from typing import IO, Any, NamedTuple

import numpy as np

from fastsvm._data.matrix import Csr, Matrix
from fastsvm._errors import warn
from fastsvm._files.faults import Text
from fastsvm._files.rows import exactly, parse_rows, write_rows
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.model_kernels import NAMED_KERNELS, ModelKernel, model_kernel
from fastsvm._model.pairs import MOST_CLASSES

CLASSIFIERS, REGRESSORS = ("c_svc", "nu_svc"), ("epsilon_svr", "nu_svr")
SVM_TYPES = *CLASSIFIERS, "one_class", *REGRESSORS
#: Ours, in the order of LIBSVM's -t flag.
KERNEL_NAMES = "linear", "poly", "rbf", "sigmoid", "precomputed"
#: The class that each of LIBSVM's names stands for, and its parameters.
KERNEL_TYPES = {
    name.replace("poly", "polynomial"): NAMED_KERNELS.get(name, (str, ())) for name in KERNEL_NAMES
}
_KEYS = {"svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho"}
_KEYS |= {"label", "probA", "probB", "prob_density_marks", "nr_sv"}
_LIMITS: dict[str, Any] = {"degree": {"whole": (0, 2**31 - 1)}, "gamma": {"least": 0}, "coef0": {}}
DENSITY_MARKS = 10  # fixed by the format


class LibsvmModel(NamedTuple):
    """What a model file holds. The classes are in the file's order, and a column is an index."""

    svm_type: str
    model: KernelModel
    labels: np.ndarray  # empty unless it is a classifier
    #: For probabilities: a regressor's scale of errors, or a one-class machine's density marks.
    spread: np.ndarray

    @property
    def has_probability(self) -> bool:
        """Whether it was trained for probabilities."""
        return self.model.sigmoids is not None or len(self.spread) > 0


def orientation(svm_type: str, classes: int) -> float:
    """A file's values favour a pair's first class; with two classes, ours favour the second."""
    return -1.0 if svm_type in CLASSIFIERS and classes == 2 else 1.0


class _Header:
    """The lines before "SV"."""

    def __init__(self, text: Text) -> None:
        self._text, self._lines, self.end = text, dict[str, tuple[int, list[str]]](), 0
        while True:
            start, self.end = self.end, text.content.find(b"\n", self.end) + 1
            if not self.end and text.content[start:].split() == [b"SV"]:
                self.end = len(text.content)
                return
            if not self.end:
                raise text.error(start, "the file ends before its 'SV' line: it is cut short.")
            key, *words = text.content[start : self.end].partition(b"#")[0].decode(
                errors="replace"
            ).split() or [""]
            if key == "SV" and not words:
                return
            if key in self._lines or (key and key not in _KEYS):
                raise text.error(
                    start, f"{key[:40]!r} is repeated, or is not part of a model file."
                )
            if key:
                self._lines[key] = start, words

    def __contains__(self, key: str) -> bool:
        return key in self._lines

    def _line(self, key: str) -> tuple[int, list[str]]:
        if key not in self._lines:
            raise self._text.error(self.end - 1, f"the header has no {key!r} line.")
        return self._lines[key]

    def choice(self, key: str, options: Any) -> str:
        at, words = self._line(key)
        if len(words) != 1 or words[0] not in options:
            raise self._text.error(at, f"{key} must be one of {', '.join(options)}.")
        return words[0]

    def numbers(
        self, key: str, count: int, whole: tuple[int, int] | None = None, least: float = -math.inf
    ) -> Any:
        """Return a line's `count` numbers; `whole` asks for integers within a range."""
        at, words = self._line(key)
        try:
            numbers = np.array([float(word) for word in words])
        except ValueError:
            numbers = np.full(count, np.nan)
        least, most = whole or (least, math.inf)
        fits = np.isfinite(numbers) & (least <= numbers) & (numbers <= most)
        if len(numbers) != count or not fits.all() or (whole and (numbers % 1).any()):
            kind = "finite numbers" + " from 0 up" * (least == 0)
            kind = f"whole numbers from {least} to {most}" if whole else kind
            raise self._text.error(at, f"{key} needs {count} {kind}.")
        return numbers.astype(np.int64) if whole else numbers

    def require(self, key: str, holds: object, cause: str) -> None:
        if not holds:
            raise self._text.error(self._line(key)[0], cause)


def _read_kernel(header: _Header) -> ModelKernel:
    name = header.choice("kernel_type", KERNEL_TYPES)
    kind, keys = KERNEL_TYPES[name]
    parameters = (header.numbers(key, 1, **_LIMITS[key]).item() for key in keys)
    return model_kernel(name if kind is str else kind(*parameters))


def _ends_as_the_others(rows: bytes, vectors: Csr) -> bool:
    """Whether a last line without a newline reaches the last column, and shows no sign of a cut."""
    *earlier, last = (line for line in rows.splitlines() if line.strip())
    is_full = (
        vectors.indptr[-2] < vectors.indptr[-1] and vectors.indices[-1] == vectors.shape[1] - 1
    )
    if not (earlier and is_full):
        return False
    if earlier[-1].endswith(b" "):  # LIBSVM puts a space after each number
        return last.endswith(b" ")
    return len(last.split()[-1]) >= np.median([len(line.split()[-1]) for line in earlier])


def _read_vectors(
    text: Text, start: int, count: int, width: int
) -> tuple[np.ndarray, Csr, np.ndarray]:
    is_ended = not text.content[text.content.rfind(b"\n") + 1 :].strip()
    try:
        coef, vectors, offsets = parse_rows(text, start, width)
    except ValueError as error:
        raise error if is_ended else ValueError(f"{error} It may be cut short.") from None
    if len(vectors) != count:
        cause = f"total_sv is {count}, but {len(vectors)} vectors follow: is it cut short?"
        raise text.error(len(text.content) - 1, cause)
    if np.isnan(coef).any():
        raise text.error(offsets[0], "the support vectors have no coefficients.")
    if count and not is_ended and not _ends_as_the_others(text.content[start:], vectors):
        warn(f"{text.name}: the last line has no end, so the file may be cut short within it.")
    return coef, vectors.with_width(max(vectors.shape[1], 2)), offsets


def _serial_numbers(text: Text, vectors: Csr, offsets: np.ndarray) -> np.ndarray:
    """A precomputed kernel's vectors are `0:n`, where n counts the training rows from 1."""
    first = np.minimum(vectors.indptr[:-1], len(vectors.data) - 1)
    serials = np.append(np.where(vectors.indices == 0, vectors.data, 0), 0)[first]
    serials = serials * (np.diff(vectors.indptr) > 0)
    if len(bad := np.flatnonzero((serials < 1) | (serials >= 2**31 - 1) | (serials % 1 != 0))):
        raise text.error(offsets[bad[0]], "a precomputed kernel's vector must be 0:row_number.")
    return serials.astype(np.int32)


def _read_classes(header: _Header, count: int, total: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels, and the number of support vectors of each."""
    labels = header.numbers("label", count, (-(2**31), 2**31 - 1))
    sizes = header.numbers("nr_sv", count, (0, total))
    header.require("label", len(set(labels)) == count, "a label is repeated.")
    header.require("nr_sv", sizes.sum() == total, f"nr_sv does not add up to total_sv, {total}.")
    return labels, sizes


def _read_sigmoids(header: _Header, pairs: int, sign: float) -> np.ndarray | None:
    if "probA" not in header and "probB" not in header:
        return None
    return np.column_stack([header.numbers("probA", pairs), sign * header.numbers("probB", pairs)])


def _spread_line(svm_type: str) -> tuple[str, int]:
    """Return the key of the line that holds `spread`, and its length."""
    return ("prob_density_marks", DENSITY_MARKS) if svm_type == "one_class" else ("probA", 1)


def read_libsvm(text: Text) -> LibsvmModel:
    """Parse and check a model file."""
    header = _Header(text)
    svm_type, kernel = header.choice("svm_type", SVM_TYPES), _read_kernel(header)
    has_classes = svm_type in CLASSIFIERS
    classes = header.numbers("nr_class", 1, (1, MOST_CLASSES) if has_classes else (2, 2)).item()
    total = header.numbers("total_sv", 1, (0, 2**31 - 1)).item()
    pairs, sign = classes * (classes - 1) // 2, orientation(svm_type, classes)
    intercept = -sign * header.numbers("rho", pairs)
    labels, sizes, sigmoids, spread = np.empty(0, np.int64), np.array([total]), None, np.empty(0)
    if has_classes:
        labels, sizes = _read_classes(header, classes, total)
        sigmoids = _read_sigmoids(header, pairs, sign)
    elif _spread_line(svm_type)[0] in header:
        spread = header.numbers(*_spread_line(svm_type))
    vectors: Any
    coef, vectors, offsets = _read_vectors(text, header.end, total, max(classes - 1, 1))
    support, width = np.arange(total, dtype=np.int32), vectors.shape[1]
    if kernel.is_pairwise:
        support, vectors = _serial_numbers(text, vectors, offsets), np.empty((0, 0))
        width = int(support.max(initial=1)) + 1
    sizes, dual = sizes.astype(np.int32), np.ascontiguousarray(sign * coef.T)
    model = KernelModel(kernel, support, vectors, sizes, dual, intercept, width, None, sigmoids)
    return LibsvmModel(svm_type, model, labels, spread)


def header_lines(stored: LibsvmModel) -> dict[str, Any]:
    """Return the values of a file's lines before "SV"."""
    svm_type, model, labels, spread = stored
    name = next(
        name for name, (kind, _) in KERNEL_TYPES.items() if type(model.kernel.parameter) is kind
    )
    sign = orientation(svm_type, len(labels))
    lines = {"svm_type": svm_type, "kernel_type": name}
    lines |= {key: getattr(model.kernel.parameter, key) for key in KERNEL_TYPES[name][1]}
    numbers: dict[str, Any] = {"nr_class": len(labels) or 2, "total_sv": len(model.support)}
    numbers["rho"] = -sign * model.plain_intercept()
    if len(labels):
        numbers["label"] = labels
        if model.sigmoids is not None:
            numbers |= {"probA": model.sigmoids[:, 0], "probB": sign * model.sigmoids[:, 1]}
        numbers["nr_sv"] = model.n_support
    elif len(spread):
        numbers[_spread_line(svm_type)[0]] = spread
    return lines | numbers


def stored_vectors(stored: LibsvmModel) -> tuple[np.ndarray, Matrix]:
    """Return the coefficients and the features of a file's lines after "SV"."""
    model, count = stored.model, len(stored.model.support)
    coef = orientation(stored.svm_type, len(stored.labels)) * model.dual_coef.T + 0.0  # no -0
    if not model.kernel.is_pairwise:
        return coef, model.vectors
    return coef, Csr(
        model.support * 1.0, np.zeros(count, np.int64), np.arange(count + 1), (count, 1)
    )


def write_libsvm(file: IO[bytes], stored: LibsvmModel) -> None:
    """Write a model file, with every digit."""
    for key, value in header_lines(stored).items():
        words = [value] if isinstance(value, str) else map(exactly, np.atleast_1d(value))
        file.write(f"{' '.join([key, *words])}\n".encode())
    file.write(b"SV\n")
    coef, vectors = stored_vectors(stored)
    write_rows(file, (" ".join(map(exactly, row.tolist())) for row in coef), vectors, 0, end=" \n")
