"""Splits a shader into top-level declarations and parses each separately, so a syntax error affects only one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from ...job import Language
from .syntax import Node, parse_tokens
from .tokens import ShaderError, Token, create_synthetic_tokens

MAX_BRACKET_DEPTH = 100
MAX_EXPRESSION_TOKENS = 2000  # tokens in one expression: compilers recurse on each operator, and their stacks overflow

CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_BLOCK_STORAGE = ("uniform", "in", "out")


@dataclass(eq=False)
class Declaration:
    """A top-level declaration. If parsing fails, `error` is stored, and raised only when the declaration is needed."""

    tokens: list[Token]
    node: Node | None = None
    error: ShaderError | None = None
    symbols: list[Any] = field(default_factory=list)  # the declared `Symbol`s
    likely_names: list[str] = field(default_factory=list)  # with `error`: the names that it probably declares


def parse_declarations(tokens: list[Token], language: Language) -> Iterator[Declaration]:
    for group, outer_tokens in split_top_level(tokens, language):
        if language == "glsl" and _is_interface_block(outer_tokens):
            yield from parse_declarations(_lower_interface_block(group, outer_tokens), language)
        elif group[0].text != ";":
            try:
                yield Declaration(group, parse_tokens(group, language, "item"))
            except ShaderError as error:
                name_terminators = ("(", "=", ";", ":", "{", "[", ",")
                names = [
                    token.text
                    for token, next_token in pairwise(outer_tokens)
                    if token.kind != "symbol" and next_token.text in name_terminators
                ]
                yield Declaration(group, error=error, likely_names=names)


def split_top_level(tokens: list[Token], language: Language) -> Iterator[tuple[list[Token], list[Token]]]:
    """Yield the tokens of each declaration, and the subset at bracket depth 0, with outermost opening brackets."""
    open_brackets: list[Token] = []
    group: list[Token] = []
    outer_tokens: list[Token] = []
    expression_length = 0
    for token in tokens:
        expression_length = 0 if token.text in (",", ";", "{", "}") else expression_length + 1
        if expression_length > MAX_EXPRESSION_TOKENS:
            raise token.create_error(f"this expression is longer than the limit of {MAX_EXPRESSION_TOKENS:,} tokens")
        group.append(token)
        if not open_brackets:
            outer_tokens.append(token)
        if token.text in CLOSING_BRACKETS or token.kind == "template_start":
            open_brackets.append(token)
            if len(open_brackets) > MAX_BRACKET_DEPTH:
                raise token.create_error(f"brackets nest deeper than the limit of {MAX_BRACKET_DEPTH}")
        elif token.text in CLOSING_BRACKETS.values() or token.kind == "template_end":
            expected = CLOSING_BRACKETS.get(open_brackets.pop().text, ">") if open_brackets else ""
            if token.text != expected:
                raise token.create_error(f"this {token.text} has no matching opening bracket")
        if not open_brackets and (
            token.text == ";" or (token.text == "}" and _is_terminated_by_brace(outer_tokens, language))
        ):
            yield group, outer_tokens
            group, outer_tokens = [], []
    if open_brackets:
        raise open_brackets[-1].create_error(f"this {open_brackets[-1].text} is never closed")
    if group:
        yield group, outer_tokens


def _is_terminated_by_brace(outer_tokens: list[Token], language: Language) -> bool:
    return language == "wgsl" or [token.text for token in outer_tokens[-2:]] == ["(", "{"]


def _is_interface_block(outer_tokens: list[Token]) -> bool:
    texts = [token.text for token in outer_tokens]
    if "{" not in texts or texts[-1] != ";" or "struct" in texts:
        return False
    brace = texts.index("{")
    return brace >= 2 and texts[brace - 2] in _BLOCK_STORAGE


def _lower_interface_block(group: list[Token], outer_tokens: list[Token]) -> list[Token]:
    """Lower `uniform Block { … } name;` to a struct variable, or without `name`, to one variable per member."""
    brace = next(token for token in outer_tokens if token.text == "{")
    start = group.index(brace)
    storage, block = group[start - 2 : start]
    if outer_tokens[-2] is not brace:
        return [storage, *create_synthetic_tokens(block, "struct"), *group[start - 1 :]]
    members = []
    for member, _ in split_top_level(group[start + 1 : -2], "glsl"):
        members += [*create_synthetic_tokens(member[0], storage.text), replace(member[0], gap=" "), *member[1:]]
    return members
