"""`nanproof check`"""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..conformance.runner import options
from ..conformance.suites.selection import Selection
from . import flags
from .kernel_flags import KernelFlags, add_kernel_flags, suggest_missing_flags

if TYPE_CHECKING:
    from ..conformance.commands.check.checked import Checked
    from ..conformance.shaders.kernel import UserKernel
    from ..reports.render.output_directory import OutputDirectory


@flags.add_selection_flags("target", "dtype", *flags.DEVICE_FLAGS)
@add_kernel_flags()
def check(
    selection: Selection,
    kernel_flags: KernelFlags,
    op: Annotated[str | None, typer.Option("--op", metavar="NAME", help="The op to use as the reference.")] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="Write reports here, and a case file to rerun or triage."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail on portability warnings and flushed subnormals.")
    ] = False,
    timeout: flags.Timeout = options.DEFAULT_TIMEOUT,
) -> None:
    """Check your own WGSL or GLSL against an op or a numpy formula, or find inputs that make it NaN or Inf.

    Exits 0 if it is right, 1 if it is wrong or a check could not be made, and 2 if it does not compile.
    """
    from ..reports.render.output_directory import OutputDirectory

    with OutputDirectory(out) if out else nullcontext() as output_directory:
        sources = {"wgsl": kernel_flags.wgsl, "glsl": kernel_flags.glsl}
        if languages := [language for language, source in sources.items() if source is not None]:
            options.start_drivers(Selection(target=languages, browser=selection.browser))

        from ..conformance.shaders.kernel import CHECK_SUITE
        from ..reports.files import require_replaceable
        from ..reports.render.console import print_lines

        if output_directory:
            output_directory.begin_run()
            require_replaceable(output_directory.path / CHECK_SUITE)
        checked = _check_kernel(kernel_flags.load_kernel(op, selection.target), selection, strict, timeout)
        print_lines(["", *checked.format_lines()])
        if output_directory:
            print_lines(_write_reports(checked, output_directory))
        elif checked.failures:
            print_lines(["To shrink it and get a reproducer, run this again with --out and a directory."])
    raise typer.Exit(checked.verdict.exit_status)


def _check_kernel(kernel: UserKernel, selection: Selection, strict: bool, timeout: float) -> Checked:
    from ..conformance.commands.check.checking import run_check
    from ..conformance.runner.devices import open_devices
    from ..conformance.shaders.cases import build_user_cases
    from ..conformance.suites.select import select_cases
    from ..conformance.suites.toml_writer import build_case_file
    from ..reports.render.progress import print_devices

    with suggest_missing_flags():
        cases = build_user_cases(kernel)
    if selection.target or selection.dtype:
        selected_ids = {case.id for case in select_cases(selection, [build_case_file(kernel)])}
        cases = [case for case in cases if case.id in selected_ids]
    with open_devices(selection, {case.target.language for case in cases}, timeout=timeout) as devices:
        print_devices([open_device.device for open_device in devices])
        return run_check(devices, kernel, cases, strict=strict)


def _write_reports(checked: Checked, output_directory: OutputDirectory) -> list[str]:
    """Write the reports and the case file. Return lines with the report's path and a triage command."""
    from ..conformance.shaders.kernel import CHECK_SUITE
    from ..conformance.suites.toml_writer import write_case_file
    from ..reports.files import HTML_FILENAME
    from ..reports.suites import record_case_file_paths

    record_case_file_paths(checked.reports, {CHECK_SUITE: write_case_file(checked.kernel, output_directory.path)})
    commands = output_directory.save_reports(checked.reports)
    output_directory.write_pages(checked.reports, checked.verdict, commands)
    lines = [f"Report: {output_directory.path / HTML_FILENAME}"]
    for device, result in checked.failures[:1]:
        report = next(report for report in checked.reports if report.device is device)
        lines.append(f"To shrink it:  {commands.format_triage_command(result, report, checked.reports)}")
    return lines
