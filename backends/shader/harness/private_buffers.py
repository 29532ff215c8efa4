"""Gives each call of a WGSL function its own copy of a buffer that it both reads and writes.

With a shared buffer, a call would read other calls' stores instead of the input that the report shows for it.
"""

from collections.abc import Iterator, Mapping
from math import prod

from ...ir.arrays import Shape
from ..semantics.function_interface import MAX_SCALAR_COUNT, FunctionInterface
from ..semantics.module import Symbol
from ..semantics.references import find_root, is_builtin_call
from ..transform.rewriting import Edits, Renamer
from ..types import ArrayType, Pointer, StructType, Type, format_type
from .samples import HARNESS_PREFIX


class PrivateBuffer:
    def __init__(self, symbol: Symbol, binding: int, length: int, renamer: Renamer) -> None:
        """`length` is the element count of the buffer's runtime-sized array, if it has one."""
        self.symbol, self._binding, self._length, self._renamer = symbol, binding, length, renamer
        self._type_name, self._shared_name = f"{HARNESS_PREFIX}Private{binding}", f"{HARNESS_PREFIX}shared{binding}"

    def edit_uses(self, edits: Edits, interface: FunctionInterface) -> None:
        edits.replace(self.symbol.declaration, f"var<private> {self._renamer(self.symbol.name)}: {self._type_name}")
        edits.before.pop(self.symbol.declaration.first, None)
        for node in interface.reachability.iter_nodes():
            if is_builtin_call(node, "arrayLength") and find_root(node.children[1])[0] is self.symbol:
                edits.replace(node, f"{self._length}u")

    def list_declarations(self) -> Iterator[str]:
        type = self.symbol.type
        shared_type = format_type(type, "wgsl", self._renamer)
        yield f"@group(0) @binding({self._binding}) var<storage, read_write> {self._shared_name}: {shared_type};"
        if isinstance(type, StructType) and _is_runtime_sized(type.members[-1].type):
            members = ", ".join(f"{member.name}: {self._format_sized_type(member.type)}" for member in type.members)
            yield f"struct {self._type_name} {{ {members} }}"
        else:
            yield f"alias {self._type_name} = {self._format_sized_type(type)};"

    def list_copy_statements(self) -> Iterator[str]:
        type, target = self.symbol.type, self._renamer(self.symbol.name)
        parts = (
            {f".{member.name}": member.type for member in type.members} if isinstance(type, StructType) else {"": type}
        )
        for path, part_type in parts.items():
            if _is_runtime_sized(part_type):
                index = f"{HARNESS_PREFIX}index"
                copy = f"{target}{path}[{index}] = {self._shared_name}{path}[{index}];"
                yield f"for (var {index} = 0; {index} < {self._length}; {index}++) {{ {copy} }}"
            else:
                yield f"{target}{path} = {self._shared_name}{path};"

    def _format_sized_type(self, type: Type | None) -> str:
        if isinstance(type, ArrayType) and not type.length:
            type = ArrayType(type.element, self._length)
        return format_type(type, "wgsl", self._renamer)


def find_private_lengths(interface: FunctionInterface, shapes: Mapping[str, Shape]) -> dict[Symbol, int]:
    """Return the runtime array length of each buffer that can be copied to private memory.

    `shapes` maps the names of the supplied inputs to their shapes. Private memory is small, cannot contain atomics, and
    cannot be passed as a storage pointer.
    """
    types = (node.type for node in interface.reachability.iter_nodes())
    if any(isinstance(type, Pointer) and type.space == "storage" for type in types):
        return {}
    lengths = {}
    for symbol in dict.fromkeys(variable.symbol for variable in interface.storage_outputs if variable.is_read):
        variables = [variable for variable in interface.inputs if variable.symbol is symbol]
        length = max(
            (shapes[variable.name][0] for variable in variables if variable.name in shapes and not variable.is_sized),
            default=1,
        )
        is_within_limit = sum(prod(variable.resolve_shape(length)) for variable in variables) <= MAX_SCALAR_COUNT
        if is_within_limit and variables[0].role == "buffer" and not _contains_atomic(symbol):
            lengths[symbol] = length
    return lengths


def _contains_atomic(symbol: Symbol) -> bool:
    names = [node for node in symbol.node.walk() if node.kind == "name"]
    types = (node.symbol for node in names if node.symbol and node.symbol.kind in ("struct", "alias"))
    return any(node.first.text == "atomic" for node in names) or any(map(_contains_atomic, types))


def _is_runtime_sized(type: Type | None) -> bool:
    return isinstance(type, ArrayType) and not type.length
