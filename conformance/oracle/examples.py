"""Selects and formats the example outputs that a report shows for a case."""

from collections.abc import Callable, Iterable
from functools import partial
from math import ceil

import msgspec
import numpy as np

from ...backends.ir.arrays import Array, cast_to_dtype
from ...reports.records import Example
from ..cases.invocation import OpInvocation
from ..cases.value_format import MAX_LISTED_VALUES, format_hex, format_value, format_window

MAX_EXAMPLES = 6
_MAX_RANKED = 2**14


def select_simplest(indices: Array, kinds: Array, compute_complexity: Callable[[Array], Array]) -> list[int]:
    """Select from the mismatched `indices`: the simplest of each mismatch kind, and then the next simplest."""
    first_indices = np.unique(kinds, return_index=True)[1]
    ranked = np.union1d(np.arange(min(indices.size, _MAX_RANKED)), first_indices)
    ranked = ranked[np.argsort(compute_complexity(indices[ranked]), kind="stable")]
    selected = [*np.sort(np.unique(kinds[ranked], return_index=True)[1]), *range(ranked.size)[: 4 * MAX_EXAMPLES]]
    return [int(indices[ranked[rank]]) for rank in dict.fromkeys(selected)]


def select_representative(indices: Array, kinds: Array) -> list[int]:
    """Select from the mismatched `indices`: one of each mismatch kind, and then some evenly spaced ones."""
    selected = [*np.unique(kinds, return_index=True)[1].tolist(), *range(0, indices.size, ceil(indices.size / 3))]
    return [int(indices[position]) for position in dict.fromkeys(selected)][:MAX_EXAMPLES]


def select_passing_examples(invocation: OpInvocation) -> list[int]:
    """Select output indices for a passing case: the first expected NaN (or else index 0), and the last output."""
    expected = invocation.expected
    return list(dict.fromkeys([int(np.isnan(expected).argmax()), expected.size - 1]))


def build_examples(invocation: OpInvocation, actual: Array, indices: list[int]) -> list[Example]:
    examples = []
    for index in indices:
        coordinates, inputs, expected, bits = invocation.get_or_compute(
            (Example, index), partial(_describe_inputs_and_expected, invocation, index)
        )
        value = cast_to_dtype(actual[index : index + 1], invocation.result_dtype)
        actual_text, all_bits = format_value(value[0], invocation.op.result), bits | {"actual": format_hex(value)}
        examples.append(Example(at=coordinates, inputs=inputs, expected=expected, actual=actual_text, bits=all_bits))
    return examples


def shift_example(example: Example, row_offset: int) -> Example:
    """Convert the coordinates of `example` from a chunk that starts at `row_offset` to the whole output."""
    return msgspec.structs.replace(example, at=[example.at[0] + row_offset, *example.at[1:]])


def _describe_inputs_and_expected(
    invocation: OpInvocation, index: int
) -> tuple[list[int], dict[str, str], str, dict[str, str]]:
    gathered = invocation.gather_operands(np.array([index]))
    values, terms = gathered.read_values(), {name: term[:, 0] for name, term in gathered.read_terms().items()}
    inputs = {name: format_value(value[0]) for name, value in values.items()}
    bits = {name: format_hex(value) for name, value in values.items() if value.dtype.kind == "f"}
    for name, term in terms.items():
        window = term[terms["inside"]] if "inside" in terms and "own" not in values else term
        if window.dtype.kind == "f":
            window = cast_to_dtype(window, "f32") if window.dtype == np.float64 else window
            inputs[name], bits[name] = format_window(window), format_hex(window[:MAX_LISTED_VALUES])
        elif name == "visible":
            inputs[name] = format_window(window)
    expected = cast_to_dtype(invocation.expected[index : index + 1], invocation.result_dtype)
    coordinates = [int(coordinate) for coordinate in np.unravel_index(index, invocation.indexing.shape)]
    expected_text = "finite" if invocation.op.result == "finite" else format_value(expected[0], invocation.op.result)
    return coordinates, inputs, expected_text, bits | {"expected": format_hex(expected)}


def deduplicate_examples(examples: Iterable[Example], max_count: int = MAX_EXAMPLES) -> list[Example]:
    by_text: dict[tuple[str, ...], Example] = {}
    for example in examples:
        by_text.setdefault((*example.inputs.values(), example.expected, example.actual), example)
        if len(by_text) == max_count:  # `examples` may be costly to generate
            break
    return list(by_text.values())
