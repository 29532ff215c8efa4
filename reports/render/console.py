"""Console output that escapes untrusted text and tolerates a closed pipe."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from ..errors import ReportError
from ..formatting import escape_unprintable

BOLD, DIM, RED, GREEN = "1", "2", "1;31", "1;32"

_BROKEN_PIPE_ERRNOS = (errno.EPIPE, errno.EINVAL)  # Windows reports a broken pipe as EINVAL
_stdout_errors: list[OSError] = []


class StyledLine(str):
    """A line with an ANSI style, which is applied only after the line's control characters are escaped."""

    style = ""


def apply_style(text: str, style: str) -> StyledLine:
    line = StyledLine(text)
    line.style = style
    return line


def print_lines(lines: Iterable[str]) -> None:
    use_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    text = "".join(
        f"\x1b[{line.style}m{escape_unprintable(line)}\x1b[0m\n"
        if use_color and isinstance(line, StyledLine)
        else f"{escape_unprintable(line)}\n"
        for line in lines
    )
    encoding = sys.stdout.encoding or "utf-8"  # a redirected stdout on Windows may not encode every character
    with _handle_write_errors(sys.stdout):
        sys.stdout.write(text.encode(encoding, "replace").decode(encoding))


def write_stdout_bytes(data: bytes) -> None:
    """Write `data` to stdout without escaping, for output that a file or a program consumes."""
    with _handle_write_errors(sys.stdout):
        sys.stdout.buffer.write(data)


def write_stderr(text: str) -> None:
    with _handle_write_errors(sys.stderr):
        sys.stderr.write(text)


def require_output_written() -> None:
    """Raise ReportError if a write to stdout failed for any reason other than a broken pipe."""
    write_stdout_bytes(b"")  # flushes stdout
    if _stdout_errors:
        raise ReportError(f"the output cannot be written: {_stdout_errors[0].strerror}")


@contextmanager
def _handle_write_errors(stream: TextIO) -> Iterator[None]:
    """On a write error, such as a closed pipe or a full disk, redirect `stream` to the null device.

    The run continues, because its reports and exit status are still needed.
    """
    try:
        yield
        stream.flush()
    except OSError as error:
        if stream is sys.stdout and error.errno not in _BROKEN_PIPE_ERRNOS:
            _stdout_errors.append(error)
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())
