"""Writes self-contained case files, so that the case ids in a report work in other commands."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from ...reports.files import GENERATED_FILE_HEADER
from ...reports.render.generated import write_generated_file
from ...reports.suites import format_copy_filename
from ..shaders.fields import KernelFields
from ..shaders.kernel import CHECK_SUITE, UserKernel
from .case_file import CaseFile, parse_embedded_files


def write_case_file(kernel: UserKernel, directory: Path) -> Path:
    return write_standalone_copy(build_case_file(kernel), directory)


def write_standalone_copy(file: CaseFile, directory: Path) -> Path:
    """Write `file` to `directory` with its shaders embedded, so that no path from an untrusted file is written to."""
    is_generated = file.text.startswith(f"# {GENERATED_FILE_HEADER}")
    lines = [file.text.rstrip("\n")] if is_generated else [f"# {GENERATED_FILE_HEADER}", file.text]
    embedded_files = parse_embedded_files(file)
    for path, text in file.shaders.items():
        if path not in embedded_files:
            lines += ["", format_table("file", {"path": path, "text": text}).rstrip("\n")]
    name = CHECK_SUITE if is_generated and file.name == CHECK_SUITE else format_copy_filename(file.name)
    write_generated_file(directory / name, "\n".join(lines) + "\n")
    return directory / name


def build_case_file(kernel: UserKernel) -> CaseFile:
    """Return a case file for `kernel`, whose `files` must already be loaded."""
    fields = {name: getattr(kernel, name) for name in ("name", *KernelFields.__struct_fields__)}
    fields |= {"defines": dict(kernel.defines), "set": dict(kernel.set)}
    fields = {name: value for name, value in fields.items() if value}
    text = f"# {GENERATED_FILE_HEADER}\n\n{format_table('case', fields)}"
    return CaseFile(CHECK_SUITE, text, dict(kernel.files))


def format_table(array_name: str, fields: Mapping[str, Any]) -> str:
    """Return one `[[array_name]]` table that has `fields`."""
    # A multi-line string would lose a carriage return.
    body = tomli_w.dumps({array_name: fields}, multiline_strings="\\r" not in repr(fields))
    return f"[[{array_name}]]\n" + body.removeprefix(f"[{array_name}]\n")
