"""Parses tokens into nodes, with lark and the grammars in assets/."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import lark

from ..types import Type
from .tokens import ShaderError, Token

Grammar = Literal["wgsl", "glsl", "condition"]

_START_RULES: dict[Grammar, list[str]] = {
    "wgsl": ["item", "expression", "statements"],
    "glsl": ["item", "expression", "statements"],
    "condition": ["expression"],
}
_GLSL_QUALIFIERS = """const in out inout uniform varying attribute highp mediump lowp flat smooth noperspective
centroid invariant precise""".split()


class Node:
    """An AST node. `kind` is the name of a grammar rule, and `parts` are its tokens and child nodes in source order."""

    __slots__ = (
        "children",
        "direct_tokens",
        "first",
        "is_constant",
        "kind",
        "last",
        "parent",
        "parts",
        "symbol",
        "type",
        "value",
    )

    def __init__(self, kind: str, parts: Sequence[Node | Token]) -> None:
        self.kind, self.parts = kind, parts
        self.children = [part for part in parts if isinstance(part, Node)]
        self.direct_tokens = [part for part in parts if isinstance(part, Token)]
        self.first: Token = parts[0].first if isinstance(parts[0], Node) else parts[0]
        self.last: Token = parts[-1].last if isinstance(parts[-1], Node) else parts[-1]
        self.parent: Node | None = None
        for child in self.children:
            child.parent = self
        # `Resolver` sets these attributes, where it can infer them.
        self.type: Type | None = None
        self.symbol: Any = None  # the `Symbol` that a name refers to, or that a declarator declares
        self.is_constant = False  # known before the shader runs
        self.value: Any = None  # a number, or a numpy array of them

    @property
    def name(self) -> Token:
        """The first name token in `direct_tokens`."""
        return next(token for token in self.direct_tokens if token.kind == "name")

    @property
    def operator(self) -> str:
        return self.direct_tokens[0].text

    def find_children(self, kind: str) -> list[Node]:
        return [child for child in self.children if child.kind == kind]

    def find_child(self, kind: str) -> Node | None:
        return next(iter(self.find_children(kind)), None)

    def iter_events(self) -> Iterator[tuple[Node, bool]]:
        """Yield (node, True) on entering each node and (node, False) on leaving it.

        The traversal is iterative, because a long sum nests too deeply for recursion.
        """
        stack = [(self, True)]
        while stack:
            node, is_entered = stack.pop()
            yield node, is_entered
            if is_entered:
                stack.append((node, False))
                stack += ((child, True) for child in reversed(node.children))

    def walk(self) -> Iterator[Node]:
        """Yield the nodes in post-order."""
        return (node for node, is_entered in self.iter_events() if not is_entered)

    def iter_tokens(self) -> Iterator[Token]:
        stack: list[Node | Token] = [self]
        while stack:
            part = stack.pop()
            if isinstance(part, Token):
                yield part
            else:
                stack += reversed(part.parts)

    @property
    def text(self) -> str:
        """The node's text after macro expansion, without whitespace."""
        return "".join(token.text for token in self.iter_tokens())


class _NodeBuilder(lark.Transformer[Any, Any]):
    def __default__(self, kind: str, children: list[Any], meta: object) -> Any:
        if kind.startswith("_"):  # lark inlines this rule's children into the parent
            return lark.Tree(kind, children)
        return Node(str(kind), [child.value if isinstance(child, lark.Token) else child for child in children])


@cache
def _build_parser(grammar: Grammar) -> tuple[lark.Lark, dict[str, str]]:
    """Return the parser for `grammar`, and the terminal name of each keyword and symbol."""
    text = (Path(__file__).parent / "assets" / f"{grammar}.lark").read_text(encoding="utf-8")
    parser = lark.Lark(
        text,
        parser="lalr",
        lexer="basic",
        start=_START_RULES[grammar],
        keep_all_tokens=True,
        transformer=_NodeBuilder(),
    )
    terminals = {terminal.pattern.value: terminal.name for terminal in parser.terminals}
    if grammar == "glsl":
        terminals |= dict.fromkeys(_GLSL_QUALIFIERS, "QUALIFIER")
    return parser, terminals


def parse_tokens(tokens: Sequence[Token], grammar: Grammar, start: str) -> Node:
    parser, terminals = _build_parser(grammar)
    state = parser.parse_interactive(start=start)
    for token in tokens:
        is_bracket = token.kind.startswith("template")
        terminal = token.kind.upper() if is_bracket or token.text not in terminals else terminals[token.text]
        if token.kind == "name" and terminal != "NAME":
            token.kind = "keyword"
        try:
            state.feed_token(lark.Token(terminal, token))
        except lark.UnexpectedToken:
            raise ShaderError(token.format_diagnostic(_describe_unexpected_token(token))) from None
    try:
        node = state.feed_token(lark.Token("$END", ""))
    except lark.UnexpectedToken:
        raise ShaderError(
            tokens[-1].format_diagnostic(f"error: unexpected end of input after `{tokens[-1].text[:40]}`")
        ) from None
    assert isinstance(node, Node)
    return node


def _describe_unexpected_token(token: Token) -> str:
    if not token.text.isprintable():
        return f"error: delete the invisible character U+{ord(token.text[0]):04X}"
    return f"error: unexpected token `{token.text[:40]}`"
