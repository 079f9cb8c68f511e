"""What the asv classes share."""

import sys
from pathlib import Path

import fastsvm

from . import workloads

# Answers are judged by the tests' own oracle.
sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from optimality import kkt_gap, objective

__all__ = ["kkt_gap", "objective"]

QUICK_ROWS = 5000
QUICK_NAMES = [workloads.GENERATED + name for name in ("ijcnn1", "a9a", "letter", "cadata")]


class Benchmark:
    """A fixed version keeps a graph's history when its code is edited; raise it to start anew."""

    version = "1"
    rounds = 1
    repeat = (3, 15, 2.0)
    warmup_time = 0


def needs(name):
    """Return a public name, or skip the benchmark on a commit that lacks it."""
    if not hasattr(fastsvm, name):
        raise NotImplementedError
    return getattr(fastsvm, name)


def warmed(model, data):
    """Fit and predict once, so that compiling stays out of the timings."""
    model.fit(data.X, data.y).predict(data.X_test)
    return model


def tracked(title, unit):
    """Label a `track_` benchmark."""

    def label(method):
        method.pretty_name, method.unit = title, unit
        return method

    return label
