"""`nanproof report`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from . import flags


def report(
    reports: flags.Reports,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory to write to.")],
    baseline: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Compare the results with these baselines.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail divergences.")] = False,
) -> None:
    """Merge shards, and write HTML, Markdown and JUnit XML for any number of devices.

    Exits 0 if the verdict that it writes is OK, and 1 if it is FAILED.
    """
    from ..reports.compare.verdict import compute_verdict
    from ..reports.files import read_reports, resolve_path
    from ..reports.render.commands import CommandBuilder
    from ..reports.render.output_directory import OutputDirectory
    from ..reports.render.terminal import print_report_overview, print_summary
    from ..reports.shards import merge_shards
    from ..reports.suites import refresh_case_file_paths

    contains_input = resolve_path(out) in {
        resolve_path(path if os.path.isdir(path) else path.parent) for path in reports
    }
    with OutputDirectory(out, keeps_reports=contains_input) as output_directory:
        loaded_reports = []
        for source in reports:
            for loaded_report in read_reports([source]):
                refresh_case_file_paths(loaded_report, source)
                loaded_reports.append(loaded_report)
        merged, problems = merge_shards(loaded_reports)
        output_directory.begin_run()
        report_paths = reports if contains_input else output_directory.save_reports(merged).report_paths
        commands = CommandBuilder(out, report_paths, protected_paths=reports)
        verdict = compute_verdict(merged, strict=strict, baseline_directory=baseline, problems=problems)
        output_directory.write_pages(merged, verdict, commands)
    if strict or baseline or not verdict.ok:
        print_summary(merged, verdict, commands)
        raise typer.Exit(verdict.exit_status)
    print_report_overview(merged, out)
