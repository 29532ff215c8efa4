"""Finds the op that a kernel actually implements, when it differs from the requested op only in finite values."""

from collections.abc import Sequence

import msgspec
import numpy as np

from ....backends.errors import InputError
from ....backends.ir.arrays import NUMPY_TYPES, Array, Dtype
from ....backends.job import Language
from ....backends.shader.semantics.target_function import strip_vector_suffix
from ....reports.records import Result
from ...cases.case import Case
from ...cases.invocation import create_invocation
from ...ops.op import Op
from ...ops.table import OPS
from ...oracle.acceptance import get_acceptance_interval
from ...runner.loop import Runner
from ...shaders.cases import build_user_cases
from ...shaders.kernel import UserKernel
from ...shaders.parsing import parse_shader


def has_only_finite_mismatches(failures: Sequence[Result]) -> bool:
    return bool(failures) and all(
        result.mistakes and not result.sites and all(mismatch.error is not None for mismatch in result.mistakes)
        for result in failures
    )


def find_matching_op(runner: Runner, kernel: UserKernel, cases: Sequence[Case], failure: Result) -> str:
    """Return the name of another op that `kernel` agrees with, or an empty string.

    The op must match the examples of `failure`, and then pass on the devices of `runner`, with the targets and dtypes
    of `cases`.
    """
    failed_case = next(case for case in cases if case.id == failure.id)
    checked_op = failed_case.get_invocations()[0].op
    if not checked_op.elementwise or checked_op.flags:
        return ""
    kernel = _resolve_entry_name(kernel, failed_case.target.language)
    configurations = {(case.target.name, case.dtype) for case in cases}
    for op in OPS.values():
        if op.name == checked_op.name or not op.elementwise or not _matches_examples(op, checked_op, failure):
            continue
        try:
            candidate_cases = build_user_cases(msgspec.structs.replace(kernel, op=op.name, numpy=None, reference=None))
        except InputError:  # the op's operands do not match the kernel's
            continue
        candidate_cases = [case for case in candidate_cases if (case.target.name, case.dtype) in configurations]
        results = runner.collect_results(candidate_cases)
        if any(result.checked for _, result in results) and all(runner.is_expected(*pair) for pair in results):
            return op.name
    return ""


def _resolve_entry_name(kernel: UserKernel, language: Language) -> UserKernel:
    """Return `kernel` with only its `language` source and an explicit entry name.

    Otherwise, changing the op could select a different function.
    """
    shader = parse_shader(kernel, language)
    entry = "" if shader.resolver.module.expression else strip_vector_suffix(shader.overloads[0].name)
    return msgspec.structs.replace(kernel, entry=entry, **{"glsl" if language == "wgsl" else "wgsl": None})


def _matches_examples(op: Op, checked_op: Op, failure: Result) -> bool:
    dtype: Dtype = "f16" if failure.dtype == "f16" else "f32"
    float_dtype = np.dtype(NUMPY_TYPES[dtype])

    def decode_column(name: str) -> Array:
        patterns = [int(example.bits[name], 16) for example in failure.examples]
        return np.array(patterns, f"u{float_dtype.itemsize}").view(float_dtype)

    try:
        names = list(failure.examples[0].inputs)[: checked_op.required_operand_count]
        invocation = create_invocation(op, list(map(decode_column, names)), {}, dtype)
    except (InputError, ValueError):  # the operands do not fit `op`, or an input is a whole vector
        return False
    return bool(get_acceptance_interval(invocation).contains(decode_column("actual")).all())
