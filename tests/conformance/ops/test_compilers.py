"""Portable kernels stay correct under permitted compiler transformations that the test drivers do not apply."""

import re
import shutil

import pytest
from support.cpp_backend import run_with_fast_math
from support.devices import get_builtin_case, run_with_shader_edit

from nanproof.conformance.ops.snippets import generate_snippet
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.runner.results import build_result
from nanproof.conformance.suites.select import select_cases
from nanproof.conformance.suites.selection import Selection


def is_acceptable(result):
    return result.outcome == "pass" or result.causes == ["flushed-subnormal"]


@pytest.mark.subprocess
@pytest.mark.parametrize("compiler_names", [["g++"], ["clang++-20", "clang++-19", "clang++"]], ids=["gcc", "clang"])
def test_portable_kernels_are_correct_under_fast_math(compiler_names, tmp_path):
    compiler = next(filter(shutil.which, compiler_names), None)
    if not compiler:
        pytest.skip(f"needs {compiler_names[-1]}")
    scenarios = ["specials", "subnormals", "broadcast"]
    selection = Selection(kernel=["portable"], target=["glsl-unpacked"], dtype=["f32"], scenario=scenarios)
    native_case = get_builtin_case("minus_self/native/glsl-unpacked/f32/specials")
    compiled_cases = [case.compile() for case in (*select_cases(selection), native_case)]
    replies = run_with_fast_math([compiled.job for compiled in compiled_cases], compiler, tmp_path)
    *portable, native = map(build_result, compiled_cases, replies)
    assert {result.op for result in portable} == OPS.keys()
    assert [result.id for result in portable if not is_acceptable(result)] == []
    assert not is_acceptable(native), "the native kernel passed, so fast math was not enabled"


_SQRT_UNDEFINED_AT_ZERO = "fn open_sqrt(x: f32) -> f32 { return select(sqrt(x), 1234.5, x < 1.17549435e-38); }"


@pytest.mark.device
@pytest.mark.parametrize(
    "op_name", [op_name for op_name, op in OPS.items() if re.search(r"\bsqrt\(", generate_snippet([op], "wgsl"))]
)
def test_portable_kernel_does_not_depend_on_sqrt_of_zero(op_name):
    def replace_sqrt(shader):
        return re.sub(r"\bsqrt\(", "open_sqrt(", shader) + _SQRT_UNDEFINED_AT_ZERO

    for case in select_cases(Selection(op=[op_name], kernel=["portable"], target=["wgsl-scalar"], dtype=["f32"])):
        assert is_acceptable(run_with_shader_edit(case, replace_sqrt)), case.id
