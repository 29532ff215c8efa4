"""The WGSL harness. It dispatches a compute entry point directly, or calls a function from a generated entry point."""

from collections.abc import Container, Iterator, Mapping, Sequence
from math import ceil

import numpy as np

from ...ir.arrays import Array
from ...ir.program import WORKGROUP_SIZE
from ...job import UNWRITTEN_SENTINEL, Binding, BindingKind, Job, Pass, Resource, Uniform
from ..semantics.function_interface import FunctionInterface, is_writable
from ..semantics.interface_variables import InterfaceVariable, compute_layout
from ..semantics.module import Symbol
from ..semantics.result_types import is_builtin
from ..semantics.variable_roles import classify_role
from ..transform.rewriting import Edits
from ..types import Opaque, Pointer, Type, format_type
from . import samples
from .base import Harness, Launch, compute_quad_grid, create_output_texture, create_texture, format_quad_sample_index
from .private_buffers import PrivateBuffer
from .samples import HARNESS_PREFIX

_VERTEX_SHADER = """@vertex fn main(@builtin(vertex_index) corner: u32) -> @builtin(position) vec4f {
  return vec4f(select(-1.0, 3.0, corner == 1u), select(-1.0, 3.0, corner == 2u), 0.0, 1.0);
}
"""
_UNWRITTEN_INTEGER_SENTINEL = 0x7A5A5A5A
_RESERVED_BUILTINS = "f32 i32 u32 vec4f vec4i vec2u vec3u array select bitcast arrayLength".split()


class WgslHarness(Harness):
    """Renumbers the user's bindings consecutively in group 0."""

    def __init__(
        self,
        interface: FunctionInterface,
        supplied_inputs: Sequence[InterfaceVariable],
        results: Sequence[InterfaceVariable],
        private_lengths: Mapping[Symbol, int],
    ) -> None:
        """`private_lengths` maps each buffer that is copied per call to its runtime array length."""
        super().__init__(interface, supplied_inputs, results)
        self._private_buffers = [
            PrivateBuffer(symbol, self._list_bound_symbols().index(symbol), length, self.renamer)
            for symbol, length in private_lengths.items()
        ]

    def _create_job(self, launches: Sequence[Launch], per_sample_names: Container[str]) -> Job:
        interface, bound_symbols = self.interface, self._list_bound_symbols()
        shader = "\n".join([*interface.reachability.directives, self.code.texts[0].text, ""])
        if definitions := list(self._list_definitions(per_sample_names, bound_symbols)):
            shader += "\n".join(["", *definitions, ""])
        resources: list[Resource] = []
        passes = []
        for launch_index, launch in enumerate(launches):
            bindings = []
            for symbol in bound_symbols:
                name = f"{self._format_symbol_name(symbol)}_{launch_index}"
                bindings.append(Binding(_classify_binding(symbol), name))
                if bindings[-1].kind != "sampler":
                    resources.append(self._create_resource(name, symbol, launch))
            if interface.is_dispatched:
                passes.append(self._create_dispatch(shader, launch_index, launch, bindings, resources))
            else:
                passes.append(
                    self._create_call_pass(shader, launch_index, launch, per_sample_names, bindings, resources)
                )
        return self.code.apply_shader_features(_assemble_job(resources, passes))

    def _list_definitions(self, per_sample_names: Container[str], bound_symbols: list[Symbol]) -> Iterator[str]:
        """Yield the lines that follow the user's code."""
        if not self.interface.is_dispatched:
            yield from self._generate_entry_point(per_sample_names, bound_symbols)

    def _create_dispatch(
        self, shader: str, launch_index: int, launch: Launch, bindings: list[Binding], resources: list[Resource]
    ) -> Pass:
        output = f"{self._format_symbol_name(self.results[0].symbol)}_{launch_index}"
        return Pass(shader, [], output, [], launch.grid, bindings=bindings)

    def decode_outputs(self, launches: Sequence[Launch], outputs: Sequence[bytes]) -> list[dict[str, Array]]:
        pairs = zip(launches, outputs, strict=True)
        if self.interface.is_dispatched:
            return [
                {variable.name: self._decode_storage_output(variable, launch, data) for variable in self.results}
                for launch, data in pairs
            ]
        columns = (np.frombuffer(data, np.float32).reshape(-1, launch.sample_count) for launch, data in pairs)
        return [samples.unpack_results(self.results, launch_columns) for launch_columns in columns]

    @property
    def storage_type(self) -> type[np.generic]:
        return self.results[0].dtype if self.interface.is_dispatched else np.float32

    def _format_symbol_name(self, symbol: Symbol) -> str:
        return self.renamer(symbol.name) if symbol.global_declaration else self.format_argument_name(symbol)

    def _list_bound_symbols(self) -> list[Symbol]:
        interface = self.interface
        sampled = {variable.symbol for variable in interface.sampled_inputs}
        bound_symbols = [
            symbol
            for symbol in interface.globals
            if classify_role(symbol, "wgsl") not in ("", "override") and symbol not in sampled
        ]
        return bound_symbols + [symbol for symbol in interface.function.parameters if isinstance(symbol.type, Opaque)]

    def build_edits(self) -> Edits:
        interface, edits, bound_symbols = self.interface, self.renamer.build_edits(), self._list_bound_symbols()
        sampled = {variable.symbol for variable in self.sampled_inputs}
        for symbol in interface.globals:
            declaration = symbol.declaration
            prefix_tokens = list(declaration.iter_tokens())
            prefix_tokens = prefix_tokens[: prefix_tokens.index(symbol.node.first)]
            if symbol in bound_symbols:
                edits.drop(
                    token for attribute in declaration.find_children("attribute") for token in attribute.iter_tokens()
                )
                edits.before[prefix_tokens[0]] = f"@group(0) @binding({bound_symbols.index(symbol)}) "
            elif classify_role(symbol, "wgsl") == "uniform" or (symbol.kind == "override" and symbol in sampled):
                edits.drop(prefix_tokens)
                edits.replacements[prefix_tokens[-1]] = "var<private>"
            if _classify_binding(symbol) == "storage-texture":
                # Store as f32, so that the checked value is the value that the shader computed.
                format = next(node for node in symbol.node.walk() if node.kind == "template").children[0]
                edits.replace(format, "rgba32float")
        for buffer in self._private_buffers:
            buffer.edit_uses(edits, interface)
        if interface.is_dispatched:
            edits.replacements[interface.function.node.name] = "main"
        else:
            signature = [child for child in interface.function.node.children if child.kind != "block"]
            attributes = (node for child in signature for node in child.walk() if node.kind == "attribute")
            edits.drop(token for attribute in attributes for token in attribute.iter_tokens())
        return edits

    def _create_resource(self, name: str, symbol: Symbol, launch: Launch) -> Resource:
        variables = [variable for variable in self.interface.inputs if variable.symbol is symbol]
        if _classify_binding(symbol) == "storage-texture":
            height, width, _ = launch.values[symbol.name].shape if symbol.name in launch.values else (1, 1, 4)
            return create_output_texture(name, width, height, 4)
        if isinstance(symbol.type, Opaque):
            return create_texture(name, launch.values.get(symbol.name, np.zeros((1, 1, 4), np.float32)))
        length = self._compute_runtime_length(symbol, launch)
        data = np.zeros(ceil(compute_layout(symbol.type, length)[1] / 4) * 4, np.uint8)
        for variable in variables:
            if variable.name in launch.values:
                data.view(variable.dtype)[variable.compute_offsets(length)] = launch.values[variable.name]
        return Resource(name, "buffer", data.size, 1, data.tobytes())

    def _compute_runtime_length(self, buffer: Symbol, launch: Launch) -> int:
        """Return the length of the runtime-sized array in `buffer`, or 1 if `launch` supplies none."""
        runtime_sized = [
            variable for variable in self.interface.inputs if variable.symbol is buffer and not variable.is_sized
        ]
        return max(
            (len(launch.values[variable.name]) for variable in runtime_sized if variable.name in launch.values),
            default=1,
        )

    def _decode_storage_output(self, variable: InterfaceVariable, launch: Launch, data: bytes) -> Array:
        if variable.role == "texture":
            return np.frombuffer(data, np.float32).reshape(*launch.values[variable.name].shape[:2], 4)
        length = self._compute_runtime_length(variable.symbol, launch)
        values = np.frombuffer(data, variable.dtype)[variable.compute_offsets(length)]
        return (
            values
            if variable.type.is_float
            else np.where(values == _UNWRITTEN_INTEGER_SENTINEL, UNWRITTEN_SENTINEL, values)
        )

    def _generate_entry_point(self, per_sample_names: Container[str], bound_symbols: list[Symbol]) -> Iterator[str]:
        function, first_binding = self.interface.function, len(bound_symbols)
        arguments = []
        for parameter in function.parameters:
            name, type = self.format_argument_name(parameter), parameter.type
            arguments.append(f"&{name}" if isinstance(type, Pointer) else name)
            if parameter in bound_symbols:
                yield f"@group(0) @binding({bound_symbols.index(parameter)}) var {name}: {self._format_type(type)};"
            elif isinstance(type, Pointer) and type.space != "function":
                yield f"var<{type.space}> {name}: {self._format_type(type.pointee)};"
        yield f"@group(0) @binding({first_binding}) var<storage> {HARNESS_PREFIX}inputs: array<f32>;"
        yield f"@group(0) @binding({first_binding + 1}) var<storage, read_write> {HARNESS_PREFIX}outputs: array<f32>;"
        yield f"@group(0) @binding({first_binding + 2}) var<uniform> {HARNESS_PREFIX}count: i32;"
        for buffer in self._private_buffers:
            yield from buffer.list_declarations()
        yield f"fn {HARNESS_PREFIX}in(n: i32) -> f32 {{ return {HARNESS_PREFIX}inputs[n]; }}"
        if self.interface.is_fragment:
            yield f"@fragment fn main(@builtin(position) {HARNESS_PREFIX}at: vec4f) -> @location(0) vec4f {{"
            index = format_quad_sample_index(f"i32({HARNESS_PREFIX}at.x)", f"i32({HARNESS_PREFIX}at.y)")
        else:
            yield f"@compute @workgroup_size({WORKGROUP_SIZE})"
            yield f"fn main(@builtin(global_invocation_id) {HARNESS_PREFIX}at: vec3u) {{"
            index = f"i32({HARNESS_PREFIX}at.x)"
        yield f"  let {HARNESS_PREFIX}sample = {index};"
        for parameter in function.parameters:
            type = parameter.type
            if parameter not in bound_symbols and (not isinstance(type, Pointer) or type.space == "function"):
                store_type = type.pointee if isinstance(type, Pointer) else type
                yield f"  var {self.format_argument_name(parameter)}: {self._format_type(store_type)};"
        loads = samples.generate_loads(self.pair_with_root_names(self.sampled_inputs), per_sample_names, "wgsl")
        yield from (f"  {line}" for line in loads)
        yield from (f"  {line}" for buffer in self._private_buffers for line in buffer.list_copy_statements())
        call = f"{self.renamer(function.name)}({', '.join(arguments)});"
        yield f"  var {HARNESS_PREFIX}result = {call}" if function.type else f"  {call}"
        yield f"  if ({HARNESS_PREFIX}sample < {HARNESS_PREFIX}count) {{"
        for column, value in enumerate(
            samples.generate_result_expressions(self.pair_with_root_names(self.results), "wgsl")
        ):
            yield f"    {HARNESS_PREFIX}outputs[{column} * {HARNESS_PREFIX}count + {HARNESS_PREFIX}sample] = {value};"
        yield "  }"
        if self.interface.is_fragment:
            yield "  return vec4f();"
        yield "}"

    def _format_type(self, type: Type | None) -> str:
        return format_type(type, "wgsl", self.renamer)

    def _create_call_pass(
        self,
        shader: str,
        launch_index: int,
        launch: Launch,
        per_sample_names: Container[str],
        bindings: list[Binding],
        resources: list[Resource],
    ) -> Pass:
        inputs, output = f"inputs_{launch_index}", f"outputs_{launch_index}"
        data = samples.pack_inputs(self.sampled_inputs, launch.values, per_sample_names).tobytes()
        size = 4 * launch.sample_count * sum(map(samples.count_columns, self.results))
        resources.append(Resource(inputs, "buffer", len(data), 1, data))
        resources.append(Resource(output, "buffer", size, 1, np.float32(UNWRITTEN_SENTINEL).tobytes()))
        count = Uniform("count", "int", np.int32(launch.sample_count).tobytes())
        bindings += [Binding("read-only-storage", inputs), Binding("storage", output), Binding("uniform", count.name)]
        if self.interface.is_fragment:
            return Pass(
                shader, [], output, [count], compute_quad_grid(launch.sample_count), _VERTEX_SHADER, bindings=bindings
            )
        return Pass(shader, [], output, [count], (ceil(launch.sample_count / WORKGROUP_SIZE), 1), bindings=bindings)

    def is_reserved_name(self, name: str) -> bool:
        """Also reserve builtins, because WGSL lets a shader shadow those that the harness uses."""
        return super().is_reserved_name(name) or is_builtin(name) or name in _RESERVED_BUILTINS


def create_sentinel_array(variable: InterfaceVariable, length: int) -> Array:
    """Return the initial contents of the output `variable`: the sentinel that marks an element as unwritten."""
    return np.full(
        variable.resolve_shape(length),
        UNWRITTEN_SENTINEL if variable.type.is_float else _UNWRITTEN_INTEGER_SENTINEL,
        variable.dtype,
    )


def _assemble_job(resources: list[Resource], passes: list[Pass]) -> Job:
    max_buffer_size = max((resource.size for resource in resources if resource.format == "buffer"), default=0)
    limits = {
        "max-storage-buffer-binding-size": max_buffer_size,
        "max-buffer-size": max_buffer_size,
        "max-storage-buffers-per-shader-stage": sum(binding.kind.endswith("storage") for binding in passes[0].bindings),
    }
    return Job("wgsl", resources, passes, [gpu_pass.output for gpu_pass in passes], [], limits)


def _classify_binding(symbol: Symbol) -> BindingKind:
    if isinstance(symbol.type, Opaque):
        if symbol.type.name == "sampler":
            return "sampler"
        return "storage-texture" if is_writable(symbol) else "texture"
    if "storage" in symbol.qualifiers:
        return "storage" if is_writable(symbol) else "read-only-storage"
    return "uniform"
