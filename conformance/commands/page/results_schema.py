"""The schema of the results file that a page saves. The file is untrusted input, and is never executed."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ....backends.browser.devices import BoundedText, BrowserProperties
from ....backends.libraries.devices import LibraryProperties
from ....reports.errors import ReportError
from ....reports.files import create_path_error, read_bounded_bytes
from ....reports.formatting import truncate_text
from .plan import RESULTS_FORMAT_VERSION, PageManifest

_RESEND_HINT = "Ask for the file again, as the page saved it."


class SavedReply(Struct, array_like=True):
    id: BoundedText
    fingerprint: BoundedText  # of the job that ran: its shaders and inputs
    status: Literal["ok", "unsupported", "rejected", "crash", "timeout"]
    message: Annotated[str, Meta(max_length=2000)]
    inputs: BoundedText | None = None  # digest of the inputs only; None in format 1


class SavedDevice(Struct):
    facts: LibraryProperties
    given_up: BoundedText  # the reason why the page abandoned the device, if it did
    replies: list[SavedReply]  # one per completed case

    @property
    def backend(self) -> str:
        return self.facts.library or self.facts.language


class _FormatHeader(Struct):
    nanproof_results: Annotated[int, Meta(ge=1)]


class ResultsFile(_FormatHeader):
    plan: PageManifest
    browser: BrowserProperties
    devices: Annotated[list[SavedDevice], Meta(max_length=4)]
    outputs: bytes  # gzipped outputs of every "ok" reply, in device order; JSON for a library


def read_results_file(path: Path) -> ResultsFile:
    data = read_bounded_bytes(path)
    if data[:15].lower() == b"<!doctype html>":
        raise create_path_error(path, "is a web page. Open it in a browser, and judge the results file that it saves.")
    try:
        try:
            format_version = msgspec.json.decode(data, type=_FormatHeader).nanproof_results
        except msgspec.ValidationError:
            raise create_path_error(path, "is not a results file that a nanproof page saved.") from None
        if format_version > RESULTS_FORMAT_VERSION:
            raise create_path_error(
                path,
                f"is from a newer nanproof (format {format_version}, not {RESULTS_FORMAT_VERSION}). Upgrade nanproof.",
            )
        return msgspec.json.decode(data, type=ResultsFile)
    except msgspec.ValidationError as error:
        raise create_corruption_error(path, truncate_text(str(error), 200)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise create_path_error(path, f"is cut off or is not JSON ({error}). {_RESEND_HINT}") from None
    except RecursionError:
        raise create_path_error(path, "is nested too deeply to be a results file.") from None


def create_corruption_error(path: Path, cause: str) -> ReportError:
    return create_path_error(path, f"is damaged: {cause}. {_RESEND_HINT}")
