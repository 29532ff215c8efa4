"""`nanproof triage`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ..conformance.runner import options
from ..conformance.suites.selection import Selection
from . import flags


@flags.add_selection_flags(*flags.DEVICE_FLAGS, *flags.LIBRARY_FLAGS)
def triage(
    selection: Selection,
    case_id: Annotated[str, typer.Argument(metavar="CASE_ID", help="As a run prints it.", show_default=False)],
    sources: Annotated[
        list[Path] | None,
        typer.Option(
            "--from",
            metavar="REPORT|CASES.toml",
            help="The report or the case file that has the case. Repeat to give both.",
            show_default=False,
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The directory for issue.md and the reproducers.")
    ] = Path("nanproof-triage"),
    timeout: flags.Timeout = options.DEFAULT_TIMEOUT,
) -> None:
    """Shrink a case that goes wrong, name the cause, and find the kernels that work instead.

    Writes issue.md and a reproducer. Exits 0 once it has, or if the case passes, and 1 if the case is unchecked.
    """
    options.start_drivers(replace(selection, sources=[case_id]))

    from ..conformance.commands.triage.files import archive_previous_files, require_replaceable_files, write_files
    from ..conformance.commands.triage.library_text import format_library_triage
    from ..conformance.commands.triage.sources import find_and_triage, format_rerun_command, list_unchecked_reasons
    from ..conformance.commands.triage.text import format_triage
    from ..reports.formatting import format_device_label
    from ..reports.render.case_text import list_result_notes
    from ..reports.render.console import print_lines

    require_replaceable_files(out)
    archive_previous_files(out)
    outcome = find_and_triage(case_id, sources or [], selection, timeout)
    if isinstance(outcome, list):
        for device, result in outcome:
            print_lines([f"{result.id}   {result.outcome} on {format_device_label(device)}"])
            print_lines(f"  {note}" for note in list_result_notes(result))
        if reasons := list_unchecked_reasons(outcome):
            print_lines([*reasons, "The case is unchecked, so nothing was written."])
            raise typer.Exit(1)
        print_lines(["There is nothing to triage, so nothing was written."])
        return
    print_lines(format_library_triage(outcome) if outcome.device.library else format_triage(outcome))
    written_files = write_files(outcome, out, format_rerun_command(outcome, sources or []), timeout)
    print_lines(["", f"Wrote {', '.join(written_files)} in {out}"])
