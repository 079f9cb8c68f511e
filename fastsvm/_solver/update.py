"""Bring every gradient of a level up to date with the coefficients that moved."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import jit
from fastsvm._compile.simd import item, lanes, load, prefetch, store
from fastsvm._gram.layout import Evaluator, fill
from fastsvm._solver.smo import add_row


@jit
def collect_moves(
    variables: np.ndarray,
    keys: np.ndarray,
    candidates: np.ndarray,
    changes: np.ndarray,
    requests: np.ndarray,
) -> int:
    """Settle the candidates, and request each row whose total coefficient changed.

    `changes` is zero on entry and exit. A variable at a bound seldom moves again, so only the rows
    of free variables are worth keeping.
    """
    for k in candidates:
        v, key = variables[k], item(keys, k)
        store(changes, key, item(changes, key) + (v.coef - v.settled))
    count = 0
    for k in candidates:
        v, key = variables[k], item(keys, k)
        if v.coef != v.settled and item(changes, key) != 0:
            request = requests[count]
            request.key, request.row, request.change = key, v.row, item(changes, key)
            request.keep = v.lower < v.coef < v.upper
            store(changes, key, 0.0)
            count += 1
        v.settled = v.coef
    return count


@jit
def add_requests(
    evaluator: Evaluator,
    missing: np.ndarray,
    requests: np.ndarray,
    cached: np.ndarray,
    start: int,
    stop: int,
    tile: np.ndarray,
    height: int,
    span: int,
    products: np.ndarray,
) -> None:
    """products += sum(change * row) on the columns from start to stop.

    Rows are added in the order requested, cached or not, so neither the cache's size nor the way
    threads split the columns changes a bit.
    """
    for left in range(start, stop, span):
        width = span if left + span < stop else stop - left
        total, served, line = products[left:], 0, height
        for k in range(len(requests)):
            request = requests[k]
            ahead = requests[k + 2 if k + 2 < len(requests) else k].slot
            for c in range(0, width if ahead >= 0 else 0, lanes(tile)):
                prefetch(cached, (ahead, left + c))
            if request.missing:
                if line == height:
                    fill(evaluator, missing[served : served + height], left, left + width, tile)
                    served, line = served + height, 0
                row, slot = tile[line], request.slot
                line += 1
                for c in range(0, width if slot >= 0 else 0, lanes(tile)):
                    store(cached, (slot, left + c), load(row, c))
            else:
                row = cached[request.slot][left:]
            add_row(total, request.change, row, width)


@jit
def subtract_products(variables: np.ndarray, keys: np.ndarray, products: np.ndarray) -> None:
    """Take each row's product from the gradients of its variables, and clear it."""
    for k in range(len(variables)):
        variables[k].gradient -= item(products, item(keys, k))
    for key in range(len(products)):
        store(products, key, 0.0)
