"""A user's kernel and the options for checking it, as plain data with no file access."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import Struct

from ...backends.ir.arrays import Shape
from ...backends.job import Language
from ..ops.table import OPS

CHECK, CHECK_SUITE = "check", "check.toml"

Pairs = tuple[tuple[str, str], ...]


class UserKernel(Struct, frozen=True):
    """The fields of a case file. `wgsl` and `glsl` are an expression, some functions, or FILE[:NAME]."""

    name: str = CHECK
    wgsl: str | None = None
    glsl: str | None = None
    entry: str = ""
    op: str | None = None
    numpy: str | None = None
    reference: Callable[..., Any] | None = None  # only from the Python API
    defines: Pairs = ()
    include: tuple[str, ...] = ()
    with_files: tuple[str, ...] = ()
    set: Pairs = ()
    shapes: tuple[Shape, ...] = ()
    result: str = ""
    output_format: str = ""  # the render target's, by its WebGPU name
    ignore_outputs: tuple[str, ...] = ()
    workgroups: tuple[int, ...] = ()
    target: str = ""  # how a fragment shader's textures are laid out
    skips_entry_points: bool = False  # the behaviour of 0.1.0, for reading its results files
    allows_undefined_macros: bool = False  # the behaviour of 0.2.0, for the same purpose
    files: Pairs = ()  # the text of each named or included file; base64 for a .npy file

    @property
    def shaders(self) -> dict[Language, str]:
        by_language: dict[Language, str | None] = {"wgsl": self.wgsl, "glsl": self.glsl}
        return {language: text for language, text in by_language.items() if text is not None}


def parse_file_reference(text: str) -> tuple[str, str] | None:
    """Return the path and function name in `FILE` or `FILE:function`, or None if `text` is shader source.

    The file system is not consulted, so that a missing file is never parsed as an expression.
    """
    if len(text) > 4096 or re.search(r"\n|(^|[\s;}])/[/*]", text):  # a comment can end in what looks like a path
        return None
    text = text.strip()
    entry_match = re.fullmatch(r"(.{2,}):(\w+)", text)
    path, entry = (entry_match[1], entry_match[2]) if entry_match else (text, "")
    if re.match(r"(\.{0,2}|[A-Za-z]:)[/\\]", path):
        return path, entry
    if re.search(r"[{};?<>=*]", text):
        # An expression can end in a swizzle, a literal's suffix or a field of frexp or modf, but in no other extension.
        extension = re.search(r"\.([A-Za-z]\w*)$", path)
        is_member = extension and re.fullmatch(r"[xyzw]{1,4}|[rgba]{1,4}|(e\d+)?[fh]?|fract|exp|whole", extension[1])
        return (path, entry) if extension and not is_member and not re.search(r"[)\]]\.[stpq]{1,4}$", path) else None
    identifiers = set(re.findall(r"(?<![\w.])[^\W\d]\w*", path))
    # An expression can end in a swizzle or a literal such as 1.e5, and has an operand or a call.
    has_suffix = re.search(r"\.[A-Za-z]\w*$", path) and not re.search(r"[)\]]\.[xyzwrgba]$|\b\d+\.(e\d+)?[fh]?$", path)
    has_no_operand = (
        identifiers and "(" not in path and not identifiers & {*"abcd", "true", "false", *_get_operand_names()}
    )
    return (path, entry) if has_suffix or has_no_operand else None


@cache
def _get_operand_names() -> set[str]:
    return {name for op in OPS.values() for name in op.operands}
