"""Reads the text files that users write."""

from pathlib import Path

from ...backends.errors import InputError


def read_text(path: Path, max_length: int) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_length + 1)  # a pipe has no size to check in advance
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except ValueError as error:  # the path has a NUL, or cannot be encoded in this locale
        raise InputError(f"cannot read {path}: {error}") from None
    if len(text) > max_length:
        raise InputError(f"{path} is larger than the limit of {max_length:,} characters")
    return text
