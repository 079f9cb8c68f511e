"""Whatever holds an address holds its owner, and routines refuse what they would misread."""

import gc
import weakref

import numpy as np
import pytest
from numba.core.errors import TypingError

from fastsvm import kernels as K
from fastsvm._gram import layout
from fastsvm._gram.binding import bind
from fastsvm._gram.kernel_matrix import FLOAT32, FLOAT64

X = np.random.RandomState(0).randn(64, 3)
IDS, OUT = np.arange(4), np.zeros((4, 64))


def columns():
    return bind(K.Linear()._formula(), X.copy(), FLOAT64).columns(np.arange(64))


def test_an_evaluator_alone_keeps_its_data_alive():
    queries = X[:4] * 2
    evaluator, watched = columns().against(queries), weakref.ref(queries)
    del queries
    gc.collect()
    layout.fill(evaluator, IDS, 0, 64, OUT)
    np.testing.assert_allclose(OUT, 2 * X[:4] @ X.T, atol=1e-12)
    assert watched() is not None
    del evaluator
    assert watched() is None


@pytest.mark.parametrize("ids", [IDS.astype(np.int32), np.arange(8)[::2], IDS * 1.0, IDS[None]])
def test_indices_of_another_type_or_layout_are_refused(ids):
    with pytest.raises(TypingError, match=r"needs array\(int64, 1d, C\)"):
        columns().pack(ids)
    with pytest.raises(TypingError, match=r"needs array\(int64, 1d, C\)"):
        layout.fill(columns().evaluator, ids, 0, 64, OUT)


@pytest.mark.parametrize(
    "out", [OUT.astype(FLOAT32), np.asfortranarray(OUT), np.broadcast_to(OUT, OUT.shape), OUT[0]]
)
def test_an_output_of_another_type_or_layout_is_refused(out):
    with pytest.raises(TypingError, match=r"needs array\(float64, 2d, C\)"):
        layout.fill(columns().evaluator, IDS, 0, 64, out)


@pytest.mark.parametrize(
    "change",
    [{"values": X.ravel().astype(FLOAT32)}, {"bounds": IDS.astype(np.int32)}, {"values": X[:, 0]}],
)
def test_samples_of_another_type_or_layout_are_refused(change):
    with pytest.raises(TypeError, match="cannot read"):
        layout.boxed(layout.dense_samples(X)._replace(**change), FLOAT64)
