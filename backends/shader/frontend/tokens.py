"""Tokenizes shader text. Each token records its location in the user's source."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ...errors import InputError
from ...job import Language

MAX_SOURCE_LENGTH = 2 * 2**20  # characters in one file

_TOKEN_PATTERN = re.compile(
    r"""(?P<space>(?:[ \t\f\v]|\\\n)+|//[^\n]*) | (?P<newline>\n) | (?P<comment>/\*)
    | (?P<name>[^\W\d]\w*)
    | (?P<number>0[xX][\da-fA-F.]*(?:[pP][-+]?\d+)?\w*|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\w*)
    | (?P<symbol>"[^"\n]*"|<<=|>>=|<<|>>|\+\+|--|&&|\|\||\^\^|->|::|\#\#|[-+*/%&|^<>=!]=|.)""",
    re.VERBOSE,
)
_COMMENT_DELIMITERS = {"wgsl": re.compile(r"/\*|\*/"), "glsl": re.compile(r"\*/")}  # only WGSL's comments nest
_MAX_QUOTED_LENGTH = 200


class ShaderError(InputError):
    """Text that is not valid in its language."""


@dataclass(frozen=True, eq=False)
class Source:
    """A file, or inline text with a `path` such as <wgsl>. Line endings are normalized to line feeds."""

    path: str
    text: str

    @classmethod
    def from_text(cls, path: str, text: str) -> Source:
        if len(text) > MAX_SOURCE_LENGTH:
            raise InputError(f"{path} is larger than the limit of {MAX_SOURCE_LENGTH:,} characters")
        return cls(path, re.sub(r"\r\n?", "\n", text))

    @property
    def name(self) -> str:
        """The file name without its directory, which a report must not disclose."""
        return self.path.rpartition("/")[2]

    @property
    def is_file(self) -> bool:
        return not self.name.startswith("<")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.text))]

    def locate_offset(self, offset: int) -> tuple[int, int]:
        """Return the 1-based line and column of `offset`."""
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def get_line(self, line_number: int) -> str:
        start = self._line_starts[line_number - 1]
        end = self.text.find("\n", start)
        return self.text[start:end] if end >= 0 else self.text[start:]


@dataclass(eq=False, slots=True)
class Token:
    """A lexical token. A token from a macro expansion has the location of the macro invocation."""

    kind: str  # name, number or symbol; or for WGSL's angle brackets, template_start or template_end
    text: str
    source: Source
    start: int
    end: int
    gap: Literal["", " ", "\n"]  # the preceding whitespace
    macro: Token | None = None  # the name token of the #define that produced this token
    expanding: frozenset[str] = frozenset()  # macros that this token must not expand again

    def __str__(self) -> str:
        return self.text

    @property
    def line(self) -> int:
        return self.source.locate_offset(self.start)[0]

    def format_diagnostic(self, message: str) -> str:
        """Return `message` with this token's file and line number, followed by the source line."""
        line = self.source.get_line(self.line).strip()[:_MAX_QUOTED_LENGTH].expandtabs(4)
        escaped_line = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)
        text = f"{self.source.name}:{self.line}: {message}\n    {escaped_line}"
        if self.macro:
            text += f"\n    (in the macro {self.macro.text}, from {self.macro.source.name}:{self.macro.line})"
        return text

    def create_error(self, message: str) -> InputError:
        return InputError(self.format_diagnostic(message))


def tokenize_source(source: Source, language: Language, start: int = 0, end: int | None = None) -> list[Token]:
    tokens: list[Token] = []
    end = len(source.text) if end is None else end
    gap: Literal["", " ", "\n"] = "\n"
    while match := _TOKEN_PATTERN.match(source.text, start, end):
        kind, start = match.lastgroup or "", match.end()
        if kind == "newline":
            gap = "\n"
        elif kind == "space":
            gap = gap or " "
        elif kind == "comment":
            start = _find_comment_end(Token("symbol", "/*", source, match.start(), start, gap), language)
            gap = gap or " "
        else:
            tokens.append(Token(kind, match[0], source, match.start(), start, gap))
            gap = ""
    return tokens


def _find_comment_end(opening: Token, language: Language) -> int:
    depth = 1
    for delimiter in _COMMENT_DELIMITERS[language].finditer(opening.source.text, opening.end):
        depth += 1 if delimiter[0] == "/*" else -1
        if not depth:
            return delimiter.end()
    raise opening.create_error("this comment is never closed")


def create_synthetic_tokens(anchor: Token, text: str) -> list[Token]:
    """Tokenize the generated `text`, and give each token the source location of `anchor`."""
    tokens = tokenize_source(Source("", text), "wgsl")
    gaps = [anchor.gap, *(token.gap for token in tokens[1:])]
    return [
        Token(token.kind, token.text, anchor.source, anchor.start, anchor.end, gap)
        for token, gap in zip(tokens, gaps, strict=False)
    ]
