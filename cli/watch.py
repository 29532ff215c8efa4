"""`nanproof watch`"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..backends.errors import InputError
from ..reports.errors import ReportError

if TYPE_CHECKING:
    from ..conformance.commands.watch.recording import Finding, Recording, Scope

_CAPTURE_TIMEOUT_SECONDS = 120


def watch(
    app: Annotated[
        str | None, typer.Argument(metavar="URL|FILE.html", help="The app to watch.", show_default=False)
    ] = None,
    until: Annotated[
        str | None,
        typer.Option("--until", metavar="JS_EXPRESSION", help="Stop once this is true, and not when the GPU is idle."),
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Show the browser's window.")] = False,
    timeout: Annotated[
        float, typer.Option("--timeout", metavar="SECONDS", min=0.001, max=1e6, help="Time limit for the session.")
    ] = 120,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The case's directory.")] = Path("nanproof-watch"),
    script: Annotated[
        Path | None,
        typer.Option("--script", metavar="FILE.js", help="Write the watcher as a script, for someone else's device."),
    ] = None,
    saved: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Read the file that such a script saved.")
    ] = None,
) -> None:
    """Find the WebGPU dispatch or WebGL2 draw of a running app that makes NaN or Inf, and write it as a case.

    Exits 0 if every pass was examined and is clean, 1 if the app used such a value, and 2 otherwise.
    """
    if sum(argument is not None for argument in (app, script, saved)) != 1:
        raise InputError("give one of: an app's URL or FILE.html, --script FILE.js, or --from FILE")
    if app is None and (until is not None or show):
        raise InputError("--until and --show apply to an app that nanproof runs, so they require a URL or FILE.html")
    if script:
        return _write_script(script)
    if saved:
        from ..conformance.commands.page.limits import limit_time_and_memory
        from ..conformance.commands.watch.recording import read_recording

        with limit_time_and_memory(saved, timeout):
            recording = read_recording(saved)
        raise typer.Exit(_report_findings(recording, out))

    from ..conformance.commands.watch.app import open_app
    from ..conformance.commands.watch.case_writer import check_output_directory
    from ..conformance.commands.watch.session import WatchOptions, watch_app

    assert app is not None
    check_output_directory(out)
    with open_app(app) as opened_app:
        session = watch_app(opened_app, WatchOptions(timeout, until, show))
    raise typer.Exit(_report_findings(session.recording, out, session.problems, session.notes))


def _write_script(path: Path) -> None:
    from ..backends.browser.watcher import WATCH_FILE, build_watcher_script
    from ..reports.files import GENERATED_FILE_HEADER, ensure_writable_directory
    from ..reports.formatting import format_command
    from ..reports.render.console import print_lines
    from ..reports.render.generated import write_generated_file

    if path.is_dir():
        raise InputError(f"--script {path} is a directory. Name the file, as in --script {path / 'watch.js'}")
    ensure_writable_directory(path.parent)
    write_generated_file(path, f"// {GENERATED_FILE_HEADER}\n{build_watcher_script(for_reporter=True)}")
    print_lines(
        [
            f"Wrote {path}. Load it before the app's own scripts, in its page and in each of its frames.",
            f"Whoever runs the app can then save {WATCH_FILE}. Then:  {format_command('watch', '--from', WATCH_FILE)}",
        ]
    )


def _report_findings(
    recording: Recording, output_directory: Path, problems: Sequence[str] = (), notes: Sequence[str] = ()
) -> int:
    from ..conformance.commands.watch import text
    from ..conformance.commands.watch.verdict import EXIT_CLEAN, compute_watch_verdict
    from ..reports.formatting import format_count
    from ..reports.render.console import GREEN, RED, apply_style, print_lines

    print_lines(text.format_devices(recording))
    findings = recording.findings
    for index, (scope, finding) in enumerate(findings[: text.MAX_FINDINGS_SHOWN]):
        print_lines(["", *text.format_finding(scope, finding)])
        if index == 0 and finding.origin == "pass":
            print_lines(["", *_write_and_replay_case(scope, finding, output_directory)])
    if omitted_count := len(findings[text.MAX_FINDINGS_SHOWN :]) + sum(scope.unlisted for scope in recording.scopes):
        print_lines(["", f"There are {format_count(omitted_count, 'more finding')}."])
    verdict = compute_watch_verdict(recording, problems)
    headline = apply_style(verdict.headline, GREEN if verdict.status == EXIT_CLEAN else RED)
    print_lines(["", *text.format_external_non_finite(recording), *notes, *verdict.gaps, headline])
    return verdict.status


def _write_and_replay_case(scope: Scope, finding: Finding, output_directory: Path) -> list[str]:
    """Write `finding` as a case, replay it, and return the lines to print. Errors are returned, not raised."""
    from ..conformance.commands.page.limits import limit_time_and_memory
    from ..conformance.commands.watch.capture_decoding import decode_capture
    from ..conformance.commands.watch.case_writer import write_case
    from ..conformance.commands.watch.replay import replay_and_describe
    from ..conformance.commands.watch.text import format_case_commands
    from ..conformance.suites.case_file import parse_cases, read_case_file

    try:
        with limit_time_and_memory(Path("the capture"), _CAPTURE_TIMEOUT_SECONDS):
            captured = decode_capture(scope.capture)
            path = write_case(captured, finding, output_directory)
            cases = parse_cases(read_case_file(path))
        replay_output = replay_and_describe(cases)
    except (InputError, ReportError) as error:
        return f"It could not be made into a case: {error}".split("\n")
    return [*replay_output, *captured.notes, *format_case_commands(path, cases[0].id)]
