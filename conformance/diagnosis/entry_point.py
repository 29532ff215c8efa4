"""Wraps the entry point of an instrumented shader in a new one that adds a prologue and an epilogue."""

from collections.abc import Sequence

from ...backends.shader.frontend.syntax import Node
from ...backends.shader.semantics.module import Symbol, find_attribute
from ...backends.shader.transform.instrumenter import INSTRUMENTATION_PREFIX, ShaderInstrumenter
from ...backends.shader.transform.rewriting import Edits
from ...backends.shader.types import StructType

INVOCATION_ID = f"{INSTRUMENTATION_PREFIX}place"  # shader variable: the invocation id, as three integers
_WRAPPED_MAIN = f"{INSTRUMENTATION_PREFIX}main"


def wrap_entry_point(
    instrumenter: ShaderInstrumenter, edits: Edits, prologue: Sequence[str], epilogue: Sequence[str]
) -> str:
    """Return the source of the wrapper, and add to `edits` the changes that make the original a plain function."""
    edits.replacements[instrumenter.main.node.name] = _WRAPPED_MAIN
    if instrumenter.language == "wgsl":
        return "\n".join(_generate_wgsl_entry_point(instrumenter, edits, prologue, epilogue))
    return "\n".join(
        [
            "void main() {",
            f"  ivec3 {INVOCATION_ID} = ivec3(gl_FragCoord.xy, 0);",
            *prologue,
            f"  {_WRAPPED_MAIN}();",
            *epilogue,
            "}",
        ]
    )


def find_glsl_output(instrumenter: ShaderInstrumenter) -> Symbol:
    return next(
        symbol
        for symbol in instrumenter.reachability.symbols
        if symbol.kind == "variable" and "out" in symbol.qualifiers
    )


def _generate_wgsl_entry_point(
    instrumenter: ShaderInstrumenter, edits: Edits, prologue: Sequence[str], epilogue: Sequence[str]
) -> list[str]:
    """Return the lines of a WGSL wrapper that takes over the original entry point's attributes and parameters."""
    main = instrumenter.main.node
    is_fragment = instrumenter.module.get_stage(instrumenter.main) == "fragment"
    signature_nodes = [node for child in main.children if child.kind != "block" for node in child.walk()]
    edits.drop(token for node in signature_nodes if node.kind == "attribute" for token in node.iter_tokens())
    parameters = [instrumenter.get_source_text(node) for node in main.find_children("parameter")]
    id_expression = _find_builtin_input(instrumenter, "position" if is_fragment else "global_invocation_id")
    if not id_expression:
        id_expression = f"{INSTRUMENTATION_PREFIX}at"
        parameters.append(
            f"@builtin(position) {id_expression}: vec4f"
            if is_fragment
            else f"@builtin(global_invocation_id) {id_expression}: vec3u"
        )
    return_clause = instrumenter.get_source_text(node) if (node := main.find_child("returns")) else ""
    call = f"{_WRAPPED_MAIN}({', '.join(parameter.name for parameter in instrumenter.main.parameters)});"
    return [
        " ".join(map(instrumenter.get_source_text, main.find_children("attribute"))),
        f"fn main({', '.join(parameters)}) {return_clause} {{",
        f"  let {INVOCATION_ID} = vec3i(vec2i({id_expression}.xy), 0);"
        if is_fragment
        else f"  let {INVOCATION_ID} = vec3i({id_expression});",
        *prologue,
        f"  let {INSTRUMENTATION_PREFIX}colour = {call}" if return_clause else f"  {call}",
        *epilogue,
        f"  return {INSTRUMENTATION_PREFIX}colour;" if return_clause else "",
        "}",
    ]


def _find_builtin_input(instrumenter: ShaderInstrumenter, name: str) -> str:
    """Return the expression for the entry point's `@builtin(name)` input, or an empty string if it has none."""

    def has_builtin_attribute(node: Node) -> bool:
        attribute = find_attribute(node, "builtin")
        return attribute is not None and attribute.children[0].text == name

    for parameter in instrumenter.main.parameters:
        if has_builtin_attribute(parameter.node):
            return parameter.name
        if isinstance(parameter.type, StructType):
            members = instrumenter.module.symbols[parameter.type.name][0].node.find_children("member")
            for member in filter(has_builtin_attribute, members):
                return f"{parameter.name}.{member.name.text}"
    return ""
