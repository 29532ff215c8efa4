"""Instruments the user's code in a generated shader. A uniform of control integers configures it at run time."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...codegen.glsl import GlslPrinter
from ...codegen.printer import Printer
from ...codegen.wgsl import WgslPrinter
from ...ir.tree import Function
from ...job import Binding, Job, Language, Pass, Uniform
from ..frontend.syntax import Node
from ..frontend.tokens import Source, Token
from ..semantics.module import Module, Symbol
from ..semantics.reachability import compute_reachability
from ..semantics.resolver import Resolver
from ..types import Numeric, Type, format_type
from .rewriting import Edits, RewrittenSource

# The prefix of every name that instrumentation declares.
INSTRUMENTATION_PREFIX = "nanprobe_"
CONTROL_COUNT = 8  # the number of control integers; the first is always 0
_CONTROL_UNIFORM = f"{INSTRUMENTATION_PREFIX}control"
_LOW_PRECISIONS = ("mediump", "lowp")


class SourceSpan(NamedTuple):
    """The location of an expression in the user's source."""

    source: Source
    start: int
    end: int
    function_lines: tuple[int, int]  # the first and last line of the enclosing function


def format_control(index: int) -> str:
    return f"{_CONTROL_UNIFORM}[{index // 4}].{'xyzw'[index % 4]}"


class ShaderInstrumenter:
    """Reparses the whole generated shader, so that calls from user code to generated functions also have types."""

    def __init__(self, shader: str, language: Language, rewritten_source: RewrittenSource) -> None:
        self.shader, self.language, self._rewritten = shader, language, rewritten_source
        self.has_loops = rewritten_source.has_loops
        self.printer: Printer = WgslPrinter() if language == "wgsl" else GlslPrinter()
        self._user_code_start = shader.index(rewritten_source.text)
        self._line_offset = shader.count("\n", 0, self._user_code_start)
        self.module = Module([Source("<shader>", shader)], language, {}, lambda source, name: source)
        self.main: Symbol = self.module.symbols["main"][0]
        self.reachability = compute_reachability(Resolver(self.module), [self.main])
        functions = (
            declaration.node
            for declaration in self.reachability.declarations
            if declaration.node and self._is_user_token(declaration.node.first)
        )
        self.bodies = [body for node in functions if node.kind == "function" and (body := node.find_child("block"))]
        self._precision_statements = [
            node for node in self.reachability.iter_nodes() if node.kind == "precision" and node.name.text == "float"
        ]
        self._is_relaxed_by_node: dict[Node, bool | None] = {}

    def _is_user_token(self, token: Token) -> bool:
        return self._user_code_start <= token.start < self._user_code_start + len(self._rewritten.text)

    def iter_user_nodes(self) -> Iterator[Node]:
        return (node for node in self.reachability.iter_nodes() if self._is_user_token(node.first))

    def get_source_text(self, node: Node) -> str:
        return self.shader[node.first.start : node.last.end]

    def compute_span(self, node: Node) -> SourceSpan:
        first, function = self._find_original_token(node.first), node
        while function.parent:
            function = function.parent
        spans = [
            (token.start, token.end)
            for token in map(self._find_original_token, node.iter_tokens())
            if token.source is first.source
        ]
        lines = [
            token.line
            for token in map(self._find_original_token, (function.first, function.last))
            if token.source is first.source
        ]
        function_lines = min([first.line, *lines]), max([first.line, *lines])
        return SourceSpan(first.source, min(start for start, _ in spans), max(end for _, end in spans), function_lines)

    def _find_original_token(self, token: Token) -> Token:
        line, column = token.source.locate_offset(token.start)
        return self._rewritten.find_original_token(line - self._line_offset, column)

    def is_relaxed_precision(self, node: Node) -> bool | None:
        """Return whether GLSL may compute `node` in 16 bits, or None for a constant, which inherits its precision."""
        if self.language == "glsl" and not self._is_relaxed_by_node:
            for body in self.bodies:
                for descendant in body.walk():
                    self._is_relaxed_by_node[descendant] = self._infer_relaxed_precision(descendant)
        return self._is_relaxed_by_node.get(node)

    def has_relaxed_operands(self, operation: Node) -> bool:
        """Return whether all operands that have a precision are relaxed, which makes `operation` relaxed."""
        relaxed_flags = [
            is_relaxed for is_relaxed in map(self.is_relaxed_precision, operation.children) if is_relaxed is not None
        ]
        return bool(relaxed_flags) and all(relaxed_flags)

    def _infer_relaxed_precision(self, node: Node) -> bool | None:
        if not isinstance(node.type, Numeric) or not node.type.is_float or node.is_constant:
            return None
        name_node = node.children[0] if node.kind == "call" else node
        if name_node.kind == "name" and name_node.symbol and name_node.symbol.kind not in ("struct", "alias"):
            return self.is_declared_relaxed(name_node.symbol)
        if node.kind == "name":  # a type name or a builtin variable
            return None if node.parent and node.parent.kind == "call" and node.parent.children[0] is node else False
        if node.kind == "field" and not isinstance(node.children[0].type, Numeric):
            return self._is_relaxed_by_default(node)
        if node.kind == "index" and (root := next(node.walk())).symbol:
            return self.is_declared_relaxed(root.symbol)
        relaxed_flags = [
            is_relaxed for is_relaxed in map(self._is_relaxed_by_node.get, node.children) if is_relaxed is not None
        ]
        return all(relaxed_flags) if relaxed_flags else None

    def is_declared_relaxed(self, symbol: Symbol) -> bool:
        if precisions := [qualifier for qualifier in symbol.qualifiers if qualifier in ("highp", *_LOW_PRECISIONS)]:
            return precisions[0] != "highp"
        return self._is_relaxed_by_default(symbol.node)

    def _is_relaxed_by_default(self, node: Node) -> bool:
        preceding = [statement for statement in self._precision_statements if statement.first.start < node.first.start]
        return bool(preceding) and preceding[-1].direct_tokens[1].text != "highp"

    # Code generation

    def format_type(self, type: Type | None) -> str:
        return format_type(type, self.language)

    def format_variable(self, name: str, type: Type, value: str) -> str:
        return (
            f"var {name}: {self.format_type(type)} = {value};"
            if self.language == "wgsl"
            else f"{self.format_type(type)} {name} = {value};"
        )

    def format_global_variable(self, name: str, type: Type) -> str:
        line = self.format_variable(name, type, f"{self.format_type(type)}(0)")
        return line.replace("var", "var<private>", 1) if self.language == "wgsl" else line

    def format_function(self, name: str, parameters: Mapping[str, Type], result: Type, lines: Iterable[str]) -> str:
        if self.language == "wgsl":
            parameter_list = ", ".join(
                f"{parameter_name}: {self.format_type(type)}" for parameter_name, type in parameters.items()
            )
            header = f"fn {name}({parameter_list}) -> {self.format_type(result)}"
        else:
            parameter_list = ", ".join(
                f"{self.format_type(type)} {parameter_name}" for parameter_name, type in parameters.items()
            )
            header = f"{self.format_type(result)} {name}({parameter_list})"
        return "\n".join([f"{header} {{", *(f"  {line}" for line in lines), "}"])

    def print_functions(self, functions: Iterable[Function]) -> list[str]:
        """Return the definitions of `functions` and their callees, renamed so as not to clash with a pasted snippet."""
        definitions = {
            name: text for function in functions for name, text in self.printer.define(function, False).items()
        }
        return [re.sub(r"\bnanproof_", INSTRUMENTATION_PREFIX, text) for text in definitions.values()]

    def apply_edits(self, edits: Edits, definitions: Sequence[str], suffix: str = "") -> str:
        """Return the shader with `edits` applied and `definitions` added.

        Every precision qualifier becomes highp, so that values are narrowed only where the instrumentation does so.
        """
        parts, position = [], 0
        for token in self._iter_tokens():
            text = "highp" if token.text in _LOW_PRECISIONS and token.kind == "keyword" else edits.format_token(token)
            parts += [self.shader[position : token.start], text]
            position = token.end
        text = "".join([*parts, self.shader[position:], suffix])
        if self.language == "wgsl":
            control_declaration = (
                f"@group(0) @binding(BINDING0) var<uniform> {_CONTROL_UNIFORM}: array<vec4i, {CONTROL_COUNT // 4}>;"
            )
            return "\n\n".join([text, control_declaration, *definitions]) + "\n"
        preamble = "\n\n".join([f"uniform ivec4 {_CONTROL_UNIFORM}[{CONTROL_COUNT // 4}];", *definitions])
        start = text.index(self._rewritten.text.partition("\n")[0])
        return f"{text[:start]}{preamble}\n\n{text[start:]}\n"

    def _iter_tokens(self) -> Iterator[Token]:
        return (token for declaration in self.module.declarations for token in declaration.tokens)

    def instrument_job(
        self, job: Job, instrumented_shader: str, controls: Sequence[int], buffers: Sequence[str] = ()
    ) -> Job:
        """Return `job` with `instrumented_shader` in place of `shader`, and `controls` as control integers 1 and up.

        `buffers` names additional storage buffers, which `instrumented_shader` declares at BINDING1 and up.
        """
        assert any(gpu_pass.shader == self.shader for gpu_pass in job.passes)
        data = np.array([0, *controls, *[0] * (CONTROL_COUNT - 1 - len(controls))], np.int32).tobytes()

        def instrument_pass(gpu_pass: Pass) -> Pass:
            if gpu_pass.shader != self.shader:
                return gpu_pass
            bindings = [
                *gpu_pass.effective_bindings,
                Binding("uniform", _CONTROL_UNIFORM),
                *(Binding("storage", name) for name in buffers),
            ]
            uniforms = [*gpu_pass.uniforms, Uniform(_CONTROL_UNIFORM, "ivec4", data)]
            if self.language == "glsl":
                return replace(gpu_pass, shader=instrumented_shader, uniforms=uniforms)
            return replace(
                gpu_pass,
                shader=_assign_bindings(instrumented_shader, len(gpu_pass.effective_bindings)),
                uniforms=uniforms,
                bindings=bindings,
            )

        return replace(job, passes=list(map(instrument_pass, job.passes)))


@lru_cache(maxsize=16)
def _assign_bindings(shader: str, first_binding: int) -> str:
    return re.sub(r"@binding\(BINDING(\d)\)", lambda match: f"@binding({first_binding + int(match[1])})", shader)
