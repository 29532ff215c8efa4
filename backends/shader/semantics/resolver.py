"""Resolves each name to its symbol, infers the type of each expression, and evaluates constant expressions.

Declarations are resolved lazily. The resolver does not validate code: a type or value that it cannot infer is None.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np

from ..frontend import constants
from ..frontend.syntax import Node
from ..types import (
    BOOL,
    F32,
    I32,
    ArrayType,
    Member,
    Numeric,
    Opaque,
    Pointer,
    StructType,
    Type,
    materialize_type,
    parse_numeric_type,
)
from .module import Module, Symbol, classify_variable, find_attribute
from .result_types import (
    DERIVATIVES,
    infer_builtin_type,
    infer_constructor_type,
    infer_element_type,
    infer_field_type,
    infer_operator_type,
)

_SCOPE_KINDS = ("block", "for", "loop", "continuing")
_OPERATION_KINDS = ("group", "unary", "binary", "ternary", "index", "field", "call")
_VEC4 = Numeric("f32", (4,))
GLSL_VARIABLES: dict[str, Type] = {
    **dict.fromkeys(["gl_FragCoord", "gl_FragColor", "gl_Position"], _VEC4),
    **dict.fromkeys(["gl_PointSize", "gl_FragDepth"], F32),
    **dict.fromkeys(["gl_VertexID", "gl_InstanceID"], I32),
    "gl_FragData": ArrayType(_VEC4, 1),
    "gl_PointCoord": Numeric("f32", (2,)),
    "gl_FrontFacing": BOOL,
}
_MAX_DEPENDENCY_DEPTH = 100  # the longest chain of declarations whose types depend on each other

Scope = ChainMap[str, Symbol]


class Resolver:
    def __init__(self, module: Module) -> None:
        self.module, self.language = module, module.language
        self._resolved_nodes: set[Node] = set()
        self._depth = 0

    def resolve_declaration(self, symbol: Symbol) -> None:
        """Resolve the type of the top-level `symbol`, or for a function, its signature."""
        assert symbol.global_declaration and symbol.global_declaration.node
        node = symbol.global_declaration.node
        if node in self._resolved_nodes:
            return
        self._resolved_nodes.add(node)
        self._depth += 1
        if self._depth > _MAX_DEPENDENCY_DEPTH:
            raise node.first.create_error(
                f"declarations depend on each other deeper than the limit of {_MAX_DEPENDENCY_DEPTH}"
            )
        if symbol.kind == "function":
            self._resolve_signature(symbol)
        else:
            self._visit(node, None)
        self._depth -= 1

    def resolve_definition(self, symbol: Symbol) -> None:
        """Resolve the declaration of `symbol` and, for a function, its body."""
        self.resolve_declaration(symbol)
        body = symbol.node.find_child("block")
        if body and body not in self._resolved_nodes:
            self._resolved_nodes.add(body)
            self._visit(body, ChainMap({parameter.name: parameter for parameter in symbol.parameters}))

    def wrap_expression(self, parameters: Mapping[str, Type]) -> Symbol:
        """Wrap the user's expression in a function that takes `parameters` and has the inferred return type."""
        provisional_function = self.module.add_expression(parameters, F32)
        self.resolve_definition(provisional_function)
        return_expression = next(node for node in provisional_function.node.walk() if node.kind == "return").children[0]
        function = self.module.add_expression(parameters, materialize_type(return_expression.type) or F32)
        self.resolve_definition(function)
        return function

    def _resolve_signature(self, function: Symbol) -> None:
        for child in function.node.children:
            if child.kind != "block":
                self._visit(child, None)
        return_type_node = (function.node.find_child("returns") or function.node).find_child("type")
        function.type = return_type_node.type if return_type_node else None
        function.parameters = [node.symbol for node in function.node.find_children("parameter") if node.text != "void"]

    def _visit(self, root: Node, scope: Scope | None) -> None:
        """Resolve the nodes under `root` in post-order. `scope` is None outside functions."""
        for node, is_entered in root.iter_events():
            if node.kind in _SCOPE_KINDS and scope is not None:
                scope = scope.new_child() if is_entered else scope.parents
            elif not is_entered:
                self._resolve_node(node, scope)

    def _resolve_node(self, node: Node, scope: Scope | None) -> None:
        children = node.children
        match node.kind:
            case "literal":
                self._resolve_literal(node)
            case "name":
                self._resolve_name(node, scope)
            case "call":
                self._resolve_call(node)
            case "declarator":
                self._resolve_declarator(node, scope)
            case "parameter":
                node.symbol = Symbol("parameter", node, type=_apply_array_sizes(_find_declared_type(node), node))
            case "struct":
                self._resolve_struct(node, scope)
            case "alias":
                node.symbol.type = _find_declared_type(node)
            case "type" | "group" | "condition" | "initializer" | "assign" | "step":
                node.type = children[0].type
            case "sequence":
                node.type = children[-1].type
            case "unary":
                node.type = _infer_unary_type(node.operator, children[0].type)
            case "binary":
                node.type = infer_operator_type(node.operator, children[0].type, children[1].type, self.language)
            case "ternary":
                node.type = (
                    infer_operator_type("+", children[1].type, children[2].type, self.language) or children[1].type
                )
            case "field":
                node.type = infer_field_type(children[0].type, node.name.text)
            case "index" if _is_type_name(children[0], self.language):
                node.type = ArrayType(children[0].type, get_constant_integer(children[1]) if children[1:] else None)
            case "index":
                node.type = infer_element_type(children[0].type)
        if node.kind in _OPERATION_KINDS and _is_constant(node):
            node.is_constant, node.value = True, constants.evaluate_constant(node)

    def _resolve_literal(self, node: Node) -> None:
        type, value = constants.parse_literal(node.first, self.language)
        with np.errstate(all="ignore"):
            node.type, node.value = type, value.astype(constants.NUMPY_SCALARS[type.scalar])
        node.is_constant = True

    def _resolve_name(self, node: Node, scope: Scope | None) -> None:
        name = node.first.text
        symbol = scope.get(name) if scope is not None else None
        if not symbol and self.module.symbols.get(name):
            symbol = self.module.symbols[name][0]
            self.resolve_declaration(symbol)
        if symbol and symbol.kind != "function":  # `_resolve_call` selects a function's overload
            node.symbol, node.type, node.is_constant, node.value = symbol, symbol.type, symbol.is_constant, symbol.value
        elif not symbol:
            node.type = GLSL_VARIABLES.get(name) or self._resolve_builtin_type(node)

    def _resolve_builtin_type(self, node: Node) -> Type | None:
        name, template = node.first.text, node.find_child("template")
        arguments = template.children if template else []
        first_type = arguments[0].type if arguments else None
        if numeric := parse_numeric_type(name, self.language):
            return numeric.with_scalar(first_type.scalar) if isinstance(first_type, Numeric) else numeric
        if self.language == "glsl":
            return Opaque(name) if name.startswith(("sampler", "isampler", "usampler")) else None
        match name:
            case "array":
                return ArrayType(first_type, get_constant_integer(arguments[1]) if arguments[1:] else None)
            case "atomic":
                return first_type
            case "ptr" if arguments[1:]:
                return Pointer(arguments[1].type, arguments[0].text)
        if name.startswith(("texture_", "sampler")):
            return Opaque(name, tuple(argument.text for argument in arguments))
        return None

    def _resolve_call(self, node: Node) -> None:
        callee, *arguments = node.children
        types, name = [argument.type for argument in arguments], callee.first.text
        template = callee.find_child("template")
        if callee.kind == "field":  # GLSL's length()
            node.type = I32
        elif _is_type_name(callee, self.language):
            assert callee.type
            infers_element_type = (
                self.language == "wgsl" and not template and not callee.symbol and name[-1] not in "fhiu"
            )
            node.type = infer_constructor_type(
                callee.type, types, infers_element_type=infers_element_type and name.startswith(("vec", "mat", "array"))
            )
        elif function := self._resolve_overload(name, types):
            callee.symbol, node.type = function, function.type
        elif name == "bitcast" and template and template.children:
            node.type = template.children[0].type
        else:
            node.type = infer_builtin_type(name, types, self.language)

    def _resolve_overload(self, name: str, types: Sequence[Type | None]) -> Symbol | None:
        """Return the user function that a call of `name` with argument `types` refers to, if any.

        GLSL ES 1.00 code may define a function whose name is a builtin in a later version, so a builtin may match.
        """
        functions = [symbol for symbol in self.module.symbols.get(name, []) if symbol.kind == "function"]
        for function in functions:
            self.resolve_declaration(function)
        candidates = [function for function in functions if len(function.parameters) == len(types)]
        for function in candidates:
            if all(
                argument_type == parameter.type
                for argument_type, parameter in zip(types, function.parameters, strict=True)
            ):
                return function
        if self.language == "glsl" and infer_builtin_type(name, types, "glsl"):
            return None
        return next(iter(candidates or functions), None)

    def _resolve_declarator(self, node: Node, scope: Scope | None) -> None:
        assert node.parent
        declaration, initializer = node.parent, node.find_child("initializer")
        kind = classify_variable(declaration)
        initial_value = initializer.children[0] if initializer else None
        type = _apply_array_sizes(_find_declared_type(node) or _find_declared_type(declaration), node)
        if initial_value and (not type or (isinstance(type, ArrayType) and not type.length)):
            type = initial_value.type if kind == "const" else materialize_type(initial_value.type)
        symbol = node.symbol = node.symbol or Symbol(kind, node)
        symbol.type = type
        symbol.is_constant = kind == "override" or (
            kind == "const" and bool(initial_value and initial_value.is_constant)
        )
        if symbol.is_constant and initial_value:
            symbol.value = constants.convert_constant(initial_value.value, type)
        if scope is not None and declaration.parent and declaration.parent.kind != "struct":
            scope[symbol.name] = symbol

    def _resolve_struct(self, node: Node, scope: Scope | None) -> None:
        members = [
            Member(
                member.name.text,
                _find_declared_type(member),
                get_integer_attribute(member, "align"),
                get_integer_attribute(member, "size"),
            )
            for member in node.find_children("member")
        ]
        for declaration in node.find_children("declaration"):
            members += (
                Member(declarator.symbol.name, declarator.symbol.type)
                for declarator in declaration.find_children("declarator")
            )
        symbol = node.symbol = node.symbol or Symbol("struct", node)
        node.type = symbol.type = StructType(symbol.name, tuple(members))
        if scope is not None:
            scope[symbol.name] = symbol


def get_constant_integer(node: Node) -> int | None:
    return int(node.value) if isinstance(node.value, np.integer) else None


def get_integer_attribute(node: Node, name: str) -> int | None:
    attribute = find_attribute(node, name)
    return get_constant_integer(attribute.children[0]) if attribute and attribute.children else None


def _find_declared_type(node: Node) -> Type | None:
    type_node = node.find_child("type") or node.find_child("struct")
    return type_node.type if type_node else None


def _apply_array_sizes(type: Type | None, node: Node) -> Type | None:
    """Wrap `type` in the array dimensions that follow the name in the GLSL declarator `node`."""
    for size in reversed(node.find_children("size")):
        type = ArrayType(type, get_constant_integer(size.children[0]) if size.children else None)
    return type


def _is_type_name(node: Node, language: str) -> bool:
    while node.kind == "index" and language == "glsl":
        node = node.children[0]
    if node.kind != "name" or not node.type or node.first.text in GLSL_VARIABLES:
        return False
    return not node.symbol or node.symbol.kind in ("struct", "alias")


def _infer_unary_type(operator: str, operand: Type | None) -> Type | None:
    if operator == "&":
        return Pointer(operand)
    return operand.pointee if operator == "*" and isinstance(operand, Pointer) else operand


def _is_constant(node: Node) -> bool:
    if node.kind != "call":
        return all(child.is_constant for child in node.children)
    callee, *arguments = node.children
    is_user_function = callee.symbol and callee.symbol.kind == "function"
    is_runtime_only = callee.first.text in DERIVATIVES or callee.first.text.startswith(("subgroup", "quad"))
    return (
        bool(node.type)
        and not is_user_function
        and not is_runtime_only
        and all(argument.is_constant for argument in arguments)
    )
