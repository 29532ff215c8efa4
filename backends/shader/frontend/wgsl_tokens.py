"""Token passes that precede WGSL parsing: template list discovery, and removal of WESL and Bevy module syntax."""

from collections.abc import Callable
from dataclasses import replace

from .declarations import CLOSING_BRACKETS
from .tokens import Token

_DIRECTIVES = ("enable", "requires", "diagnostic")


def discover_templates(tokens: list[Token]) -> list[Token]:
    """Distinguish the brackets of `vec2<f32>` from comparisons. WGSL spec, "Template list discovery"."""
    result: list[Token] = []
    pending: list[tuple[Token, int]] = []  # each `<` that may open a template, with its bracket depth
    depth = 0
    remaining = tokens[::-1]
    while remaining:
        token = remaining.pop()
        text = token.text
        if text == "<" and result and result[-1].kind == "name":
            pending.append((token, depth))
        elif text[0] == ">" and pending and pending[-1][1] == depth:
            pending.pop()[0].kind = "template_start"
            if len(text) > 1:
                remaining.append(replace(token, text=text[1:], gap=""))
            token = replace(token, kind="template_end", text=">")
        elif text in ("(", "["):
            depth += 1
        elif text in (")", "]", "&&", "||"):
            while pending and pending[-1][1] >= depth:
                pending.pop()
            depth = max(0, depth - 1) if text in (")", "]") else depth
        elif text in ("=", ";", "{", ":"):
            pending, depth = [], 0
        elif text == "--" and remaining and (remaining[-1].kind != "symbol" or remaining[-1].text == "("):
            # Two minus signs, as in `a--1.0`.
            remaining.append(replace(token, text="-", gap=" "))
            token = replace(token, text="-")
        result.append(token)
    return result


def apply_conditional_attributes(
    tokens: list[Token], evaluate_condition: Callable[[Token, list[Token]], bool]
) -> list[Token]:
    """Apply WESL's `@if(…)`, `@elif(…)` and `@else`, which keep or drop the next declaration, statement or member."""
    result: list[Token] = []
    # Maps the token index after each branch to whether that branch or an earlier one in its chain was taken.
    is_resolved: dict[int, bool] = {}
    index = 0
    while index < len(tokens):
        attribute_name = tokens[index + 1].text if tokens[index].text == "@" and index + 1 < len(tokens) else ""
        if attribute_name not in ("if", "elif", "else"):
            result.append(tokens[index])
            index += 1
            continue
        start = index + 2 if attribute_name == "else" else _find_construct_end(tokens, index + 2, (")",))
        was_resolved = attribute_name != "if" and is_resolved.get(index, False)
        is_taken = not was_resolved and (
            attribute_name == "else" or evaluate_condition(tokens[index], tokens[index + 2 : start])
        )
        end = _find_construct_end(tokens, start, (";", ",", "}"))
        is_resolved[end] = was_resolved or is_taken
        index = start if is_taken else end
    return result


def _find_construct_end(tokens: list[Token], index: int, terminators: tuple[str, ...]) -> int:
    """Return the index after the first of `terminators` outside brackets, or of the enclosing closing bracket."""
    depth, is_import = 0, index < len(tokens) and tokens[index].text == "import"
    while index < len(tokens):
        token = tokens[index]
        if token.text in CLOSING_BRACKETS or token.kind == "template_start":
            depth += 1
        elif token.text in CLOSING_BRACKETS.values() or token.kind == "template_end":
            depth -= 1
        if depth < 0:
            break
        index += 1
        continues = token.text == "}" and (is_import or (index < len(tokens) and tokens[index].text == "else"))
        if not depth and token.text in terminators and not continues:
            break
    return index


def extract_imports(tokens: list[Token]) -> tuple[list[Token], set[str], list[str]]:
    """Return the code, with `module::name` shortened to `name`; the imported names; and the directives."""
    code: list[Token] = []
    imported: set[str] = set()
    directives = []
    index = 0
    while index < len(tokens):
        token = tokens[index]
        starts_statement = not code or code[-1].text in (";", "}")
        if starts_statement and token.text == "import":
            end = _find_construct_end(tokens, index, (";",))
            imported |= {import_token.text for import_token in tokens[index:end]}
            index = end
        elif starts_statement and token.text in _DIRECTIVES:
            end = _find_construct_end(tokens, index, (";",))
            words = [argument.text for argument in tokens[index + 1 : end]]
            if token.text == "diagnostic":
                directives.append(token.text + "".join(words))
            else:
                directives += [f"{token.text} {word};" for word in words if word.isidentifier()]
            index = end
        elif token.text == "::" and code and index + 1 < len(tokens):
            imported.add(tokens[index + 1].text)
            code[-1] = replace(tokens[index + 1], gap=code[-1].gap)
            index += 2
        else:
            code.append(token)
            index += 1
    return code, imported, directives
