"""Writes the output directory of `nanproof triage`."""

import os
from itertools import chain, count
from pathlib import Path

from ....backends.browser.pages import render_repro_page
from ....reports.archive import ARCHIVE_DIRECTORY
from ....reports.digest import is_unmodified
from ....reports.files import (
    GENERATED_FILE_HEADER,
    GENERATED_HEADER_COMMENT,
    ensure_writable_directory,
    is_generated_file,
    require_replaceable,
    write_atomically,
)
from ....reports.formatting import escape_unprintable
from ....reports.locks import lock_directory
from ....reports.records import UNDEFINED_VALUE
from ....reports.render.console import write_stderr
from ....reports.render.generated import encode_with_digest
from ...runner.options import DEFAULT_TIMEOUT
from .checks import build_checks
from .investigation import TriageResult
from .library_text import generate_reproducer, render_library_issue, uses_browser_library
from .repro import DATA_FILE, render_repro_script
from .text import format_issue_title, render_issue

ISSUE_FILE, REPRO_FILE, PAGE_FILE, WORKAROUND_FILE = "issue.md", "repro.py", "repro.html", "workaround.py"
TRIAGE_FILES = (ISSUE_FILE, REPRO_FILE, PAGE_FILE, WORKAROUND_FILE, DATA_FILE)

_MAX_PAGE_BYTES = 2**22


def require_replaceable_files(output_directory: Path) -> None:
    for name in TRIAGE_FILES:
        require_replaceable(output_directory / name)


def archive_previous_files(output_directory: Path) -> None:
    """Move the previous triage's files to earlier/, so that they are not mistaken for this triage's output."""
    if not any(is_generated_file(output_directory / name) for name in TRIAGE_FILES):
        return
    ensure_writable_directory(output_directory)
    with lock_directory(output_directory):
        generated_names = [name for name in TRIAGE_FILES if is_generated_file(output_directory / name)]
        archive_directory = _find_archive_directory(output_directory)
        ensure_writable_directory(archive_directory)
        for name in TRIAGE_FILES:
            (archive_directory / name).unlink(missing_ok=True)
        for name in generated_names:
            (output_directory / name).replace(archive_directory / name)
        if modified := [name for name in generated_names if not is_unmodified(archive_directory / name)]:
            message = f"Moved the last triage to {archive_directory}, which keeps its {', '.join(modified)}."
            write_stderr(escape_unprintable(message) + "\n")


def _find_archive_directory(output_directory: Path) -> Path:
    """Return the first of earlier/, earlier/2/, ... that holds no modified triage file.

    A triage with one modified file is kept whole, because its files refer to each other.
    """
    directories = chain(
        [output_directory / ARCHIVE_DIRECTORY],
        (output_directory / ARCHIVE_DIRECTORY / str(index) for index in count(2)),
    )
    return next(
        directory
        for directory in directories
        if all(is_unmodified(directory / name) for name in TRIAGE_FILES if os.path.lexists(directory / name))
    )


def write_files(
    triage: TriageResult, output_directory: Path, rerun_command: str = "", timeout: float = DEFAULT_TIMEOUT
) -> list[str]:
    """Write the files of `triage` to `output_directory`, archive any previous ones, and return the new names.

    `timeout` is the number of seconds that repro.html waits for the device.
    """
    if triage.device.library:
        contents = _render_library_files(triage, output_directory, rerun_command)
    else:
        contents = _render_reproducers(triage, timeout)
        script = contents.get(REPRO_FILE, b"").decode()
        contents = {
            ISSUE_FILE: encode_with_digest(render_issue(triage, script, list(contents), rerun_command)),
            **contents,
        }
    require_replaceable_files(output_directory)
    ensure_writable_directory(output_directory)
    with lock_directory(output_directory):  # otherwise concurrent triages could leave a mix of files
        archive_previous_files(output_directory)
        for name, content in contents.items():
            write_atomically(output_directory / name, content)
    return list(contents)


def _render_library_files(triage: TriageResult, output_directory: Path, rerun_command: str) -> dict[str, bytes]:
    if uses_browser_library(triage):
        name, header = PAGE_FILE, GENERATED_HEADER_COMMENT
    else:
        name, header = REPRO_FILE, f"# {GENERATED_FILE_HEADER}"
    texts = {ISSUE_FILE: render_library_issue(triage, name, rerun_command)}
    if script := generate_reproducer(triage, output_directory):
        texts[name] = f"{header}\n{script}"
    return {name: encode_with_digest(text) for name, text in texts.items()}


def _render_reproducers(triage: TriageResult, timeout: float) -> dict[str, bytes]:
    minimized = triage.minimized
    # Only the instrumented shader reveals a dependence on an undefined value.
    if not minimized or UNDEFINED_VALUE in triage.result.causes:
        return {}
    title, compiled = escape_unprintable(format_issue_title(triage)), minimized.case.compile()
    case_id = escape_unprintable(triage.result.id)
    description = f"{title}. This script exits 1 if the failure reproduces.\n\nThe case is {case_id}."
    script, data = render_repro_script(minimized, compiled, triage.device, description)
    contents = {REPRO_FILE: encode_with_digest(script), DATA_FILE: data}
    if sum(len(resource.data) for resource in compiled.job.resources) <= _MAX_PAGE_BYTES:
        page = render_repro_page(compiled.job, title, build_checks(minimized, compiled.job), timeout)
        contents[PAGE_FILE] = encode_with_digest(f"{GENERATED_HEADER_COMMENT}\n{page}")
    if (case := triage.workaround) and not data:
        description = f"The same as repro.py, but with the kernel {case.kernel}. This script exits 0 if it passes."
        contents[WORKAROUND_FILE] = encode_with_digest(
            render_repro_script(minimized, case.compile(), triage.device, description)[0]
        )
    return {name: content for name, content in contents.items() if content}
