"""Lowers regions of a user's arithmetic to expression trees, so that device models can be applied to them.

A region is a maximal componentwise part of one expression. Any other subexpression, such as a name or a call of a user
function, is a leaf.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...ir import builtins as gpu
from ...ir.tree import Expr, coerce_operands, constant, parameter
from ..frontend.syntax import Node
from ..lowering.expression_tree import BUILTINS, OPERATORS
from ..semantics.result_types import COMPARISONS
from ..types import Numeric
from .instrumenter import ShaderInstrumenter
from .operations import has_side_effects
from .rewriting import Edits

_GLSL_COMPARISONS = dict(
    zip("lessThan lessThanEqual greaterThan greaterThanEqual equal notEqual".split(), COMPARISONS, strict=True)
)


@dataclass
class Leaf:
    node: Node
    type: Numeric
    tree: Expr
    is_in_place: bool  # if False, the leaf's text is duplicated as a trailing argument


@dataclass
class Region:
    root: Node
    tree: Expr = field(init=False)
    leaves: list[Leaf] = field(default_factory=list)
    nodes: dict[Expr, Node] = field(default_factory=dict)  # each operation's AST node, in post-order

    @property
    def arguments(self) -> list[Leaf]:
        return sorted(self.leaves, key=lambda leaf: not leaf.is_in_place)

    def replace_with_call(self, function: str, edits: Edits, instrumenter: ShaderInstrumenter) -> None:
        """Replace the region with a call of `function` that takes a placeholder 0 and then `arguments`.

        Regions nested in this region's leaves must be replaced first.
        """
        expression = self.root.children[1] if self.root.kind == "assign" else self.root
        kept_tokens = {token for leaf in self.leaves if leaf.is_in_place for token in leaf.node.iter_tokens()}
        for token in expression.iter_tokens():
            if token not in kept_tokens:
                edits.before.pop(token, None)
                edits.after.pop(token, None)
                edits.replacements[token] = ""
        for leaf in self.leaves:
            if leaf.is_in_place:
                edits.wrap(leaf.node, ", ", "")
        repeated_arguments = "".join(
            f", {instrumenter.get_source_text(leaf.node)}" for leaf in self.leaves if not leaf.is_in_place
        )
        edits.wrap(expression, f"{function}(0", f"{repeated_arguments})")
        if self.root.kind == "assign":
            edits.replacements[self.root.direct_tokens[0]] = "="


def iter_regions(instrumenter: ShaderInstrumenter) -> Iterator[Region]:
    """Yield the regions that have a float operation, each after the regions nested in its leaves."""
    for body in instrumenter.bodies:
        for node in body.walk():
            is_inner = (
                node.parent is not None and _is_componentwise(node.parent) and node in _list_operands(node.parent)
            )
            if _is_componentwise(node) and (not is_inner or (node.kind == "assign")):
                region = _RegionBuilder(instrumenter, node).region
                if any(tree.args[-1].type == "float" for tree in region.nodes):
                    yield region


def _list_operands(node: Node) -> list[Node]:
    return node.children[1:] if node.kind == "call" else node.children


def _get_operation_name(node: Node) -> str:
    if node.kind == "call":
        name = node.children[0].first.text
        return _GLSL_COMPARISONS.get(name, name)
    return node.operator.removesuffix("=") if node.kind == "assign" else node.operator


def _is_componentwise(node: Node) -> bool:
    type, operands = node.type, _list_operands(node)
    if node.is_constant or not isinstance(type, Numeric) or len(type.shape) > 1 or not operands:
        return False
    if not all(_is_operand(operand, type) for operand in operands):
        return False
    has_floats = all(_get_scalar_type(child) != "bool" for child in operands)
    if node.kind == "call":
        callee = node.children[0]
        if isinstance(callee.type, Numeric):  # a cast
            return len(operands) == 1 and (type.is_float or (has_floats and type.scalar != "u32"))
        if callee.symbol:
            return False
        if _get_operation_name(node) in ("select", "mix") and _get_scalar_type(operands[-1]) == "bool":
            return _is_operand(node, type)
        return (
            has_floats
            and _is_operand(node, type)
            and (_get_operation_name(node) in COMPARISONS or (_get_operation_name(node), len(operands)) in BUILTINS)
        )
    if not _is_operand(node, type):
        return False
    match node.kind:
        case "group":
            return True
        case "unary":
            return node.operator in ("-", "!")
        case "ternary":
            return not any(map(has_side_effects, operands[1:]))
        case "binary" if node.operator in ("&&", "||"):
            return not has_side_effects(operands[1])
        case "binary" | "assign":
            is_repeatable = node.kind == "binary" or (node.operator != "=" and not has_side_effects(operands[0]))
            return has_floats and is_repeatable and _get_operation_name(node) in OPERATORS
    return False


def _is_operand(node: Node, result_type: Numeric) -> bool:
    type = node.type
    if not isinstance(type, Numeric) or type.shape not in ((), result_type.shape):
        return False
    return (
        type.is_float or type.scalar == "bool" or (node.value is not None and result_type.scalar not in ("i32", "u32"))
    )


def _get_scalar_type(node: Node) -> str:
    assert isinstance(node.type, Numeric)
    return node.type.scalar


class _RegionBuilder:
    def __init__(self, instrumenter: ShaderInstrumenter, root: Node) -> None:
        self._instrumenter, self.region = instrumenter, Region(root)
        self._tree_by_text: dict[str, Expr] = {}
        self.region.tree = self._lower_operation(root, is_in_place=True)

    def _lower_expression(self, node: Node, *, is_in_place: bool) -> Expr:
        """Lower `node` to a tree. Textually identical pure expressions share a node, as after a compiler's CSE."""
        if node.value is not None and np.unique(node.value).size == 1:
            value = np.ravel(node.value)[0]
            return constant(bool(value) if value.dtype == bool else float(value))
        key = str(id(node)) if has_side_effects(node) else node.text
        if key not in self._tree_by_text:
            if _is_componentwise(node) and node.kind != "assign":
                self._tree_by_text[key] = self._lower_operation(node, is_in_place=is_in_place)
            elif is_in_place and (definition := self._find_inlinable_definition(node)):
                self._tree_by_text[key] = self._lower_operation(definition, is_in_place=False)
            else:
                self._tree_by_text[key] = self._add_leaf(node, is_in_place=is_in_place)
        return self._tree_by_text[key]

    def _find_inlinable_definition(self, name: Node) -> Node | None:
        """Return the comparison or product that initializes the local `name`, if a compiler could inline it here.

        Inlining requires that neither `name` nor an operand is ever written, and that no operand is shadowed.
        """
        symbol = name.symbol if name.kind == "name" else None
        initializer = symbol.node.find_child("initializer") if symbol and not symbol.global_declaration else None
        value = initializer.children[0] if initializer else None
        if (
            not value
            or value.kind != "binary"
            or value.operator not in ("*", *COMPARISONS)
            or not _is_componentwise(value)
        ):
            return None
        names = [child for child in value.children if child.value is None]
        is_immutable = all(
            reference.kind == "name" and reference.symbol not in self._instrumenter.reachability.written
            for reference in (name, *names)
        )
        body = next(body for body in self._instrumenter.bodies if body.first.start <= name.first.start < body.last.end)
        local_symbols = [node.symbol for node in body.walk() if node.kind == "declarator"]
        is_shadowed = any(
            other.name == reference.text and other is not reference.symbol
            for reference in names
            for other in local_symbols
        )
        return value if is_immutable and not is_shadowed else None

    def _add_leaf(self, node: Node, *, is_in_place: bool) -> Expr:
        assert isinstance(node.type, Numeric) and node.parent
        type = node.type
        if type.scalar not in ("f32", "f16", "bool"):
            type = type.with_scalar(
                "f16" if any(_get_scalar_type(operand) == "f16" for operand in _list_operands(node.parent)) else "f32"
            )
        tree = parameter(f"leaf{len(self.region.leaves)}", "bool" if type.scalar == "bool" else "float")
        self.region.leaves.append(Leaf(node, type, tree, is_in_place))
        return tree

    def _lower_operation(self, node: Node, *, is_in_place: bool) -> Expr:
        first_is_repeated = node.kind == "assign"
        operands = [
            self._lower_expression(operand, is_in_place=is_in_place and not (first_is_repeated and not index))
            for index, operand in enumerate(_list_operands(node))
        ]
        tree = _apply_operation(node, operands)
        if tree.args:
            self.region.nodes.setdefault(tree, node)
        return tree


def _apply_operation(node: Node, operands: list[Expr]) -> Expr:
    first, name = operands[0], _get_operation_name(node)
    if node.kind == "group":
        return first
    if node.kind == "unary":
        return -first if name == "-" else ~first
    if node.kind == "ternary":
        return gpu.select(first, *coerce_operands(*operands[1:]))
    if node.kind == "call" and isinstance(node.children[0].type, Numeric):
        casts = {"i32": gpu.to_int, "bool": gpu.to_bool}
        return casts.get(_get_scalar_type(node), gpu.to_float)(first)
    if name in ("select", "mix") and operands[-1].type == "bool":
        return gpu.select(operands[2], *coerce_operands(operands[1], first))
    return OPERATORS[name](*operands) if name in OPERATORS else BUILTINS[name, len(operands)](*operands)
