"""Builds the comparison result of one output array: its outcome, mismatches and examples."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from ...backends.ir.arrays import Array
from ...reports.records import EXPECT_MISMATCH, FLUSHED_SUBNORMAL, OUTCOMES, UNEXPLAINED, Example, Mismatch, Outcome
from ..cases.invocation import OpInvocation
from ..cases.value_format import UNWRITTEN_TEXT
from .acceptance import get_acceptance_interval
from .comparison import ElementwiseComparison, compare_elementwise, matches_numpy
from .examples import build_examples, select_passing_examples, select_representative, shift_example
from .mismatches import classify_mismatches, summarize_mismatches
from .outcome import classify_outcome


@dataclass(frozen=True)
class Explanation:
    """What an analysis of the kernel adds to a comparison."""

    flushed: Array  # mismatched outputs that flushed intermediates explain
    forbidden: Array  # mismatched outputs that the language spec does not allow
    causes: list[str] = field(default_factory=list)
    detail: str = ""  # the violated rule, or a note that the search for a cause stopped early
    models: list[str] = field(default_factory=list)


Explainer = Callable[[ElementwiseComparison], Explanation]
# Selects example indices, given the flat indices of the mismatched outputs and their mismatch kinds.
ExampleSelector = Callable[[Array, Array], list[int]]


class MismatchedValues(NamedTuple):
    indices: Array  # flat
    kinds: Array
    expected: Array
    actual: Array


@dataclass
class ComparisonResult:
    checked_count: int
    excluded_counts: Counter[str]  # by reason
    examples: list[Example]
    has_expect: bool = False
    outcome: Outcome = "pass"
    causes: list[str] = field(default_factory=list)
    detail: str = ""
    models: list[str] = field(default_factory=list)
    mismatched_values: list[MismatchedValues] = field(default_factory=list)  # one per chunk

    @cached_property
    def mismatches(self) -> list[Mismatch]:
        if not self.mismatched_values:
            return []
        return summarize_mismatches(*map(np.concatenate, zip(*self.mismatched_values, strict=True)))


def compare_output(
    invocation: OpInvocation,
    actual: Array,
    *,
    requires_agreement: bool,
    sentinel: float | None = None,
    explain: Explainer | None = None,
    select_examples: ExampleSelector | None = select_representative,
) -> ComparisonResult:
    """Compare `actual`, from any source, with the reference.

    Without `explain`, no cause in the kernel is named. If `select_examples` is None, the result has no examples.
    """
    actual = actual.reshape(-1)
    if not invocation.needs_chunking:
        return _build_result(
            compare_elementwise(invocation, actual, sentinel), requires_agreement, explain, select_examples
        )
    chunk_results = []
    for output_slice, chunk in invocation.iter_chunks():
        comparison = compare_elementwise(chunk, actual[output_slice], sentinel)
        result = _build_result(comparison, requires_agreement, explain, select_examples)
        first_row = int(np.unravel_index(output_slice.start, invocation.indexing.shape)[0])
        result.examples = [shift_example(example, first_row) for example in result.examples]
        result.mismatched_values = [
            mismatched._replace(indices=mismatched.indices + output_slice.start)
            for mismatched in result.mismatched_values
        ]
        chunk_results.append(result)
    return merge_results(chunk_results)


def _build_result(
    comparison: ElementwiseComparison,
    requires_agreement: bool,
    explain: Explainer | None,
    select_examples: ExampleSelector | None,
) -> ComparisonResult:
    invocation, actual, unwritten = comparison.invocation, comparison.actual, comparison.unwritten
    excluded_counts = get_acceptance_interval(invocation).count_excluded(actual)
    result = ComparisonResult(actual.size, excluded_counts, [], has_expect=invocation.expect is not None)
    forbidden = unwritten
    if comparison.mismatched.any() and explain:
        explanation = explain(comparison)
        comparison, forbidden = comparison.mark_flushed(explanation.flushed), explanation.forbidden
        result.causes, result.models = list(explanation.causes), explanation.models
        result.detail = explanation.detail
    mismatched, changed_class = comparison.mismatched, comparison.changed_class
    if unwritten.any():
        forbidden, result.causes = unwritten, [UNEXPLAINED]
        result.detail = f"the shader left {np.count_nonzero(unwritten):,} outputs unwritten"
    elif mismatched.any() and invocation.expect is not None and matches_numpy(invocation, actual).all():
        forbidden, result.causes, result.detail = unwritten, [EXPECT_MISMATCH], ""
    if changed_class.any() and FLUSHED_SUBNORMAL not in result.causes:
        result.causes.append(FLUSHED_SUBNORMAL)
    result.outcome = classify_outcome(
        has_mismatch=bool(mismatched.any()),
        is_flushed=bool(changed_class.any()),
        requires_agreement=requires_agreement,
        violates_spec=bool(forbidden.any()),
    )
    if result.outcome == "pass":
        if select_examples:
            result.examples = build_examples(invocation, actual, select_passing_examples(invocation))
        return result

    indices = np.flatnonzero(mismatched | changed_class)
    kinds = classify_mismatches(invocation.expected[indices], actual[indices], unwritten[indices], invocation.op.result)
    result.mismatched_values = [MismatchedValues(indices, kinds, invocation.expected[indices], actual[indices])]
    if not select_examples:
        return result
    # Select examples from the outputs that determine the outcome.
    is_decisive = next(mask for mask in (forbidden, mismatched, changed_class) if mask.any())[indices]
    example_indices = select_examples(indices[is_decisive] + invocation.output_offset, kinds[is_decisive])
    example_indices = [index - invocation.output_offset for index in example_indices]
    result.examples = [
        msgspec.structs.replace(example, actual=UNWRITTEN_TEXT) if unwritten[index] else example
        for index, example in zip(example_indices, build_examples(invocation, actual, example_indices), strict=True)
    ]
    return result


def merge_results(results: Sequence[ComparisonResult]) -> ComparisonResult:
    return replace(
        max(results, key=lambda result: (OUTCOMES.index(result.outcome), bool(result.detail))),
        checked_count=sum(result.checked_count for result in results),
        excluded_counts=sum((result.excluded_counts for result in results), Counter[str]()),
        causes=list(dict.fromkeys(cause for result in results for cause in result.causes)),
        mismatched_values=[mismatched for result in results for mismatched in result.mismatched_values],
    )
