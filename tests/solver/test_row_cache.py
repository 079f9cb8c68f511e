from collections import OrderedDict

import numpy as np
import pytest

from fastsvm._solver.row_cache import REQUEST, RowCache, look_up


def plain_look_up(held, capacity, keys, keep):
    """Hits are refreshed first; then each miss worth keeping evicts the oldest of another batch."""
    missing = [key not in held for key in keys]
    for key in keys:
        if key in held:
            held.move_to_end(key)
    for key, is_missing, is_kept in zip(keys, missing, keep):
        if is_missing and is_kept and sum(k in held for k in keys) < capacity:
            if len(held) == capacity:
                held.popitem(last=False)
            held[key] = True
    return missing


@pytest.mark.parametrize("capacity", [0, 1, 2, 7, 30])
@pytest.mark.parametrize("preloaded", [0, 5])
def test_the_cache_behaves_as_a_plain_lru(capacity, preloaded):
    random, first = np.random.RandomState(capacity), np.arange(preloaded) + 3
    cache = RowCache.over(np.zeros(4 * capacity + 3), 30, 4, first)
    held = OrderedDict.fromkeys(first[:capacity].tolist())
    cache.rows[: len(held)] = first[:capacity, None]
    for _ in range(300):
        requests = np.zeros(random.randint(1, 10), REQUEST)
        requests["key"] = keys = random.permutation(30)[: len(requests)]
        requests["row"], requests["keep"] = keys + 100, random.rand(len(keys)) < 0.8
        needed = np.empty(len(keys), np.int64)
        count = look_up(cache, requests, False, needed)
        missing = plain_look_up(held, capacity, keys.tolist(), requests["keep"])
        assert (requests["line"] >= 0).tolist() == missing
        assert needed[:count].tolist() == (keys[missing] + 100).tolist()
        assert sorted(cache.keys()) == sorted(held)
        for request in requests[requests["slot"] >= 0]:
            if request["line"] >= 0:
                cache.rows[request["slot"]] = request["key"]
        assert all(cache.rows[cache.slot_of[key], 0] == key for key in held)
