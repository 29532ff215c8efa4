"""Resolves a WGSL reference or pointer expression to the memory that it names."""

from ..frontend.syntax import Node
from ..types import Pointer, StructType
from .module import Symbol


def find_root(node: Node) -> tuple[Symbol | None, list[str]]:
    """Return the variable or parameter that `node` is part of, and the struct fields that lead to it."""
    fields: list[str] = []
    while node.kind != "name" or _is_pointer_alias(node.symbol):
        if node.kind == "name":
            node = node.symbol.node.find_child("initializer")
        elif node.kind == "field":
            base_type = node.children[0].type
            if isinstance(base_type.pointee if isinstance(base_type, Pointer) else base_type, StructType):
                fields.insert(0, node.name.text)
        elif node.kind not in ("index", "group", "unary"):
            return None, []
        node = node.children[0]
    return node.symbol, fields


def _is_pointer_alias(symbol: Symbol | None) -> bool:
    return symbol is not None and symbol.kind != "parameter" and isinstance(symbol.type, Pointer)


def is_builtin_call(node: Node, name: str) -> bool:
    return node.kind == "call" and node.first.text == name and not node.children[0].symbol and bool(node.children[1:])
