"""Tests that no command overwrites or deletes a generated file that the user has modified."""

import codecs
import io
import json
import re

import numpy as np
import pytest
from support.commands import run_nanproof
from support.report_factories import (
    NATIVE_CASE_ID,
    make_report,
    make_result,
    make_typical_report,
    publish_reports,
    write_json_record,
)

from nanproof.backends.errors import InputError
from nanproof.cli.snippet import snippet
from nanproof.conformance.commands.triage.files import archive_previous_files
from nanproof.conformance.commands.triage.repro import _encode_npz
from nanproof.reports.digest import DIGEST_PLACEHOLDER, fill_digest, is_unmodified
from nanproof.reports.files import GENERATED_HEADER_COMMENT, PAGE_FILENAMES, read_reports
from nanproof.reports.render.generated import remove_generated_file, write_generated_file

NOTE = b"\n# a note that the user added\n"


def append_note(path):
    path.write_bytes(path.read_bytes() + NOTE)
    return path.read_bytes()


def read_all_files(directory):
    return [path.read_bytes() for path in directory.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda data: data, True),
        (lambda data: data.replace(b"\n", b"\r\n"), True),
        (lambda data: codecs.BOM_UTF8 + data, True),
        (lambda data: data + b"x", False),
        (lambda data: b"x" + data, False),
        (lambda data: data.replace(b"body", b"Body"), False),
        (lambda data: re.sub(rb" nanproof-digest:\w+", b"", data), False),
    ],
)
def test_digest_detects_edits_but_not_encoding_conversions(tmp_path, transform, expected):
    path = tmp_path / "summary.md"
    write_generated_file(path, f"{GENERATED_HEADER_COMMENT}\nbody\n")
    path.write_bytes(transform(path.read_bytes()))
    assert is_unmodified(path) == expected


def test_digest_ignores_digests_in_embedded_text(tmp_path):
    embedded = fill_digest(f"// {DIGEST_PLACEHOLDER}\n".encode()).decode()
    write_generated_file(tmp_path / "header", f"{GENERATED_HEADER_COMMENT}\n{embedded}")
    write_generated_file(tmp_path / "copy", (tmp_path / "header").read_text() + "more")
    (tmp_path / "trailer").write_bytes(fill_digest(f"{embedded}// {DIGEST_PLACEHOLDER}".encode()))
    assert all(map(is_unmodified, tmp_path.iterdir()))


def test_remove_generated_keeps_only_modified_files(tmp_path):
    for name in ("edited", "unmodified"):
        write_generated_file(tmp_path / name, GENERATED_HEADER_COMMENT)
    edited = append_note(tmp_path / "edited")
    for name in ("edited", "unmodified", "absent"):
        remove_generated_file(tmp_path / name)
    assert read_all_files(tmp_path) == read_all_files(tmp_path / "earlier") == [edited]


def test_edited_pages_and_reports_survive_later_runs(tmp_path):
    publish_reports([make_typical_report()], tmp_path)
    report_path = tmp_path / "acme-x1-vulkan.json"
    report_path.write_text(json.dumps(json.loads(report_path.read_text()) | {"note": "seen on CI"}))
    edited = [report_path.read_bytes(), *(append_note(tmp_path / name) for name in PAGE_FILENAMES)]
    for report in (
        make_typical_report(),
        make_report(make_result(NATIVE_CASE_ID)),
        make_typical_report(),
        make_typical_report(),
    ):
        publish_reports([report], tmp_path)
    assert set(edited) <= set(read_all_files(tmp_path / "earlier"))


def test_directory_without_digests_is_archived_once_and_reused(tmp_path):
    write_json_record(tmp_path / "acme-x1-vulkan.json", make_typical_report())
    for name in PAGE_FILENAMES:
        (tmp_path / name).write_text(f"{GENERATED_HEADER_COMMENT}\n{name} from 0.2.0")
    originals = read_all_files(tmp_path)
    for _ in range(3):
        publish_reports([make_typical_report()], tmp_path)
    assert sorted(read_all_files(tmp_path / "earlier")) == sorted(originals)
    assert read_reports([tmp_path]) == [make_typical_report()]


def test_snippet_refuses_to_replace_an_edited_snippet(tmp_path):
    path = tmp_path / "kernels.wgsl"
    snippet(["relu"], "wgsl", out=path)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    snippet(["tanh"], "wgsl", out=path)
    current = path.read_bytes()
    without_digest = re.sub(rb"\n// nanproof-digest:\w+\n", b"", current)
    for original in (current, without_digest):
        path.write_bytes(original + NOTE)
        with pytest.raises(InputError, match="would be lost"):
            snippet(["tanh"], "wgsl", out=path)
        assert path.read_bytes() == original + NOTE
    path.write_bytes(without_digest)
    snippet(["tanh"], "wgsl", out=path)
    assert path.read_bytes() == current


@pytest.mark.device
def test_check_archives_an_edited_case_file(tmp_path):
    arguments = ["check", "--glsl", "abs(a)", "--op", "abs", "--dtype", "f32", "--target", "glsl-packed", "--out", "."]
    run_nanproof(*arguments, cwd=tmp_path)
    edited = append_note(tmp_path / "check.toml")
    process = run_nanproof(*arguments, cwd=tmp_path)
    assert process.returncode == 0 and "Moved check.toml" in process.stderr
    assert read_all_files(tmp_path / "earlier") == [edited]


@pytest.mark.device
def test_triage_archives_edited_files_and_does_not_accumulate_unmodified_ones(tmp_path):
    assert run_nanproof("triage", "relu/mask/glsl-packed/f32/specials", "--out", ".", cwd=tmp_path).returncode == 0
    originals = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(originals) > 1 and all(map(is_unmodified, originals))
    edited = append_note(tmp_path / "issue.md")
    for _ in range(4):
        archive_previous_files(tmp_path)
        for path, data in originals.items():
            path.write_bytes(data)
    assert (tmp_path / "earlier/issue.md").read_bytes() == edited
    assert len(read_all_files(tmp_path / "earlier")) == 2 * len(originals)


def test_reproducer_archive_has_a_digest_and_loads(tmp_path):
    data = _encode_npz({"x": np.arange(4.0)})
    (tmp_path / "repro.npz").write_bytes(data)
    assert is_unmodified(tmp_path / "repro.npz")
    assert np.load(io.BytesIO(data))["x"].tolist() == [0, 1, 2, 3]
