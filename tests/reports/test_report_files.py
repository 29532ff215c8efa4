"""Reading untrusted report files, and writing an output directory without data loss."""

import getpass
import json
import os
import platform
from pathlib import Path

import jsonschema
import msgspec
import pytest
from support.devices import REPOSITORY_ROOT
from support.report_factories import (
    NATIVE_CASE_ID,
    RELU_CASE_ID,
    make_device,
    make_report,
    make_result,
    make_typical_report,
    publish_reports,
    write_json_record,
)

from nanproof.reports import files
from nanproof.reports.compare.baseline import format_baseline, load_baseline
from nanproof.reports.compare.verdict import compute_verdict
from nanproof.reports.errors import ReportError
from nanproof.reports.files import format_report_stem, read_reports, write_atomically
from nanproof.reports.records import SCHEMA_VERSION
from nanproof.reports.redaction import format_public_path, redact_paths
from nanproof.reports.render.output_directory import OutputDirectory
from nanproof.reports.schema import generate_report_schema

FORMATS_DIRECTORY = REPOSITORY_ROOT / "tests" / "formats"
SCHEMA_FILE = REPOSITORY_ROOT / "docs" / "report.schema.json"
REPORT_JSON = msgspec.json.encode(make_typical_report())
NEWER_SCHEMA_JSON = msgspec.json.encode(make_typical_report(schema=SCHEMA_VERSION + 1))


def publish_to_directory(output_directory, *reports):
    publish_reports(list(reports), output_directory)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (REPORT_JSON[:-40], "cut off"),
        (b"", "cut off"),
        (b"\x89PNG\r\n", "not JSON"),
        (REPORT_JSON.replace(b"Acme", b"\xff\xfe"), "not JSON"),
        (REPORT_JSON.replace(b":324", b":NaN"), "not JSON"),
        (b'{"name": "left-pad"}', "not a nanproof report"),
        (b"[1, 2]", "not a nanproof report"),
        (REPORT_JSON.replace(b'"diverges"', b'"fine"'), "results[0].outcome"),
        (REPORT_JSON.replace(b'"shard":null', b'"shard":[1,0]'), "not a nanproof report"),
        (REPORT_JSON.replace(b'"shard":null', b'"shard":[4,3]'), "no shard 4 of 3"),
        (NEWER_SCHEMA_JSON, "newer nanproof"),
        (b'{"device": "another layout", "schema": 999}', "newer nanproof"),
        (b'{"x":' + b"[" * 2_000_000 + b"]" * 2_000_000 + b"}", "nested too deeply"),
        (msgspec.json.encode(make_report(make_result(NATIVE_CASE_ID), make_result(NATIVE_CASE_ID))), "twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_report_is_rejected_with_filename_and_cause(tmp_path, content, message):
    write_json_record(tmp_path / "good.json", make_typical_report())
    (tmp_path / "sent.json").write_bytes(content)
    with pytest.raises(ReportError, match=r"sent\.json") as raised:
        read_reports([tmp_path])
    assert message in str(raised.value)


def test_missing_empty_and_oversized_inputs_are_rejected(tmp_path):
    with pytest.raises(ReportError, match="holds no reports"):
        read_reports([tmp_path])
    with pytest.raises(ReportError, match=r"gone\.json cannot be read"):
        read_reports([tmp_path / "gone.json"])
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(ReportError, match=r"huge\.json is larger than the limit"):
        read_reports([tmp_path])


def test_report_with_bom_crlf_and_uppercase_name_parses_identically(tmp_path):
    text = json.dumps(json.loads(REPORT_JSON), indent=2, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "REPORT.JSON").write_bytes(text.encode("utf-8-sig"))
    assert read_reports([tmp_path]) == [make_typical_report()]


def test_report_filename_includes_device_ordinal_and_shard():
    assert format_report_stem(make_report()) == "acme-x1-vulkan"
    assert format_report_stem(make_report(on=make_device(ordinal=2), shard=(1, 3))) == "acme-x1-vulkan-2.shard-1-of-3"


def test_device_id_cannot_escape_output_directory(tmp_path):
    device_ids = ["../up", "/etc/x", "..\\up", "..", "a\x00b", "x" * 999, "Up", "up", "up\n"]
    publish_to_directory(
        tmp_path / "out", *(make_typical_report(on=make_device(id=device_id)) for device_id in device_ids)
    )
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert sorted(report.device.id for report in read_reports([tmp_path / "out"])) == sorted(device_ids)


def test_same_device_from_two_machines_gets_separate_files(tmp_path):
    publish_to_directory(tmp_path, make_typical_report(), make_typical_report(on=make_device(driver="2.0")))
    assert {(report.device.ordinal, report.device.driver) for report in read_reports([tmp_path])} == {
        (1, "1.0"),
        (2, "2.0"),
    }


def test_failed_atomic_write_keeps_previous_content(tmp_path):
    path = tmp_path / "a.json"
    write_atomically(path, b"old")
    with pytest.raises(TypeError):
        write_atomically(path, "not bytes")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_unwritable_output_directory_is_rejected_before_run(tmp_path):
    (tmp_path / "file").touch()
    for output_directory in (tmp_path / "file", tmp_path / "file" / "below"):
        with pytest.raises(ReportError, match="not a writable directory"):
            OutputDirectory(output_directory).begin_run()


@pytest.mark.parametrize("filename", files.PAGE_FILENAMES)
def test_user_file_with_page_filename_is_not_overwritten(tmp_path, filename):
    (tmp_path / filename).write_text("mine")
    with pytest.raises(ReportError, match=filename):
        publish_to_directory(tmp_path, make_typical_report())
    assert (tmp_path / filename).read_text() == "mine"


def test_previous_reports_are_archived_and_unrelated_files_are_kept(tmp_path, capsys):
    old_report = make_typical_report(on=make_device(id="old-vulkan", name="Old card"))
    publish_to_directory(tmp_path, old_report)
    (tmp_path / "notes.json").write_text("{}")
    (tmp_path / "acme-x1-vulkan.json").write_text('{"nanproof": "is what I use"}')
    write_json_record(tmp_path / "kept.json", old_report)
    publish_to_directory(tmp_path, make_typical_report())
    assert {path.name for path in tmp_path.glob("*.json")} == {"acme-x1-vulkan.json", "kept.json", "notes.json"}
    assert read_reports([tmp_path / "earlier" / "old-vulkan.json"]) == [old_report]
    assert "what I use" in (tmp_path / "earlier" / "acme-x1-vulkan.json").read_text()
    assert "Moved 2 files" in capsys.readouterr().err
    assert not any("Old card" in (tmp_path / page).read_text() for page in files.PAGE_FILENAMES)


def test_partial_runs_keep_full_report_in_archive(tmp_path):
    full_report = make_typical_report()
    native_report = make_report(make_result(NATIVE_CASE_ID))
    relu_report = make_report(make_result(RELU_CASE_ID))
    for report in (full_report, full_report):
        publish_to_directory(tmp_path, report)
    assert not (tmp_path / "earlier").exists()
    for report in (
        native_report,
        relu_report,
        make_typical_report(complete=False, on=make_device(id="other")),
        full_report,
        native_report,
    ):
        publish_to_directory(tmp_path, report)
    assert read_reports([tmp_path]) == [native_report]
    assert read_reports([tmp_path / "earlier" / "acme-x1-vulkan.json"]) == [full_report]
    assert len(read_reports([tmp_path / "earlier"])) == 4  # the second copy of full_report replaced the first


def test_report_with_newer_schema_is_archived_not_overwritten(tmp_path):
    (tmp_path / "acme-x1-vulkan.json").write_bytes(NEWER_SCHEMA_JSON)
    publish_to_directory(tmp_path, make_typical_report())
    assert (tmp_path / "earlier" / "acme-x1-vulkan.json").read_bytes() == NEWER_SCHEMA_JSON


def test_public_path_is_relative_or_empty(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path / "alice"))
    assert format_public_path(Path("./ci/k.toml")) == format_public_path(tmp_path / "work/ci/k.toml") == "ci/k.toml"
    assert format_public_path(tmp_path / "cases/k.toml") == "../cases/k.toml"
    for path in ("/srv/k.toml", "../" * 30 + "srv/k.toml", "../alice/k.toml", "line\nbreak.toml"):
        assert format_public_path(Path(path)) == ""


def test_shards_with_same_shard_count_share_output_directory(tmp_path):
    for shard in [None, (1, 2), (1, 3), (2, 3), (3, 3), (2, 3)]:
        publish_to_directory(tmp_path, make_typical_report(shard=shard))
    assert [report.scope.shard for report in read_reports([tmp_path])] == [(1, 3), (2, 3), (3, 3)]
    publish_to_directory(tmp_path, make_typical_report())
    assert read_reports([tmp_path]) == [make_typical_report()]


def test_published_files_redact_username_hostname_and_paths(tmp_path):
    stderr = f"{getpass.getuser()}@{platform.node()}: abort in {Path.home()}/secret/libvk.so"
    reports = [make_report(make_result(NATIVE_CASE_ID, "crash", detail=stderr))]
    output_directory = tmp_path / "out"
    problems = [f"Could not read {tmp_path}/driver.json"]
    publish_reports(reports, output_directory, baseline_directory=tmp_path / "baselines", problems=problems)
    assert read_reports([output_directory])[0].results[0].detail == "...@...: abort in .../libvk.so"
    for file in output_directory.iterdir():
        assert str(tmp_path) not in file.read_text()
        assert "secret" not in file.read_text()


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ('File "/srv/ci/x.py", line 3', 'File ".../x.py", line 3'),
        (r"at C:\Users\Some One\lib\x.dll", "at .../x.dll"),
        ("file:///srv/ci/page.html", "file://.../page.html"),
        (f"{NATIVE_CASE_ID} on /dev/dri/renderD128: a / b, https://example.org/a/b", None),
    ],
)
def test_redact_paths_changes_only_filesystem_paths(text, redacted):
    assert redact_paths(text) == (redacted or text)


def test_published_schema_is_current_and_validates_reports():
    schema = json.loads(SCHEMA_FILE.read_text())
    assert schema == json.loads(generate_report_schema()), "python -m nanproof.reports.schema > docs/report.schema.json"
    jsonschema.validate(json.loads(REPORT_JSON), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(REPORT_JSON.replace(b'"diverges"', b'"fine"')), schema)


def contains_json(actual, expected):
    """Return whether `actual` equals `expected`, ignoring keys that only `actual` has, at any depth."""
    if isinstance(expected, dict):
        return all(key in actual and contains_json(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(contains_json, actual, expected))
    return actual == expected


def test_schema_1_files_load_without_data_loss(tmp_path):
    """The files under formats/ are frozen: a change that breaks this test breaks users' files."""
    fixture_directory = FORMATS_DIRECTORY / "schema-1"
    [report] = read_reports([fixture_directory])
    assert contains_json(
        json.loads(msgspec.json.encode(report)), json.loads((fixture_directory / "report.json").read_bytes())
    )
    baseline = load_baseline(fixture_directory, report.device)
    assert {key.id for key in baseline.entries} == {result.id for result in report.results}
    text = (fixture_directory / f"{report.device.id}.txt").read_text(encoding="utf-8")
    expected = text.replace("schema: 1", f"schema: {SCHEMA_VERSION}").replace("suite=my", "suite=.../my")
    assert format_baseline(baseline) == expected
    assert compute_verdict([report], baseline_directory=fixture_directory).ok
    publish_reports([report], tmp_path, baseline_directory=fixture_directory)
    assert read_reports([tmp_path]) == [report]
