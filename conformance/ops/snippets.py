"""The portable kernels as source text to paste into any shader. The suite runs the same text."""

import textwrap
from collections.abc import Iterable, Iterator

from ...backends.codegen.glsl import GlslPrinter
from ...backends.codegen.loop_limit import MAX_LOOP_ITERATIONS
from ...backends.codegen.printer import Code, Definitions, Printer, format_variant_name
from ...backends.codegen.wgsl import WgslPrinter
from ...backends.ir.tree import Function
from ...backends.job import Language
from ...reports.digest import DIGEST_PLACEHOLDER, fill_digest
from ...reports.records import PORTABLE
from .op import Op, trace_kernel
from .table.guards import to_half

_TERM_DESCRIPTIONS = {
    "x": "the k-th value",
    "w": "the k-th weight",
    "index": "the index to report for it",
    "inside": "whether it counts, or is padding",
    "score": "the scale times the query's dot product with the k-th key",
    "v": "this component of the k-th value",
    "visible": "whether the query sees the k-th slot",
}
SNIPPET_HEADER_PREFIX = "From nanproof:"  # how a snippet's first comment starts
MAX_SNIPPET_TERMS = 2**14  # no portable kernel has more than three reduction loops
_LENGTH_LIMIT_NOTE = (
    f"It takes up to {MAX_SNIPPET_TERMS:,} terms, as llvmpipe may abandon a shader's loops after "
    f"{MAX_LOOP_ITERATIONS:,} turns in all. Fold a longer row in several passes."
)
_F16_STORE_NOTE = "Pass a result through this before storing it as f16, or an overflow may become 65504."


def trace_portable_kernel(op: Op, language: Language) -> Function:
    scenario = op.scenarios[0]
    shapes = [operand.shape for operand in scenario.inputs(op, "f32")]
    shapes += [()] * (len(op.operands) - len(shapes))
    attrs = {name: value for name, value in scenario.attrs.items() if name in op.attr_defaults}
    return trace_kernel(op, PORTABLE, op.kernels[PORTABLE], language, op.get_indexing(tuple(shapes), attrs))


def generate_snippet(ops: Iterable[Op], language: Language, *, for_f16: bool = False) -> str:
    """Return the scalar and vec4 functions of `ops`, with one definition of each helper that they call."""
    printer = WgslPrinter() if language == "wgsl" else GlslPrinter()
    functions = {op: trace_portable_kernel(op, language) for op in ops}
    definitions: Definitions = {}
    for is_vec4 in (False, True):
        for function in functions.values():
            definitions |= printer.define(function, is_vec4)
        if for_f16:
            definitions |= printer.define(to_half, is_vec4)
    comments = {helper.name: helper.description for helper in _iter_called_functions(functions.values())}
    for op, function in functions.items():
        notes = [f"{op.name}: {op.policy}", op.snippet_note, _LENGTH_LIMIT_NOTE if function.terms else ""]
        comments[function.name] = " ".join(filter(None, notes))
    if for_f16:
        comments[to_half.name] = _F16_STORE_NOTE
    for name, comment in comments.items():
        if comment:
            definitions[name] = f"{_format_comment(comment)}\n{definitions[name]}"
    header = [
        _format_comment(
            f"{SNIPPET_HEADER_PREFIX} {', '.join(op.name for op in functions)}, with numpy's answers for NaN and Inf."
        )
    ]
    if language == "glsl":
        header.append("precision highp float;\nprecision highp int;")
    if readers := list(_iter_term_reader_declarations(printer, functions.values())):
        header.append("// A fold reads its `terms` values through these, which you define:\n" + "\n".join(readers))
    text = "\n\n".join([*header, *definitions.values(), f"// {DIGEST_PLACEHOLDER}\n"])
    return fill_digest(text.encode()).decode()


def _iter_called_functions(functions: Iterable[Function]) -> Iterator[Function]:
    return (node.value for function in functions for node in function.iter_nodes() if node.op == "call")


def _iter_term_reader_declarations(printer: Printer, functions: Iterable[Function]) -> Iterator[str]:
    types = {node.value: node.type for f in functions for node in f.body.walk() if node.op in ("term", "first")}
    for name, type in types.items():
        for is_vec4 in (False, True):
            signature = printer.format_signature(
                format_variant_name(f"{name}_at", is_vec4), [Code("k", "int")], Code("", type, is_vec4)
            )
            declaration = f"// {signature}" if printer.language == "wgsl" else f"{signature};"
            yield f"{declaration}  // {'the same for four outputs' if is_vec4 else _TERM_DESCRIPTIONS[name]}"


def _format_comment(text: str) -> str:
    # GLSL ES allows only ASCII in its source.
    ascii_text = text.replace("×", "*").replace("`", "")
    return textwrap.fill(ascii_text, 100, initial_indent="// ", subsequent_indent="// ")
