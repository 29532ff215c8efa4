"""The GLSL preprocessor. It also runs on WGSL, because projects such as ggml and Bevy use the same directives."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ...errors import InputError
from ...job import Language
from .constants import evaluate_condition
from .macros import MacroTable
from .syntax import Node, parse_tokens
from .tokens import Source, Token, create_synthetic_tokens, tokenize_source

MAX_TOKENS = 500_000  # in all files together
MAX_INCLUDE_DEPTH = 50
MAX_INCLUDES = 5_000

_CONDITIONALS = ("if", "ifdef", "ifndef")
_IGNORED_DIRECTIVES = ("", "line", "define_import_path")
_SCRIPT_SUFFIXES = (".js", ".mjs", ".ts")

# Takes the including file and the included name. Returns the included file, or raises InputError.
Includer = Callable[[Source, str], Source]


@dataclass
class _Conditional:
    opening: Token
    is_active: bool
    is_resolved: bool  # no later branch can be taken


class Preprocessor:
    def __init__(
        self,
        language: Language,
        defines: Mapping[str, str],
        include: Includer,
        *,
        allows_undefined_macros: bool = False,
    ) -> None:
        self.language, self._include, self._allows_undefined_macros = language, include, allows_undefined_macros
        self.tokens: list[Token] = []
        self.version = ""  # GLSL's, such as "300 es"
        self.extensions: list[str] = []
        self.imported_names: set[str] = set()  # the names on import lines, which are skipped
        # Maps each name in an inactive branch to the # token of that conditional.
        self.skipped_names: dict[str, Token] = {}
        self._macros = MacroTable()
        self._pragma_once_paths: set[str] = set()
        self._token_count = self._include_count = 0
        if language == "glsl":
            self._set_version("300 es", is_explicit=False)
        for name, value in defines.items():
            self._define(name, value)

    def _define(self, name: str, value: str) -> None:
        tokens = tokenize_source(Source("-D", f"{name} {value}"), self.language)
        if not name.strip():
            raise InputError("a macro needs a name, as in -D WG_SIZE=64")
        self._macros.define(tokens[0], tokens[1:])

    def _set_version(self, version: str, *, is_explicit: bool = True) -> None:
        self.version = version if is_explicit else ""
        self._define("__VERSION__", version.split()[0])
        for name in ("GL_ES", "GL_FRAGMENT_PRECISION_HIGH"):
            self._define(name, "1")
        if is_desktop_glsl(version):
            self._macros.undefine("GL_ES")

    def read(self, source: Source, depth: int = 0) -> None:
        tokens = tokenize_source(source, self.language, *_find_shader_range(source))
        self._token_count += len(tokens)
        if self._token_count > MAX_TOKENS:
            raise InputError(f"with {source.name}, the shader has more than the limit of {MAX_TOKENS:,} tokens")
        conditional_stack: list[_Conditional] = []
        for is_directive, segment in _split_at_directives(tokens):
            is_active = not conditional_stack or conditional_stack[-1].is_active
            if not is_directive:
                if is_active:
                    self.tokens += self._macros.expand(_strip_interpolation_delimiters(segment))
                else:
                    self._record_skipped(segment, conditional_stack)
            elif not self._handle_conditional(segment, conditional_stack):
                if is_active:
                    self._handle_directive(segment, depth)
                elif _get_directive_name(segment) == "define":
                    self._record_skipped(segment[2:3], conditional_stack)
        if conditional_stack:
            raise conditional_stack[-1].opening.create_error("this conditional directive has no #endif")

    def _record_skipped(self, tokens: list[Token], conditional_stack: list[_Conditional]) -> None:
        branch = next(conditional for conditional in conditional_stack if not conditional.is_active)
        for token in tokens:
            self.skipped_names.setdefault(token.text, branch.opening)

    def evaluate_if(self, directive: Token, condition: list[Token]) -> bool:
        """Evaluate the condition of an #if. An undefined name is 0, but an error under a `#version` of GLSL ES."""
        tokens, remaining = [], condition[::-1]
        while remaining:
            token = remaining.pop()
            if token.text == "defined" and remaining:
                operand = [remaining.pop() for _ in range(min(len(remaining), 3 if remaining[-1].text == "(" else 1))]
                tokens += create_synthetic_tokens(
                    token, "1" if operand[len(operand) // 2].text in self._macros else "0"
                )
            else:
                tokens.append(token)
        numeric_tokens, undefined = [], {}
        for token in self._macros.expand(tokens):
            numeric_tokens += (
                create_synthetic_tokens(token, "1" if token.text == "true" else "0")
                if token.kind == "name"
                else [token]
            )
            if token.kind == "name":
                undefined[numeric_tokens[-1]] = token
        if not numeric_tokens:
            raise directive.create_error("this directive needs a condition")
        root = parse_tokens(numeric_tokens, "condition", "expression")
        value = evaluate_condition(root)
        if (
            self.language == "glsl"
            and self.version
            and not is_desktop_glsl(self.version)
            and not self._allows_undefined_macros
        ):
            for name in (undefined[token] for token in _list_evaluated_tokens(root) if token in undefined):
                raise name.create_error(
                    f"the macro {name.text} is undefined, which is an error in #if under #version {self.version}. "
                    f"Define it, as in -D {name.text}=0"
                )
        return value

    def _handle_conditional(self, line: list[Token], conditional_stack: list[_Conditional]) -> bool:
        """Update `conditional_stack` if `line` is a conditional directive, and return whether it is."""
        hash_token, directive_name, arguments = line[0], _get_directive_name(line), line[2:]
        if directive_name in _CONDITIONALS:
            is_reached = not conditional_stack or conditional_stack[-1].is_active
            is_taken = is_reached and self._evaluate_branch(hash_token, directive_name, arguments)
            conditional_stack.append(_Conditional(hash_token, is_taken, is_taken or not is_reached))
            return True
        if directive_name not in ("else", "elif", "endif"):
            return False
        if not conditional_stack:
            raise hash_token.create_error(f"this #{directive_name} has no #if")
        if directive_name == "endif":
            conditional_stack.pop()
            return True
        if directive_name == "elif":
            directive_name = "if"
        elif arguments and arguments[0].text in _CONDITIONALS:  # Bevy's `#else ifdef`
            directive_name, arguments = arguments[0].text, arguments[1:]
        branch = conditional_stack[-1]
        branch.is_active = not branch.is_resolved and (
            directive_name == "else" or self._evaluate_branch(hash_token, directive_name, arguments)
        )
        branch.is_resolved |= branch.is_active
        return True

    def _evaluate_branch(self, hash_token: Token, directive_name: str, arguments: list[Token]) -> bool:
        if directive_name == "if":
            return self.evaluate_if(hash_token, arguments)
        if not arguments:
            raise hash_token.create_error(f"#{directive_name} needs a name")
        return (arguments[0].text in self._macros) == (directive_name == "ifdef")

    def _handle_directive(self, line: list[Token], depth: int) -> None:
        hash_token, directive_name, arguments = line[0], _get_directive_name(line), line[2:]
        text = hash_token.source.text[arguments[0].start : arguments[-1].end] if arguments else ""
        match directive_name:
            case "define" if arguments:
                self._macros.define(arguments[0], arguments[1:])
            case "undef" if arguments:
                self._macros.undefine(arguments[0].text)
            case "include" if arguments:
                self._read_included(hash_token, text.strip("\"<>'"), depth)
            case "import":
                self.imported_names |= {token.text for token in arguments}
            case "version" if arguments and arguments[0].text.isdecimal() and len(arguments[0].text) == 3:
                self._set_version(" ".join(token.text for token in arguments[:2]))
            case "extension" if arguments:
                self.extensions.append(arguments[0].text)
            case "pragma":
                if text == "once":
                    self._pragma_once_paths.add(hash_token.source.path)
            case "error":
                raise hash_token.create_error(
                    "the shader stops at this #error. A macro may be missing: define one with -D"
                )
            case _ if directive_name not in _IGNORED_DIRECTIVES:
                raise hash_token.create_error(f"#{directive_name[:40]} is an incomplete or unknown directive")

    def _read_included(self, hash_token: Token, name: str, depth: int) -> None:
        self._include_count += 1
        if depth >= MAX_INCLUDE_DEPTH:
            raise hash_token.create_error(
                f"#include nests deeper than the limit of {MAX_INCLUDE_DEPTH}. Does a file include itself?"
            )
        if self._include_count > MAX_INCLUDES:
            raise hash_token.create_error(f"the shader has more than the limit of {MAX_INCLUDES:,} includes")
        try:
            source = self._include(hash_token.source, name)
        except InputError as error:
            raise hash_token.create_error(str(error)) from None
        if source.path not in self._pragma_once_paths:
            self.read(source, depth + 1)


def _list_evaluated_tokens(root: Node) -> Iterator[Token]:
    """Yield the literals of the evaluated condition `root`, except those that short-circuit evaluation skips."""
    pending = [root]
    while pending:
        node = pending.pop()
        operands = node.children
        if node.kind == "literal":
            yield node.first
        elif node.kind == "binary" and node.operator == ("||" if operands[0].value else "&&"):
            operands = operands[:1]
        pending += reversed(operands)


def is_desktop_glsl(version: str) -> bool:
    return version not in ("", "100") and not version.endswith(" es")


def _get_directive_name(line: list[Token]) -> str:
    return line[1].text if len(line) > 1 else ""


def _split_at_directives(tokens: list[Token]) -> Iterator[tuple[bool, list[Token]]]:
    """Yield (is_directive, tokens) for each directive and for each run of code between directives."""
    start = 0
    while start < len(tokens):
        is_directive = _is_directive_start(tokens, start)
        is_import = is_directive and _get_directive_name(tokens[start : start + 2]) == "import"
        end, brace_depth = start + 1, 0
        while end < len(tokens):
            if is_import:  # an import list may span several lines
                brace_depth += {"{": 1, "}": -1}.get(tokens[end - 1].text, 0)
            if tokens[end].gap == "\n" and brace_depth <= 0 and (is_directive or _is_directive_start(tokens, end)):
                break
            end += 1
        yield is_directive, tokens[start:end]
        start = end


def _is_directive_start(tokens: list[Token], index: int) -> bool:
    return (
        tokens[index].text == "#"
        and tokens[index].gap == "\n"
        and _get_directive_name(tokens[index : index + 2]) != "{"
    )


def _strip_interpolation_delimiters(tokens: list[Token]) -> list[Token]:
    """Remove the delimiters around macro names: Bevy's #{NAME} and #NAME, and some build scripts' <{NAME}."""
    delimiters = set()
    for i, token in enumerate(tokens):
        lookahead = tokens[i + 1 : i + 4]
        if token.text in ("#", "<") and [next_token.text for next_token in lookahead[::2]] == ["{", "}"]:
            delimiters.update(lookahead[::2])
        if token.text == "#" and lookahead and (lookahead[0].kind == "name" or lookahead[0] in delimiters):
            delimiters.add(token)
    return [token for token in tokens if token not in delimiters]


def _find_shader_range(source: Source) -> tuple[int, int]:
    """Return the start and end offsets of the shader in `source`.

    In a script, the shader is the last template literal, as in libraries such as three.js.
    """
    if not source.name.lower().endswith(_SCRIPT_SUFFIXES):
        return 0, len(source.text)
    strings = [string.span(1) for string in re.finditer(r"`((?:[^`\\]|\\.)*)`", source.text, re.DOTALL)]
    if not strings:
        raise InputError(f"{source.name} is a script, and has no shader between backticks")
    return strings[-1]
