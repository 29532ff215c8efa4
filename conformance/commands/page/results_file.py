"""Evaluates the results file that a page saved, by regenerating its cases and replaying the saved replies."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from math import prod
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ....backends.browser.bundle import get_output_sizes
from ....backends.browser.devices import build_device_info
from ....backends.errors import InputError
from ....backends.job import Reply
from ....backends.libraries.devices import build_browser_device_info
from ....backends.libraries.job import CallResults, LibraryReply
from ....backends.libraries.names import filter_flags
from ....reports.device import Device
from ....reports.errors import ReportError
from ....reports.files import create_path_error
from ....reports.formatting import escape_unprintable, truncate_text
from ....reports.records import Report, Result
from ...cases.case import Case
from ...cases.compiled import CompiledCase, PreparedCase, compute_job_fingerprint
from ...cases.library import PreparedLibraryCase
from ...oracle.outcome import classify_failed_reply
from ...runner.loop import CaseRun, Runner
from ...runner.report_builder import ReportBuilder
from ...suites.selection import resolve_libraries, resolve_library_flags
from .format_1 import migrate_results_file, restore_entry_point_skipping, restore_native_tolerance
from .format_2 import allow_undefined_macros, has_f16_texels, widen_texels
from .plan import PageManifest, check_page_limits, compute_files_checksum, compute_inputs_digest
from .results_schema import ResultsFile, SavedDevice, SavedReply, create_corruption_error, read_results_file

# These bound the size of a library's JSON reply to one case.
_MAX_BYTES_PER_VALUE = 32
_MAX_SHADER_BYTES = 2**24


def evaluate_results_file(
    path: Path, on_progress: Callable[[int, int], None]
) -> tuple[list[Report], list[str], PageManifest]:
    """Return one report per device, the errors that belong to no case, and the page's manifest."""
    saved = read_results_file(path)
    return *_ResultsReader(path, saved).build_reports(on_progress), saved.plan


class _ReplayDevice:
    """A device handle that replays saved replies. The outputs are one stream, so await the replies in order."""

    can_repeat = False

    def __init__(self, info: Device, saved: SavedDevice, reader: "_ResultsReader") -> None:
        self.device = info
        self._info, self._unavailable_reason, self._reader = info, saved.facts.missing, reader
        self._replies = {reply.id: reply for reply in saved.replies}

    def submit(self, prepared: PreparedCase) -> Callable[[], Reply]:
        if self._unavailable_reason:
            return lambda: Reply("unsupported", message=f"needs {self._info.api}, and {self._unavailable_reason}")
        saved = self._replies[prepared.case.id]
        if isinstance(prepared, PreparedLibraryCase):
            return lambda: self._reader.read_library_reply(prepared, saved)
        assert isinstance(prepared, CompiledCase)
        return lambda: self._reader.read_reply(prepared, self._info, saved)

    def replay_cases(self, cases: Sequence[Case]) -> Iterator[CaseRun]:
        for case, run in zip(cases, Runner([self]).run_all(cases), strict=True):
            ((_, result),) = run.results
            saved = self._replies[case.id]
            if self.device.library:  # a library's shaders are saved with its results
                result.fingerprint = saved.fingerprint
            elif not self._unavailable_reason and saved.fingerprint != result.fingerprint:
                _discard_current_shaders(result, saved)
            yield run


def _discard_current_shaders(result: Result, saved: SavedReply) -> None:
    """Remove this release's shaders from `result`. The page ran different ones, which compiler messages refer to."""
    result.fingerprint, result.shaders = saved.fingerprint, []
    if saved.status == "rejected":
        _, result.detail = classify_failed_reply(Reply("rejected", [], saved.message), is_forbidden=result.forbidden)


class _ResultsReader:
    def __init__(self, path: Path, saved: ResultsFile) -> None:
        self._path, self._saved = path, saved
        # Decompress only as many bytes as the regenerated jobs need, to defeat a decompression bomb.
        self._outputs = gzip.GzipFile(fileobj=io.BytesIO(saved.outputs))

    def build_reports(self, on_progress: Callable[[int, int], None]) -> tuple[list[Report], list[str]]:
        cases_by_device = self._group_cases_by_device()
        saved, reports, problems, done_count = self._saved, [], [], 0
        for saved_device, info, cases in zip(saved.devices, self._list_device_infos(), cases_by_device, strict=True):
            replay_device = _ReplayDevice(info, saved_device, self)
            builder = ReportBuilder([replay_device.device], saved.plan.lanes[saved_device.backend])
            for run in replay_device.replay_cases(cases):
                builder.add_run(run)
                done_count += 1
                on_progress(done_count, sum(map(len, cases_by_device)))
            if saved_device.given_up and builder.completed_count < builder.total_count:
                builder.mark_device_lost(replay_device.device, escape_unprintable(saved_device.given_up))
            reports += [replace(report, from_page=True) for report in builder.build_reports(saved.plan.scope)]
            problems += builder.errors
        if self._read_outputs(1):  # reading to the end also verifies the gzip checksum
            raise create_corruption_error(self._path, "it has more outputs than its cases produce")
        return reports, problems

    def _group_cases_by_device(self) -> list[list[Case]]:
        """Return, for each device, the cases that it has replies for, in reply order."""
        replied_ids = {reply.id for device in self._saved.devices for reply in device.replies}
        if self._saved.nanproof_results == 1:
            self._saved = restore_entry_point_skipping(self._saved)
        if self._saved.nanproof_results <= 2:
            self._saved = allow_undefined_macros(self._saved)
        try:
            cases = self._saved.plan.build_cases()
            if self._saved.plan.files:
                check_page_limits([case for case in cases if case.id in replied_ids])
        except InputError as error:
            raise self._create_mismatch_error(f"its cases cannot be built ({truncate_text(str(error), 300)})") from None
        if self._saved.nanproof_results == 1:
            self._saved, cases = migrate_results_file(self._saved, cases), list(map(restore_native_tolerance, cases))
        manifest, devices = self._saved.plan, self._saved.devices
        if not devices or sorted(device.backend for device in devices) != sorted(manifest.lanes):
            raise create_corruption_error(self._path, "it must have exactly one device per language or library")
        cases_by_id = {case.id: case for case in cases}
        cases_by_device = [self._list_device_cases(device, cases_by_id) for device in devices]
        if manifest.checksum != compute_files_checksum(manifest.files):
            raise create_corruption_error(
                self._path, "its case files were edited, so their inputs may differ from those that ran"
            )
        return cases_by_device

    def _list_device_cases(self, device: SavedDevice, cases_by_id: Mapping[str, Case]) -> list[Case]:
        backend, cases = device.backend, []
        for reply in device.replies:
            case = cases_by_id.get(reply.id)
            if case is None or case.required_backend != backend:
                raise self._create_mismatch_error(f"it has {reply.id}, which is not among its cases")
            cases.append(case)
        if len(set(cases)) < len(cases) or len(cases) > self._saved.plan.lanes[backend]:
            raise create_corruption_error(self._path, "it has more replies than cases")
        return cases

    def _list_device_infos(self) -> list[Device]:
        saved = self._saved
        infos = list(map(self._build_device_info, saved.devices))
        # Some browsers hide the WebGPU adapter's name. Such an adapter counts as a GPU only if WebGL2 reports one.
        has_gpu = any(
            not (info.software or device.facts.is_unnamed) for device, info in zip(saved.devices, infos, strict=True)
        )
        return [info if has_gpu else replace(info, software=True) for info in infos]

    def _build_device_info(self, device: SavedDevice) -> Device:
        selection, browser = self._saved.plan.selection, self._saved.browser
        if not device.facts.library:
            return build_device_info(device.facts, browser)
        for library in resolve_libraries(selection):
            if library.name == device.facts.library:
                return build_browser_device_info(
                    device.facts, browser, library, filter_flags(library, resolve_library_flags(selection))
                )
        raise create_corruption_error(self._path, "it has results for a library that is not on its page")

    def read_library_reply(self, compiled: PreparedLibraryCase, saved: SavedReply) -> Reply:
        if saved.inputs != compute_inputs_digest(compiled.case):
            raise self._create_mismatch_error(f"{saved.id} was run with inputs that differ from the regenerated ones")
        if saved.status != "ok":
            return Reply(saved.status, message=saved.message)
        value_count = sum(prod(invocation.indexing.shape) for invocation in compiled.invocations)
        line = self._read_outputs(_MAX_BYTES_PER_VALUE * value_count + _MAX_SHADER_BYTES, as_line=True)
        try:
            return LibraryReply("ok", results=msgspec.json.decode(line, type=CallResults))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise create_corruption_error(
                self._path, f"the outputs of {saved.id} cannot be read ({truncate_text(str(error), 200)})"
            ) from None

    def read_reply(self, compiled: CompiledCase, info: Device, saved: SavedReply) -> Reply:
        job = compiled.job
        is_same_job = saved.fingerprint == compute_job_fingerprint(job)
        if not is_same_job and saved.inputs not in (None, compute_inputs_digest(compiled.case)):
            raise self._create_mismatch_error(f"{saved.id} was run with inputs that differ from the regenerated ones")
        if saved.status != "ok":
            missing_capabilities = info.describe_missing_capabilities(job.features, job.limits) if is_same_job else ""
            return Reply(saved.status, message=missing_capabilities or saved.message)
        is_f16 = self._saved.nanproof_results <= 2 and has_f16_texels(compiled.case)
        sizes = [size // 2 if is_f16 else size for size in get_output_sizes(job)]
        outputs = list(map(self._read_outputs, sizes))
        if list(map(len, outputs)) != sizes:
            raise create_corruption_error(self._path, f"its outputs end before those of {saved.id}")
        if is_f16:
            outputs = list(map(widen_texels, outputs))
        return Reply("ok", outputs)

    def _read_outputs(self, size: int, *, as_line: bool = False) -> bytes:
        try:
            return self._outputs.readline(size) if as_line else self._outputs.read(size)
        except (OSError, EOFError, zlib.error) as error:
            raise create_corruption_error(self._path, f"its outputs cannot be unpacked ({error})") from None

    def _create_mismatch_error(self, cause: str) -> ReportError:
        page_version, current_version = truncate_text(self._saved.plan.nanproof, 40), version("nanproof")
        if page_version == current_version:
            fix = "The file was edited, or its page is from another build: make a new page."
        else:
            fix = (
                f"Its page is from nanproof {page_version}, and this is {current_version}: "
                "judge it with the page's version, or make a new page."
            )
        return create_path_error(self._path, f"does not match its cases: {cause}. {fix}")
