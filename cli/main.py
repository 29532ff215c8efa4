"""The CLI entry point. Commands import their dependencies lazily, so that `--help` is fast."""

import gc
import inspect
import os
import signal
import sys
from typing import Annotated

import typer

from ..backends.errors import DeviceError, InputError
from ..conformance.runner.options import GC_THRESHOLDS
from ..reports.errors import ReportError
from ..reports.render.console import require_output_written, write_stderr
from .accept import accept
from .check import check
from .devices import devices
from .diff import diff
from .judge import judge
from .page import page
from .report import report
from .run import run
from .snippet import snippet
from .sweep import sweep
from .triage import triage
from .usage import Command, Group
from .watch import watch

app = typer.Typer(
    help="Find where a shader, a library or an app makes or loses a NaN. New here? Start with check or run.",
    cls=Group,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (run, devices, sweep, triage, check, watch, snippet, page, judge, accept, report, diff):
    # By default, the command list truncates each summary to one line.
    app.command(cls=Command, short_help=(inspect.getdoc(command) or "").partition("\n\n")[0])(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"nanproof {version('nanproof')}")
        raise typer.Exit


@app.callback()
def _declare_global_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":  # a strict C locale, where non-ASCII file names cannot be encoded
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the descriptor is closed, as with `>&-`
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
    if sys.platform == "win32":
        from colorama import just_fix_windows_console

        just_fix_windows_console()  # the legacy console prints ANSI escape codes as text by default
        # Ctrl-Break is the only console interrupt that can be sent to a single process group.
        signal.signal(signal.SIGBREAK, signal.default_int_handler)
    gc.set_threshold(*GC_THRESHOLDS)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each idle OpenBLAS thread spins for 0.1 s at startup
    try:
        try:
            app(prog_name="nanproof")
        except (SystemExit, OSError):
            require_output_written()
            raise
    except (InputError, ReportError, DeviceError, OSError, UnicodeError) as error:
        write_stderr(f"error: {_format_error(error)}\n")
        sys.exit(2)
    finally:
        gc.freeze()  # garbage collection at exit would add 50 ms to a 0.46 s run


def _format_error(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return f"an argument or a file's name is not UTF-8 text: {error}"
    return str(error)
