"""Formats the triage of a library case: a reproducer, terminal output, and an issue for the library's tracker."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from ....backends.errors import DeviceError
from ....backends.ir.arrays import Shape
from ....backends.libraries.names import Library, parse_flags
from ....backends.libraries.node_modules import find_installation, get_script_paths
from ....backends.libraries.reproducers import ExpectedValue, generate_python_script, generate_web_page
from ....reports.files import GENERATED_HEADER_COMMENT
from ....reports.formatting import escape_unprintable, format_device_label, get_api_display_name, get_reference_name
from ....reports.records import LIBRARY_FLAGS, LIBRARY_VERSION
from ....reports.redaction import format_public_path, redact_paths
from ....reports.render.case_text import describe_result
from ....reports.render.markdown import escape_inline, format_code_block
from ...cases.library import LibraryCase, apply_library_tolerance
from ...oracle.acceptance import get_acceptance_interval
from ...oracle.examples import build_examples
from .investigation import MinimizedCase, TriageResult
from .text import format_issue_title

_MAX_INPUT_BYTES = 2**22  # total size of the inputs embedded in a reproducer
_MAX_TERMINAL_LENGTH = 4000  # characters of a reproducer that is printed to the terminal
_MAX_ISSUE_LENGTH = 30_000  # characters of one code block; GitHub limits a whole issue to 65,536
_CDN = "https://cdn.jsdelivr.net/npm"


def generate_reproducer(triage: TriageResult, output_directory: Path | None = None) -> str:
    """Return the text of a reproducer, or an empty string if there is no case or its inputs are too large.

    With `output_directory`, the reproducer is to be saved there and loads the user's installation of the library.
    Without it, the reproducer is meant to run on other machines.
    """
    minimized, device = triage.minimized, triage.device
    if not minimized or not isinstance(minimized.case, LibraryCase):
        return ""
    library, compiled = minimized.case.library, minimized.case.prepare()
    if compiled.input_byte_count > _MAX_INPUT_BYTES:
        return ""
    if library.path and not output_directory:
        library = replace(library, path=format_public_path(Path(library.path)) or library.title)
    if not library.is_in_browser:
        return generate_python_script(library, compiled.job, _compute_expected_output(triage, minimized), device.api)
    flags = parse_flags(device.details.get(LIBRARY_FLAGS, "").split())
    script_urls = _list_script_urls(library, device.details.get(LIBRARY_VERSION, ""), output_directory)
    return generate_web_page(library, compiled.job, _compute_expected_output(triage, minimized), flags, script_urls)


def _compute_expected_output(triage: TriageResult, minimized: MinimizedCase) -> ExpectedValue | Shape:
    """Return the expected value of the first mismatched output, or just the result shape if there is none."""
    invocation, shape = apply_library_tolerance(minimized.invocation), minimized.invocation.indexing.shape
    try:
        output_index = minimized.examples[0].at
        index = invocation.flatten_index(output_index)
    except (IndexError, ValueError, TypeError):  # no example, or an untrusted report has an invalid index
        return shape
    (example,), interval = build_examples(invocation, invocation.expected, [index]), get_acceptance_interval(invocation)
    source = "numpy" if invocation.expect is None else get_reference_name([triage.result])
    low, high, may_be_nan = interval.low[index], interval.high[index], interval.accepts_nan[index]
    return ExpectedValue(index, f"{source} gives {example.expected}", float(low), float(high), bool(may_be_nan))


def _list_script_urls(library: Library, release: str, output_directory: Path | None) -> list[str]:
    if library.path:
        return [_to_relative_url(Path(library.path), output_directory or Path())]
    with suppress(DeviceError, ValueError):  # the library is not installed, or is on another drive
        install = find_installation(library)
        if output_directory and install.version == release:
            return [_to_relative_url(script, output_directory) for script in install.scripts]
    version_suffix = f"@{release}" if re.fullmatch(r"[\w.+-]+", release) else ""
    return [f"{_CDN}/{package}{version_suffix}/{script}" for package, script in get_script_paths(library).items()]


def _to_relative_url(path: Path, directory: Path) -> str:
    return "./" + quote(Path(os.path.relpath(path, directory.resolve())).as_posix())


def format_library_triage(triage: TriageResult) -> Iterator[str]:
    yield from describe_result(triage.result, triage.device, triage.causes).split("\n")
    script = generate_reproducer(triage)
    if script and len(script) <= _MAX_TERMINAL_LENGTH:
        yield from ["", "Smallest case" if triage.is_rerun else "The whole case"]
        yield from (f"  {line}" for line in script.splitlines())
    for name in triage.result.causes:
        if cause := triage.causes.get(name):
            yield from ["", f"Cause: {cause.title}", f"  {cause.explanation}", f"  Workaround: {cause.workaround}"]
    notes = _collect_notes(triage, script)
    if script and _needs_http_server(triage):
        notes.append("Open repro.html through a web server, such as `python3 -m http.server` in the project directory.")
    if notes:
        yield from ["", *(f"Note: {note}" for note in notes)]


def _collect_notes(triage: TriageResult, script: str) -> list[str]:
    is_too_large = triage.minimized and not script
    return [*triage.notes, *(["The case's inputs are too large for a reproducer."] if is_too_large else [])]


def uses_browser_library(triage: TriageResult) -> bool:
    return bool(
        triage.minimized and isinstance(case := triage.minimized.case, LibraryCase) and case.library.is_in_browser
    )


def _needs_http_server(triage: TriageResult) -> bool:
    """Return whether repro.html loads WebAssembly or an ES module, which a file:// page cannot do."""
    return uses_browser_library(triage) and not triage.device.library.startswith("tfjs:")


def render_library_issue(triage: TriageResult, file_name: str, rerun_command: str) -> str:
    """Return the text of issue.md. `file_name` names the reproducer, and `rerun_command` runs the unminimized case."""
    return "\n\n".join([GENERATED_HEADER_COMMENT, *_iter_issue_sections(triage, file_name, rerun_command)]) + "\n"


def _iter_issue_sections(triage: TriageResult, file_name: str, rerun_command: str) -> Iterator[str]:
    device, result, script = triage.device, triage.result, generate_reproducer(triage)
    yield f"# {escape_inline(format_issue_title(triage))} in {escape_inline(format_device_label(device))}"
    facts = {
        "Back end": escape_inline(device.library),
        "Device": escape_inline(device.name) + (" (not known to be a GPU)" if device.software else ""),
        "API": escape_inline(get_api_display_name(device)),
        "Versions": escape_inline(device.driver),
        **{escape_inline(name.capitalize()): escape_inline(text) for name, text in device.details.items()},
        "Found by": f"nanproof {version('nanproof')}",
    }
    yield "\n".join(f"- **{name}:** {fact}" for name, fact in facts.items())
    if script:
        yield "## Reproduce"
        if len(script) > _MAX_ISSUE_LENGTH:
            yield f"The reproducer is the attached `{file_name}`."
        else:
            yield f"Save this as `{file_name}`, and {'open' if uses_browser_library(triage) else 'run'} it."
            yield _format_code_block(script, "html" if uses_browser_library(triage) else "python")
    yield "## The whole case"
    yield format_code_block(redact_paths(describe_result(result, device, triage.causes)).split("\n"))
    if rerun_command:
        yield format_code_block([rerun_command])
    if notes := _collect_notes(triage, script):
        yield "## Notes"
        yield "\n".join(f"- {escape_inline(redact_paths(note))}" for note in notes)
    if triage.shaders and len(triage.shaders[-1]) <= _MAX_ISSUE_LENGTH:
        shader = _format_code_block(triage.shaders[-1], device.language)
        yield f"<details><summary>The last shader that the library ran</summary>\n\n{shader}\n\n</details>"


def _format_code_block(text: str, language: str) -> str:
    return format_code_block(text.expandtabs(4).strip().splitlines()).replace("text", escape_unprintable(language), 1)
