"""`FunctionInterface`: the inputs and outputs of a user's function or entry point."""

from functools import cached_property

from ...errors import InputError
from ..frontend.tokens import ShaderError
from ..types import F32, ArrayType, Numeric, Pointer, StructType, Type
from .interface_variables import InterfaceVariable, UnknownTypeError, count_scalars, flatten_symbol
from .module import MISSING_DECLARATION_HINT, Symbol
from .reachability import compute_reachability
from .resolver import Resolver, get_constant_integer
from .result_types import DERIVATIVES
from .validation import validate_constants
from .variable_roles import classify_role

RETURN_VALUE_NAME = "result"  # the interface variable name of a function's return value
MAX_SCALAR_COUNT = 4096  # per call, for the inputs and for the outputs separately
MAX_FIELDS = 100_000

_MAX_SAMPLED_UNIFORM_SCALARS = 64
_VEC4 = Numeric("f32", (4,))
_GLSL_OUTPUTS = {
    "gl_FragColor": (_VEC4, ""),
    "gl_FragData": (_VEC4, "[0]"),
    "gl_FragDepth": (F32, ""),
    "gl_Position": (_VEC4, ""),
    "gl_PointSize": (F32, ""),
}
_FRAGMENT_ONLY_BUILTINS = {*DERIVATIVES, "textureSample", "textureSampleBias"}


class FunctionInterface:
    """A compute entry point is dispatched directly. Any other function is called once per sample."""

    def __init__(self, resolver: Resolver, function: Symbol) -> None:
        self.module, self.language, self.function = resolver.module, resolver.language, function
        self.reachability = compute_reachability(resolver, [function])
        self.title = self.module.format_title(function)
        stage = self.module.get_stage(function)
        self.is_dispatched = stage == "compute"
        self.is_drawn = (
            self.language == "glsl" and bool(stage) and "gl_Position" not in self.reachability.external_names
        )
        self.has_derivatives = not DERIVATIVES.isdisjoint(self.reachability.external_names)
        self.has_discard = any(node.first.text == "discard" for node in self.reachability.iter_nodes())
        self.is_fragment = self.has_discard or not _FRAGMENT_ONLY_BUILTINS.isdisjoint(self.reachability.external_names)
        self.validation_errors = validate_constants(self.reachability) if self.language == "wgsl" else []
        self.globals = [
            symbol
            for declaration in self.reachability.declarations
            for symbol in declaration.symbols
            if self._classify_symbol(symbol)
        ]
        try:
            self.inputs = self._collect_inputs()
            self.outputs = self._collect_outputs()
        except UnknownTypeError as error:
            raise self._create_unknown_type_error(error.variable) from None
        for variables, verb in ((self.sampled_inputs, "takes"), (self.outputs, "gives")):
            scalar_count = count_scalars([variable for variable in variables if variable.is_read])
            if not self.is_dispatched and scalar_count > MAX_SCALAR_COUNT:
                raise InputError(f"{self.title} {verb} more than the limit of {MAX_SCALAR_COUNT:,} numbers")

    def _classify_symbol(self, symbol: Symbol) -> str:
        role = classify_role(symbol, self.language)
        is_vertex_output = role == "varying" and symbol in self.reachability.written
        if role:
            return "output" if is_vertex_output else role
        is_private = symbol.kind == "variable" and "workgroup" not in symbol.qualifiers
        return "global" if is_private and not self.is_dispatched else ""

    def _flatten_symbol(self, symbol: Symbol, role: str, name: str = "") -> list[InterfaceVariable]:
        if _count_fields(symbol.type, {}) > MAX_FIELDS:
            raise symbol.node.first.create_error(f"{symbol.name} has more than the limit of {MAX_FIELDS:,} fields")
        return flatten_symbol(symbol, role, self.reachability, name)

    def _collect_inputs(self) -> list[InterfaceVariable]:
        parameters = [] if self.is_dispatched else self.function.parameters
        variables = [
            variable
            for parameter in parameters
            if "out" not in parameter.qualifiers
            for variable in self._flatten_symbol(parameter, "parameter")
        ]
        for symbol in self.globals:
            if self._classify_symbol(symbol) != "output":
                variables += self._flatten_symbol(symbol, self._classify_symbol(symbol))
        return variables

    @property
    def _has_return_value(self) -> bool:
        node = self.function.node
        return_type_node = node.find_child("returns") or node.find_child("type")
        return return_type_node is not None and return_type_node.text != "void"

    @property
    def storage_outputs(self) -> list[InterfaceVariable]:
        """The interface variables of the buffers and storage textures that the code may write."""
        return [
            variable
            for variable in self.inputs
            if variable.symbol in self.reachability.written and is_writable(variable.symbol)
        ]

    def _collect_outputs(self) -> list[InterfaceVariable]:
        written = self.reachability.written
        if self.is_dispatched:
            return self.storage_outputs
        variables = self._flatten_symbol(self.function, "result", RETURN_VALUE_NAME) if self._has_return_value else []
        for parameter in self.function.parameters:
            if parameter in written and _is_output_parameter(parameter):
                variables += self._flatten_symbol(parameter, "parameter")
        for symbol in self.globals:
            if self._classify_symbol(symbol) == "output" or (
                symbol in written and self._classify_symbol(symbol) == "global"
            ):
                variables += self._flatten_symbol(symbol, self._classify_symbol(symbol))
        for name, (type, path) in _GLSL_OUTPUTS.items():
            if name in self.reachability.external_names:
                variables.append(InterfaceVariable(name, "output", self.function, type, path))
        return variables

    def _create_unknown_type_error(self, variable: InterfaceVariable) -> InputError:
        if not self.reachability.undeclared_names:
            return variable.symbol.node.first.create_error(f"cannot infer the type or size of {variable.name}")
        return self.create_undeclared_error()

    def create_undeclared_error(self) -> ShaderError:
        """Create the error for the first undeclared name."""
        name, token = next(iter(self.reachability.undeclared_names.items()))
        hint = self.module.format_undeclared_hint(name) or MISSING_DECLARATION_HINT
        return ShaderError(f"{token.format_diagnostic(f'error: {name} is not declared')}\n{hint}")

    def needs_value(self, variable: InterfaceVariable) -> bool:
        has_default = variable.symbol.node.find_child("initializer") is not None
        is_scratch = variable.role == "global" and variable.symbol in self.reachability.written
        return variable.is_read and not has_default and not is_scratch

    @cached_property
    def sampled_inputs(self) -> list[InterfaceVariable]:
        """The inputs that may vary between samples. All other inputs are constant within a launch."""
        if self.is_dispatched:
            return []
        roles = ("parameter", "varying", "global", "override")
        return [
            variable for variable in self.inputs if variable.role in roles or variable.symbol in self._sampled_uniforms
        ]

    @cached_property
    def _sampled_uniforms(self) -> set[Symbol]:
        """The small uniforms that become per-sample variables. A drawn entry point keeps its uniforms."""
        initializers = (symbol.node.find_child("initializer") for symbol in self.globals)
        has_runtime_initializer = any(
            initializer and not initializer.children[0].is_constant for initializer in initializers
        )
        if self.is_drawn or has_runtime_initializer:
            return set()
        uniforms = {variable.symbol for variable in self.inputs if variable.role == "uniform"}
        return {
            symbol
            for symbol in uniforms
            if count_scalars([variable for variable in self.inputs if variable.symbol is symbol and variable.is_read])
            <= _MAX_SAMPLED_UNIFORM_SCALARS
        }

    @cached_property
    def workgroup_size(self) -> tuple[int, ...]:
        attribute = self.function.find_attribute("workgroup_size")
        sizes = [get_constant_integer(size) for size in attribute.children] if attribute else []
        if not sizes or None in sizes:
            raise self._create_unknown_type_error(InterfaceVariable("the workgroup", "", self.function, F32))
        return (*(max(size or 1, 1) for size in sizes), 1, 1)[:3]


def is_writable(binding: Symbol) -> bool:
    return "read_write" in binding.qualifiers or getattr(binding.type, "name", "") == "texture_storage_2d"


def _is_output_parameter(parameter: Symbol) -> bool:
    return isinstance(parameter.type, Pointer) or bool({"out", "inout"} & set(parameter.qualifiers))


def _count_fields(type: Type | None, field_counts: dict[StructType, int]) -> int:
    """Return the number of leaf fields in `type`.

    The count can be exponential in the struct nesting depth, so `field_counts` memoizes it per struct.
    """
    if isinstance(type, Pointer):
        return _count_fields(type.pointee, field_counts)
    if isinstance(type, ArrayType):
        return _count_fields(type.element, field_counts)
    if not isinstance(type, StructType):
        return 1
    if type not in field_counts:
        field_counts[type] = sum(_count_fields(member.type, field_counts) for member in type.members)
    return field_counts[type]
