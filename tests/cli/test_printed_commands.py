"""Tests that every printed command works in a shell in the same working directory, and leaves the report intact."""

import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright
from support.browser import launch_chromium, open_page, save_download
from support.commands import run_nanproof, run_pasted_command
from support.markers import needs_chromium

from nanproof.reports.files import read_reports

pytestmark = [pytest.mark.subprocess, needs_chromium]

CASE_FILE_TEXT = """
[[case]]
name = "it's $HOME"
op = "relu"
glsl = "../shaders/act.glsl:ours"
inputs = [[2, -1]]

[[case]]
name = "plain"
op = "relu"
inputs = [[nan]]
"""
COMMAND_PATTERN = re.compile(r"\bnanproof (?:run|triage|accept|snippet|page|judge|check|sweep|report|diff) [^`\n]*")
TARGET_OPTIONS = ("--target", "glsl-packed")
EXPECTED_TEXT_BY_SUBCOMMAND = {"run": ": 1 case and", "judge": "Report:", "triage": "repro.py", "snippet": "nanproof_"}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright.chromium)


@pytest.fixture
def project(tmp_path):
    for path, text in {"my ci/k.toml": CASE_FILE_TEXT, "shaders/act.glsl": "float ours(float a) { return a; }"}.items():
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).write_text(text)
    return tmp_path


def extract_report_commands(browser, output_directory):
    """Return the commands in the HTML, Markdown and JUnit reports. HTML commands come from the rendered page."""
    junit = ElementTree.parse(output_directory / "junit.xml").getroot()
    with open_page(browser, output_directory / "index.html") as page:
        page.goto(f"{page.url}#op={read_reports([output_directory])[0].results[0].op}")
        page.locator("#panel .case").first.wait_for()
        for case in page.locator("#panel .wrong:not([open]) > summary").element_handles():
            case.click()
        page.locator("#panel .wrong .permalink").nth(page.locator("#panel .wrong").count() - 1).wait_for()
        html_commands = page.locator("#panel .command pre").all_text_contents()
    return {
        "html": html_commands,
        "markdown": COMMAND_PATTERN.findall((output_directory / "summary.md").read_text()),
        "junit": COMMAND_PATTERN.findall("\n".join(junit.itertext())),
    }


def get_subcommands(commands):
    return {command.split()[1] for command in commands}


def assert_commands_work(commands, cwd, output_directory):
    """Run `commands` in a shell. Each must print its expected text and leave `output_directory` unchanged."""
    original_files = {path: path.read_bytes() for path in output_directory.iterdir() if path.is_file()}
    for command in dict.fromkeys(commands):
        process = run_pasted_command(command, cwd)
        subcommand = command.split()[1]
        expected_text = EXPECTED_TEXT_BY_SUBCOMMAND.get(subcommand, "Wrote")
        assert expected_text in process.stdout, f"{command}\n{process.stdout}{process.stderr}"
        assert process.returncode in ((0, 1) if subcommand in ("run", "judge") else (0,))
        assert {path: path.read_bytes() for path in output_directory.iterdir() if path.is_file()} == original_files


def assert_path_not_disclosed(private_path, *directories):
    for directory in directories:
        for path in directory.iterdir():
            assert path.is_dir() or str(private_path) not in path.read_text(errors="replace")


@pytest.mark.browser
@pytest.mark.device
def test_commands_printed_by_run_and_triage_work(browser, project):
    output_directory = project / "nanproof-results"
    output_directory.mkdir()
    # With a JSON file that is not a report in it, the directory itself cannot be passed to accept or triage.
    (output_directory / "package.json").write_text("{}")
    process = run_nanproof(
        "run", project / "my ci/k.toml", *TARGET_OPTIONS, "--strict", "--baseline", "known", cwd=project
    )
    (output_directory / "package.json").rename(project / "package.json")
    printed = {
        "terminal": COMMAND_PATTERN.findall(process.stdout),
        **extract_report_commands(browser, output_directory),
    }
    (project / "package.json").rename(output_directory / "package.json")
    assert {source: get_subcommands(commands) for source, commands in printed.items()} == {
        "terminal": {"run", "snippet", "triage", "accept"},
        "html": {"run", "snippet"},
        "markdown": {"run", "snippet", "accept"},
        "junit": {"run", "snippet"},
    }
    assert not any(str(project) in command for command in printed["html"])
    assert_commands_work([command for commands in printed.values() for command in commands], project, output_directory)
    issue_commands = COMMAND_PATTERN.findall((project / "nanproof-triage/issue.md").read_text())
    assert get_subcommands(issue_commands) == {"run", "snippet"}
    assert_commands_work(issue_commands, project, output_directory)
    assert_path_not_disclosed(project, output_directory, project / "nanproof-triage", project / "known")


@pytest.mark.browser
@pytest.mark.device
def test_commands_printed_by_run_in_rerun_directory_work(browser, project):
    output_directory = project / "nanproof-rerun"
    selection = ("--op", "relu", "--kernel", "mask", "--scenario", "specials", "--dtype", "f32", *TARGET_OPTIONS)
    process = run_nanproof("run", *selection, "--strict", "--out", output_directory.name, cwd=project)
    assert_commands_work(
        [*COMMAND_PATTERN.findall(process.stdout), *extract_report_commands(browser, output_directory)["html"]],
        project,
        output_directory,
    )
    assert_commands_work(
        COMMAND_PATTERN.findall((project / "nanproof-triage/issue.md").read_text()), project, output_directory
    )


@pytest.mark.browser
@pytest.mark.device
def test_commands_printed_by_check_and_moved_report_work(browser, project):
    check_arguments = ("check", "--glsl", "shaders/act.glsl", "--op", "identity", "--dtype", "f32", *TARGET_OPTIONS)
    (project / "shaders/act.glsl").write_text("float ours(float a) { return a == 1.0 ? 0.0 : a; }")
    assert get_subcommands(COMMAND_PATTERN.findall(run_nanproof(*check_arguments, cwd=project).stdout)) == {"snippet"}
    printed = COMMAND_PATTERN.findall(run_nanproof(*check_arguments, "--out=-checked", cwd=project).stdout)
    assert get_subcommands(printed) == {"snippet", "triage"}
    assert_commands_work(
        [*printed, *extract_report_commands(browser, project / "-checked")["html"][:1]], project, project / "-checked"
    )
    (project / "-checked").rename(project / "moved")
    printed = COMMAND_PATTERN.findall(run_nanproof("report", "moved", "--strict", "--out", "all", cwd=project).stdout)
    assert get_subcommands(printed) == {"run", "triage"}
    assert_commands_work([printed[0], printed[-1]], project, project / "all")


@pytest.mark.browser
@pytest.mark.device
def test_commands_printed_by_page_and_judge_work_without_case_file(browser, project):
    run_nanproof("run", "relu/portable/glsl-packed/f32/specials", cwd=project)
    printed = COMMAND_PATTERN.findall(run_nanproof("page", "my ci/k.toml", *TARGET_OPTIONS, cwd=project).stdout)
    with open_page(browser, project / "nanproof.html") as page:
        results_path = save_download(page, project / "nanproof-results.json")
    # Simulate results from a device that this machine does not have.
    results_path.write_text(results_path.read_text().replace("llvmpipe", "Adreno"))
    shutil.rmtree(project / "my ci")
    shutil.rmtree(project / "shaders")
    assert get_subcommands(printed) == {"judge"}
    assert_commands_work(printed, project, project / "nanproof-results")
    printed = COMMAND_PATTERN.findall(run_nanproof("judge", results_path, "--out", "theirs", cwd=project).stdout)
    assert get_subcommands(printed) == {"run", "page", "snippet", "triage"}
    assert_commands_work(printed, project, project / "theirs")
    assert get_subcommands(extract_report_commands(browser, project / "theirs")["html"]) == {"run", "page", "snippet"}
    assert_commands_work(
        COMMAND_PATTERN.findall((project / "nanproof-triage/issue.md").read_text()), project, project / "theirs"
    )


@pytest.mark.browser
def test_commands_for_case_file_in_home_directory_work_and_omit_home_path(browser, project, tmp_path_factory):
    """A relative path from outside the home directory into it would disclose the user name."""
    other_directory = tmp_path_factory.mktemp("elsewhere")
    arguments = ("run", project / "my ci/k.toml", "--kernel", "user", *TARGET_OPTIONS)
    process = run_nanproof(*arguments, cwd=other_directory, HOME=str(project))
    output_directory = other_directory / "nanproof-results"
    assert str(project) in process.stdout
    assert_commands_work(
        [*COMMAND_PATTERN.findall(process.stdout), *extract_report_commands(browser, output_directory)["html"]],
        other_directory,
        output_directory,
    )
    assert_path_not_disclosed(Path(project.name), output_directory)
    run_nanproof(*arguments, "--out", project / "out", cwd=other_directory, HOME=str(project))
    assert extract_report_commands(browser, project / "out") == {"html": [], "markdown": [], "junit": []}


@pytest.mark.device
def test_snippet_command_printed_by_multi_op_sweep_works(project):
    ops = ["sign", "asinh", "acosh", "relu", "relu6", "softplus", "log_sigmoid", "hardswish"]
    process = run_nanproof("sweep", *ops, "--dtype=f16", cwd=project)
    printed = COMMAND_PATTERN.findall(process.stdout)
    assert get_subcommands(printed) == {"snippet"}, process.stdout + process.stderr
    assert_commands_work(printed, project, project)
