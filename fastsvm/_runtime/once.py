"""Attributes that are too costly to build before they are known to be needed."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class built_once(Generic[Value]):
    """As `functools.cached_property`, but threads that ask together all get one and the same value.

    That property has no lock from Python 3.12, so each thread could get a value of its own.
    """

    def __init__(self, build: Callable[[Any], Value]) -> None:
        self._build = build
        self.__doc__ = build.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        attributes, name = vars(instance), self._build.__name__
        # A forked child takes a lock of its own, since it lacks the thread that held its parent's.
        with attributes.setdefault(f"_lock_{os.getpid()}", threading.RLock()):
            if name not in attributes:
                attributes[name] = self._build(instance)
        return attributes[name]
