"""`save` and `load`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from fastsvm._estimators.base import Estimator, Fitted, checked_state, from_untrusted_state
from fastsvm._estimators.linear import LinearSVC, LinearSVR
from fastsvm._estimators.primal import PrimalSVC
from fastsvm._files import native
from fastsvm._files.conversion import ESTIMATORS, from_libsvm, to_libsvm
from fastsvm._files.faults import Text
from fastsvm._files.libsvm import LibsvmModel, read_libsvm, write_libsvm
from fastsvm._files.streams import PathOrFile, name_of, plain_text, read_bytes, writing
from fastsvm._parameters import BOOLEAN, one_of

_CLASSES = {kind.__name__: kind for kind in (*ESTIMATORS.values(), LinearSVC, LinearSVR, PrimalSVC)}
_LIBSVM_START = re.compile(rb"\s*(#|svm_type|kernel_type|\w{0,10}\Z)")
_OTHER_LIBRARIES = {
    "LIBLINEAR": rb"\s*solver_type\s",
    "SVMlight": rb"\s*SVM-?(light|multiclass|perf|rank)\b",
    "OpenCV": rb"(?s)\s*(%YAML|<\?xml|\{).*opencv[-_]ml[-_]svm",
}
_TELLING_BYTES = 256  # the start of a file, which shows its format
_SIGNS_OF_DAMAGE = TypeError, LookupError, AttributeError, OverflowError, RecursionError


def save(model: Estimator, path: PathOrFile, format: str = "fastsvm") -> None:
    """Save a fitted estimator. A failed save leaves the old file.

    Parameters
    ----------
    model : fitted estimator
    path : path or open binary file
    format : {"fastsvm", "libsvm"}, default="fastsvm"
        "fastsvm" keeps everything, and loading it runs no code. "libsvm" is for LIBSVM's own tools;
        what that format cannot hold is refused.
    """
    one_of("fastsvm", "libsvm").check(save, "format", format)
    if type(model) not in _CLASSES.values():
        cure = "Use skops (skops.io.dump), whose files also run no code, or else pickle."
        if type(getattr(model, "best_estimator_", None)) in _CLASSES.values():
            cure = "Save its best_estimator_."
        raise ValueError(
            f"Only fastsvm's own estimators can be saved, not a {type(model).__name__}. {cure}"
        )
    state = checked_state(model)
    if format == "libsvm":
        stored = to_libsvm(model, "Use format='fastsvm', or pickle if the kernel is a function.")
        with writing(path) as file:
            write_libsvm(file, stored)
        return
    content = native.encode(type(model).__name__, state)
    with _blaming("This model cannot be saved, because its file would not load", ". Use pickle"):
        _from_native(content)
    with writing(path) as file:
        file.write(content)


@contextlib.contextmanager
def _blaming(what: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{what}: {error}{advice}.") from None
    except _SIGNS_OF_DAMAGE as error:
        raise ValueError(f"{what}: it is damaged ({error!r}){advice}.") from None


def _from_native(content: bytes) -> Estimator:
    kind, state = native.decode(content)
    return from_untrusted_state(_CLASSES[kind], state)


def _vet_model(start: bytes, name: str) -> None:
    """Refuse a file that does not begin as a model does."""
    if start.startswith(native.MAGIC):
        with _blaming(f"{name} cannot be loaded"):
            native.read_prefix(start)
        return
    text = plain_text(start, name, is_whole=False)
    for library, signature in _OTHER_LIBRARIES.items():
        if re.match(signature, text):
            raise ValueError(
                f"{name} is a model of {library}, whose format fastsvm does not read. It reads its "
                "own format and LIBSVM's, so fit the model again."
            )
    if not _LIBSVM_START.match(text):
        raise ValueError(
            f"{name} is not a fastsvm or LIBSVM model file, or is cut short or damaged."
        )


def read_model(path: PathOrFile) -> Estimator | LibsvmModel:
    """Return the estimator in a native file, or what a LIBSVM file holds."""
    content, name = read_bytes(path, _vet_model), name_of(path)
    if content.startswith(native.MAGIC):
        with _blaming(f"{name} cannot be loaded"):
            return _from_native(content)
    _vet_model(content[:_TELLING_BYTES], name)
    return read_libsvm(Text(name, plain_text(content, name)))


def load(path: PathOrFile, zero_based: bool | str = "auto") -> Fitted:
    """Load a model in either format, told by its content.

    Parameters
    ----------
    path : path or open binary file
    zero_based : bool or "auto", default="auto"
        Whether the indices of a LIBSVM file start at 0. "auto" says so only if a support vector has
        an index 0, and the model then warns of an X whose width suggests otherwise.

    Returns
    -------
    fitted estimator
        A LIBSVM file does not record the number of features, so its model takes X of any width,
        as LIBSVM does.
    """
    (BOOLEAN | one_of("auto")).check(load, "zero_based", zero_based)
    model = read_model(path)
    return from_libsvm(model, zero_based) if isinstance(model, LibsvmModel) else model
