"""Products of a sparse block with a thin matrix, whose rows are whole vectors."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from ..._arrays.types import Host
from .compiler import Extent, aligned_zeros, call, padded
from .processor import Target
from .vectors import FLOAT64, INT64, Code, Memory, Value, multiply_add

#: A sparse block meets a multiple of this many float64 columns, which is one cache line.
SPARSE_WIDTH = 8
#: A sparse row's entries go to this many sums in turn, so that none waits for the last.
SPARSE_SUMS = 4


def sparse_product(target: Target, block: Any, thin: Host) -> Host:
    """Return ``block @ thin`` in float64, for a CSR or CSC block."""
    if block.format == "csr":
        return sparse_products(target, block, thin, np.zeros(thin.shape[1]), spreads=False)[0]
    return sparse_products(target, block, None, np.zeros(thin.shape[1]), given=thin)[1]


def sparse_products(
    target: Target,
    block: Any,
    thin: Host | None,
    offset: Host,
    *,
    given: Host | None = None,
    spreads: bool = True,
) -> tuple[Host, Host]:
    """Do either half of `Backend.normal_product`, or both, with the block's lines as its rows.

    The scores are gathered from `thin`, or else are `given`. If it `spreads`, they are then added
    to the rows of the product that each line names.
    """
    n_lines, across = block.shape if block.format == "csr" else block.shape[::-1]
    offsets, n_stored = padded(offset[None], 1, SPARSE_WIDTH), len(block.data)
    width = offsets.shape[1]
    scores = (
        aligned_zeros((n_lines, width), "float64")
        if given is None
        else padded(given, 1, SPARSE_WIDTH)
    )
    out = aligned_zeros((across * spreads, width), "float64")
    source = out if thin is None else padded(thin, 1, SPARSE_WIDTH)
    index_dtype = "int32" if block.indices.dtype == block.indptr.dtype == np.int32 else "int64"
    indices, starts = (np.ascontiguousarray(x, index_dtype) for x in (block.indices, block.indptr))
    call(
        _sparse_kernel,
        target,
        Extent(np.ascontiguousarray(block.data), "float64", (n_stored,)),
        Extent(indices, index_dtype, (n_stored,), limit=across),
        Extent(starts, index_dtype, (n_lines + 1,), limit=n_stored + 1),
        n_lines,
        Extent(source, "float64", (across, width)),
        Extent(offsets, "float64", (1, width)),
        Extent(scores, "float64", (n_lines, width), written=True),
        Extent(out, "float64", (across * spreads, width), written=True),
        width=width,
        gathers=thin is not None,
        spreads=spreads,
    )
    return scores[:, : len(offset)], out[:, : len(offset)]


def _sparse_kernel(
    code: Code,
    values: Memory,
    indices: Memory,
    starts: Memory,
    n_lines: Value,
    thin: Memory,
    offset: Memory,
    scores: Memory,
    out: Memory,
    *,
    width: int,
    gathers: bool,
    spreads: bool,
) -> None:
    n_sums = max(SPARSE_SUMS * SPARSE_WIDTH // width, 1)
    with code.loop(0, n_lines) as line:
        first, last = starts[line].to(INT64), starts[line + 1].to(INT64)
        if gathers:
            totals = [code.variable(code.constant(0, FLOAT64, width)) for _ in range(n_sums)]
            in_turns = first + (last - first) // n_sums * n_sums
            for start, stop, some in ((first, in_turns, totals), (in_turns, last, totals[:1])):
                with code.loop(start, stop, len(some)) as entry:
                    for i, total in enumerate(some):
                        named = (thin + indices[entry + i].to(INT64) * width).load(width)
                        total.store(multiply_add(values[entry + i], named, total.load()))
            gathered = reduce(add, [total.load() for total in totals])
            (scores + line * width).store(gathered - offset.load(width))
        if spreads:
            own = (scores + line * width).load(width)
            with code.loop(first, last) as entry:
                named_row = out + indices[entry].to(INT64) * width
                named_row.store(multiply_add(values[entry], own, named_row.load(width)))
