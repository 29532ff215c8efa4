"""`nanproof judge`"""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ..backends.errors import DeviceError
from ..conformance.runner import options
from . import flags


def judge(
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS_FILE", help="The file that a page saved.", show_default=False)
    ],
    out: flags.Out = options.DEFAULT_OUTPUT_DIRECTORY,
    strict: flags.Strict = False,
    baseline: flags.Baseline = None,
    timeout: Annotated[
        float, typer.Option("--timeout", metavar="SECONDS", min=0.001, max=1e6, help="Time limit for judging the file.")
    ] = 300,
) -> None:
    """Turn a page's results file into an ordinary report.

    Exits 0 if nothing was unexpected, 1 if something was, and 2 if the file is refused or the browser lacked an API.
    """
    from ..conformance.commands.page.limits import limit_time_and_memory
    from ..conformance.commands.page.results_file import evaluate_results_file
    from ..conformance.suites.toml_writer import write_standalone_copy
    from ..reports.compare.inconclusive import describe_missing_apis
    from ..reports.compare.verdict import compute_verdict
    from ..reports.formatting import is_placeholder_device
    from ..reports.render.output_directory import OutputDirectory
    from ..reports.render.progress import ProgressBar, print_devices
    from ..reports.render.terminal import print_summary
    from ..reports.suites import record_case_file_paths

    with OutputDirectory(out) as output_directory:
        with closing(ProgressBar("cases")) as progress, limit_time_and_memory(results, timeout):
            reports, problems, manifest = evaluate_results_file(results, progress.update)
        output_directory.shard = manifest.scope.shard
        output_directory.begin_run()
        # Copy the case files embedded in the page: a local file of the same name may have different content.
        copies = {file.name: write_standalone_copy(file, out) for file in manifest.files}
        record_case_file_paths(reports, copies)
        commands = output_directory.save_reports(reports, copies)
        verdict = compute_verdict(reports, strict=strict, baseline_directory=baseline, problems=problems)
        output_directory.write_pages(reports, verdict, commands)
    print_devices([report.device for report in reports if not is_placeholder_device(report.device)])
    print_summary(reports, verdict, commands)
    if missing_apis := describe_missing_apis(reports):
        filter_hint = "fewer --library" if manifest.selection.library else "--target"
        raise DeviceError(
            " ".join([*missing_apis, f"Ask for a run in another browser, or make the page with {filter_hint}."])
        )
    raise typer.Exit(verdict.exit_status)
