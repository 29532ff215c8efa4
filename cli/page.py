"""`nanproof page`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ..backends.errors import InputError
from ..conformance.runner import options
from ..conformance.suites.selection import Selection
from . import flags
from .kernel_flags import KernelFlags, add_kernel_flags, suggest_missing_flags

_LARGE_PAGE_BYTES = 5_000_000


@flags.add_selection_flags(*flags.CASE_FLAGS, *flags.LIBRARY_FLAGS, "shard")
@add_kernel_flags()
def page(
    selection: Selection,
    kernel_flags: KernelFlags,
    out: Annotated[Path, typer.Option("--out", metavar="FILE.html", help="The page to write.")] = Path("nanproof.html"),
    timeout: flags.Timeout = options.DEFAULT_TIMEOUT,
) -> None:
    """Write one HTML file that runs the cases on any device with a browser.

    The page saves a results file, which is the input of `nanproof judge`.
    """
    from ..backends.browser.pages import RESULTS_FILE
    from ..conformance.commands.page.plan import build_page_manifest, render_page
    from ..conformance.suites.select import read_case_files
    from ..reports.files import ensure_writable_directory, require_replaceable
    from ..reports.formatting import format_count
    from ..reports.render.commands import format_judge_command
    from ..reports.render.console import print_lines
    from ..reports.render.generated import write_generated_file

    if out.is_dir():
        raise InputError(f"--out {out} is a directory. Name the page, as in --out {out / 'nanproof.html'}")
    require_replaceable(out)
    files = read_case_files(selection)
    if kernel_flags.has_any_flag:
        from ..conformance.shaders.cases import build_user_cases
        from ..conformance.suites.toml_writer import build_case_file

        if len(selection.op) > 1:
            raise InputError("--op may be given only once with --wgsl or --glsl: it names the shader's reference op")
        kernel = kernel_flags.load_kernel(next(iter(selection.op), None), selection.target)
        with suggest_missing_flags():
            build_user_cases(kernel)
        files.append(build_case_file(kernel))
        selection = replace(selection, op=[])
    manifest, cases = build_page_manifest(selection, files)
    text = render_page(manifest, cases, timeout)
    ensure_writable_directory(out.parent)
    write_generated_file(out, text)
    size = out.stat().st_size
    print_lines([f"Wrote {out}: {format_count(len(cases), 'case')}, {size / 1000:,.0f} kB."])
    if size > _LARGE_PAGE_BYTES and any(case.scenario.endswith(".random") for case in cases):
        print_lines(
            ['Most of that is seeded inputs. For a small page with just the edges of your ranges, add -k "not random".']
        )
    print_lines([f"Whoever opens it can save {RESULTS_FILE}. Then:  {format_judge_command(RESULTS_FILE)}"])
