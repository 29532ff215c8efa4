"""Writes a finding as an ordinary case file, with its shader and its inputs beside it."""

import io
import json
import os
import re
import tomllib
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ....backends.ir.arrays import Array
from ....reports.archive import ARCHIVE_DIRECTORY
from ....reports.digest import DIGEST_PLACEHOLDER, fill_digest, is_unmodified
from ....reports.files import (
    GENERATED_FILE_HEADER,
    create_path_error,
    ensure_writable_directory,
    is_generated_file,
    require_replaceable,
    write_atomically,
)
from ....reports.formatting import escape_unprintable
from ....reports.locks import lock_directory
from ....reports.render.console import write_stderr
from ....reports.render.generated import encode_with_digest
from ...suites.toml_writer import format_table
from .capture_decoding import CapturedCase
from .recording import Finding
from .text import format_finding_title

CASE_FILE = "case.toml"

_MAX_INLINE_VALUES = 16
_FILE_LIST_PATTERN = re.compile(r"^# Its files: (\[.*\])$", re.MULTILINE)


def check_output_directory(output_directory: Path) -> None:
    """Validate `output_directory` before the app runs, so that a write error cannot lose a finding.

    A missing directory is not created, so a clean run leaves nothing on disk.
    """
    if os.path.lexists(output_directory):
        ensure_writable_directory(output_directory)
        require_replaceable(output_directory / CASE_FILE)


def write_case(captured: CapturedCase, finding: Finding, output_directory: Path) -> Path:
    shader_file = f"shader.{captured.language}"
    files = {name: text.encode() for name, text in {shader_file: captured.shader, **captured.with_files}.items()}
    settings = {}
    for name, values in captured.inputs.items():
        if name in captured.tensors or values.size > _MAX_INLINE_VALUES:
            settings[name] = _choose_npy_name(name, files)
            files[settings[name]] = _encode_npy(values)
        else:
            settings[name] = _format_values(values)
    fields: dict[str, Any] = {
        "name": f"pass-{finding.number}",
        captured.language: shader_file,
        "entry": captured.entry,
        "with_files": tuple(captured.with_files),
        "defines": captured.defines,
        "dtype": "f16" if captured.is_f16 else "",
        "shapes": (captured.shape,),
        "result": captured.result,
        "workgroups": captured.workgroups,
        "set": settings,
    }
    comments = [
        GENERATED_FILE_HEADER,
        f"Its files: {json.dumps(list(files))}",
        format_finding_title(finding),
        *captured.notes,
    ]
    lines = [f"# {escape_unprintable(comment)}" for comment in comments]
    lines += ["", format_table("case", {key: value for key, value in fields.items() if value})]
    # The digest is a trailer, which preserves a shader's line numbers. numpy ignores bytes after the array data.
    files = {name: fill_digest(data + f"\n// {DIGEST_PLACEHOLDER}\n".encode()) for name, data in files.items()}
    _write_case_files({CASE_FILE: encode_with_digest("\n".join(lines)), **files}, output_directory)
    return output_directory / CASE_FILE


def _choose_npy_name(input_name: str, existing_files: dict[str, bytes]) -> str:
    """Return a safe file name for the untrusted `input_name`, unique even on a case-insensitive file system."""
    stem = "input-" + re.sub(r"[^A-Za-z0-9_]", "-", input_name)[:80]
    while f"{stem}.npy".lower() in map(str.lower, existing_files):
        stem += "_"
    return f"{stem}.npy"


def _encode_npy(values: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, values, allow_pickle=False)
    return file.getvalue()


def _format_values(values: Array) -> str:
    """Join `values` with commas. numpy prints the shortest decimal that round-trips."""
    return ",".join(str(value).lower() for value in values.reshape(-1))


def _write_case_files(files: dict[str, bytes], output_directory: Path) -> None:
    """Replace the previous case with `files`.

    If any file of the previous case was modified, archive all of its files, since they refer to each other.
    """
    ensure_writable_directory(output_directory)
    with lock_directory(output_directory):
        require_replaceable(output_directory / CASE_FILE)
        previous_names = {CASE_FILE, *_list_previous_case_files(output_directory)}
        for path in (output_directory / name for name in files.keys() - previous_names):
            if os.path.lexists(path) and not is_unmodified(path):
                raise create_path_error(path, "was not written by nanproof and would be lost. Choose another --out.")
        previous_paths = [
            output_directory / name for name in sorted(previous_names) if os.path.lexists(output_directory / name)
        ]
        if all(map(is_unmodified, previous_paths)):
            for path in previous_paths:
                path.unlink()
        else:
            _archive_case(previous_paths, output_directory)
        for name, data in files.items():
            write_atomically(output_directory / name, data)


def _archive_case(paths: list[Path], output_directory: Path) -> None:
    candidates = (output_directory / ARCHIVE_DIRECTORY / f"case-{index}" for index in count(1))
    archive_directory = next(path for path in candidates if not os.path.lexists(path))
    ensure_writable_directory(archive_directory)
    for path in paths:
        path.rename(archive_directory / path.name)
    cause = "it was edited, or written by a nanproof version with no digest"
    write_stderr(escape_unprintable(f"Moved the last case to {archive_directory}: {cause}.") + "\n")


def _list_previous_case_files(output_directory: Path) -> list[str]:
    path = output_directory / CASE_FILE
    if not is_generated_file(path):
        return []
    match = _FILE_LIST_PATTERN.search(path.read_text(encoding="utf-8", errors="replace"))
    with suppress(ValueError):
        names = tomllib.loads(f"names = {match[1] if match else '[]'}")["names"]
        return [name for name in names if re.fullmatch(r"(shader|stand-ins|input-[\w-]*)\.\w+", str(name))]
    return []
