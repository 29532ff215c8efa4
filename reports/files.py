"""Reading and writing report files."""

import codecs
import os
import re
import shutil
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from .device import Device
from .errors import ReportError
from .formatting import escape_unprintable, truncate_text
from .records import SCHEMA_VERSION, UNDEFINED_VALUES, Report

MAX_FILE_BYTES = 256 * 2**20  # a full run writes about 5 MiB per device

# The header of a generated file. Its digest (digest.py) then shows whether it has been modified.
GENERATED_FILE_HEADER = "Written by nanproof, which replaces this file on each run."
GENERATED_HEADER_COMMENT = f"<!-- {GENERATED_FILE_HEADER} -->"
HTML_FILENAME, JUNIT_FILENAME, MARKDOWN_FILENAME = PAGE_FILENAMES = ("index.html", "junit.xml", "summary.md")

_REPORT_PREFIX_PATTERN = re.compile(rb'\{"schema":\d+,"complete":\w+,"nanproof":')


class _SchemaHeader(msgspec.Struct):
    schema: int


def read_reports(paths: Iterable[Path]) -> list[Report]:
    """Return the reports in `paths`, which are files or directories. Subdirectories are not searched."""
    return [read_report(file) for path in paths for file in _list_report_files(path)]


def list_json_files(directory: Path) -> list[Path]:
    return sorted(file for file in directory.glob("*.[jJ][sS][oO][nN]") if not file.name.startswith("."))


def _list_report_files(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    if files := list_json_files(path):
        return files
    raise create_path_error(path, "holds no reports (*.json). Pass the --out directory of a run.")


def read_report(path: Path) -> Report:
    data = read_bounded_bytes(path)
    try:
        report = _decode_report(path, data)
    except msgspec.ValidationError as error:
        cause = truncate_text(str(error), 200)
        raise create_path_error(path, f"is not a nanproof report ({cause}). Remove it from the inputs.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise create_path_error(path, f"is cut off or is not JSON ({error}). Use a complete report.") from None
    except RecursionError:
        raise create_path_error(
            path, "is nested too deeply to be a nanproof report. Remove it from the inputs."
        ) from None
    if len({result.id for result in report.results}) < len(report.results):
        raise create_path_error(path, "lists a case twice, so nanproof did not write it. Use the original report.")
    return report


def _decode_report(path: Path, data: bytes) -> Report:
    try:
        report = msgspec.json.decode(data, type=Report)
    except msgspec.ValidationError:  # a newer schema is a more useful error than the invalid field
        require_supported_schema(path, msgspec.json.decode(data, type=_SchemaHeader).schema)
        raise
    require_supported_schema(path, report.schema)
    if report.schema == 2:
        _migrate_unchecked(report)
    return report


def _migrate_unchecked(report: Report) -> None:
    """Move a failed undefined-value check to `unchecked`. Schema 2 recorded a pass, with the reason in `unexamined`."""
    for result in report.results:
        if result.unexamined and result.outcome != "fail":
            result.unchecked = {UNDEFINED_VALUES: result.unexamined.partition(", as ")[2] or result.unexamined}
            result.unexamined = ""


def require_supported_schema(path: Path, schema: int) -> None:
    if schema > SCHEMA_VERSION:
        raise create_path_error(
            path, f"is from a newer nanproof (schema {schema}, not {SCHEMA_VERSION}). Upgrade nanproof."
        )


def create_path_error(path: Path, reason: str) -> ReportError:
    return ReportError(escape_unprintable(f"{path} {reason}"))


def read_bounded_bytes(path: Path) -> bytes:
    """Return the content of `path` without a BOM. Raise ReportError if it is unreadable or exceeds MAX_FILE_BYTES."""
    try:
        with path.open("rb") as file:
            # A pipe has no size, so the read is bounded too.
            is_within_limit = os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES
            data = file.read(MAX_FILE_BYTES + 1) if is_within_limit else b""
    except OSError as error:
        raise create_path_error(path, f"cannot be read: {error.strerror}. Check the path.") from None
    if not is_within_limit or len(data) > MAX_FILE_BYTES:
        raise create_path_error(
            path, f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB. Remove it from the inputs."
        )
    return data.removeprefix(codecs.BOM_UTF8)


def resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it does not raise on a symlink loop


def write_atomically(path: Path, data: bytes) -> None:
    """Write `data` to `path` so that readers never see a partial file. Symlinks and the file mode are preserved."""
    target = resolve_path(path)
    temporary_path = target.with_name(f".nanproof-{os.urandom(6).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            file.write(data)
        with suppress(OSError):  # `target` may not exist, or the file system may have no modes
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise create_path_error(path, f"cannot be written: {error.strerror}. Choose another path.") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def ensure_writable_directory(path: Path) -> None:
    """Create the directory `path`, and verify that a file can be created in it."""
    probe_path = path / f".nanproof-{os.urandom(6).hex()}.tmp"
    try:
        path.mkdir(parents=True, exist_ok=True)
        probe_path.touch()
        probe_path.unlink()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise create_path_error(path, f"is not a writable directory: {cause}. Choose another path.") from None


def is_generated_file(path: Path) -> bool:
    header = read_file_header(path)
    return GENERATED_FILE_HEADER.encode() in header or _REPORT_PREFIX_PATTERN.match(header) is not None


def require_replaceable(path: Path) -> None:
    if os.path.lexists(path) and not is_generated_file(path):
        raise create_path_error(path, "was not written by nanproof and would be lost. Move it or choose another --out.")


def read_file_header(path: Path) -> bytes:
    """Return the first 256 bytes of `path`, which identify a generated file, or b"" if it is unreadable."""
    try:
        with path.open("rb") as file:
            return file.read(256)
    except OSError:
        return b""


def format_device_stem(device: Device) -> str:
    """Return `device.id`, or a slug with a checksum if the id (which is untrusted) is not a safe file name."""
    if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,149}", device.id):
        return device.id
    slug = "-".join(re.findall(r"[a-z0-9]+", device.id.lower()))[:100]
    return f"{slug or 'device'}-{zlib.crc32(device.id.encode()):08x}"


def format_report_stem(report: Report) -> str:
    stem = format_device_stem(report.device)
    if report.device.ordinal > 1:
        stem += f"-{report.device.ordinal}"
    if report.scope.shard:
        stem += ".shard-{}-of-{}".format(*report.scope.shard)
    return stem
