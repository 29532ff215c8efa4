"""Tests that the page results, reports and baselines that 0.2.0 wrote for user kernels load. Never edit those files."""

from support.devices import REPOSITORY_ROOT

from nanproof.conformance.commands.page.results_file import evaluate_results_file
from nanproof.reports.compare.verdict import compute_verdict
from nanproof.reports.files import read_reports

DIRECTORY = REPOSITORY_ROOT / "tests" / "formats" / "0.2.0" / "kernels"


def summarize_results(reports):
    return {
        result.id: (result.outcome, result.checked, result.mistakes) for report in reports for result in report.results
    }


def test_results_file_with_f16_texels_and_undefined_macro_matches_0_2_0_reports():
    reports, problems, _ = evaluate_results_file(DIRECTORY / "results.json", lambda completed, total: None)
    assert not problems and all(report.complete for report in reports)
    assert summarize_results(reports) == summarize_results(read_reports([DIRECTORY / "reports"]))
    verdict = compute_verdict(reports, baseline_directory=DIRECTORY / "baselines")
    assert [device.comparison.format_counts() for device in verdict.devices] == ["no changes"] * 2


def test_pass_without_diagnostic_reruns_loads_as_unchecked():
    reports = read_reports([DIRECTORY / "reports"])
    unchecked = {result.scenario: result.unchecked for report in reports for result in report.results}
    assert unchecked["half-target"] == {"undefined-values": "its device is not at hand"}
    assert unchecked["two-buffers"] == {}
    assert compute_verdict(reports, baseline_directory=DIRECTORY / "baselines").exit_status == 1
