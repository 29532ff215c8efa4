"""`nanproof run`"""

from __future__ import annotations

from typing import Annotated

import typer

from ..conformance.runner import options
from ..conformance.runner.options import RunOptions
from ..conformance.suites.selection import Selection
from . import flags


@flags.add_selection_flags(*flags.CASE_FLAGS, *flags.DEVICE_FLAGS, *flags.LIBRARY_FLAGS, "large", "shard")
def run(
    selection: Selection,
    workers: Annotated[
        str | None, typer.Option("-n", metavar="WORKERS", help="Spread the cases over pytest-xdist workers, or auto.")
    ] = None,
    out: flags.Out = options.DEFAULT_OUTPUT_DIRECTORY,
    strict: flags.Strict = False,
    baseline: flags.Baseline = None,
    require_gpu: flags.RequireGpu = False,
    expect_gpus: flags.ExpectGpus = None,
    timeout: flags.Timeout = options.DEFAULT_TIMEOUT,
) -> None:
    """Run the cases on this machine's devices, and compare the results with numpy's.

    Exits 0 if nothing was unexpected, and 1 if something was.
    """
    from ..reports.render.output_directory import OutputDirectory
    from ..reports.shards import parse_shard

    with OutputDirectory(out, shard=parse_shard(selection.shard)) as output_directory:
        if workers not in (None, "auto") and not (workers or "").isdecimal():
            raise typer.BadParameter(f"expected a worker count or auto, got {workers!r}", param_hint="-n")
        if workers in (None, "0"):
            options.start_drivers(selection)
            options.start_extra_processes(selection)
        output_directory.begin_run()
        run_options = RunOptions(selection, out, strict, baseline, require_gpu, expect_gpus, timeout)

        from ..conformance.plugin.session import run_pytest  # imported late, so the drivers start while it loads

        raise typer.Exit(run_pytest(run_options, output_directory, workers))
