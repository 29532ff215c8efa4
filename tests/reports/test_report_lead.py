"""The opening section of a report (headline, expression table, portable assessment), in each format."""

import pytest
from support.commands import run_nanproof
from support.report_factories import (
    NATIVE_CASE_ID,
    PORTABLE_CASE_ID,
    RELU_CASE_ID,
    make_device,
    make_mismatch,
    make_report,
    make_result,
    make_typical_report,
)

from nanproof.conformance.runner.expression_results import find_operand_index
from nanproof.conformance.suites.select import select_cases
from nanproof.conformance.suites.selection import Selection
from nanproof.reports.compare.verdict import compute_verdict
from nanproof.reports.expressions import SUMMARY_EXPRESSIONS
from nanproof.reports.files import read_reports
from nanproof.reports.render.commands import CommandBuilder
from nanproof.reports.render.expression_table import build_expression_table
from nanproof.reports.render.headline import build_headline, describe_portable_kernels
from nanproof.reports.render.idioms import extract_idiom_code
from nanproof.reports.render.markdown import render_markdown
from nanproof.reports.render.terminal import print_summary

USER_CASE_ID = RELU_CASE_ID.replace("native", "user")
DEVICE_LABEL = "Acme X1 (Vulkan)"


def make_library_report(name, *results):
    return make_report(*results, on=make_device(id=name, library=name))


@pytest.mark.parametrize(
    ("reports", "safe", "text"),
    [
        ([], None, "No device was tested."),
        ([make_typical_report()], None, f"On {DEVICE_LABEL}, ordinary shaders differ from numpy in 1 of 2 ops."),
        (
            [make_report(make_result(NATIVE_CASE_ID, "timeout"))],
            False,
            f"On {DEVICE_LABEL}, ordinary shaders timed out in 1 case.",
        ),
        (
            [make_report(make_result(USER_CASE_ID)), make_typical_report()],
            True,
            f"Your kernel agrees with numpy's relu on {DEVICE_LABEL}.",
        ),
        ([make_report(make_result(USER_CASE_ID, "unsupported"))], None, "Your kernel ran on no device."),
        ([make_report(make_result(USER_CASE_ID), complete=False)], None, f"Your kernel is unproven on {DEVICE_LABEL}."),
        (
            [make_report(make_result(USER_CASE_ID, outcome)) for outcome in ("pass", "unsupported", "fail")],
            False,
            "Your kernel differs from numpy's relu on 1 of the 2 devices tried.",
        ),
        (
            [
                make_report(
                    make_result(USER_CASE_ID),
                    make_result(USER_CASE_ID.replace("wgsl-vec4", "glsl-packed"), "unsupported"),
                )
            ],
            None,
            "Of your 2 shaders, 1 is unproven, 1 is right.",
        ),
        (
            [
                make_library_report("a", make_result(RELU_CASE_ID)),
                make_library_report("b", make_result(RELU_CASE_ID, "fail")),
            ],
            False,
            "b gave wrong results in 1 of 1 op.",
        ),
        ([make_library_report("a", make_result(RELU_CASE_ID, "crash", flaky=True))], False, "a crashed in 1 case."),
        (
            [
                make_library_report("a", make_result(RELU_CASE_ID)),
                make_library_report("b", make_result(RELU_CASE_ID, "unsupported")),
            ],
            None,
            "a had no failure in 1 op.",
        ),
    ],
)
def test_headline_claims_only_observed_results(reports, safe, text):
    headline = build_headline(reports)
    assert (headline.safe, headline.text) == (safe, text)


@pytest.mark.parametrize(
    ("other_reports", "suffix"),
    [
        (
            [make_report(make_result(NATIVE_CASE_ID)), make_report(make_result(PORTABLE_CASE_ID, "unsupported"))],
            "are safe on 1 device that ran every op.",
        ),
        ([make_typical_report(suites=[])] * 5, "ran every op, and right in the selected cases that 5 devices ran."),
        ([make_typical_report(complete=False)], "ran every op, and unproven on 1 device."),
        ([make_report(make_result(PORTABLE_CASE_ID, "timeout"))], "timed out in 1 case on 1 of the 2 devices tried."),
        (
            [
                make_report(make_result(PORTABLE_CASE_ID, "fail")),
                make_report(make_result(RELU_CASE_ID.replace("native", "portable"))),
            ],
            "are not safe on 1 of the 2 devices tried.",
        ),
    ],
)
def test_portable_assessment_counts_only_devices_that_ran_it(other_reports, suffix):
    assert describe_portable_kernels([make_typical_report(), *other_reports]).endswith(suffix)


def test_terminal_and_markdown_show_headline_before_portable_section(capsys):
    user_report = make_typical_report()
    user_report.results.append(make_result(USER_CASE_ID, "fail", subject="ours()"))
    for report, leading_text in [
        (make_typical_report(), "NaN != 1"),
        (user_report, "ours() differs from numpy's relu"),
    ]:
        print_summary([report], compute_verdict([report]), CommandBuilder())
        for text in (capsys.readouterr().out, render_markdown([report], compute_verdict([report]), CommandBuilder())):
            assert text.index(leading_text) < text.index("portable")


def test_summary_expressions_match_output_index_and_numpy_value():
    for expression in SUMMARY_EXPRESSIONS:
        [case] = select_cases(Selection(sources=[f"{expression.op}/native/wgsl-scalar/f32/specials"]))
        invocation = case.compile().steps[0].invocation
        index = find_operand_index(expression.operands, invocation)
        assert (index, invocation.expected.size) == (expression.output_index, expression.output_count)
        assert str(float(invocation.expected[index])) == expression.expected.replace("true", "1.0")


@pytest.mark.parametrize(
    ("where", "text", "agrees"),
    [("3-130,299-301,#ab", "false", False), ("3-130,400,#ab", "true", True), ("3", "true", True), ("3,#ab", "?", None)],
)
def test_expression_values_of_old_report_are_inferred_from_mismatches(where, text, agrees):
    old_result = make_result(
        NATIVE_CASE_ID, "diverges", checked=2516, examples=[], mistakes=[make_mismatch(where=where)]
    )
    [[cell]] = [row.cells for row in build_expression_table([make_report(old_result)]).rows]
    assert (cell.text, cell.agrees) == (text, agrees)


@pytest.mark.device
def test_real_run_records_expression_values_and_idiom_code(tmp_path):
    case_ids = [f"{op}/native/wgsl-scalar/f32/specials" for op in ("maximum", "isnan", "subtract")]
    process = run_nanproof("run", *case_ids, "--device", "llvmpipe-vulkan", "--out", str(tmp_path), cwd=tmp_path)
    reports = read_reports([tmp_path])
    recorded_table = build_expression_table(reports)
    assert [row.expression for row in recorded_table.rows] == ["isnan(NaN)", "max(NaN, 0)", "max(0, NaN)", "Inf - Inf"]
    assert "max(NaN, 0)" in process.stdout
    assert extract_idiom_code(reports) == [("isnan/native", "wgsl", "a != a")]
    for result in reports[0].results:
        assert result.plain_values
        result.plain_values = []
    inferred_table = build_expression_table(reports)
    cell_pairs = [
        (inferred.cells, recorded.cells)
        for inferred, recorded in zip(inferred_table.rows, recorded_table.rows, strict=True)
    ]
    inferable_pairs = [(inferred, recorded) for inferred, recorded in cell_pairs if inferred[0].agrees is not None]
    assert len(inferable_pairs) >= 3 and all(inferred == recorded for inferred, recorded in inferable_pairs)


def test_markdown_summary_lists_each_distinct_kernel_failure_once():
    report = make_report(
        make_result(USER_CASE_ID, "fail"),
        make_result(USER_CASE_ID + "-2", "fail"),
        make_result(USER_CASE_ID + "-3", "fail", causes=["unexplained"]),
    )
    text = render_markdown([report], compute_verdict([report]), CommandBuilder())
    assert [text.count(f"{USER_CASE_ID}{suffix}   fail") for suffix in ("", "-2", "-3")] == [1, 0, 1]
    assert f"rerun: nanproof run {USER_CASE_ID} " in text
