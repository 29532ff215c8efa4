"""Runs the cases of a user's kernel, and builds the `Checked` result."""

from collections.abc import Sequence
from dataclasses import replace

from ....backends.errors import InputError
from ....backends.shader.harness.user_code import COMPILE_ERROR_HEADER
from ....reports.compare.verdict import compute_verdict
from ....reports.device import Device
from ....reports.formatting import escape_unprintable
from ....reports.records import ABORTED_OUTCOMES, PORTABLE, Report, Result, Scope
from ...cases.case import Case
from ...ops.table.registry import OPS
from ...runner.devices import DeviceHandle
from ...runner.loop import Runner
from ...runner.report_builder import ReportBuilder
from ...shaders.kernel import UserKernel
from .checked import Checked
from .matching_ops import find_matching_op, has_only_finite_mismatches


def run_check(
    devices: Sequence[DeviceHandle], kernel: UserKernel, cases: Sequence[Case], *, strict: bool = False
) -> Checked:
    """Run `cases` on `devices`. Raise InputError if the kernel's source compiles on no device for its language.

    If a returned report is incomplete, the caller must close `devices`, which may still be busy.
    """
    runner = Runner(devices, strict=strict)
    cases = [case for case in cases if runner.can_run(case)]
    report_builder = ReportBuilder(runner.devices, len(cases))
    for run in runner.run_all(cases):
        report_builder.add_run(run)
        if run.lost_devices or any(result.outcome in ABORTED_OUTCOMES for _, result in run.results):
            break  # with an infinite loop, every remaining case would time out too
    reports = report_builder.build_reports(Scope())
    _require_compiled(reports)
    verdict = compute_verdict(reports, strict=strict, problems=report_builder.errors)
    checked = Checked(kernel, reports, verdict, {case.id: case for case in cases})
    if not all(report.complete for report in reports):
        return checked
    runner = Runner(devices, run_all_checks=False)
    failures = [result for _, result in checked.failures]
    if has_only_finite_mismatches(failures):
        checked = replace(checked, matching_op=find_matching_op(runner, kernel, cases, failures[0]))
    return replace(checked, portable_passing_devices=_find_portable_passing_devices(runner, cases, failures))


def _require_compiled(reports: Sequence[Report]) -> None:
    errors = []
    for language in ("wgsl", "glsl"):
        results = [result for r in reports if r.device.language == language for result in r.results]
        rejected = [result for result in results if result.detail.startswith(COMPILE_ERROR_HEADER)]
        if rejected and not any(result.checked for result in results):
            errors += rejected[0].detail.removeprefix(COMPILE_ERROR_HEADER).strip().split("\n")
    if errors:
        raise InputError("\n".join(map(escape_unprintable, [COMPILE_ERROR_HEADER, *errors])))


def _find_portable_passing_devices(runner: Runner, cases: Sequence[Case], failures: Sequence[Result]) -> list[Device]:
    failed_ids = {result.id for result in failures}
    portable_cases = [
        replace(case, kernel=PORTABLE) for case in cases if case.id in failed_ids and _has_portable_equivalent(case)
    ]
    results = runner.collect_results(portable_cases)
    failing_devices = [device for device, result in results if not runner.is_expected(device, result)]
    return [device for device, _ in results if device not in failing_devices]


def _has_portable_equivalent(case: Case) -> bool:
    return case.op in OPS and case.uses_generated_shader
