"""What the solver and the models know of a kernel and its data."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastsvm._compile.memory import aligned_empty
from fastsvm._data.identity import representatives
from fastsvm._data.matrix import Samples
from fastsvm._gram import costs, layout
from fastsvm._gram.dense import measure_by_norms
from fastsvm._gram.entrywise import measure_custom, measure_stored, pack_ids
from fastsvm._gram.error_bound import Bounds, Rounding, entry_bounds
from fastsvm._gram.formula import (
    LINEAR,
    RATIOS,
    Formula,
    Step,
    at_no_distance,
    measures,
    on_diagonal,
    stack_depth,
)
from fastsvm._gram.layout import (
    Encoded,
    Evaluator,
    Packing,
    Postings,
    Scratch,
    padded,
    routine_address,
)
from fastsvm._gram.program import STEP_ROUTINES, run_program
from fastsvm._gram.ratios import measure_ratio
from fastsvm._runtime.once import built_once

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_ROUNDOFF = {FLOAT32: 2.0**-24, FLOAT64: 2.0**-53}


class KernelMatrix:
    """A kernel bound to its data, which computes entries of the Gram matrix on demand.

    Subclasses supply the compiled routines that pack samples as columns and measure them.
    """

    X: Samples
    formula: Formula = LINEAR
    dtype: np.dtype = FLOAT64
    # These are static because `routine_address` caches its arguments, and a bound method would keep
    # its matrix alive in that cache.
    pack_routine: Any = staticmethod(pack_ids)
    measure_routine: Any = staticmethod(measure_stored)
    #: Whether compiled code can compute rows without handing them back to Python.
    is_compiled = True
    #: Whether `encode` uses dense queries as they are, without copying them or computing norms.
    reads_in_place = False
    #: About how many nanoseconds one entry takes.
    cost = costs.STORED_ENTRY
    #: How many feature values are loaded for each entry when one kernel row is computed alone.
    loads_an_entry = 0
    #: The mean number of rare features in a row, meaning those that few rows have. Text has many.
    rare_features = 0.0
    #: The numbers of queries and of columns in a tile, a block that stays in the CPU's caches.
    tile_shape: tuple[int, int] = 4, 1024
    #: The fewest columns that are worth a thread of their own. Each thread sets up each query anew.
    least_columns = layout.STRIP
    #: How many values each column takes up in the packed panels.
    panel_width = 0

    @property
    def features(self) -> Samples | None:
        """Rows whose dot products are the entries, if the kernel is linear."""
        return None

    def surplus_bytes(self) -> int:
        """Return the bytes by which the working copies of X exceed their allowance.

        A fit takes this surplus out of its row cache.
        """
        return 0

    def encode(self, X: Samples) -> Encoded:
        """Convert new rows to the form that `samples` has, so that they can serve as queries."""
        return layout.dense_samples(X)

    def postings(self, columns: int, entries: int) -> Postings:
        """Allocate an inverted index."""
        return layout.no_postings(self.dtype)

    def index_entries(self, ids: np.ndarray) -> int:
        """Count the entries that the inverted index of the samples `ids` has."""
        return 0

    def index_entries_by_run(self, ids: np.ndarray, starts: np.ndarray) -> list[int]:
        """Count the index entries of each run of `ids`, where the runs begin at `starts`.

        A matrix that has no inverted index returns an empty list.
        """
        return []

    def columns(self, ids: np.ndarray) -> Columns:
        """Pack the samples `ids` as columns."""
        columns = self.reserve(len(ids), self.index_entries(ids))
        columns.pack(ids)
        return columns

    def reserve(self, count: int, entries: int) -> Columns:
        """Allocate room for any `count` columns with up to `entries` index entries."""
        return Columns(self, count, entries)

    def new_scratch(self, most_columns: int = 2**62) -> Scratch:
        """Allocate a tile of up to `tile_shape`, with further rows for the formula's stack."""
        height, span = self.tile_shape[0], min(self.tile_shape[1], padded(most_columns))
        # The rows are padded, because rows a power of two apart compete for the same cache sets.
        stride = span + 16
        tile = aligned_empty(height * self.depth * stride, self.dtype).reshape(-1, stride)
        return tile, height, span

    def _bind(self, samples: Encoded, steps: Formula = ()) -> None:
        """Box the samples and link the program. Every constructor must call this.

        Whatever holds an address is built here, before several threads could race to build it. If
        the samples are in other units than X, `steps` is the formula adapted to those units.
        """
        self.samples = samples
        self.box = layout.boxed(samples, self.dtype)
        #: How many rows of scratch the computation of one row needs.
        self.depth = stack_depth(self.formula)
        rows = [self._linked(step) for step in steps or self.formula]
        #: The formula with the addresses of its routines.
        self.program = np.array(rows, layout.STEP)

    def _linked(self, step: Step) -> tuple[float, ...]:
        """Return a step's fields followed by the address of its routine, as a row of `program`."""
        assert type(step.argument) is int and step.argument >= 0, "an exponent must be an integer"
        if step.operation in STEP_ROUTINES:
            return *step, routine_address(STEP_ROUTINES[step.operation], "step", self.dtype)
        routine = measure_custom if step.operation == layout.CUSTOM else self.measure_routine
        if (inner := layout.FROM_NORMS.get(step.operation)) is not None:
            step = step._replace(argument=routine_address(routine, "measure", self.dtype, inner))
            routine = measure_ratio if step.operation in RATIOS else measure_by_norms
        return *step, routine_address(routine, "measure", self.dtype, step.operation)

    @built_once
    def squared_norms(self) -> np.ndarray:
        """|x|^2 for each sample, as the routines see it."""
        raise NotImplementedError

    @built_once
    def diagonal(self) -> np.ndarray:
        """k(x, x) for each sample."""
        # A kernel without a plain dot product has the same k(x, x) for every sample.
        if layout.DOT not in measures(self.formula):
            return np.zeros(len(self.X)) + at_no_distance(self.formula)
        return on_diagonal(self.formula, self.squared_norms)

    @built_once
    def kernel_norms(self) -> np.ndarray:
        """An s for each sample with |k(x, z)| <= s(x) s(z)."""
        if layout.DOT not in measures(self.formula) and at_no_distance(self.formula) == 1:
            # The diagonal is all ones, so it is its own square root.
            return self.diagonal
        if min(step.shift for step in self.formula) >= 0:
            return np.sqrt(self.diagonal)
        return np.sqrt(on_diagonal(self.formula, self.squared_norms, bound=True))

    @built_once
    def largest_norm(self) -> float:
        """The largest of `kernel_norms`."""
        return float(self.kernel_norms.max())

    @built_once
    def representatives(self) -> np.ndarray:
        """For each sample, the index of the first sample that is known to equal it."""
        has_features = self.measure_routine is not measure_stored
        return representatives(self.X) if has_features else np.arange(len(self.X))

    @built_once
    def rounding(self) -> float:
        """An estimate of the largest error in k(x, z), divided by s(x) from `kernel_norms`."""
        return _ROUNDOFF[self.dtype] * self._amplification() * self.largest_norm

    def _amplification(self) -> float:
        return 1.0

    @built_once
    def entry_bounds(self) -> Bounds:
        """For each sample z, the largest size and the largest error of any k(x, z) in float32."""
        assert self.dtype == FLOAT32
        return entry_bounds(self.formula, self._how_rounded(np.sqrt(self.squared_norms)))

    @built_once
    def entry_errors(self) -> np.ndarray:
        """For each sample z, the most by which any k(x, z) in float32 can be wrong."""
        return self.entry_bounds.error

    def _how_rounded(self, radii: np.ndarray) -> Rounding:
        raise NotImplementedError

    @property
    def exact(self) -> KernelMatrix:
        """The same kernel and data in float64."""
        return self if self.dtype == FLOAT64 else self._all_in_float64

    def upcast_rows(self, values: int) -> int:
        """Return about how many samples can be upcast to float64 within a budget of `values`."""
        return 1 + values // (self.panel_width + layout.STRIP)

    def exact_for(
        self, ids: np.ndarray, most_values: int = costs.SIZES.upcast_values
    ) -> tuple[KernelMatrix, np.ndarray]:
        """Return a float64 matrix that has the samples `ids`, and their ids in it.

        It has all the other samples too, unless upcasting them would take more than `most_values`
        values.
        """
        if self.dtype == FLOAT64 or len(self.X) <= self.upcast_rows(most_values):
            return self.exact, ids
        return self._in_float64(ids), np.arange(len(ids))

    @built_once
    def _all_in_float64(self) -> KernelMatrix:
        return self._in_float64(slice(None))

    def _in_float64(self, ids: slice | np.ndarray) -> KernelMatrix:
        raise NotImplementedError


class Columns:
    """Samples of a matrix, packed to be the columns of blocks."""

    #: How many rows `serve` may be asked for at once.
    most_rows = 2**62

    def __init__(self, matrix: KernelMatrix, count: int, entries: int) -> None:
        room, dtype = padded(count), matrix.dtype
        panels = aligned_empty(room * matrix.panel_width, dtype)
        ids, norms = np.empty(room, np.int64), np.empty((2, room), dtype)
        packing = Packing(
            matrix.program, matrix.samples, ids, panels, norms, matrix.postings(room, entries)
        )
        self.matrix, self._box = matrix, layout.boxed(packing, dtype)
        self._routines = (
            routine_address(matrix.pack_routine, "pack", dtype),
            routine_address(run_program, "fill", dtype),
        )
        self.evaluator = Evaluator.of(self._routines, self._box, matrix.box, dtype)

    def pack(self, ids: np.ndarray) -> None:
        """Make the samples `ids` the columns."""
        layout.pack(self.evaluator, ids)

    def serve(self, ids: np.ndarray) -> tuple[Evaluator, np.ndarray]:
        """Prepare to compute the kernel rows of the samples `ids`.

        Return an evaluator, and the ids by which it knows those samples. A compiled kernel has
        nothing to prepare, but a Python kernel computes the rows here.
        """
        return self.evaluator, ids

    def serve_beside(
        self, ids: np.ndarray, keys: np.ndarray, rows: np.ndarray, slot_of: np.ndarray
    ) -> tuple[Evaluator, np.ndarray]:
        """Like `serve`, for samples that are the columns `keys`, beside some known kernel `rows`.

        `slot_of` gives the place in `rows` of each column's own row, or -1. By symmetry, those rows
        have some of the wanted entries, but only a Python kernel gains by looking them up.
        """
        return self.serve(ids)

    def against(self, X: Samples) -> Evaluator:
        """Return an evaluator whose queries are the rows of `X`."""
        dtype = self.matrix.dtype
        queries = layout.boxed(self.matrix.encode(X), dtype)
        return Evaluator.of(self._routines, self._box, queries, dtype)
