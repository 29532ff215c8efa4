"""Multi-pass indexing for ops in which each output depends on much of its row: prefix sums and sorts."""

from collections.abc import Iterator
from math import ceil, prod
from typing import NamedTuple

from ...backends.ir import builtins as gpu
from ...backends.ir.arrays import Shape
from ...backends.ir.program import OUT, WINDOW, Indexing, dimension, load, unflatten_index

_RADIX = 16


def build_scan_passes(shape: Shape, axis: int | None) -> tuple[Indexing, ...]:
    """Return the passes of a radix-16 Hillis-Steele scan along `axis`, or over the flattened input if it is None."""
    output_shape, axis_index = ((prod(shape),), 0) if axis is None else (shape, axis)
    length, stride = output_shape[axis_index], 1
    passes: list[Indexing] = []
    while stride < length:
        source_index = OUT[axis_index] - WINDOW[0] * dimension("stride", stride)
        # An excluded term reads a later value of the row, as it does when one pass reduces the whole row.
        wrapped_index = gpu.select(source_index >= 0, source_index, source_index + dimension("row_length", length))
        if axis is None and not passes:
            coordinates = unflatten_index(wrapped_index, len(shape), lambda i: dimension(f"in0_size{i}", shape[i]))
        else:
            coordinates = [wrapped_index if i == axis_index else OUT[i] for i in range(len(output_shape))]
        window = (min(_RADIX, ceil(length / stride)),)
        passes.append(
            Indexing(output_shape, terms={"x": load(0, coordinates), "inside": source_index >= 0}, window=window)
        )
        stride *= _RADIX
    return tuple(passes)


class _CompareExchange(NamedTuple):
    """One pass of a sorting network, which compares the value at each index with the value at index ^ `xor_mask`."""

    xor_mask: int
    input_length: int  # row length that the pass reads
    output_length: int  # row length that the pass writes
    skipped_block_size: int = 0  # if nonzero, every second block of this many indices is dropped from the output


def build_sorting_network(shape: Shape, top_k: int | None) -> tuple[Indexing, ...]:
    """Return the passes of a bitonic sort along the last axis: ascending, or the `top_k` largest values descending.

    All comparisons have the same direction, so any length works: a value with no partner keeps its index.
    """
    output_length = top_k or shape[-1]
    *earlier, last = list(_iter_exchanges(shape[-1], output_length)) or [_CompareExchange(0, 1, 1)]
    return tuple(
        _build_exchange_pass(shape[:-1], exchange, is_descending=bool(top_k))
        for exchange in (*earlier, last._replace(output_length=output_length))
    )


def _iter_exchanges(length: int, output_length: int) -> Iterator[_CompareExchange]:
    """Merge sorted blocks in pairs. Once blocks reach `output_length`, each merge keeps only its first half."""
    block_size = 1
    while block_size < length:
        xor_masks = [block_size >> n for n in range(1, block_size.bit_length())]
        if block_size < output_length:
            yield _CompareExchange(2 * block_size - 1, length, length)
            block_size *= 2
        else:
            pair_count, remainder = divmod(length, 2 * block_size)
            merged_length = pair_count * block_size + min(remainder, block_size)
            yield _CompareExchange(2 * block_size - 1, length, merged_length, skipped_block_size=block_size)
            length = merged_length
        yield from (_CompareExchange(xor_mask, length, length) for xor_mask in xor_masks)


def _build_exchange_pass(batch_shape: Shape, exchange: _CompareExchange, *, is_descending: bool) -> Indexing:
    *row, output_index = OUT[: len(batch_shape) + 1]
    input_index = output_index + (output_index & dimension("block_bits", -exchange.skipped_block_size))
    paired_index = input_index ^ dimension("flip", exchange.xor_mask)
    partner_index = gpu.select(paired_index < dimension("row_length", exchange.input_length), paired_index, input_index)
    takes_larger = partner_index > input_index if is_descending else partner_index < input_index
    return Indexing(
        (*batch_shape, exchange.output_length),
        {"a": load(0, [*row, input_index]), "b": load(0, [*row, partner_index]), "larger": takes_larger},
    )
