"""Run a kernel's program: measure samples against columns, then transform and combine the rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastsvm._compile.elementary import exp, tanh
from fastsvm._compile.indirect import call
from fastsvm._compile.jit import inline, routine
from fastsvm._compile.simd import fma, lanes, load, load_two, splat, sqrt, store
from fastsvm._gram.layout import ADD, CUSTOM, EXP, POWER, SQRT


@inline
def _power(base: Any, exponent: int) -> Any:
    result = splat(base, 1.0)
    while exponent > 0:
        if exponent & 1:
            result = result * base
        base = base * base
        exponent >>= 1
    return result


@inline
def _transform(step: Any, out: np.ndarray, row: int, width: int) -> None:
    operation, exponent = step.operation, step.argument
    scale, shift = step.scale, step.shift
    if operation == EXP:  # the common case has a loop to itself
        for c in range(0, width, 2 * lanes(out)):
            store(out, (row, c), exp(fma(load_two(out, (row, c)), scale, shift)))
        return
    for c in range(0, width, 2 * lanes(out)):
        value = fma(load_two(out, (row, c)), scale, shift)
        if operation == POWER:
            value = _power(value, exponent)
        else:
            value = sqrt(value) if operation == SQRT else tanh(value)
        store(out, (row, c), value)


@routine
def run_program(
    packing: Any, queries: Any, ids: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """Implement `layout.fill` as a stack machine whose values are groups of rows."""
    program, height, width = packing[0].program, len(ids), stop - start
    top = -height
    for k in range(len(program)):
        step = program[k]
        if step.operation <= CUSTOM:
            top += height
            measure = (packing, queries, ids, start, stop, out[top:], step.operation, step.argument)
            call(step.routine, measure)
        elif step.operation < ADD:
            for row in range(top, top + height):
                _transform(step, out, row, width)
        else:
            top -= height
            for row in range(top, top + height):
                for c in range(0, width, lanes(out)):
                    a, b = load(out, (row, c)), load(out, (row + height, c))
                    store(out, (row, c), a + b if step.operation == ADD else a * b)
