"""Tests that an output directory never reports OK if a run that shares the directory has failed."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.commands import NANPROOF_COMMAND, run_nanproof
from support.markers import needs_posix
from support.report_factories import (
    PORTABLE_CASE_ID,
    RELU_CASE_ID,
    make_report,
    make_result,
    make_typical_report,
    publish_reports,
)

from nanproof.reports.compare.verdict import compute_verdict
from nanproof.reports.errors import ReportError
from nanproof.reports.files import PAGE_FILENAMES, read_reports
from nanproof.reports.render.output_directory import OutputDirectory, invalidate_verdict

CASE_ID = "abs/portable/glsl-packed/f32/specials"


def begin_run(directory, shard=None):
    run = OutputDirectory(directory, shard=shard)
    run.begin_run()
    return run


def finish_run(run, outcome, selection="a"):
    reports = [
        make_report(make_result(PORTABLE_CASE_ID if run.shard == (1, 2) else RELU_CASE_ID, outcome), shard=run.shard)
    ]
    reports[0].scope = replace(reports[0].scope, selection=selection)
    run.write_pages(reports, compute_verdict(reports), run.save_reports(reports))


def read_summary(directory):
    return (directory / "summary.md").read_text()


@pytest.mark.parametrize(
    ("first", "second"), [(None, None), (None, (1, 2)), ((1, 2), None), ((1, 2), (1, 2)), ((1, 2), (2, 3))]
)
def test_second_concurrent_run_is_refused_and_changes_nothing(tmp_path, first, second):
    run = begin_run(tmp_path, first)
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ReportError, match="in use by another"), OutputDirectory(tmp_path, shard=second) as other:
        other.begin_run()
    invalidate_verdict([], tmp_path, "a usage error")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents
    finish_run(run, "fail")
    assert "nanproof: FAILED" in read_summary(tmp_path)
    assert not list(tmp_path.glob("*.lock"))


@pytest.mark.subprocess
def test_lock_excludes_another_process_until_its_holder_is_killed(tmp_path):
    with subprocess.Popen([*NANPROOF_COMMAND, "run", "--out", "out"], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        refused = run_nanproof("run", CASE_ID, "--out", "out", cwd=tmp_path)
        process.kill()
    assert refused.returncode == 2 and "in use by another" in refused.stderr
    publish_reports([make_typical_report(shard=(1, 2))], tmp_path / "out")
    assert not list((tmp_path / "out").glob(".*"))


@pytest.mark.parametrize("selection", ["a", "b"])
def test_passing_shard_reports_the_failure_of_a_concurrent_shard(tmp_path, selection):
    first, second = begin_run(tmp_path, (1, 2)), begin_run(tmp_path, (2, 2))
    finish_run(first, "fail")
    finish_run(second, "pass", selection)
    assert "nanproof: FAILED" in read_summary(tmp_path)
    assert all("Shard 1/2 in this directory" in (tmp_path / name).read_text() for name in PAGE_FILENAMES)


def test_pages_report_ok_only_after_every_started_shard_passes(tmp_path):
    first, second = begin_run(tmp_path, (1, 2)), begin_run(tmp_path, (2, 2))
    finish_run(first, "pass")
    assert "Shard 2/2 in this directory: This run has not finished" in read_summary(tmp_path)
    second.abort_run("no device")
    finish_run(begin_run(tmp_path, (1, 2)), "pass")
    assert "Shard 2/2 in this directory: This run gave no verdict: no device" in read_summary(tmp_path)
    finish_run(begin_run(tmp_path, (2, 2)), "pass")
    assert "nanproof: OK" in read_summary(tmp_path)
    assert len(read_reports([tmp_path])) == 2 and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("shard", "selection", "expected"),
    [((2, 2), "a", "FAILED"), ((2, 2), "b", "OK"), ((2, 3), "a", "OK"), (None, "", "OK")],
)
def test_earlier_shard_failure_counts_only_in_the_same_run(tmp_path, shard, selection, expected):
    finish_run(begin_run(tmp_path, (1, 2)), "fail")
    finish_run(begin_run(tmp_path, shard), "pass", selection)
    assert f"nanproof: {expected}" in read_summary(tmp_path)


@contextmanager
def make_read_only(directory):
    user_id = os.geteuid()
    directory.chmod(0o555)
    os.seteuid(user_id or 65534)  # root ignores permission bits, so switch to nobody
    try:
        yield
    finally:
        os.seteuid(user_id)
        directory.chmod(0o755)


@needs_posix
def test_read_only_directory_is_reported_as_stale(tmp_path, monkeypatch, capsys):
    publish_reports([make_typical_report()], tmp_path)
    monkeypatch.chdir(tmp_path)
    with make_read_only(tmp_path), pytest.raises(ReportError, match="not a writable"), OutputDirectory(Path()) as run:
        run.begin_run()
    assert "The verdict in index.html, junit.xml, summary.md is from an earlier run" in capsys.readouterr().err
