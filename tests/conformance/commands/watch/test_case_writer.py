"""Writing a watch case preserves the user's edits to the files of a previous case."""

import os
from pathlib import Path

import pytest

from nanproof.conformance.commands.watch.capture_decoding import decode_capture
from nanproof.conformance.commands.watch.case_writer import write_case
from nanproof.conformance.commands.watch.recording import read_recording
from nanproof.conformance.suites.case_file import parse_cases, read_case_file
from nanproof.reports.errors import ReportError

WATCH_FILE = Path(__file__).parents[3] / "formats" / "0.2.0" / "watch" / "finding.json"


def write_example_case(output_directory):
    scope, finding = read_recording(WATCH_FILE).findings[0]
    return write_case(decode_capture(scope.capture), finding, output_directory)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_unmodified_case_is_replaced_without_an_archive(tmp_path):
    write_example_case(tmp_path)
    write_example_case(tmp_path)
    assert not (tmp_path / "earlier").exists()


@pytest.mark.parametrize("name", ["case.toml", "shader.wgsl", "input-input.npy"])
def test_modified_case_is_archived_with_all_its_files(tmp_path, name):
    write_example_case(tmp_path)
    original_files = read_files(tmp_path)
    (tmp_path / name).write_bytes(original_files[name] + b"\n")
    os.utime(tmp_path / name, (0, 0))  # a copied or checked-out file can have any mtime
    modified_files = read_files(tmp_path)
    for _ in range(3):
        write_example_case(tmp_path)
    assert read_files(tmp_path) == original_files
    assert read_files(tmp_path / "earlier" / "case-1") == modified_files
    assert parse_cases(read_case_file(tmp_path / "earlier" / "case-1" / "case.toml"))


def test_existing_user_file_named_like_the_shader_is_not_overwritten(tmp_path):
    (tmp_path / "shader.wgsl").write_text("// mine")
    with pytest.raises(ReportError, match="not written by nanproof"):
        write_example_case(tmp_path)
    assert read_files(tmp_path) == {"shader.wgsl": b"// mine"}
