"""The commands that a run's output suggests. Each works in the run's working directory and preserves its reports."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path

import msgspec

from ..compare.verdict import Verdict
from ..device import Device
from ..files import resolve_path
from ..formatting import BROWSER_APIS, format_command
from ..records import ADAPTER, LARGE_SUITE, LIBRARY_FLAGS, Report, Result
from ..redaction import format_public_path
from ..suites import has_known_path, is_case_file

RERUN_DIRECTORY = "nanproof-rerun"
JUDGE_OUTPUT_DIRECTORY = "their-results"


@dataclass(frozen=True)
class CommandBuilder:
    """Formats suggested commands. A method returns an empty value if no command would work."""

    output_directory: Path | None = None
    report_paths: Sequence[Path] = ()  # the directory or files that hold exactly this run's reports
    case_files: Mapping[str, Path] = field(default_factory=dict)  # by suite
    adapter_paths: Mapping[str, str] = field(default_factory=dict)  # by library
    protected_paths: Sequence[Path] = ()  # other reports, or report directories, that a rerun must not overwrite
    is_public: bool = False

    def with_public_paths(self) -> "CommandBuilder":
        """Return a builder that omits any command that would disclose an absolute path."""
        return replace(self, is_public=True)

    def format_rerun_commands(self, result: Result, report: Report) -> dict[str, str]:
        """Return the commands that rerun `result`, by label. A page's remote device requires a new page."""
        operands = self._build_case_operands(result, report)
        device = self._with_adapter_path(report.device)
        if not operands or device.details.get(ADAPTER) == "":
            return {}
        if not report.from_page:
            return {"rerun": format_run_command(operands, result, device, self._rerun_directory)}
        return {
            "rerun here": format_run_command(
                operands, result, report.device, self._rerun_directory, is_local_device=False
            ),
            "rerun there": _format_subcommand(
                "page", operands, [*_build_library_options(device), "--out", f"{RERUN_DIRECTORY}.html"]
            ),
        }

    def format_triage_command(self, result: Result, report: Report, reports: Sequence[Report]) -> str:
        sources = [self._format_path(path) for path in self.report_paths]
        if is_case_file(result.suite) and result.suite in self.case_files:
            sources.append(self._format_path(self.case_files[result.suite]))
        options = [argument for source in sources for argument in ("--from", source)]
        if sum(other_report.device.backend == report.device.backend for other_report in reports) > 1:
            options += ["--device", report.device.id]
        options += _build_library_options(self._with_adapter_path(report.device))
        return _format_subcommand("triage", [result.id], options) if sources and all(options) else ""

    def format_accept_command(self, verdict: Verdict) -> str:
        if not (verdict.outdated_baseline and self.report_paths):
            return ""
        paths = [self._format_path(path) for path in (*self.report_paths, verdict.outdated_baseline)]
        if not all(paths):
            return ""
        *sources, baseline_directory = paths
        force_options = ["--force"] if verdict.needs_force else []
        return _format_subcommand("accept", sources, ["--baseline", baseline_directory, *force_options])

    def _build_case_operands(self, result: Result, report: Report) -> list[str]:
        """Return the command-line operands that select the case of `result`, or [] if its case file is unknown."""
        if not is_case_file(result.suite):
            return [result.id]
        if result.suite in self.case_files and not self.is_public:
            case_file = self._format_path(self.case_files[result.suite])
        else:
            case_file = report.scope.case_files.get(result.suite, result.suite if has_known_path(result.suite) else "")
        return [case_file, result.id] if case_file else []

    def _with_adapter_path(self, device: Device) -> Device:
        """Return `device` with its adapter's local path. A report stores that path only if it is publishable."""
        if device.library not in self.adapter_paths or self.is_public:
            return device
        return msgspec.structs.replace(device, details=device.details | {ADAPTER: self.adapter_paths[device.library]})

    def _format_path(self, path: Path) -> str:
        return format_public_path(path) if self.is_public else path.as_posix()

    @cached_property
    def _rerun_directory(self) -> str:
        return choose_output_directory(
            RERUN_DIRECTORY, [*([self.output_directory] if self.output_directory else []), *self.protected_paths]
        )


def choose_output_directory(base_name: str, report_paths: Iterable[Path]) -> str:
    """Return `base_name`, with a numeric suffix if that directory holds any of `report_paths`."""
    used_directories = {resolve_path(path if os.path.isdir(path) else path.parent) for path in report_paths}
    candidates = (base_name if number == 1 else f"{base_name}-{number}" for number in count(1))
    return next(candidate for candidate in candidates if resolve_path(Path(candidate)) not in used_directories)


def format_run_command(
    operands: Sequence[str], result: Result, device: Device, output_directory: str, *, is_local_device: bool = True
) -> str:
    """Return a `nanproof run` command. Without `is_local_device`, it omits --device and uses the local devices."""
    options = ["--device", device.id] if is_local_device else []
    if result.suite == LARGE_SUITE:
        options.append("--large")
    if device.api in BROWSER_APIS and not device.library:
        options += ["--browser", "chromium"]
    options += _build_library_options(device)
    return _format_subcommand("run", operands, [*options, "--out", output_directory]) if all(options) else ""


def _build_library_options(device: Device) -> list[str]:
    """Return the --library and --library-flag options. Only an adapter needs --library: a case id names the others."""
    options = ["--library", device.details[ADAPTER]] if ADAPTER in device.details else []
    for flag in device.details.get(LIBRARY_FLAGS, "").split():
        options += ["--library-flag", flag]
    return options


def format_judge_command(results_file: str) -> str:
    return _format_subcommand("judge", [results_file], ["--out", JUDGE_OUTPUT_DIRECTORY])


def _format_subcommand(name: str, operands: Sequence[str], options: Sequence[str]) -> str:
    if any(operand.startswith("-") for operand in operands):
        return format_command(name, *options, "--", *operands)
    return format_command(name, *operands, *options)
