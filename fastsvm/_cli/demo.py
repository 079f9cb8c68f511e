"""`fastsvm demo`."""

from __future__ import annotations

import numpy as np

from fastsvm._cli.flags import parse
from fastsvm._estimators.classifiers import SVC
from fastsvm._runtime import notice

_ROWS = 20_000  # enough to show the speed, in a fraction of a second


def _spirals(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.RandomState(seed)
    y, radius = random.randint(2, size=count), np.sqrt(random.uniform(0.02, 1, count))
    angle = 4 * np.pi * radius + np.pi * y
    points = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return points + 0.05 * random.randn(count, 2), y


def run(arguments: list[str]) -> None:
    """Train on two interlocking spirals, and test on fresh points."""
    parse(arguments, f"demo\n\n{run.__doc__}", {}, (0, 0))
    print(f"Two interlocking spirals, {_ROWS} points: no line separates them.", flush=True)
    notice.is_due = True
    model = SVC(C=10, gamma=20).fit(*_spirals(_ROWS, seed=0))
    print(f"test accuracy:   {model.score(*_spirals(_ROWS, seed=1)):.2%}")
    print(f"support vectors: {len(model.support_)}")
    print(f"training time:   {model.fit_stats_.seconds:.3f} s")
