"""A baseline case is reported missing if the run would have selected it, regardless of how it was removed."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest
from support.commands import run_nanproof
from support.devices import REPOSITORY_ROOT

from nanproof.reports.compare.accept import accept_reports
from nanproof.reports.files import read_reports

pytestmark = pytest.mark.device


def format_case_table(name, language="wgsl", kernel="abs(a)"):
    return f'[[case]]\nname = "{name}"\nop = "abs"\n{language} = "{kernel}"\ninputs = [[1, -2]]\n'


class Checkout:
    def __init__(self, path):
        self.path = path

    def write(self, name, *tables):
        (self.path / name).parent.mkdir(exist_ok=True)
        (self.path / name).write_text("".join(tables))

    def run_and_accept(self, *arguments):
        run_nanproof("run", *arguments, cwd=self.path)
        self.accept()

    def accept(self):
        accept_reports(read_reports([self.path / "nanproof-results"]), self.path / "known")

    def find_missing(self, *arguments):
        """Run against the baseline and return the names of the missing cases. Assert exit status 1 if any, else 0."""
        process = run_nanproof("run", *arguments, "--baseline", "known", cwd=self.path)
        lines = [line for line in process.stdout.splitlines() if "-> absent" in line or "missing case" in line]
        names = {word.strip(",").split("/")[-1] for line in lines for word in line.split() if word.count("/") == 4}
        assert process.returncode == (1 if names else 0), process.stdout + process.stderr
        return names


@pytest.fixture(scope="module")
def recorded_checkout_path(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("recorded"))
    checkout.write("ci/k.toml", format_case_table("one"), format_case_table("two"), format_case_table("gl", "glsl"))
    with contextlib.chdir(checkout.path):
        checkout.run_and_accept("ci/k.toml")
    return checkout.path


@pytest.fixture
def checkout(recorded_checkout_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Checkout(shutil.copytree(recorded_checkout_path, tmp_path, dirs_exist_ok=True))


@pytest.mark.subprocess
def test_removing_only_case_of_a_language_reports_it_missing(checkout):
    checkout.write("ci/k.toml", format_case_table("one"), format_case_table("two"))
    assert checkout.find_missing("ci/k.toml", "--target", "wgsl") == set()
    assert checkout.find_missing("ci/k.toml", "--device", "vulkan") == set()
    assert checkout.find_missing("ci/k.toml", "-n", "2") == {"gl"}
    checkout.accept()
    assert checkout.find_missing("ci/k.toml") == set()


def test_merged_shards_report_missing_cases(checkout):
    checkout.write("ci/k.toml", format_case_table("one"))
    for shard in ("1/2", "2/2"):
        run_nanproof("run", "ci/k.toml", "--shard", shard, "--dtype", "f32", "--out", "shards", cwd=checkout.path)
    process = run_nanproof("report", "shards", "--baseline", "known", "--out", "merged", cwd=checkout.path)
    assert process.returncode == 1
    assert "f32/two" in process.stdout and "f32/gl" in process.stdout


def test_shard_from_before_case_file_edit_is_not_merged(checkout):
    for shard, kernel in (("1/2", "abs(a)"), ("2/2", "a")):
        checkout.write("ci/k.toml", format_case_table("one", kernel=kernel))
        run_nanproof("run", "ci/k.toml", "--shard", shard, "--out", "shards", cwd=checkout.path)
    assert "shard 1/2 is missing" in run_nanproof("report", "shards", "--out", "merged", cwd=checkout.path).stdout


def test_filtered_run_reports_only_selected_cases_missing(checkout):
    checkout.write("ci/k.toml", format_case_table("one"), format_case_table("gl", "glsl"))
    assert checkout.find_missing("ci/k.toml", "--target", "wgsl") == {"two"}
    assert checkout.find_missing("ci/k.toml", "-k", "not gl", "--op", "ABS") == {"two"}
    assert checkout.find_missing("ci/k.toml", "-k", "not two") == set()


@pytest.mark.subprocess
@pytest.mark.parametrize(("keyword", "exit_status"), [("wgsl", 1), ("not two", 0), ("not two] and wgsl", 0)])
def test_pytest_keyword_filter_reports_only_selected_cases_missing(checkout, keyword, exit_status):
    checkout.write("ci/k.toml", format_case_table("one"), format_case_table("gl", "glsl"))
    flags = ["--cases=ci/k.toml", "--baseline=known", "-k", keyword, "-p", "no:cacheprovider"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", REPOSITORY_ROOT / "conformance", *flags], capture_output=True, text=True
    )
    assert (process.returncode, "2 missing" in process.stdout) == (exit_status, bool(exit_status)), process.stdout


def test_renamed_case_file_is_same_suite(checkout):
    os.rename("ci/k.toml", "ci/new.toml")
    assert checkout.find_missing("ci/new.toml") == set()
    checkout.write("ci/new.toml", format_case_table("one"))
    assert checkout.find_missing("ci/new.toml") == {"two", "gl"}
    checkout.accept()
    assert "k.toml" not in "".join(path.read_text() for path in (checkout.path / "known").iterdir())


def test_case_files_with_same_basename_are_distinct_and_deleted_file_is_missing(checkout):
    checkout.write("mac/k.toml", format_case_table("one", kernel="a"), format_case_table("three"))
    checkout.run_and_accept("mac/k.toml")
    assert checkout.find_missing("ci/k.toml") == checkout.find_missing(checkout.path / "mac" / "k.toml") == set()
    os.remove("mac/k.toml")
    assert checkout.find_missing("ci/k.toml") == {"one", "three"}


def test_deleted_case_file_is_missing_from_schema_1_baseline(checkout):
    checkout.write("other.toml", format_case_table("other"))
    checkout.run_and_accept("other.toml")
    for path in (checkout.path / "known").iterdir():
        path.write_text(path.read_text().replace("schema: 3", "schema: 1").replace("suite=ci/", "suite="))
    assert checkout.find_missing("other.toml") == set()
    os.remove("ci/k.toml")
    assert checkout.find_missing("other.toml") == {"one", "two", "gl"}


def test_run_from_subdirectory_leaves_baseline_unchanged(checkout, monkeypatch):
    checkout.write("other.toml", format_case_table("other"))
    checkout.run_and_accept("other.toml")
    before = [path.read_text() for path in sorted((checkout.path / "known").iterdir())]
    for command in (("run", "k.toml"), ("accept", "nanproof-results")):
        assert run_nanproof(*command, "--baseline", "../known", cwd=checkout.path / "ci").returncode == 0
    assert [path.read_text() for path in sorted((checkout.path / "known").iterdir())] == before


def test_finite_error_counts_as_change_only_at_factor_of_ten(checkout):
    def run_with_factor(factor):
        checkout.write("ci/k.toml", format_case_table("gl", "glsl", f"abs(a) * {factor}"))
        return run_nanproof("run", "ci/k.toml", "--target", "glsl", "--baseline", "known", cwd=checkout.path)

    run_with_factor(1.001)
    checkout.accept()
    assert run_with_factor(1.002).returncode == 0
    assert "largest error 0.001 -> 1e+30" in run_with_factor(1e30).stdout
    assert "nanproof-results --baseline known --force" in run_with_factor("nonsense").stdout
