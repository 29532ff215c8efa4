"""Tests that the manual's examples run and that its links resolve."""

import re
import shutil
from pathlib import Path

import pytest
from support.commands import run_pasted_command, run_shell
from support.markers import needs_posix

from nanproof.cli.manual import render_commands_page
from nanproof.conformance.diagnosis.causes import CAUSE_TEXTS
from nanproof.conformance.ops.manual import render_ops_page
from nanproof.reports.compare.baseline import read_baseline

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A comment on the line before a block, such as <!-- needs a GPU -->, excludes the block and gives the reason.
CODE_BLOCK_PATTERN = re.compile(r"(?<!-->\n)^```(sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read_page(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.browser
@pytest.mark.subprocess
@needs_posix
@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK_PATTERN.search(read_page(page))], ids=lambda page: page.name
)
def test_documented_commands_exit_with_expected_status(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for language, block in CODE_BLOCK_PATTERN.findall(read_page(page)):
        if language == "toml":
            (tmp_path / "cases.toml").write_text(block, encoding="utf-8")
            continue
        for command in block.replace("\\\n", "").splitlines():
            status_match = re.search(r"# exits (\d)", command)
            process = run_pasted_command(command, tmp_path)
            assert process.returncode == (int(status_match[1]) if status_match else 0), (
                f"{command}\n{process.stdout}{process.stderr}"
            )


@pytest.mark.subprocess
@needs_posix
def test_documented_op_example_runs_and_reports_missing_import(tmp_path):
    for directory in ("backends", "cli", "conformance", "reports"):
        shutil.copytree(ROOT / directory, tmp_path / "nanproof" / directory)
    example = re.search(r"```python\n(.*?)```", read_page(ROOT / "docs/architecture.md"), re.DOTALL)[1]
    with (tmp_path / "nanproof/conformance/ops/table/activations.py").open("a", encoding="utf-8") as ops_file:
        ops_file.write(example)
    process = run_shell(f"PYTHONPATH={tmp_path} python -m nanproof.cli run --op softsign", tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr

    ops_file = tmp_path / "nanproof/conformance/ops/table/activations.py"
    ops_file.write_text(read_page(ops_file).replace("from .arithmetic import divide", ""), encoding="utf-8")
    process = run_shell(f"PYTHONPATH={tmp_path} python -m nanproof.cli run --op softsign", tmp_path)
    assert process.returncode == 1
    assert process.stdout.count("nanproof_softsign cannot be built: name 'divide' is not defined") == 1


@pytest.mark.subprocess
def test_readme_console_example_matches_actual_output():
    command, *lines = re.search(r"```console\n\$ (.*?)```", read_page(ROOT / "README.md"), re.DOTALL)[1].splitlines()
    assert "\n".join(line for line in lines if line != "...") in run_pasted_command(command, ROOT).stdout


def test_generated_pages_are_up_to_date():
    assert read_page(ROOT / "docs/ops.md") == render_ops_page()
    assert read_page(ROOT / "docs/commands.md") == render_commands_page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_page(page)):
        linked_path = page.parent / target if target else page
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(linked_path), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_example_baselines_load_and_reference_known_causes():
    paths = list((ROOT / "examples").glob("*/*.txt"))
    assert paths
    for path in paths:
        assert read_baseline(path).entries
        causes = {
            cause for cause_list in re.findall(r"cause=(\S+)", read_page(path)) for cause in cause_list.split(",")
        }
        assert causes <= {*CAUSE_TEXTS, "unexplained"}
