"""`nanproof diff`"""

from pathlib import Path
from typing import Annotated

import typer


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A report, or a directory of them.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The report or directory to compare with it.")],
) -> None:
    """List what changed between two runs, and exit 1 if anything did or could not be compared."""
    from ..reports.compare.diff import diff_reports
    from ..reports.files import read_reports
    from ..reports.render.terminal import print_run_diff

    difference = diff_reports(read_reports([old]), read_reports([new]))
    print_run_diff(difference)
    if difference.has_changes:
        raise typer.Exit(1)
