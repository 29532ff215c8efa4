"""`nanproof accept`"""

from pathlib import Path
from typing import Annotated

import typer

from . import flags


def accept(
    reports: flags.Reports,
    baseline: Annotated[
        Path, typer.Option(metavar="DIR", help="The directory of baselines, one text file for each device.")
    ],
    force: Annotated[
        bool, typer.Option("--force", help="Accept crashes, timeouts and shaders that do not compile.")
    ] = False,
) -> None:
    """Record these results as expected.

    A filtered run or a shard updates its own cases and keeps the other entries.
    """
    from ..reports.compare.accept import accept_reports
    from ..reports.files import read_reports
    from ..reports.formatting import format_count, format_truncated_list
    from ..reports.render.console import print_lines
    from ..reports.render.terminal import format_comparison

    for update in accept_reports(read_reports(reports), baseline, force=force):
        if update.comparison:
            print_lines(format_comparison(update.comparison, "against its old baseline"))
        if dropped := [key.id for key in update.dropped_keys]:
            count_text = format_count(len(dropped), "missing case")
            print_lines([f"Dropped {count_text} from {update.path}: {format_truncated_list(dropped, 6)}"])
        print_lines([f"Wrote {update.path}: {format_count(len(update.baseline.entries), 'case')}."])
