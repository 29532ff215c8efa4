"""Wraps a user's function in the signature of an op's kernel, so that it runs in generated shaders on every target."""

import re
from dataclasses import dataclass

from ...codegen.glsl import GlslPrinter
from ...codegen.printer import Code, Printer, format_variant_name
from ...codegen.wgsl import WgslPrinter
from ...ir.tree import Expr, Function, Type, parameter
from ...job import Language
from ..lowering.expression_tree import lower_function
from ..semantics.module import Symbol
from ..semantics.reachability import Reachability, compute_reachability
from ..semantics.resolver import Resolver
from ..semantics.validation import validate_constants
from ..semantics.variable_roles import is_self_contained
from ..transform.rewriting import Renamer, RewrittenSource, rewrite_source
from ..types import Numeric, format_type
from .user_code import UserCode

USER_FUNCTION_NAME = "nanproof_user"
ZERO_PARAMETER = "uniform_zero"  # a run-time zero that the compiler cannot constant-fold
COMPONENTS = "xyzw"

# Names that generated shaders declare. An undeclared use in the user's code is renamed, so it remains a compile error.
_RESERVED_NAME_PATTERN = re.compile(
    r"nanproof_\w+|slot|output|color|sizes|thread|carried|(in|given|here|slot|lanes?|scalar)\d"
)


@dataclass(frozen=True)
class OverloadCall:
    """A call to one `overload` of a function. The checked value passes through `component` of its vectors."""

    overload: Symbol
    component: int = 0

    @property
    def width(self) -> int:
        return _as_numeric(self.overload.type).width

    @property
    def has_vector_operands(self) -> bool:
        """Whether the result is a vector and every operand has the same width."""
        operands = [_as_numeric(formal.type) for formal in self.overload.parameters if formal.name != "terms"]
        return self.width > 1 and all(operand.width == self.width for operand in operands)


@dataclass(eq=False, kw_only=True)
class UserFunction(Function):
    """A function defined by user source. Its `body` is never printed.

    Unless `is_modeled`, `body` is a stub that only lists the window terms that the function reads.
    """

    code: UserCode
    has_f16_parameters: bool = False
    returns_f16: bool = False
    is_modeled: bool = False


def is_interpretable(function: Function) -> bool:
    """Return whether `function` has a tree that the interpreter can evaluate."""
    return not isinstance(function, UserFunction) or function.is_modeled


def matches_signature(resolver: Resolver, overload: Symbol, template: Function, optional_count: int) -> bool:
    """Return whether `overload` takes the parameters of `template` and has no other inputs.

    `overload` may omit up to `optional_count` trailing parameters.
    """
    resolver.resolve_declaration(overload)
    types = [overload.type, *(formal.type for formal in overload.parameters)]
    has_supported_types = all(isinstance(type, Numeric) and len(type.shape) < 2 for type in types)
    if not has_supported_types or resolver.module.get_stage(overload):
        return False
    if any({"out", "inout"} & set(formal.qualifiers) for formal in overload.parameters):
        return False
    count = count_operands(overload, template)
    has_valid_arity = len(template.parameters) - optional_count <= count <= len(template.parameters)
    return has_valid_arity and is_self_contained(compute_reachability(resolver, [overload]), resolver.language)


def count_operands(overload: Symbol, template: Function) -> int:
    return len(overload.parameters) - (1 if template.terms else 0)


def build_user_function(
    resolver: Resolver,
    template: Function,
    scalar_call: OverloadCall,
    vector_call: OverloadCall | None,
    *,
    returns_integers: bool,
) -> UserFunction:
    """Wrap the user's overloads as a kernel. Without `vector_call`, vec4 targets make `scalar_call` per component."""
    module, language = resolver.module, resolver.language
    calls = {False: scalar_call, True: vector_call} if vector_call else {False: scalar_call}
    parameters = template.parameters[: count_operands(scalar_call.overload, template)]
    tree = None if template.terms else lower_function([call.overload for call in calls.values()], parameters, resolver)
    result: Type = "int" if returns_integers else "float"
    if result == "float" and any(_has_integer_result(call.overload) for call in calls.values()):
        parameters += (parameter(ZERO_PARAMETER),)
    function = UserFunction(
        USER_FUNCTION_NAME,
        parameters,
        build_stub_body(template, result) if tree is None or result == "int" else tree,
        code=UserCode(module.format_title(scalar_call.overload)),
        has_f16_parameters=any(_as_numeric(formal.type).scalar == "f16" for formal in scalar_call.overload.parameters),
        returns_f16=_as_numeric(scalar_call.overload.type).scalar == "f16",
        is_modeled=tree is not None and result == "float",
    )
    source, texts, validation_errors, directives = {}, [], [], []
    for is_wide, call in calls.items():
        reachability = compute_reachability(resolver, [call.overload])
        text, renamer = _rewrite_with_prefix(resolver, reachability)
        wrapper = _WrapperGenerator(function, language, is_wide).generate(call, renamer(call.overload.name))
        source[format_variant_name(language, is_wide)] = f"{text.text}\n\n{wrapper}"
        texts.append(text)
        validation_errors += validate_constants(reachability) if language == "wgsl" else []
        directives += reachability.directives
    operands = [formal.name for formal in scalar_call.overload.parameters] if module.expression else []
    function.source = source
    function.code = UserCode(
        function.code.title, texts, list(dict.fromkeys(validation_errors)), module.version, operands=operands
    )
    function.directives = tuple(dict.fromkeys(directives))
    return function


def build_unparsed_function(language: Language, template: Function, title: str, error: str) -> UserFunction:
    """Build a kernel for source with the syntax error `error`, so that its cases fail with a compile error."""
    source = {format_variant_name(language, is_wide): "This does not compile." for is_wide in (False, True)}
    return UserFunction(
        USER_FUNCTION_NAME,
        template.parameters,
        build_stub_body(template, "float"),
        source=source,
        code=UserCode(title, syntax_error=error),
    )


def build_stub_body(template: Function, result: Type) -> Expr:
    reads = [node for node in template.body.walk() if node.op in ("term", "first")]
    return Expr("source", result, reads)


def _rewrite_with_prefix(resolver: Resolver, reachability: Reachability) -> tuple[RewrittenSource, Renamer]:
    renamer = Renamer(reachability, lambda name: True)
    edits = renamer.build_edits()
    for node in reachability.iter_nodes():
        if node.kind == "name" and not node.symbol and _RESERVED_NAME_PATTERN.fullmatch(node.first.text):
            edits.replacements[node.first] = renamer(node.first.text)
    return rewrite_source(resolver.module, reachability, renamer.prefix, edits), renamer


def _as_numeric(type: object) -> Numeric:
    assert isinstance(type, Numeric)
    return type


def _has_integer_result(overload: Symbol) -> bool:
    return _as_numeric(overload.type).scalar in ("i32", "u32")


class _WrapperGenerator:
    def __init__(self, function: UserFunction, language: Language, is_wide: bool) -> None:
        self._function, self._language, self._is_wide = function, language, is_wide
        self._printer: Printer = WgslPrinter() if language == "wgsl" else GlslPrinter()

    def generate(self, call: OverloadCall, name: str) -> str:
        function, is_wide = self._function, self._is_wide
        codes = [Code(f"operand{i}", formal.type, is_wide) for i, formal in enumerate(function.parameters)]
        operands = codes[: len(call.overload.parameters) - (1 if function.terms else 0)]
        if is_wide:
            value = self._format_vec4_calls(call, name, operands)
        else:
            value = self._format_call(call, name, [code.text for code in operands])
            if call.width > 1:
                value += f".{COMPONENTS[call.component]}"
        if _has_integer_result(call.overload) and function.body.type == "float":
            value = self._insert_optimization_barrier(value, codes[-1], _as_numeric(call.overload.type).scalar)
        result = Code("", function.body.type, is_wide)
        terms = [Code("terms", "int")] if function.terms else []
        signature = self._printer.format_signature(
            format_variant_name(USER_FUNCTION_NAME, is_wide), [*codes, *terms], result
        )
        return f"{signature} {{ return {self._printer.format_type(result.type, is_wide)}({value}); }}"

    def _format_vec4_calls(self, call: OverloadCall, name: str, operands: list[Code]) -> str:
        """Format the calls that compute a vec4. A vec2 or vec3 overload is called twice.

        The second call of a vec3 overload supplies only the fourth component.
        """
        width, parts = call.width, []
        for start in range(0, 4, width):
            input_swizzle = "".join(
                COMPONENTS[(start + (component - call.component) % width) % 4] for component in range(width)
            )
            output_swizzle = "".join(
                COMPONENTS[(component + call.component) % width] for component in range(min(width, 4 - start))
            )
            arguments = [_apply_swizzle(code.text, input_swizzle) for code in operands]
            parts.append(_apply_swizzle(self._format_call(call, name, arguments), output_swizzle))
        if len(parts) == 1:
            return parts[0]
        result_type = Numeric(_as_numeric(call.overload.type).scalar, (4,))
        return f"{format_type(result_type, self._language)}({', '.join(parts)})"

    def _format_call(self, call: OverloadCall, name: str, operands: list[str]) -> str:
        arguments = []
        for operand, formal in zip([*operands, "terms"], call.overload.parameters, strict=False):
            type = _as_numeric(formal.type)
            if type.shape and not self._is_wide:  # WGSL converts and splats in two steps
                operand = f"{format_type(Numeric(type.scalar), self._language)}({operand})"
            arguments.append(f"{format_type(type, self._language)}({operand})")
        return f"{name}({', '.join(arguments)})"

    def _insert_optimization_barrier(self, integer: str, zero: Code, scalar: str) -> str:
        """XOR `integer` with the bits of the run-time `zero`.

        Otherwise a compiler folds float(int(a)) to trunc(a), which preserves a NaN that the integer cannot represent.
        """
        bits = Numeric("u32", (4,) if self._is_wide else ())
        pattern = self._printer.templates["bits"].format(zero.text, result=format_type(bits, self._language))
        return f"{integer} ^ {format_type(bits.with_scalar(scalar), self._language)}({pattern})"


def _apply_swizzle(value: str, components: str) -> str:
    return value if components == COMPONENTS else f"{value}.{components}"
