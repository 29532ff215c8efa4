"""A digest embedded in each generated file, which shows whether the file was modified after it was written.

It is part of the content, so it survives a copy, a commit and a CI artifact upload.
"""

import codecs
import hashlib
import os
import re
from pathlib import Path

DIGEST_PLACEHOLDER = "nanproof-digest:" + "0" * 16
DIGEST_PATTERN = re.compile(rb"nanproof-digest:[0-9a-f]{16}")


def fill_digest(data: bytes) -> bytes:
    """Replace the first DIGEST_PLACEHOLDER in `data` with the digest of `data`. The length does not change."""
    return data.replace(DIGEST_PLACEHOLDER.encode(), _compute_digest(data), 1)


def is_unmodified(path: Path) -> bool:
    """Return whether `path` matches its embedded digest. A file with no digest, or an unreadable one, does not."""
    data = read_normalized(path)
    digests = DIGEST_PATTERN.findall(data)
    # A file's own digest is in its header or its trailer. Any other is part of embedded text, such as a snippet.
    return any(
        _compute_digest(data.replace(digest, DIGEST_PLACEHOLDER.encode(), 1)) == digest
        for digest in {*digests[:1], *digests[-1:]}
    )


def read_normalized(path: Path) -> bytes:
    """Return the content of `path` with LF line endings and no BOM, or b"" if it is not a readable regular file."""
    try:
        return _normalize_text(path.read_bytes()) if os.path.isfile(path) else b""  # reading a pipe would block
    except OSError:
        return b""


def _compute_digest(data: bytes) -> bytes:
    return b"nanproof-digest:" + hashlib.sha256(_normalize_text(data)).hexdigest()[:16].encode()


def _normalize_text(data: bytes) -> bytes:
    """Undo the conversions that git and editors apply without an edit."""
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
