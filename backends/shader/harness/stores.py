"""Logs the floats that WGSL code stores to buffers and textures, for stores that a readback would miss.

Concurrent calls of a function overwrite each other's stores, and an entry point's out-of-bounds stores are dropped. So
each stored value passes through an observer function, which logs the value if it is out of range, and otherwise logs 0.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...ir.arrays import Array
from ...job import UNWRITTEN_SENTINEL, Binding, Job, Pass, Resource
from ...output_formats import F32_FORMAT
from ..frontend.syntax import Node
from ..semantics.function_interface import FunctionInterface, is_writable
from ..semantics.interface_variables import InterfaceVariable, get_declared_format
from ..semantics.module import Symbol
from ..semantics.references import find_root, is_builtin_call
from ..semantics.variable_roles import classify_role
from ..transform.rewriting import Edits
from ..types import F32, ArrayType, Numeric, Opaque, Pointer, StructType, Type
from .base import Launch
from .samples import HARNESS_PREFIX
from .wgsl import WgslHarness

# Each output's stores are spread over this many log entries, so that a non-finite value that an input justifies does
# not hide an unjustified one.
_ENTRIES_PER_CALL = 4
_ENTRIES_PER_DISPATCH = 4096
_LOG = f"{HARNESS_PREFIX}log"
_ENTRY = f"{HARNESS_PREFIX}entry"
_IS_OUT_OF_BOUNDS = f"{HARNESS_PREFIX}is_out_of_bounds"
_REPEAT_COUNT = f"{HARNESS_PREFIX}repeat_count"
_WORKGROUP_SIZE = f"{HARNESS_PREFIX}workgroup_size"
# An entry point's runtime-sized arrays are repeated, so that out-of-bounds loads return values from the input domains.
# Texels that only pad a texture to whole workgroups do not count as out of bounds.
_INDEX_FUNCTIONS = f"""\
var<private> {_IS_OUT_OF_BOUNDS}: bool;
fn {HARNESS_PREFIX}store_index(index: u32, count: u32) -> u32 {{
  if (index >= count) {{ {_IS_OUT_OF_BOUNDS} = true; {_ENTRY} = 4u * index; }}
  return index;
}}
fn {HARNESS_PREFIX}repeated_index(index: u32, count: u32) -> u32 {{
  return select(count + (index - count) % (({_REPEAT_COUNT} - 1u) * count), index, index < count);
}}
fn {HARNESS_PREFIX}store_texel(texel: vec2u, size: vec2u) -> vec2u {{
  let padded = (size + {_WORKGROUP_SIZE} - 1u) / {_WORKGROUP_SIZE} * {_WORKGROUP_SIZE};
  if (texel.x >= padded.x || texel.y >= padded.y) {{ _ = {HARNESS_PREFIX}store_index(texel.x + 61u * texel.y, 0u); }}
  return texel;
}}
fn {HARNESS_PREFIX}load_texel(texel: vec2u, size: vec2u) -> vec2u {{ return texel % size; }}"""


class StoreHarness(WgslHarness):
    """Observes every store of a called function, or only the out-of-bounds stores of an entry point."""

    def __init__(
        self,
        interface: FunctionInterface,
        supplied_inputs: Sequence[InterfaceVariable],
        outputs: Sequence[InterfaceVariable],
        private_lengths: Mapping[Symbol, int],
        repeat_count: int = 1,
    ) -> None:
        """Set `results` to one log per variable of `outputs`. Unused log entries hold `UNWRITTEN_SENTINEL`."""
        self._entry_count = _ENTRIES_PER_DISPATCH if interface.is_dispatched else _ENTRIES_PER_CALL
        logs = [
            InterfaceVariable(variable.name, "store", variable.symbol, F32, "[{}]", (self._entry_count,))
            for variable in outputs
        ]
        super().__init__(interface, supplied_inputs, logs, private_lengths)
        self._repeat_count = repeat_count
        self._slots = {variable.name: slot for slot, variable in enumerate(outputs)}
        # Observer function names, by the dotted name and the type of the store target.
        self._observers: dict[tuple[str, Type], str] = {}

    @property
    def storage_type(self) -> type[np.generic]:
        return np.float32

    def format_root_name(self, variable: InterfaceVariable) -> str:
        return (
            f"{_LOG}[{self._slots[variable.name]}]" if variable.role == "store" else super().format_root_name(variable)
        )

    def decode_outputs(self, launches: Sequence[Launch], outputs: Sequence[bytes]) -> list[dict[str, Array]]:
        if not self.interface.is_dispatched:
            return super().decode_outputs(launches, outputs)
        logs = (np.frombuffer(data, np.float32).reshape(2, -1) for data in outputs)
        merged = (
            np.where(out_of_range == UNWRITTEN_SENTINEL, in_range, out_of_range) for in_range, out_of_range in logs
        )
        return [dict(zip(self._slots, values.reshape(len(self._slots), -1), strict=True)) for values in merged]

    def _create_job(self, launches: Sequence[Launch], per_sample_names: Container[str]) -> Job:
        names = [
            variable.name for variable in self.interface.inputs if variable.role == "buffer" and not variable.is_sized
        ]

        def repeat_arrays(launch: Launch) -> Launch:
            values = launch.values
            repeated = {name: np.concatenate([values[name]] * self._repeat_count) for name in names if name in values}
            return replace(launch, values={**values, **repeated})

        return super()._create_job(list(map(repeat_arrays, launches)), per_sample_names)

    def _create_dispatch(
        self, shader: str, launch_index: int, launch: Launch, bindings: list[Binding], resources: list[Resource]
    ) -> Pass:
        size = 2 * 4 * len(self._slots) * self._entry_count
        log = Resource(f"{_LOG}_{launch_index}", "buffer", size, 1, np.float32(UNWRITTEN_SENTINEL).tobytes())
        resources.append(log)
        return Pass(shader, [], log.name, [], launch.grid, bindings=[*bindings, Binding("storage", log.name)])

    # Edits to the user's code

    def build_edits(self) -> Edits:
        edits = super().build_edits()
        # Nodes come in post-order, so a copied subexpression already has its edits.
        for node in self.interface.reachability.iter_nodes():
            if node.kind == "assign":
                self._observe_assignment(edits, node)
            elif node.kind == "index" and self.interface.is_dispatched:
                self._check_index(edits, node)
            elif is_builtin_call(node, "arrayLength") and self.interface.is_dispatched:
                edits.wrap(node, "(", f" / {_REPEAT_COUNT})")
            elif is_builtin_call(node, "textureStore") or is_builtin_call(node, "textureLoad"):
                self._edit_texture_call(edits, node)
        return edits

    def _observe_assignment(self, edits: Edits, assignment: Node) -> None:
        target, value = assignment.children
        name = self._resolve_target(target)
        if name is None:
            return
        if target.type is None:
            raise target.first.create_error("the type of this store is unknown, so its value cannot be checked")
        if not any(self._list_statements("value", name, target.type)):
            return
        opening = f"{self._get_observer(name, target.type)}("
        if assignment.operator == "=":
            edits.wrap(value, opening, ")")
        else:
            edits.replacements[assignment.direct_tokens[0]] = "="
            edits.wrap(value, f"{opening}{_get_edited_text(edits, target)} {assignment.operator[:-1]} (", "))")

    def _check_index(self, edits: Edits, node: Node) -> None:
        array, index = node.children
        type = array.type.pointee if isinstance(array.type, Pointer) else array.type
        root, _ = find_root(array)
        if not (root and _is_in_storage(root) and isinstance(type, ArrayType)) or (type.length and index.is_constant):
            return
        address = "" if isinstance(array.type, Pointer) else "&"
        runtime_count = f"arrayLength({address}{_get_edited_text(edits, array)}) / {_REPEAT_COUNT}"
        count = f"{type.length}u" if type.length else runtime_count
        edits.wrap(index, "u32(", ")")
        is_store = _can_be_store_target(node) and (root.kind == "parameter" or is_writable(root))
        if is_store:
            edits.wrap(index, f"{HARNESS_PREFIX}store_index(", f", {count})")
        if not type.length:
            edits.wrap(index, f"{HARNESS_PREFIX}repeated_index(", f", {count})")
        elif not is_store:
            edits.wrap(index, "(", f" % {count})")

    def _edit_texture_call(self, edits: Edits, call: Node) -> None:
        function, *arguments = call.children
        if len(arguments) < 3:
            return
        texture, texel, value = arguments[:3]
        is_store = function.first.text == "textureStore"
        if self.interface.is_dispatched:
            size = f"textureDimensions({_get_edited_text(edits, texture)})"
            edits.wrap(texel, f"{HARNESS_PREFIX}{'store' if is_store else 'load'}_texel(vec2u(", f"), {size})")
        if is_store and (name := self._resolve_target(texture)) in self._slots:
            edits.wrap(value, f"{self._get_observer(name, Numeric('f32', (4,)))}(", ")")

    def _resolve_target(self, target: Node) -> str | None:
        """Return the dotted name of the storage that `target` refers to, or None for other memory."""
        root, fields = find_root(target)
        if root is None or not (_is_in_storage(root) or isinstance(root.type, Opaque)):
            return None
        if root.kind == "parameter" and root not in {variable.symbol for variable in self.results}:
            return ""  # a pointer parameter may refer to any output
        return ".".join([root.name, *fields])

    def _get_observer(self, name: str, type: Type) -> str:
        return self._observers.setdefault((name, type), f"{HARNESS_PREFIX}observe{len(self._observers)}")

    # Definitions after the user's code

    def _list_definitions(self, per_sample_names: Container[str], bound_symbols: list[Symbol]) -> Iterator[str]:
        yield from self._recorder_lines
        for (name, type), observer in self._observers.items():
            yield f"fn {observer}(value: {self._format_type(type)}) -> {self._format_type(type)} {{"
            yield from (f"  {statement}" for statement in self._list_statements("value", name, type))
            yield "  return value;\n}"
        yield from super()._list_definitions(per_sample_names, bound_symbols)

    @cached_property
    def _recorder_lines(self) -> list[str]:
        """The WGSL that defines the log and `harness_record`.

        The range check compares bits, because a compiler may assume that floats are finite.
        """
        slot_count, entry_count = len(self._slots), self._entry_count
        header = [
            f"var<private> {_ENTRY}: u32;",
            f"fn {HARNESS_PREFIX}record(slot: u32, value: f32, largest_bits: u32) {{",
            f"  let entry = {_ENTRY} % {entry_count}u;",
            f"  {_ENTRY}++;",
            "  let is_out_of_range = (bitcast<u32>(value) & 0x7fffffffu) > largest_bits;",
        ]
        if self.interface.is_dispatched:  # invocations race, so values in range go to the first half of the log
            log_type = f"array<array<f32, {entry_count}>, {2 * slot_count}>"
            return [
                f"@group(0) @binding({len(self._list_bound_symbols())}) var<storage, read_write> {_LOG}: {log_type};",
                f"const {_REPEAT_COUNT} = {self._repeat_count}u;",
                f"const {_WORKGROUP_SIZE} = vec2u{self.interface.workgroup_size[:2]};",
                _INDEX_FUNCTIONS,
                *header,
                f"  if (!{_IS_OUT_OF_BOUNDS}) {{ return; }}",
                f"  if (is_out_of_range) {{ {_LOG}[{slot_count}u + slot][entry] = value; }}",
                f"  else {{ {_LOG}[slot][entry] = 0.0; }}",
                "}",
            ]
        initial_log = f"array<f32, {entry_count}>({', '.join([str(UNWRITTEN_SENTINEL)] * entry_count)})"
        return [
            f"var<private> {_LOG} = array({', '.join([initial_log] * slot_count)});",
            *header,
            f"  let is_blank = bitcast<u32>({_LOG}[slot][entry]) == {np.float32(UNWRITTEN_SENTINEL).view(np.uint32)}u;",
            f"  if (is_out_of_range || is_blank) {{ {_LOG}[slot][entry] = select(0.0, value, is_out_of_range); }}",
            "}",
        ]

    def _list_statements(self, value: str, name: str, type: Type | None) -> Iterator[str]:
        """Yield the statements that record each float of `value`, which is stored to `name`."""
        match type:
            case Numeric() if type.is_float and (name in self._slots or not name):
                slot = self._slots.get(name, 0)
                format = get_declared_format(self.results[slot].symbol)
                max_magnitude_bits = np.float32((format or F32_FORMAT).max_magnitude).view(np.uint32)
                for index in np.ndindex((format.channel_count,) if format and name else type.shape):
                    scalar = value + "".join(f"[{i}]" for i in index)
                    yield f"{HARNESS_PREFIX}record({slot}u, f32({scalar}), {max_magnitude_bits}u);"
            case StructType(_, members):
                for member in members:
                    yield from self._list_statements(
                        f"{value}.{member.name}", name and f"{name}.{member.name}", member.type
                    )
            case ArrayType(element, length):
                counter = f"index{value.count('[')}"
                if body := " ".join(self._list_statements(f"{value}[{counter}]", name, element)):
                    yield f"for (var {counter} = 0; {counter} < {length}; {counter}++) {{ {body} }}"


def _is_in_storage(symbol: Symbol) -> bool:
    return (
        symbol.type.space == "storage"
        if isinstance(symbol.type, Pointer)
        else classify_role(symbol, "wgsl") == "buffer"
    )


def _can_be_store_target(reference: Node) -> bool:
    """Return whether `reference` is the base of an assignment's target or of an operand of `&`."""
    while (parent := reference.parent) and parent.children[0] is reference:
        if parent.kind in ("assign", "unary"):
            return parent.kind == "assign" or parent.operator == "&"
        if parent.kind not in ("index", "field", "group"):
            break
        reference = parent
    return False


def _get_edited_text(edits: Edits, node: Node) -> str:
    return " ".join(map(edits.format_token, node.iter_tokens()))
