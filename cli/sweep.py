"""`nanproof sweep`"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from ..backends.drivers.process import NATIVE_DRIVERS, prestart_drivers
from ..backends.errors import InputError
from ..conformance.runner import options
from ..conformance.suites.selection import Selection
from . import flags
from .kernel_flags import KernelFlags, add_kernel_flags

if TYPE_CHECKING:
    from ..backends.drivers.pool import DriverPool
    from ..conformance.commands.sweep.results import SweepResult
    from ..conformance.commands.sweep.search import SweepSpec
    from ..reports.device import Device


@flags.add_selection_flags("op", "kernel", "target", "dtype", *flags.DEVICE_FLAGS)
@add_kernel_flags("wgsl", "numpy", "defines", "include", "with_files", "set")
def sweep(
    selection: Selection,
    kernel_flags: KernelFlags,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="OP|CASE_ID", help="Unary ops, or ids of cases. The default is all.", show_default=False
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Also compare every f32 input with numpy, which takes minutes.")
    ] = False,
    strict: flags.Strict = False,
    timeout: flags.Timeout = options.DEFAULT_TIMEOUT,
) -> None:
    """Run unary WGSL kernels on every f32 and f16, and give the exact inputs where NaN or Inf appears or is lost.

    Exits 1 if a portable kernel or your own is wrong.
    """
    options.validate_browser(selection)
    prestart_drivers(selection.browser or NATIVE_DRIVERS["wgsl"])

    from ..conformance.commands.sweep.output import encode_sweeps_as_json, format_sweep_result, format_sweep_summary
    from ..conformance.commands.sweep.results import require_completed_sweeps
    from ..conformance.commands.sweep.selection import select_sweeps, select_user_sweeps
    from ..conformance.runner.devices import open_devices
    from ..reports.compare.verdict import is_acceptable
    from ..reports.formatting import format_device_label
    from ..reports.render.console import print_lines, write_stdout_bytes
    from ..reports.render.progress import print_devices

    if kernel_flags.wgsl is not None:
        specs = select_user_sweeps(kernel_flags.load_kernel(None), names or [], selection)
    elif kernel_flags.has_any_flag:
        raise InputError("--numpy, -D, -I, --with and --set apply to a user's kernel, and require --wgsl")
    else:
        specs = select_sweeps(names or [], selection)
    sweeps_by_device: list[tuple[Device, list[SweepResult]]] = []
    with open_devices(selection, ["wgsl"], timeout=timeout) as devices:
        if not as_json:
            print_devices([open_device.device for open_device in devices])
        for open_device in devices:
            sweeps_by_device.append((open_device.device, []))
            if not as_json:
                print_lines(["", format_device_label(open_device.device)] if len(devices) > 1 else [""])
            for result in _run_sweeps(specs, open_device.pool, exhaustive):
                sweeps_by_device[-1][1].append(result)
                if not as_json:
                    print_lines(format_sweep_result(result, max(len(spec.id) for spec in specs)))
    results = [result for _, sweeps in sweeps_by_device for result in sweeps]
    if as_json:
        write_stdout_bytes(encode_sweeps_as_json(sweeps_by_device))
    else:
        print_lines(format_sweep_summary(results))
    require_completed_sweeps(results, names or [])
    raise typer.Exit(0 if all(is_acceptable(result.outcome, strict) for result in results) else 1)


def _run_sweeps(specs: Sequence[SweepSpec], pool: DriverPool, exhaustive: bool) -> Iterator[SweepResult]:
    from ..conformance.commands.sweep import search
    from ..reports.render.progress import ProgressBar

    search.warm_up_driver(pool)
    for spec in specs:
        progress_bar = ProgressBar(f"blocks of {spec.id}")
        try:
            result = search.run_sweep(spec, pool, exhaustive=exhaustive, progress=progress_bar.update)
        finally:
            progress_bar.close()
        yield result
