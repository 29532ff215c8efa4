"""Defines and expands macros, as the C preprocessor does."""

from dataclasses import dataclass, replace

from .tokens import Token

MAX_MACRO_DEPTH = 100
MAX_EXPANDED_TOKENS = 300_000  # the total of macro argument and replacement tokens


@dataclass(frozen=True)
class _Macro:
    name: Token
    parameters: list[str] | None  # None for an object-like macro
    body: list[Token]


class MacroTable:
    def __init__(self) -> None:
        self._definitions: dict[str, _Macro] = {}
        self._expanded_token_count = 0

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def define(self, name: Token, definition: list[Token]) -> None:
        if name.kind != "name":
            raise name.create_error("a macro needs a name")
        if not definition or definition[0].text != "(" or definition[0].gap:
            self._definitions[name.text] = _Macro(name, None, definition)
            return
        texts = [token.text for token in definition]
        if ")" not in texts:
            raise name.create_error("this macro's ( is never closed")
        end = texts.index(")")
        self._definitions[name.text] = _Macro(name, texts[1:end:2], definition[end + 1 :])

    def undefine(self, name: str) -> None:
        self._definitions.pop(name, None)

    def expand(self, tokens: list[Token], depth: int = 0) -> list[Token]:
        expanded, pending = [], tokens[::-1]
        while pending:
            token = pending.pop()
            macro = self._definitions.get(token.text)
            is_called = bool(pending) and pending[-1].text == "("
            if not macro or token.text in token.expanding or (macro.parameters is not None and not is_called):
                expanded.append(token)
            elif depth + len(token.expanding) >= MAX_MACRO_DEPTH:
                raise token.create_error(f"macros nest deeper than the limit of {MAX_MACRO_DEPTH}")
            else:
                pending += reversed(self._expand_invocation(macro, token, pending, depth))
        return expanded

    def _expand_invocation(self, macro: _Macro, invocation: Token, pending: list[Token], depth: int) -> list[Token]:
        arguments, last = _consume_arguments(macro, invocation, pending)
        self._count_expanded_tokens(invocation, 1 + sum(map(len, arguments.values())))
        end = max(invocation.end, last.end) if last.source is invocation.source else invocation.end
        expanding = invocation.expanding | {invocation.text}
        expanded_arguments: dict[str, list[Token]] = {}
        replacement: list[Token] = []
        for i, token in enumerate(macro.body):
            is_pasted = any(neighbor.text == "##" for neighbor in macro.body[max(i - 1, 0) : i + 2])
            if token.text not in arguments:
                part = [Token(token.kind, token.text, invocation.source, invocation.start, end, " ", macro.name)]
            elif is_pasted:
                part = arguments[token.text]
            else:
                if token.text not in expanded_arguments:
                    expanded_arguments[token.text] = self.expand(arguments[token.text], depth + 1)
                part = expanded_arguments[token.text]
            self._count_expanded_tokens(invocation, len(part))
            replacement += (replace(part_token, expanding=part_token.expanding | expanding) for part_token in part)
        if replacement:
            replacement[0].gap = invocation.gap
        return _concatenate_tokens(replacement)

    def _count_expanded_tokens(self, invocation: Token, token_count: int) -> None:
        self._expanded_token_count += token_count
        if self._expanded_token_count > MAX_EXPANDED_TOKENS:
            raise invocation.create_error(f"macro expansion exceeds the limit of {MAX_EXPANDED_TOKENS:,} tokens")


def _consume_arguments(macro: _Macro, invocation: Token, pending: list[Token]) -> tuple[dict[str, list[Token]], Token]:
    """Pop a macro's arguments from `pending`. Return them by parameter name, and the last token of the invocation."""
    if macro.parameters is None:
        return {}, invocation
    pending.pop()
    arguments: list[list[Token]] = [[]]
    depth = 0
    while True:
        if not pending:
            raise invocation.create_error(f"the ( after the macro {invocation.text} is never closed")
        token = pending.pop()
        if token.text == ")" and not depth:
            break
        depth += {"(": 1, ")": -1}.get(token.text, 0)
        if token.text == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(token)
    if arguments == [[]] and not macro.parameters:
        arguments = []
    if len(arguments) != len(macro.parameters):
        raise invocation.create_error(
            f"the macro {invocation.text} takes {len(macro.parameters)} arguments, not {len(arguments)}"
        )
    return dict(zip(macro.parameters, arguments, strict=True)), token


def _concatenate_tokens(tokens: list[Token]) -> list[Token]:
    """Paste the tokens on either side of each ##."""
    result: list[Token] = []
    should_paste = False
    for token in tokens:
        if token.text == "##":
            should_paste = bool(result)
        elif should_paste:
            text, should_paste = result[-1].text + token.text, False
            if len(text) > 1024:
                raise token.create_error("## makes a name longer than the limit of 1,024 characters")
            result[-1] = replace(result[-1], text=text)
        else:
            result.append(token)
    return result
