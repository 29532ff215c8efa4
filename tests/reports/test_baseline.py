"""Verdicts, with and without a baseline, and what `accept` records."""

import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.markers import needs_posix
from support.report_factories import (
    EXAMPLE,
    NATIVE_CASE_ID,
    PORTABLE_CASE_ID,
    RELU_CASE_ID,
    make_device,
    make_injection_report,
    make_mismatch,
    make_report,
    make_result,
    make_typical_report,
)

from nanproof.conformance.oracle.outcome import merge_repeated_results
from nanproof.reports.compare.accept import accept_reports
from nanproof.reports.compare.baseline import Baseline, load_baseline
from nanproof.reports.compare.diff import diff_reports
from nanproof.reports.compare.verdict import compute_verdict, is_expected
from nanproof.reports.errors import ReportError
from nanproof.reports.records import SCHEMA_VERSION, PortabilityWarning, compute_shard_index
from nanproof.reports.render.commands import CommandBuilder


@pytest.fixture
def baseline_directory(tmp_path):
    accept_reports([make_typical_report()], tmp_path)
    return tmp_path


def compute_changes(report, baseline_directory):
    """Return the kind of each change from the baseline, by case id."""
    verdict = compute_verdict([report], baseline_directory=baseline_directory)
    kind_by_id = {change.id: change.kind for change in verdict.devices[0].comparison.changes}
    assert verdict.ok == (not kind_by_id)
    return kind_by_id


def load_outcomes(baseline_directory):
    return {key.id: entry.outcome for key, entry in load_baseline(baseline_directory, make_device()).entries.items()}


@pytest.mark.parametrize(
    ("outcome", "is_ok", "is_strict_ok"),
    [
        ("pass", True, True),
        ("unsupported", True, True),
        ("diverges", True, False),
        ("fail", False, False),
        ("timeout", False, False),
        ("crash", False, False),
    ],
)
def test_verdict_without_baseline_follows_outcome_and_strict(outcome, is_ok, is_strict_ok):
    reports = [make_report(make_result(PORTABLE_CASE_ID), make_result(NATIVE_CASE_ID, outcome))]
    assert (compute_verdict(reports).ok, compute_verdict(reports, strict=True).ok) == (is_ok, is_strict_ok)


@pytest.mark.parametrize(
    ("reports", "problems", "reason"),
    [
        ([], [], "No value was checked"),
        ([make_report()], [], "No value was checked"),
        ([make_report(make_result(NATIVE_CASE_ID, "unsupported"))], [], "No value was checked"),
        ([make_typical_report(complete=False)], [], "incomplete"),
        ([make_report(make_result(NATIVE_CASE_ID, "diverges", flaky=True))], [], "1 flaky"),
        ([make_typical_report()], ["No GPU ran WGSL."], "No GPU ran WGSL."),
    ],
)
def test_verdict_gives_reason_for_run_level_failure(reports, problems, reason):
    [actual_reason] = compute_verdict(reports, problems=problems).reasons
    assert reason in actual_reason


def test_device_without_baseline_fails_and_suggests_accept_command(tmp_path):
    verdict = compute_verdict([make_typical_report()], baseline_directory=tmp_path / "new")
    command = CommandBuilder(report_paths=[tmp_path / "my results"]).format_accept_command(verdict)
    assert not verdict.ok
    root = tmp_path.as_posix()
    assert shlex.split(command) == ["nanproof", "accept", f"{root}/my results", "--baseline", f"{root}/new"]


def test_baseline_applies_after_driver_upgrade_and_to_identical_devices(baseline_directory):
    reports = [make_typical_report(on=make_device(driver="2.0")), make_typical_report(on=make_device(ordinal=2))]
    assert compute_verdict(reports, baseline_directory=baseline_directory).ok


@pytest.mark.parametrize(
    ("result", "kind"),
    [
        (make_result(RELU_CASE_ID, "diverges"), "newly wrong"),
        (make_result(RELU_CASE_ID, "crash"), "no answer"),
        (make_result(NATIVE_CASE_ID, "timeout"), "no answer"),
        (make_result(RELU_CASE_ID, "fail", checked=0, mistakes=[]), "no answer"),
        (make_result(RELU_CASE_ID, "unsupported", fingerprint=""), "newly unsupported"),
        (make_result(NATIVE_CASE_ID), "newly right"),
        (make_result(NATIVE_CASE_ID, "fail"), "changed"),
        (make_result(NATIVE_CASE_ID, "diverges", mistakes=[make_mismatch(where="4-131")]), "changed"),
        (make_result(NATIVE_CASE_ID, "diverges", mistakes=[make_mismatch(actual="unwritten")]), "changed"),
        (make_result(NATIVE_CASE_ID, "diverges", flaky=True), "flaky"),
        (make_result(RELU_CASE_ID, "diverges", fingerprint="beef"), "revised"),
        (make_result("abs/native/wgsl-vec4/f32/specials"), "new"),
        (make_result(RELU_CASE_ID, fingerprint="beef"), None),
        (make_result(NATIVE_CASE_ID, "diverges", examples=[], causes=["a-better-name"]), None),
    ],
)
def test_result_is_classified_by_change_kind(baseline_directory, result, kind):
    report = make_report(make_result(PORTABLE_CASE_ID), result, suites=[])
    assert compute_changes(report, baseline_directory) == ({result.id: kind} if kind else {})
    assert is_expected(result, load_baseline(baseline_directory, make_device()), strict=True) == (kind is None)


@pytest.mark.parametrize(
    ("mismatches", "summary"),
    [
        ([make_mismatch(where="4-131")], "diverges (true as false: at other positions)"),
        ([make_mismatch(count=2)], "diverges (true as false: 128 -> 2)"),
        ([make_mismatch(), make_mismatch(expected="index", actual="index")], "diverges (wrong index: 0 -> 128)"),
    ],
)
def test_change_summary_lists_only_changed_mismatches(baseline_directory, mismatches, summary):
    report = make_report(make_result(NATIVE_CASE_ID, "diverges", mistakes=mismatches), suites=[])
    [change] = compute_verdict([report], baseline_directory=baseline_directory).devices[0].comparison.changes
    assert change.format_summary() == summary


def test_strict_fails_new_portability_warning_until_accepted(baseline_directory):
    warning = PortabilityWarning(cause="overflow-in-tanh", file="k.wgsl", line=1, devices=["Other"], example=EXAMPLE)
    reports = [make_report(make_result(RELU_CASE_ID, elsewhere=[warning]), suites=[])]
    assert compute_verdict(reports, baseline_directory=baseline_directory).ok
    strict_verdict = compute_verdict(reports, baseline_directory=baseline_directory, strict=True)
    assert "1 wrong elsewhere" in strict_verdict.reasons[0] and strict_verdict.outdated_baseline
    accept_reports(reports, baseline_directory)
    assert compute_verdict(reports, baseline_directory=baseline_directory, strict=True).ok


def test_case_is_missing_only_if_report_scope_includes_it(baseline_directory):
    results = [make_result(NATIVE_CASE_ID, "diverges"), make_result(PORTABLE_CASE_ID)]
    assert compute_changes(make_report(*results), baseline_directory) == {RELU_CASE_ID: "missing"}
    assert compute_changes(make_report(*results, suites=[]), baseline_directory) == {}
    assert compute_changes(make_report(*results, suites=["mine.toml"]), baseline_directory) == {}
    shard_index = compute_shard_index(RELU_CASE_ID, 2)
    assert compute_changes(make_report(*results, shard=(shard_index, 2)), baseline_directory) == {
        RELU_CASE_ID: "missing"
    }
    assert compute_changes(make_report(*results, shard=(3 - shard_index, 2)), baseline_directory) == {}


def test_accepting_partial_report_keeps_other_entries(baseline_directory):
    accept_reports([make_report(make_result(NATIVE_CASE_ID), suites=[])], baseline_directory)
    shard_without_relu = (3 - compute_shard_index(RELU_CASE_ID, 2), 2)
    accept_reports(
        [make_report(make_result(PORTABLE_CASE_ID, "fail"), shard=shard_without_relu, suites=[])], baseline_directory
    )
    assert load_outcomes(baseline_directory) == {NATIVE_CASE_ID: "pass", PORTABLE_CASE_ID: "fail", RELU_CASE_ID: "pass"}
    accept_reports([make_report(make_result(NATIVE_CASE_ID))], baseline_directory)
    assert load_outcomes(baseline_directory) == {NATIVE_CASE_ID: "pass"}


def test_accepting_shards_separately_writes_identical_baseline(baseline_directory, tmp_path_factory):
    sharded_directory = tmp_path_factory.mktemp("shards")
    for index in (3, 1, 2):
        results = [result for result in make_typical_report().results if compute_shard_index(result.id, 3) == index]
        if results:
            accept_reports([make_report(*reversed(results), shard=(index, 3))], sharded_directory)
    filename = "acme-x1-vulkan.txt"
    assert (sharded_directory / filename).read_bytes() == (baseline_directory / filename).read_bytes()


@pytest.mark.parametrize(
    ("reports", "message"),
    [
        ([make_typical_report(complete=False)], "incomplete"),
        ([make_report(make_result(NATIVE_CASE_ID, "crash"))], "--force"),
        ([make_report(make_result(NATIVE_CASE_ID, "timeout"))], "--force"),
        ([make_report(make_result(NATIVE_CASE_ID, "fail", checked=0, wrong=0, mistakes=[]))], "does not compile"),
        (
            [make_typical_report(), make_report(make_result(NATIVE_CASE_ID), on=make_device(ordinal=2))],
            f"disagree on {NATIVE_CASE_ID}",
        ),
    ],
)
def test_rejected_accept_writes_no_files(tmp_path, reports, message):
    with pytest.raises(ReportError, match=message):
        accept_reports([make_typical_report(on=make_device(id="fine")), *reports], tmp_path / "new")
    assert not list(tmp_path.iterdir())


def test_force_accepts_crash_but_rejects_incomplete_report(tmp_path):
    report = make_report(make_result(NATIVE_CASE_ID, "crash"), make_result(PORTABLE_CASE_ID))
    assert compute_verdict([report], baseline_directory=tmp_path).needs_force
    accept_reports([report], tmp_path, force=True)
    assert compute_changes(report, tmp_path) == {}
    with pytest.raises(ReportError, match="incomplete"):
        accept_reports([make_typical_report(complete=False)], tmp_path, force=True)


def test_accepted_flaky_case_may_vary_but_not_worsen(tmp_path):
    accept_reports([make_report(make_result(NATIVE_CASE_ID, "diverges", flaky=True))], tmp_path)
    accept_reports([make_report(make_result(NATIVE_CASE_ID))], tmp_path)
    assert compute_changes(make_report(make_result(NATIVE_CASE_ID)), tmp_path) == {}
    other_divergence = make_result(NATIVE_CASE_ID, "diverges", mistakes=[make_mismatch(count=1)])
    assert compute_changes(make_report(other_divergence), tmp_path) == {}
    assert compute_changes(make_report(make_result(NATIVE_CASE_ID, "fail")), tmp_path) == {NATIVE_CASE_ID: "changed"}


def test_accepted_flaky_case_reports_compile_error_as_change(tmp_path):
    accept_reports([make_report(make_result(NATIVE_CASE_ID, "fail", flaky=True), make_result(RELU_CASE_ID))], tmp_path)
    rejected = make_result(NATIVE_CASE_ID, "fail", checked=0, wrong=0, mistakes=[])
    assert compute_changes(make_report(rejected, make_result(RELU_CASE_ID)), tmp_path) == {NATIVE_CASE_ID: "no answer"}


def make_result_with_error(error):
    return make_result(
        NATIVE_CASE_ID, "fail", mistakes=[make_mismatch(expected="+finite", actual="+finite", error=error)]
    )


@pytest.mark.parametrize(
    ("before", "after", "is_change"),
    [
        (0.0011, 0.0012, False),
        (0.0011, 0.009, False),
        (0.0011, 0.011, True),
        (1e30, 0.001, True),
        (1.2e-7, 1e76, True),
        (None, 1e30, False),  # as in a baseline of schema 1
    ],
)
def test_finite_error_counts_as_change_only_at_factor_of_ten(tmp_path, before, after, is_change):
    old_result, new_result = make_result_with_error(before), make_result_with_error(after)
    accept_reports([make_report(old_result)], tmp_path)
    assert bool(compute_changes(make_report(new_result), tmp_path)) == is_change
    assert diff_reports([make_report(old_result)], [make_report(new_result)]).has_changes == is_change
    assert merge_repeated_results(old_result, new_result).flaky == is_change


def test_concurrent_accepts_keep_all_entries(baseline_directory):
    report_lists = [
        [make_report(make_result(RELU_CASE_ID.replace("relu", f"op{index}")), suites=[])] for index in range(16)
    ]
    with ThreadPoolExecutor(16) as executor:
        list(executor.map(lambda reports: accept_reports(reports, baseline_directory), report_lists))
    assert len(load_outcomes(baseline_directory)) == 3 + 16
    assert [path.name for path in baseline_directory.iterdir()] == ["acme-x1-vulkan.txt"]


@needs_posix
def test_accept_preserves_symlink_and_file_mode(baseline_directory, tmp_path_factory):
    target = baseline_directory / "acme-x1-vulkan.txt"
    link = tmp_path_factory.mktemp("links") / "acme-x1-vulkan.txt"
    target.chmod(0o664)
    link.symlink_to(target)
    accept_reports([make_report(make_result(NATIVE_CASE_ID))], link.parent)
    assert link.is_symlink()
    assert (load_outcomes(baseline_directory), target.stat().st_mode & 0o777) == ({NATIVE_CASE_ID: "pass"}, 0o664)


def test_accept_outside_checkout_keeps_entries_of_other_case_files(tmp_path):
    reports = [
        make_report(make_result(case_id, suite=name), suites=[name])
        for case_id, name in [(RELU_CASE_ID, "a.toml"), (NATIVE_CASE_ID, "b.toml")]
    ]
    for report in reports:
        report.scope = replace(report.scope, case_files={name: name for name in report.scope.suites})
        accept_reports([report], tmp_path)
    assert load_outcomes(tmp_path) == {RELU_CASE_ID: "pass", NATIVE_CASE_ID: "pass"}


def test_edited_baseline_parses_identically_and_keeps_comments(baseline_directory):
    path = baseline_directory / "acme-x1-vulkan.txt"
    text = "# Our Linux runners\n" + path.read_text().replace(NATIVE_CASE_ID, f"\n#Reported upstream\n{NATIVE_CASE_ID}")
    text = text.replace("  true", "\ttrue").rstrip() + "  # fine since 1.0"
    path.write_bytes(text.replace("\n", " \r\n").encode("utf-8-sig"))
    assert compute_changes(make_typical_report(), baseline_directory) == {}
    accept_reports([make_typical_report()], baseline_directory)
    for fragment in (
        "# Our Linux runners\nschema",
        f"#Reported upstream\n{NATIVE_CASE_ID}",
        f"# fine since 1.0\n{RELU_CASE_ID}",
    ):
        assert fragment in path.read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f"schema: {SCHEMA_VERSION}", f"schema: {SCHEMA_VERSION + 1}", "newer nanproof"),
        (f"schema: {SCHEMA_VERSION}", "Dear diary", "line 2: expected `schema:`"),
        (RELU_CASE_ID, f"<<<<<<< HEAD\n{RELU_CASE_ID}", "line 10: expected a case id and an outcome"),
        (RELU_CASE_ID, PORTABLE_CASE_ID, "line 10: this case is listed twice"),
        ("cause=", "because=", "line 7: expected flaky"),
    ],
)
def test_malformed_baseline_is_rejected_with_line_number(baseline_directory, old, new, message):
    path = baseline_directory / "acme-x1-vulkan.txt"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ReportError, match=r"acme-x1-vulkan\.txt") as raised:
        accept_reports([make_typical_report()], baseline_directory)
    assert message in str(raised.value)
    assert new in path.read_text()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(st.sampled_from("#%= \n\r\t\x00\x85\u2028->:é") | st.characters(codec="utf-8"), min_size=1))
def test_baseline_round_trips_arbitrary_text(tmp_path_factory, text):
    baseline_directory, report = tmp_path_factory.mktemp("text"), make_injection_report(text)
    accept_reports([report], baseline_directory)
    loaded_entries = {
        (key.id, key.suite.removeprefix(".../")): entry
        for key, entry in load_baseline(baseline_directory, report.device).entries.items()
    }
    assert loaded_entries == Baseline.from_report(report).entries


@pytest.mark.subprocess
def test_output_directory_module_does_not_import_jinja2_rich_or_numpy():
    code = (
        "import sys, nanproof.reports.render.output_directory; print({'jinja2', 'rich', 'numpy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
