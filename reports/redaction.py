"""Redaction of paths, host names and user names. Reports are published, and a driver's stderr may contain them."""

import getpass
import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from .formatting import escape_unprintable
from .records import ABORTED_OUTCOMES, Result

# The directory part of an absolute path. Paths under /dev identify no machine and are useful, so they are kept.
_DIRECTORY_PREFIX_PATTERN = re.compile(
    r"""(?:(?<=file://)|(?<![\w.~/)\]]))/(?!dev/)(?:[^\s/"':,;()]+/)+"""
    r"""|(?:\b[A-Za-z]:|\\\\[\w.-]+)\\(?:[^\\\n"':]+\\)+"""
)


def redact_paths(text: str) -> str:
    """Reduce each absolute path in `text` to its file name."""
    return _DIRECTORY_PREFIX_PATTERN.sub(".../", _compile_home_pattern().sub("/home/user", text))


def redact_paths_and_names(text: str) -> str:
    """Redact absolute paths, the host name and the user name in `text`."""
    return _compile_host_and_user_pattern().sub("...", redact_paths(text))


def format_public_path(path: Path) -> str:
    """Return `path` relative to the working directory, or "" if that would reveal an absolute path or the user name."""
    if path.anchor or ".." in path.parts:
        working_directory = Path.cwd().resolve()
        home = Path(os.path.realpath(os.path.expanduser("~")))
        absolute_path = Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))
        common_ancestors = [
            directory
            for directory in (working_directory, *working_directory.parents)
            if absolute_path.is_relative_to(directory)
        ]
        if len(common_ancestors) < 2 or (absolute_path.is_relative_to(home) and home not in common_ancestors):
            return ""
        path = Path(os.path.relpath(absolute_path, working_directory))
    text = path.as_posix()
    return text if escape_unprintable(text) == text else ""


def redact_result(result: Result) -> None:
    result.subject = escape_unprintable(result.subject)  # a file name may contain undecodable bytes
    if result.detail:
        # Names are redacted only in stderr: a host named "gpu" must not corrupt nanproof's own messages.
        redact = redact_paths_and_names if result.outcome in ABORTED_OUTCOMES else redact_paths
        result.detail = redact(result.detail)


@cache
def _compile_home_pattern() -> re.Pattern[str]:
    """Return a pattern for the home directory, which may contain spaces and ends in the user name."""
    with suppress(RuntimeError):
        return _compile_word_pattern(str(Path.home()))
    return _compile_word_pattern()


@cache
def _compile_host_and_user_pattern() -> re.Pattern[str]:
    host = platform.node()
    names = [host, host.partition(".")[0]]
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.append(getpass.getuser())
    return _compile_word_pattern(*names)


def _compile_word_pattern(*words: str) -> re.Pattern[str]:
    alternation = "|".join(re.escape(word) for word in words if len(word) > 1) or "(?!)"
    return re.compile(rf"(?<!\w)(?:{alternation})(?!\w)")
