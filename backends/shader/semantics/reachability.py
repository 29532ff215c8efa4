"""Computes the declarations that are reachable from root functions, and the symbols that they read and write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..frontend.declarations import Declaration
from ..frontend.syntax import Node
from ..frontend.tokens import Token
from ..types import Pointer, StructType
from .module import Symbol
from .resolver import GLSL_VARIABLES, Resolver

# The arguments of these attributes are predeclared enumerants, such as `position`.
_ENUMERANT_ATTRIBUTES = ("builtin", "interpolate", "diagnostic")
# An `enable` directive is kept only if a reachable token starts with one of its extension's prefixes.
_TOKEN_PREFIXES_BY_EXTENSION = {
    "f16": ("f16", "vec2h", "vec3h", "vec4h", *(f"mat{c}x{r}h" for c in "234" for r in "234")),
    "subgroups": ("subgroup", "quadBroadcast", "quadSwap", "num_subgroups"),
    "chromium_experimental_subgroup_matrix": ("subgroup_matrix", "subgroupMatrix"),
}


@dataclass
class Reachability:
    declarations: list[Declaration] = field(default_factory=list)  # in source order
    directives: list[str] = field(default_factory=list)
    symbols: set[Symbol] = field(default_factory=set)  # top-level symbols only
    read: set[Symbol] = field(default_factory=set)
    written: set[Symbol] = field(default_factory=set)
    fields_read: set[tuple[StructType, str]] = field(default_factory=set)
    external_names: dict[str, Token] = field(default_factory=dict)  # builtins and unknown names
    undeclared_names: dict[str, Token] = field(default_factory=dict)  # the external names with no known type

    def iter_nodes(self) -> Iterator[Node]:
        for declaration in self.declarations:
            assert declaration.node
            yield from declaration.node.walk()


def compute_reachability(resolver: Resolver, roots: Sequence[Symbol]) -> Reachability:
    """Compute what is reachable from `roots`. Raise the syntax error of any reachable declaration."""
    module, reachability = resolver.module, Reachability()
    declarations: set[Declaration] = set()
    pending = list(roots)
    while pending:
        symbol = pending.pop()
        reachability.symbols.add(symbol)
        assert symbol.global_declaration and symbol.global_declaration.node
        if symbol.global_declaration in declarations:
            continue
        declarations.add(symbol.global_declaration)
        resolver.resolve_definition(symbol)
        pending += _iter_redeclarations(resolver, symbol)
        for node in symbol.global_declaration.node.walk():
            if node.kind == "name":
                pending += _record_name(resolver, reachability, node)
    precisions = [
        declaration for declaration in module.declarations if declaration.node and declaration.node.kind == "precision"
    ]
    reachability.declarations = [
        declaration for declaration in module.declarations if declaration in declarations or declaration in precisions
    ]
    reachability.directives = [
        line for line in dict.fromkeys(module.directives) if _is_directive_needed(line, reachability)
    ]
    return reachability


def _iter_redeclarations(resolver: Resolver, symbol: Symbol) -> Iterator[Symbol]:
    """Yield the symbols with the name and parameter types of `symbol`: a GLSL function's prototypes and definition."""
    for other in resolver.module.symbols.get(symbol.name, []):
        resolver.resolve_declaration(other)
        if [parameter.type for parameter in other.parameters] == [parameter.type for parameter in symbol.parameters]:
            yield other


def _record_name(resolver: Resolver, reachability: Reachability, node: Node) -> list[Symbol]:
    """Record the use of the name `node` in `reachability`, and return the top-level symbols that it may refer to."""
    module, name, symbol = resolver.module, node.first.text, node.symbol
    invalid_declaration = module.invalid_declarations.get(name)
    if invalid_declaration and invalid_declaration.error and (not symbol or symbol.kind == "function"):
        raise invalid_declaration.error
    if not symbol:
        reachability.external_names.setdefault(name, node.first)
        if _is_undeclared(node):
            reachability.undeclared_names.setdefault(name, node.first)
        return []
    if symbol.kind not in ("function", "struct", "alias"):
        _record_access(reachability, node)
    if symbol.kind == "function" and not _is_exact_call(node):
        return list(module.symbols[name])  # keep every overload for the compiler to resolve
    return [symbol] if symbol.global_declaration else []


def _is_undeclared(node: Node) -> bool:
    parent = node.parent
    assert parent
    if node.type or node.first.text in ("void", "_", *GLSL_VARIABLES):
        return False
    if parent.kind == "attribute":
        return parent.name.text not in _ENUMERANT_ATTRIBUTES
    if parent.kind == "template":
        return not node.first.text.islower()
    return not (parent.kind == "call" and parent.children[0] is node and parent.type)


def _is_exact_call(callee: Node) -> bool:
    assert callee.parent
    argument_types = [argument.type for argument in callee.parent.children[1:]]
    return None not in argument_types and argument_types == [parameter.type for parameter in callee.symbol.parameters]


def _record_access(reachability: Reachability, name: Node) -> None:
    node, fields = name, []
    while node.parent and _is_subobject_access(node.parent, node):
        base_type = node.type.pointee if isinstance(node.type, Pointer) else node.type
        if node.parent.kind == "field" and isinstance(base_type, StructType):
            fields.append((base_type, node.parent.name.text))
        node = node.parent
    reads, writes = _classify_access(node)
    if reads:
        reachability.read.add(name.symbol)
        reachability.fields_read.update(fields)
    if writes:
        reachability.written.add(name.symbol)


def _is_subobject_access(outer: Node, inner: Node) -> bool:
    """Return whether `outer` refers to all or part of the memory that `inner` refers to."""
    is_pointer_step = outer.kind == "unary" and outer.operator in ("*", "&")
    return is_pointer_step or (outer.kind in ("field", "index", "group") and outer.children[0] is inner)


def _classify_access(node: Node) -> tuple[bool, bool]:
    """Return (reads, writes) for the use of the reference `node`."""
    parent = node.parent
    assert parent
    if parent.kind == "step":
        return True, True
    if parent.kind == "assign" and parent.children[0] is node:
        return parent.operator != "=", True
    if parent.kind == "call":
        callee, position = parent.children[0], parent.children.index(node) - 1
        if callee.first.text in ("arrayLength", "textureDimensions") and not callee.symbol:
            return False, False
        if callee.first.text == "textureStore" and not position:
            return False, True
        if callee.symbol and 0 <= position < len(callee.symbol.parameters):
            qualifiers = callee.symbol.parameters[position].qualifiers
            if "out" in qualifiers or "inout" in qualifiers:
                return "out" not in qualifiers, True
    return True, isinstance(node.type, Pointer)  # an escaping pointer may be both read and written


def _is_directive_needed(directive: str, reachability: Reachability) -> bool:
    keyword, _, name = directive.rstrip(";").partition(" ")
    if keyword != "enable":
        return keyword != "requires"  # `requires` has no effect on compilation
    tokens = [token for declaration in reachability.declarations for token in declaration.tokens]
    if name == "f16" and any(token.kind == "number" and token.text.endswith("h") for token in tokens):
        return True
    return any(token.text.startswith(_TOKEN_PREFIXES_BY_EXTENSION.get(name, name)) for token in tokens)
