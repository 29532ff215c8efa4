"""The terminal summary, Markdown and JUnit XML."""

import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support.markers import needs_posix
from support.report_factories import (
    NATIVE_CASE_ID,
    PORTABLE_CASE_ID,
    RELU_CASE_ID,
    make_device,
    make_injection_report,
    make_report,
    make_result,
    make_typical_report,
)

from nanproof.reports.compare.accept import accept_reports
from nanproof.reports.compare.verdict import compute_verdict
from nanproof.reports.records import FailingStep
from nanproof.reports.render.assessments import build_kernel_assessment
from nanproof.reports.render.case_text import describe_result
from nanproof.reports.render.commands import CommandBuilder
from nanproof.reports.render.junit import render_junit
from nanproof.reports.render.markdown import render_markdown
from nanproof.reports.render.overview import AlternativeKernels
from nanproof.reports.render.terminal import print_summary

RERUN_OUTPUT_FLAGS = ["--out", "nanproof-rerun"]


@pytest.fixture
def capture_summary(capsys):
    def capture_output(*reports, out=Path("results"), **options):
        print_summary(list(reports), compute_verdict(list(reports), **options), CommandBuilder(out, [out]))
        return capsys.readouterr().out

    return capture_output


def make_results(outcome, count):
    return [make_result(f"op{i}/native/wgsl-vec4/f32/specials", outcome) for i in range(count)]


def test_divergence_description_shows_example_cause_and_alternative():
    assert describe_result(
        make_result(NATIVE_CASE_ID, "diverges"), make_device(), make_typical_report().causes, ["portable"]
    ).splitlines() == [
        "not_equal/native/wgsl-scalar/f32/specials   diverges on Acme X1 (Vulkan)   128 of 324 values",
        "  a    b    numpy  device",
        "  nan  1.0  true   false",
        "  cause: != is an ordered comparison here (WGSL allows this)",
        "  works here: portable    ->  nanproof snippet not_equal --lang wgsl",
    ]


def test_chain_description_names_first_failing_step_without_snippet():
    step = FailingStep(number=2, of=3, op="matmul", input_shapes=[[13, 13], [13, 2]], output_shape=[13, 2])
    text = describe_result(
        make_result("chain/native/wgsl-vec4/f32/x", "diverges", step=step), make_device(), {}, ["portable"]
    )
    assert "first bad step: 2 of 3, matmul on [13, 13], [13, 2] -> [13, 2]" in text
    assert "snippet" not in text


def test_long_stderr_is_truncated_in_the_middle():
    text = describe_result(
        make_result(NATIVE_CASE_ID, "crash", detail="\n".join(f"line {i}" for i in range(500))), make_device(), {}
    )
    assert "| line 0\n" in text
    assert text.endswith("| line 499")
    assert len(text.splitlines()) < 20


def test_divergences_are_listed_in_small_run_and_grouped_in_large_run(capture_summary):
    assert f"{NATIVE_CASE_ID}   diverges" in capture_summary(make_typical_report())
    grouped_text = capture_summary(make_report(*make_results("diverges", 300), make_result(PORTABLE_CASE_ID, "fail")))
    assert "301  != is an ordered comparison here  op0, op1, op2 and 298 more" in grouped_text
    assert "op0/native" not in grouped_text
    assert f"rerun: nanproof run {PORTABLE_CASE_ID} --device acme-x1-vulkan" in grouped_text


def test_failure_list_is_capped_and_includes_every_device(capture_summary):
    text = capture_summary(
        make_report(*make_results("fail", 300)),
        make_report(make_result(RELU_CASE_ID, "crash"), on=make_device(id="b", name="B")),
    )
    assert text.count("rerun:") == 12
    assert f"{RELU_CASE_ID}   crash on B" in text
    assert "and 289 more unexpected results" in text


def test_baseline_changes_are_grouped_by_kind_with_both_driver_versions(capture_summary, tmp_path):
    accept_reports([make_typical_report()], tmp_path)
    current_results = [
        make_result(NATIVE_CASE_ID),
        make_result(PORTABLE_CASE_ID, "fail", fingerprint="beef"),
        make_result(RELU_CASE_ID, "diverges"),
    ]
    text = capture_summary(
        make_report(*current_results, on=make_device(driver="2.0"), nanproof="0.2.0"), baseline_directory=tmp_path
    )
    assert "driver: 1.0 -> 2.0\n  nanproof: 0.1.0 -> 0.2.0" in text
    assert f"newly wrong (1)\n    {RELU_CASE_ID}  pass -> diverges (128 true as false)" in text
    assert f"newly right (1)\n    {NATIVE_CASE_ID}" in text
    assert f"the cause is unknown\n    {PORTABLE_CASE_ID}" in text
    assert "nanproof accept" in text


@pytest.mark.parametrize(
    ("report", "safe"),
    [
        (make_typical_report(), True),
        (make_report(make_result(PORTABLE_CASE_ID, "diverges", causes=["flushed-subnormal"])), True),
        (make_report(make_result(PORTABLE_CASE_ID, "fail")), False),
        (make_report(make_result(PORTABLE_CASE_ID, "crash")), False),
        (make_report(make_result(PORTABLE_CASE_ID, "unsupported"), make_result(NATIVE_CASE_ID)), None),
        (make_typical_report(complete=False), None),
        (make_report(make_result(PORTABLE_CASE_ID, unjudged=324)), None),
    ],
)
def test_portable_is_safe_only_with_complete_checked_results(report, safe):
    assert build_kernel_assessment(report, "portable").safe is safe


def render_all_formats(capture_summary, *reports):
    verdict = compute_verdict(list(reports))
    terminal = capture_summary(*reports)
    markdown = render_markdown(list(reports), verdict, CommandBuilder())
    junit = render_junit(list(reports), verdict, CommandBuilder())
    return terminal, markdown, junit


def test_unjudged_values_are_counted_separately_with_reasons(capture_summary):
    partly_unjudged = make_result(
        PORTABLE_CASE_ID, unjudged=24, unjudged_reasons={"it overflows": 20, "it has no bound": 4}
    )
    fully_unjudged = make_result(
        PORTABLE_CASE_ID.replace("specials", "huge"), unjudged=324, unjudged_reasons={"it overflows": 324}
    )
    terminal, markdown, junit = render_all_formats(capture_summary, make_report(partly_unjudged, fully_unjudged))
    for text in (terminal, markdown, junit):
        assert "348 of 648 values were not judged: 344 as it overflows; 4 as it has no bound" in text
    for text in (terminal, markdown):
        assert "safe: agrees with numpy in 1 case; 348 of 648 values were not judged" in text
    assert "OK: 2 cases and 300 values" in terminal
    assert [case[0].tag for case in ElementTree.fromstring(junit).iter("testcase")] == ["system-out", "skipped"]


def test_expect_replaces_numpy_in_column_header_and_assessment(capture_summary):
    for text in render_all_formats(
        capture_summary, make_report(make_result(PORTABLE_CASE_ID, "fail", has_expect=True))
    ):
        assert "a    b    expect  device" in text
    assert "agrees with expect in 1 case" in capture_summary(
        make_report(make_result(PORTABLE_CASE_ID, has_expect=True))
    )


def test_passing_user_chain_reports_first_non_finite_step(capture_summary):
    origin = FailingStep(number=2, of=3, op="exp", input_shapes=[[4]], output_shape=[4])
    case_ids = [f"chain/{kernel}/{target}/f32/head" for kernel in ("native", "portable") for target in ("a", "b")]
    terminal, markdown, junit = render_all_formats(
        capture_summary, make_report(*(make_result(case_id, origin=origin, suite="k.toml") for case_id in case_ids))
    )
    origin_text = "first NaN or Inf from finite values: step 2 of 3, exp on [4]"
    assert (terminal.count(origin_text), markdown.count(origin_text), junit.count(origin_text)) == (1, 1, 4)
    assert origin_text not in capture_summary(
        make_report(*(make_result(case_id, origin=origin) for case_id in case_ids))
    )
    assert origin_text in capture_summary(make_report(make_result(case_ids[0], "diverges", origin=origin)))


def test_passing_user_kernel_is_named_in_all_formats(capture_summary):
    report = make_report(make_result(RELU_CASE_ID.replace("native", "user"), subject="ours() in act.wgsl"))
    for text in render_all_formats(capture_summary, report):
        assert "ours() in act.wgsl" in text.replace("`", "")


def test_only_permitted_kernels_that_pass_on_same_target_are_recommended():
    report = make_typical_report()
    report.results += [
        make_result(NATIVE_CASE_ID.replace("native", "bits")),
        make_result(NATIVE_CASE_ID.replace("native", "constant"), forbidden=True),
        make_result(NATIVE_CASE_ID.replace("native", "unjudged"), unjudged=324),
        make_result(NATIVE_CASE_ID.replace("native", "lucky")),
        make_result(NATIVE_CASE_ID.replace("native", "lucky").replace("specials", "broadcast"), "diverges"),
        make_result(NATIVE_CASE_ID.replace("native", "elsewhere").replace("scalar", "vec4")),
    ]
    assert AlternativeKernels(report).list_passing_kernels(report.results[0]) == ["portable", "bits"]


@needs_posix
@pytest.mark.parametrize(
    ("suite", "api", "expected_arguments"),
    [
        ("large", "vulkan", [NATIVE_CASE_ID, "--device", "it's", "--large", *RERUN_OUTPUT_FLAGS]),
        (
            "a $(b).toml",
            "webgpu",
            ["a $(b).toml", NATIVE_CASE_ID, "--device", "it's", "--browser", "chromium", *RERUN_OUTPUT_FLAGS],
        ),
        ("--out=x", "vulkan", ["--device", "it's", *RERUN_OUTPUT_FLAGS, "--", "--out=x", NATIVE_CASE_ID]),
    ],
)
def test_rerun_command_quotes_arguments_and_adds_required_flags(suite, api, expected_arguments):
    command = CommandBuilder().format_rerun_commands(
        make_result(NATIVE_CASE_ID, suite=suite), make_report(on=make_device(id="it's", api=api))
    )["rerun"]
    assert shlex.split(command) == ["nanproof", "run", *expected_arguments]


def test_untrusted_text_cannot_inject_terminal_escapes_or_ci_commands(capture_summary):
    text = capture_summary(make_injection_report("x\x1b[2J\x07\x9b\u202e\r\n::error::x"))
    assert "\\x1b[2J" in text
    assert all(line.isprintable() and not line.lstrip().startswith("::") for line in text.split("\n"))


@pytest.mark.parametrize(
    "text",
    ["<img src=x> [a](b) ![c](d) *e*", "`` ` <b>x</b>", "a | <b> \\| c", "x\n```\n# <b>", "www.example.org @all"],
)
def test_untrusted_text_is_escaped_in_markdown(text):
    def list_token_types(report):
        tokens = (
            MarkdownIt("commonmark")
            .enable("table")
            .parse(render_markdown([report], compute_verdict([report]), CommandBuilder()))
        )
        spans = [span for token in tokens for span in token.children or []]
        assert not any("www" in span.content for span in spans if span.type == "text")
        return [token.type for token in tokens + spans if token.type not in ("text", "code_inline")]

    assert list_token_types(make_injection_report(text)) == list_token_types(make_injection_report("*"))


def test_junit_statuses_match_verdict(tmp_path):
    removed_id, f16_id = RELU_CASE_ID.replace("relu", "gone"), RELU_CASE_ID.replace("f32", "f16")
    accept_reports(
        [make_report(*make_typical_report().results, make_result(removed_id), make_result(f16_id, "unsupported"))],
        tmp_path,
    )
    current_results = [
        make_result(NATIVE_CASE_ID, "diverges"),
        make_result(PORTABLE_CASE_ID, "fail"),
        make_result(RELU_CASE_ID, "crash"),
        make_result(f16_id, "unsupported"),
    ]
    reports = [make_report(*current_results)]
    verdict = compute_verdict(reports, baseline_directory=tmp_path, problems=["No GPU"])
    root = ElementTree.fromstring(render_junit(reports, verdict, CommandBuilder()))
    assert {case.get("name"): case[0].tag for case in root.iter("testcase")} == {
        NATIVE_CASE_ID: "system-out",
        PORTABLE_CASE_ID: "failure",
        RELU_CASE_ID: "error",
        f16_id: "skipped",
        removed_id: "failure",
        "run": "error",
    }
    assert [root[0].get(key) for key in ("tests", "failures", "errors", "skipped")] == ["5", "2", "1", "1"]


def test_junit_is_well_formed_with_untrusted_text():
    report = make_injection_report('"]]></a>&\x00\uffff')
    root = ElementTree.fromstring(render_junit([report], compute_verdict([report]), CommandBuilder()))
    assert len(root.findall("*/testcase/failure")) == 3


def test_triage_command_names_failing_case_and_device(capture_summary, tmp_path):
    diverging_report = make_report(make_result(NATIVE_CASE_ID, "diverges"))
    failing_report = make_report(make_result(NATIVE_CASE_ID, "diverges"), make_result(PORTABLE_CASE_ID, "fail"))
    failing_report.device = make_device(id="other-gpu")
    out = tmp_path.as_posix()
    assert f"nanproof triage {NATIVE_CASE_ID} --from {out}\n" in capture_summary(diverging_report, out=tmp_path)
    text = capture_summary(diverging_report, failing_report, out=tmp_path)
    assert f"nanproof triage {PORTABLE_CASE_ID} --from {out} --device other-gpu\n" in text
