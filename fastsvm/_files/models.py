"""`save` and `load`."""

from __future__ import annotations

from fastsvm._estimators.base import Estimator, Fitted, checked_state, from_untrusted_state
from fastsvm._estimators.linear import LinearSVC, LinearSVR
from fastsvm._estimators.primal import PrimalSVC
from fastsvm._files import native
from fastsvm._files.conversion import ESTIMATORS, from_libsvm, to_libsvm
from fastsvm._files.libsvm import LibsvmModel, read_libsvm, write_libsvm
from fastsvm._files.rows import Text
from fastsvm._files.streams import PathOrFile, name_of, plain_text, read_bytes, writing
from fastsvm._parameters import one_of

_CLASSES = {kind.__name__: kind for kind in (*ESTIMATORS.values(), LinearSVC, LinearSVR, PrimalSVC)}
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
        raise ValueError(
            f"Only fastsvm's own estimators can be saved, not a {type(model).__name__}. "
            "Save a search's best_estimator_, and use pickle for anything else."
        )
    state = checked_state(model)
    if format == "libsvm":
        stored = to_libsvm(model, "Use format='fastsvm', or pickle if the kernel is a function.")
        with writing(path) as file:
            write_libsvm(file, stored)
    else:
        pieces = native.encode(type(model).__name__, state)
        with writing(path) as file:
            native.write_native(file, pieces)


def _load_native(content: bytes, name: str) -> Estimator:
    try:
        kind, state = native.decode(content)
        return from_untrusted_state(_CLASSES[kind], state)
    except ValueError as error:
        raise ValueError(f"{name} cannot be loaded: {error}.") from None
    except _SIGNS_OF_DAMAGE as error:
        raise ValueError(f"{name} cannot be loaded: it is damaged ({error!r}).") from None


def read_model(path: PathOrFile) -> Estimator | LibsvmModel:
    """Return the estimator in a native file, or what a LIBSVM file holds."""
    content, name = read_bytes(path), name_of(path)
    if content.startswith(native.MAGIC):
        return _load_native(content, name)
    text = plain_text(content, name)
    if not text.lstrip().startswith((b"svm_type", b"kernel_type")):
        raise ValueError(
            f"{name} is not a fastsvm or LIBSVM model file, or is cut short or damaged."
        )
    return read_libsvm(Text(name, text))


def load(path: PathOrFile) -> Fitted:
    """Load a model in either format, told by its content.

    Parameters
    ----------
    path : path or open binary file

    Returns
    -------
    fitted estimator
        A LIBSVM file does not record the number of features, so its model takes X of any width,
        as LIBSVM does. Index 1 is the first column, unless the file uses index 0.
    """
    model = read_model(path)
    return from_libsvm(model) if isinstance(model, LibsvmModel) else model
