"""Replacing and removing generated files. Only an unmodified file is discarded; any other moves to `earlier/`."""

import os
import re
from pathlib import Path

from ..archive import archive_file
from ..digest import DIGEST_PATTERN, DIGEST_PLACEHOLDER, fill_digest, is_unmodified
from ..files import GENERATED_FILE_HEADER, create_path_error, require_replaceable, write_atomically
from ..formatting import escape_unprintable
from ..locks import lock_directory
from .console import write_stderr

_HEADER_PATTERN = re.compile(rb"%b(?: %b)?" % (re.escape(GENERATED_FILE_HEADER.encode()), DIGEST_PATTERN.pattern))


def write_generated_file(path: Path, text: str) -> None:
    """Write `text`, which contains GENERATED_FILE_HEADER. Raise ReportError if `path` was not written by nanproof."""
    require_replaceable(path)
    replace_generated_file(path, encode_with_digest(text))


def encode_with_digest(text: str) -> bytes:
    """Encode `text` with its digest after the first GENERATED_FILE_HEADER, replacing any existing digest."""
    header = f"{GENERATED_FILE_HEADER} {DIGEST_PLACEHOLDER}".encode()
    return fill_digest(_HEADER_PATTERN.sub(header, text.encode(errors="replace"), count=1))


def replace_generated_file(path: Path, data: bytes) -> None:
    """Write `data`, which holds its digest, to `path`."""
    _archive_if_modified(path)
    write_atomically(path, data)


def remove_generated_file(path: Path) -> None:
    _archive_if_modified(path)
    path.unlink(missing_ok=True)


def _archive_if_modified(path: Path) -> None:
    def is_modified() -> bool:
        return os.path.exists(path) and not is_unmodified(path)

    if not is_modified():
        return
    try:
        with lock_directory(path.parent):  # checked again, as another shard may have replaced the file
            destination = archive_file(path, follow_symlink=True) if is_modified() else None
    except OSError as error:
        raise create_path_error(path, f"cannot be replaced: {error.strerror}. Choose another --out.") from None
    if destination:
        message = f"Moved {path} to {destination}: it was edited, or written by a nanproof version with no digest."
        write_stderr(escape_unprintable(message) + "\n")
