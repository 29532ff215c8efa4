"""Prints reachable declarations with edits applied, and maps compiler messages back to the user's source lines."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..frontend.syntax import Node
from ..frontend.tokens import Token
from ..semantics.module import MISSING_DECLARATION_HINT, Module
from ..semantics.reachability import Reachability

_USER_CODE_HEADER = "// The user's text starts on the next line."
# Maps GLSL ES 1.00 names to their equivalents in ES 3.00 and desktop GLSL.
_LEGACY_NAME_REPLACEMENTS = {
    **dict.fromkeys(["texture2D", "textureCube"], "texture"),
    **dict.fromkeys(["texture2DLod", "texture2DLodEXT", "textureCubeLod", "textureCubeLodEXT"], "textureLod"),
    **dict.fromkeys(["texture2DGradEXT", "textureCubeGradEXT"], "textureGrad"),
    "texture2DProj": "textureProj",
}
# naga's `┌─ wgsl:3:5`, Tint's `:3:5 error:`, Mesa's `0:3(5):`, ANGLE's `ERROR: 0:3:` and NVIDIA's `0(3) :`.
_ERROR_LOCATION_PATTERN = re.compile(
    r"(?:─ \w*|^\w*|WGSL: ):(\d+):\d+|^(?:ERROR: )?\d+:(\d+)(?:\(\d+\))?:|^\d+\((\d+)\) :", re.MULTILINE
)
# The line that naga underlines, which is more precise when its error location is a whole function.
_UNDERLINED_LINE_PATTERN = re.compile(r"^ *(\d+) │.*\n *│[ │]*\^", re.MULTILINE)
_MAX_REPORTED_ERRORS = 3


@dataclass
class Edits:
    """Changes to the user's tokens."""

    before: dict[Token, str] = field(default_factory=dict)
    replacements: dict[Token, str] = field(default_factory=dict)
    after: dict[Token, str] = field(default_factory=dict)

    def copy(self) -> "Edits":
        return Edits(dict(self.before), dict(self.replacements), dict(self.after))

    def drop(self, tokens: Iterable[Token]) -> None:
        self.replacements |= dict.fromkeys(tokens, "")

    def replace(self, node: Node, text: str) -> None:
        self.drop(node.iter_tokens())
        self.replacements[node.first] = text

    def wrap(self, node: Node, opening: str, closing: str) -> None:
        """Wrap `node` in `opening` and `closing`, outside any earlier wrapping."""
        self.before[node.first] = opening + self.before.get(node.first, "")
        self.after[node.last] = self.after.get(node.last, "") + closing

    def format_token(self, token: Token) -> str:
        return self.before.get(token, "") + self.replacements.get(token, token.text) + self.after.get(token, "")


class Renamer:
    """Prefixes the user's top-level names that could clash with generated names."""

    def __init__(self, reachability: Reachability, is_reserved_name: Callable[[str], bool]) -> None:
        self._reachability, self._is_reserved_name = reachability, is_reserved_name
        words = {token.text for declaration in reachability.declarations for token in declaration.tokens}
        self.prefix = "user_"
        while any(word.startswith(self.prefix) for word in words):
            self.prefix = "u" + self.prefix

    def __call__(self, name: str) -> str:
        if not self._is_reserved_name(name):
            return name
        # GLSL reserves names that contain two consecutive underscores.
        return f"{self.prefix}0{name}" if name.startswith("_") else self.prefix + name

    def build_edits(self) -> Edits:
        edits = Edits()
        # A GLSL prototype with no definition refers to a generated function, such as a reduction's term accessor.
        defined = {
            symbol.name
            for symbol in self._reachability.symbols
            if symbol.kind != "function" or symbol.node.find_child("block")
        }
        for node in self._reachability.iter_nodes():
            if node.symbol and node.symbol.global_declaration and node.symbol.name:
                if node.symbol.kind == "function" and node.symbol.name not in defined:
                    continue
                edits.replacements[node.name] = self(node.symbol.name)
            elif node.kind == "name" and not node.symbol and node.first.text in _LEGACY_NAME_REPLACEMENTS:
                edits.replacements[node.first] = _LEGACY_NAME_REPLACEMENTS[node.first.text]
        return edits


@dataclass(frozen=True, eq=False)
class RewrittenSource:
    """The user's code after edits, ready to insert into a generated shader."""

    module: Module
    reachability: Reachability
    prefix: str
    text: str
    lines: list[list[tuple[int, Token]]]  # per line of `text` after the header: (column, original token) pairs

    @cached_property
    def has_loops(self) -> bool:
        return any(node.kind in ("for", "while", "do", "loop") for node in self.reachability.iter_nodes())

    def find_original_token(self, line: int, column: int) -> Token:
        """Return the user's token at the 1-based `line` and `column` of `text`."""
        tokens = self.lines[line - 2]
        return tokens[max(bisect_right(tokens, column, key=lambda pair: pair[0]) - 1, 0)][1]

    def translate_compile_error(self, shader: str, message: str) -> list[str]:
        """Translate the compiler's `message` about `shader` into diagnostics with the user's lines and names."""
        line_offset = shader.partition(_USER_CODE_HEADER)[0].count("\n") + 1
        message = re.sub(rf"\b{self.prefix}(0(?=_))?", "", message)
        errors_by_line: dict[int, str] = {}
        for location in _ERROR_LOCATION_PATTERN.finditer(message):
            precise_location = _UNDERLINED_LINE_PATTERN.search(message, location.end()) or location
            line_number = int(precise_location[precise_location.lastindex or 0]) - line_offset
            if 1 <= line_number <= len(self.lines):
                # Keep only the first error on each line: later errors usually follow from it.
                error_text = _extract_error_text(message, location)
                tokens = [token for _, token in self.lines[line_number - 1]]
                macro_tokens = (
                    token for token in tokens if token.macro and token.text in re.findall(r"\w+", error_text)
                )
                errors_by_line.setdefault(line_number, next(macro_tokens, tokens[0]).format_diagnostic(error_text))
        hints = list(filter(None, map(self.module.format_undeclared_hint, self.reachability.undeclared_names)))
        if self.reachability.undeclared_names and not hints and not self.module.expression:
            hints = [MISSING_DECLARATION_HINT]
        errors = list(errors_by_line.values())[:_MAX_REPORTED_ERRORS] or [f"{self.module.source.name}: {message}"]
        return [*errors, *hints[:_MAX_REPORTED_ERRORS]]


def rewrite_source(module: Module, reachability: Reachability, prefix: str, edits: Edits) -> RewrittenSource:
    lines = [
        _format_line(line, edits)
        for declaration in reachability.declarations
        for line in _group_by_line(declaration.tokens)
    ]
    text = "\n".join([_USER_CODE_HEADER, *(line for line, _ in lines)])
    if module.language == "glsl":  # a precision statement lasts until the next one
        text += "\n\nprecision highp float;\nprecision highp int;"
    return RewrittenSource(module, reachability, prefix, text, [token_columns for _, token_columns in lines])


def _group_by_line(tokens: Sequence[Token]) -> list[list[Token]]:
    lines: list[list[Token]] = []
    for token in tokens:
        if not lines or token.gap == "\n":
            lines.append([])
        lines[-1].append(token)
    return lines


def _format_line(tokens: Sequence[Token], edits: Edits) -> tuple[str, list[tuple[int, Token]]]:
    original = tokens[0].source.get_line(tokens[0].line)
    parts, token_columns = [original[: len(original) - len(original.lstrip())]], []
    column = len(parts[0]) + 1
    for previous, token in zip([None, *tokens], tokens, strict=False):
        needs_space = previous and (token.gap or token.macro or previous.macro or previous.end != token.start)
        parts.append((" " if needs_space else "") + edits.format_token(token))
        token_columns.append((column + bool(needs_space), token))
        column += len(parts[-1])
    return "".join(parts).rstrip(), token_columns


def _extract_error_text(message: str, location: re.Match[str]) -> str:
    """Return the description of the error at `location` in `message`.

    naga prints the description above the location and below the code. Other compilers print it on the same line.
    """
    if rest := message[location.end() :].partition("\n")[0].strip():
        return rest
    headline = message[: location.start()].rstrip(" ┌\n").rpartition("\n")[2].rpartition("error:")[2].strip()
    notes = re.findall(r"^\s*= (?:note: )?(.+)", message[location.end() :], re.MULTILINE)
    details = [detail for detail in (headline, *notes) if not re.search(r"\[\d+\].* is invalid$", detail)] or [headline]
    return "error: " + "; ".join(details[:3])
