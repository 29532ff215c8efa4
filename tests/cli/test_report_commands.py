"""Tests of `nanproof accept`, `nanproof report` and `nanproof diff`."""

from contextlib import chdir
from pathlib import Path
from xml.etree import ElementTree

import pytest
import typer
from support.commands import run_nanproof
from support.report_factories import (
    NATIVE_CASE_ID,
    PORTABLE_CASE_ID,
    RELU_CASE_ID,
    make_device,
    make_report,
    make_result,
    make_typical_report,
    publish_reports,
    write_json_record,
)

from nanproof.cli.accept import accept as accept_command
from nanproof.cli.diff import diff as diff_command
from nanproof.cli.report import report as report_command
from nanproof.reports.errors import ReportError
from nanproof.reports.files import read_reports

CHECK_ID = "finite/user/wgsl-scalar/f32/check"


def get_exit_status(command, *arguments, **options):
    try:
        command(*arguments, **options)
    except typer.Exit as error:
        return error.exit_code
    return 0


@pytest.fixture
def shard_paths(tmp_path):
    return [
        write_json_record(tmp_path / "shards" / f"{index}.json", make_report(result, shard=(index, 3)))
        for index, result in enumerate(make_typical_report().results, 1)
    ]


def test_merged_shards_equal_unsharded_run(shard_paths, tmp_path):
    assert get_exit_status(report_command, shard_paths[::-1], tmp_path / "out") == 0
    assert read_reports([tmp_path / "out"]) == [make_typical_report()]
    assert get_exit_status(diff_command, tmp_path / "shards", tmp_path / "out") == 0


def test_missing_shard_exits_1_and_cannot_be_accepted(shard_paths, tmp_path, capsys):
    assert get_exit_status(report_command, [shard_paths[0], shard_paths[2]], tmp_path / "out") == 1
    assert "shard 2/3 is missing" in capsys.readouterr().out
    with pytest.raises(ReportError, match="incomplete"):
        accept_command([tmp_path / "out"], tmp_path / "baselines")


def test_duplicate_shard_is_rejected(shard_paths, tmp_path):
    with pytest.raises(ReportError, match="shard 1/3 is repeated"):
        report_command([*shard_paths, shard_paths[0]], tmp_path / "out")


def test_shards_from_different_drivers_are_not_merged(shard_paths, tmp_path):
    write_json_record(
        shard_paths[2], make_report(make_result(RELU_CASE_ID), shard=(3, 3), on=make_device(driver="2.0"))
    )
    assert get_exit_status(report_command, shard_paths, tmp_path / "out") == 1


def test_report_into_input_directory_keeps_input_files(shard_paths, tmp_path):
    for _ in range(2):
        assert get_exit_status(report_command, [tmp_path / "shards"], tmp_path / "shards") == 0
    assert sorted((tmp_path / "shards").glob("*.json")) == shard_paths
    assert (tmp_path / "shards" / "index.html").exists()


def test_report_exit_status_matches_written_verdict(tmp_path):
    report_paths = [write_json_record(tmp_path / "sent" / "a.json", make_report(make_result(PORTABLE_CASE_ID, "fail")))]
    output_directory, baselines = tmp_path / "out", tmp_path / "baselines"
    assert get_exit_status(report_command, report_paths, output_directory) == 1
    assert "nanproof: FAILED" in (output_directory / "summary.md").read_text()
    assert get_exit_status(report_command, report_paths, output_directory, strict=True) == 1
    assert get_exit_status(report_command, report_paths, output_directory, baseline=baselines) == 1
    accept_command(report_paths, baselines)
    assert get_exit_status(report_command, report_paths, output_directory, baseline=baselines) == 0


@pytest.mark.parametrize(
    ("new_reports", "expected_status", "expected_text"),
    [
        ([make_typical_report(on=make_device(driver="2.0"))], 0, "driver: 1.0 -> 2.0"),
        ([make_typical_report(on=make_device(id="other", name="Other"))], 0, "Other (Vulkan) against Acme X1 (Vulkan)"),
        (
            [make_report(make_result(NATIVE_CASE_ID), make_result(PORTABLE_CASE_ID), make_result(RELU_CASE_ID))],
            1,
            "1 newly right",
        ),
        ([make_report(make_result(PORTABLE_CASE_ID), suites=[])], 1, "2 missing"),
        ([make_typical_report(complete=False)], 1, "the new report is incomplete"),
        (
            [make_typical_report(), make_typical_report(on=make_device(id="other", name="Other"))],
            1,
            "Other (Vulkan): only in the new run",
        ),
    ],
)
def test_diff_gives_expected_status_and_summary(tmp_path, capsys, new_reports, expected_status, expected_text):
    for index, report in enumerate(new_reports):
        write_json_record(tmp_path / "new" / f"{index}.json", report)
    old_path = write_json_record(tmp_path / "old.json", make_typical_report())
    assert get_exit_status(diff_command, old_path, tmp_path / "new") == expected_status
    assert expected_text in capsys.readouterr().out


def test_diff_of_runs_that_checked_nothing_exits_1(tmp_path, capsys):
    path = write_json_record(tmp_path / "a.json", make_report(make_result(RELU_CASE_ID, "unsupported")))
    assert get_exit_status(diff_command, path, path) == 1
    assert "The new run: No value was checked" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, "not to blame"), ({"driver": "2.0"}, "cause is unknown"), ({"id": "other"}, "cause is unknown")],
)
def test_driver_is_ruled_out_only_if_device_and_driver_are_unchanged(tmp_path, capsys, fields, expected):
    old = write_json_record(tmp_path / "old.json", make_report(make_result(RELU_CASE_ID)))
    new = write_json_record(
        tmp_path / "new.json",
        make_report(make_result(RELU_CASE_ID, "diverges", fingerprint="beef"), on=make_device(**fields)),
    )
    assert get_exit_status(diff_command, old, new) == 1
    assert expected in capsys.readouterr().out


def test_partial_accept_does_not_rule_out_the_driver_for_retained_cases(tmp_path, capsys):
    upgraded, baselines = make_device(driver="2.0"), tmp_path / "baselines"
    revised = write_json_record(
        tmp_path / "new.json",
        make_report(make_result(RELU_CASE_ID, "diverges", fingerprint="beef"), on=upgraded, suites=[]),
    )
    partial = make_report(make_result(PORTABLE_CASE_ID), on=upgraded, suites=[])
    for accepted, expected in [
        (make_typical_report(), "cause is unknown"),
        (partial, "cause is unknown"),
        (partial, "cause is unknown"),
        (make_typical_report(on=upgraded), "not to blame"),
    ]:
        accept_command([write_json_record(tmp_path / "accepted.json", accepted)], baselines)
        assert get_exit_status(report_command, [revised], tmp_path / "out", baseline=baselines) == 1
        assert expected in capsys.readouterr().out


def test_triage_of_a_case_that_never_ran_exits_1(tmp_path):
    write_json_record(
        tmp_path / "a.json", make_report(make_result(RELU_CASE_ID, "unsupported"), make_result(PORTABLE_CASE_ID))
    )
    unchecked, passed = (
        run_nanproof("triage", case_id, "--from", "a.json", cwd=tmp_path)
        for case_id in (RELU_CASE_ID, PORTABLE_CASE_ID)
    )
    assert (unchecked.returncode, passed.returncode) == (1, 0)
    assert "The case is unchecked" in unchecked.stdout


def test_unchecked_pass_exits_1_in_every_command_that_reads_it(tmp_path):
    path = write_json_record(
        tmp_path / "a.json", make_report(make_result(CHECK_ID, unchecked={"undefined-values": "it timed out"}))
    )
    assert get_exit_status(report_command, [path], tmp_path / "out") == 1
    assert get_exit_status(diff_command, path, path) == 1
    process = run_nanproof("triage", CHECK_ID, "--from", path, cwd=tmp_path)
    assert process.returncode == 1 and "it timed out" in process.stdout


def make_check_report(function, outcome, **fields):
    subject = f"{function}() in a.wgsl"
    return make_report(
        make_result(CHECK_ID, outcome, subject=subject, suite="check.toml"), suites=["check.toml"], **fields
    )


def test_report_lists_checks_of_different_functions_separately(tmp_path, capsys):
    failing = write_json_record(tmp_path / "f/a.json", make_check_report("f", "fail"))
    passing = write_json_record(
        tmp_path / "g/a.json", make_check_report("g", "pass", on=make_device(id="other", name="Other"))
    )
    for path in (failing, passing):
        path.with_name("check.toml").touch()
    with chdir(tmp_path):
        assert get_exit_status(report_command, [Path("g"), Path("f")], Path("out")) == 1
    for text in (capsys.readouterr().out, (tmp_path / "out/summary.md").read_text().replace("`", "")):
        assert "Of your 2 shaders, 1 is wrong, 1 is right." in text
        assert "f() in a.wgsl (WGSL) is not finite on Acme X1" in text
        assert "g() in a.wgsl (WGSL) is finite on Other" in text
        assert "nanproof run f/check.toml" in text
    tests = ElementTree.parse(tmp_path / "out/junit.xml").iter("testcase")
    assert {test.get("name"): test.find("failure") is not None for test in tests} == {
        f"{CHECK_ID} [f() in a.wgsl]": True,
        f"{CHECK_ID} [g() in a.wgsl]": False,
    }


def test_passing_function_does_not_hide_another_that_never_ran(tmp_path, capsys):
    checks = {"f": "unsupported", "g": "pass"}
    paths = [
        write_json_record(tmp_path / f"{name}.json", make_check_report(name, outcome))
        for name, outcome in checks.items()
    ]
    assert get_exit_status(report_command, paths, tmp_path / "out") == 1
    assert "No device ran f() in a.wgsl" in capsys.readouterr().out


def test_check_of_another_function_does_not_delete_the_earlier_report(tmp_path):
    for function, outcome in [("f", "fail"), ("g", "pass")]:
        publish_reports([make_check_report(function, outcome)], tmp_path)
    assert read_reports([tmp_path / "earlier"]) == [make_check_report("f", "fail")]


def test_diff_pairs_checks_by_function(tmp_path, capsys):
    checks = [("f", "fail"), ("g", "pass")]
    publish_reports([make_check_report(*check) for check in checks], tmp_path / "old")
    publish_reports([make_check_report(*check) for check in reversed(checks)], tmp_path / "new")
    assert get_exit_status(diff_command, tmp_path / "old", tmp_path / "new") == 0
    first, second = (write_json_record(tmp_path / f"{name}.json", make_check_report(name, "pass")) for name in "fg")
    assert get_exit_status(diff_command, first, second) == 1
    output = capsys.readouterr().out
    assert "pass -> absent from check.toml, for f() in a.wgsl" in output
    assert "absent -> pass, for g() in a.wgsl" in output
