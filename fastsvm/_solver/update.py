"""Bring every gradient of a level up to date with the coefficients that moved."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.simd import fma, item, lanes, load, load_like, store, store_past_caches, widen
from fastsvm._gram.layout import Evaluator, fill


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


@inline
def _term(
    requests: np.ndarray, k: int, tile: np.ndarray, cached: np.ndarray, left: int
) -> tuple[np.ndarray, float]:
    """Return request k's row and its factor. Beyond the last, the first stands in, weightless."""
    request = requests[k * (k < len(requests))]
    row = cached[request.slot][left:] if request.line < 0 else tile[request.line % len(tile)]
    return row, request.change * (k < len(requests))


@inline
def _add_four(
    requests: np.ndarray, tile: np.ndarray, cached: np.ndarray, left: int, total: np.ndarray
) -> None:
    """Add the first four requests' rows to `total`, in order, but in one pass over it."""
    a, by_a = _term(requests, 0, tile, cached, left)
    b, by_b = _term(requests, 1, tile, cached, left)
    c, by_c = _term(requests, 2, tile, cached, left)
    d, by_d = _term(requests, 3, tile, cached, left)
    for k in range(0, len(total), lanes(tile)):
        first = widen(load(a, k))
        sums = fma(widen(load(b, k)), by_b, fma(first, by_a, load_like(total, k, first)))
        store(total, k, fma(widen(load(d, k)), by_d, fma(widen(load(c, k)), by_c, sums)))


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
        right, first = left + span if left + span < stop else stop, 0
        for served in range(0, len(missing) + 1, height):
            rows = missing[served : served + height]
            fill(evaluator, rows, left, right, tile)
            end = first
            while end < len(requests) and requests[end].line < served + height:
                request = requests[end]
                if request.line >= 0 and request.slot >= 0:
                    for c in range(left, right, lanes(tile)):
                        store_past_caches(
                            cached, (request.slot, c), load(tile, (request.line - served, c - left))
                        )
                end += 1
            for k in range(first, end, 4):
                _add_four(requests[k:end], tile[:height], cached, left, products[left:right])
            first = end


@jit
def subtract_products(variables: np.ndarray, keys: np.ndarray, products: np.ndarray) -> None:
    """Take each row's product from the gradients of its variables, and clear it."""
    for k in range(len(variables)):
        variables[k].gradient -= item(products, item(keys, k))
    for key in range(len(products)):
        store(products, key, 0.0)
