"""The GLSL harness. A generated `main` sets the varyings and calls the user's function, which may be their `main`."""

from collections.abc import Container, Iterator, Sequence
from math import ceil

import numpy as np

from ...codegen.glsl_template import FULLSCREEN_VERTEX_SHADER, HEADER
from ...ir.arrays import Array
from ...job import UNASSIGNED_OUTPUT, UNASSIGNED_OUTPUT_BITS, UNASSIGNED_PARAMETER, Job, Pass, Resource, Uniform
from ..semantics.function_interface import FunctionInterface
from ..semantics.interface_variables import InterfaceVariable, flatten_symbol
from ..semantics.module import Symbol
from ..semantics.result_types import is_builtin
from ..semantics.variable_roles import classify_role
from ..transform.rewriting import Edits
from ..types import Opaque, format_type
from . import samples
from .base import (
    Harness,
    Launch,
    compute_quad_grid,
    create_output_texture,
    create_texture,
    format_quad_sample_index,
    unpack_quads,
)
from .samples import HARNESS_PREFIX

_DATA_WIDTH = 4096
_PRECISION_QUALIFIERS = ("highp", "mediump", "lowp")


class GlslHarness(Harness):
    """Each draw stores four result columns per sample, so more columns need more draws."""

    def __init__(
        self,
        interface: FunctionInterface,
        supplied_inputs: Sequence[InterfaceVariable],
        results: Sequence[InterfaceVariable],
    ) -> None:
        super().__init__(interface, supplied_inputs, results)
        self._column_count = sum(map(samples.count_columns, results))
        self._channel_count = 1 if self._column_count == 1 else 4
        self._draw_count = ceil(self._column_count / 4)
        self._textures = [variable for variable in interface.inputs if variable.role == "texture"]

    def is_reserved_name(self, name: str) -> bool:
        """Also reserve builtins, which ES 1.00 code may define itself, and `in<unit>`, the drivers' sampler names."""
        return super().is_reserved_name(name) or is_builtin(name) or name.removeprefix("in").isdecimal()

    def _create_job(self, launches: Sequence[Launch], per_sample_names: Container[str]) -> Job:
        interface = self.interface
        version, _, precisions = HEADER.partition("\n")
        parts = [version, *interface.reachability.directives, precisions, *self._list_declarations()]
        parts += [self.code.texts[0].text, "", *self._generate_main(per_sample_names), ""]
        shader = "\n".join(parts)
        resources, passes = [], []
        for launch_index, launch in enumerate(launches):
            inputs = [
                create_texture(
                    f"{variable.symbol.name}_{launch_index}",
                    launch.values.get(variable.name, np.zeros((1, 1, 4), np.float32)),
                )
                for variable in self._textures
            ]
            inputs.append(self._build_input_texture(f"{HARNESS_PREFIX}inputs_{launch_index}", launch, per_sample_names))
            resources += inputs
            for draw in range(self._draw_count):
                output = create_output_texture(
                    f"{HARNESS_PREFIX}outputs_{launch_index}_{draw}", *self._compute_grid(launch), self._channel_count
                )
                resources.append(output)
                uniforms = [*self._iter_user_uniforms(launch), *self._build_harness_uniforms(launch, draw)]
                input_names = [input_texture.name for input_texture in inputs]
                passes.append(Pass(shader, input_names, output.name, uniforms, (3, 1), FULLSCREEN_VERTEX_SHADER))
        limits = {
            "max-texture-size": max(max(resource.width, resource.height) for resource in resources),
            "max-texture-image-units": len(passes[0].inputs),
        }
        job = Job("glsl", resources, passes, [gpu_pass.output for gpu_pass in passes], [], limits)
        return self.code.apply_shader_features(job)

    def decode_outputs(self, launches: Sequence[Launch], outputs: Sequence[bytes]) -> list[dict[str, Array]]:
        results = []
        for launch_index, launch in enumerate(launches):
            width, height = self._compute_grid(launch)
            parts = []
            for data in outputs[launch_index * self._draw_count : (launch_index + 1) * self._draw_count]:
                texels = np.frombuffer(data, np.float32).reshape(height, width, self._channel_count)
                rows = texels.reshape(-1, self._channel_count) if self.interface.is_drawn else unpack_quads(texels)
                parts.append(rows[: launch.sample_count].T)
            columns = np.concatenate(parts)
            columns[columns.view(np.uint32) == UNASSIGNED_OUTPUT_BITS] = UNASSIGNED_OUTPUT
            results.append(samples.unpack_results(self.results, columns))
        return results

    def _compute_grid(self, launch: Launch) -> tuple[int, int]:
        return (launch.grid[0], launch.grid[1]) if self.interface.is_drawn else compute_quad_grid(launch.sample_count)

    def build_edits(self) -> Edits:
        """Return edits that turn varyings, outputs and sampled uniforms into plain global variables."""
        interface, edits = self.interface, self.renamer.build_edits()
        sampled = {variable.symbol for variable in interface.sampled_inputs}
        for symbol in interface.globals:
            is_plain_variable = symbol in sampled or classify_role(symbol, "glsl") in ("varying", "output")
            for qualifier in symbol.declaration.find_children("qualifier"):
                if qualifier.first.text == "layout" or (
                    is_plain_variable and qualifier.text not in _PRECISION_QUALIFIERS
                ):
                    edits.drop(qualifier.iter_tokens())
        units = {
            variable.symbol: f"in{unit}"
            for unit, variable in enumerate(self._textures)
            if variable.symbol.global_declaration
        }
        for node in interface.reachability.iter_nodes():
            if node.symbol in units:
                edits.replacements[node.name] = units[node.symbol]
            elif node.kind == "name" and any(
                node.first.text == variable.name for variable in self._list_builtin_outputs()
            ):
                edits.replacements[node.first] = HARNESS_PREFIX + node.first.text
        self._initialize_out_parameters(edits, interface.function, interface.function.parameters, set())
        return edits

    def _initialize_out_parameters(
        self, edits: Edits, function: Symbol, parameters: Sequence[Symbol], initialized: set[Symbol]
    ) -> None:
        """Initialize `out` parameters on entry to `function`, and to each function that they are forwarded to."""
        body = function.node.find_child("block")
        for parameter in parameters:
            if not body or "out" not in parameter.qualifiers or parameter in initialized:
                continue
            initialized.add(parameter)
            variables = [
                variable
                for variable in flatten_symbol(parameter, "parameter", self.interface.reachability)
                if variable.type.is_float
            ]
            leaves = (leaf for variable in variables for leaf in variable.iter_scalar_accesses(parameter.name))
            statements = "".join(f" {leaf} = {UNASSIGNED_PARAMETER};" for leaf in leaves)
            edits.after[body.first] = edits.after.get(body.first, "") + statements
            for call in (node for node in body.walk() if node.kind == "call" and node.children[0].symbol):
                name, *arguments = call.children
                forwarded = [i for i, argument in enumerate(arguments) if next(argument.walk()).symbol is parameter]
                for definition in self.interface.reachability.symbols:  # the call's own symbol may be a prototype
                    if definition.name == name.symbol.name and len(definition.parameters) == len(arguments):
                        self._initialize_out_parameters(
                            edits, definition, [definition.parameters[i] for i in forwarded], initialized
                        )

    def _list_builtin_outputs(self) -> list[InterfaceVariable]:
        return [variable for variable in self.interface.outputs if variable.name.startswith("gl_")]

    def _list_declarations(self) -> Iterator[str]:
        for variable in self._list_builtin_outputs():
            declaration = f"{format_type(variable.type, 'glsl')} {HARNESS_PREFIX}{variable.name}"
            yield f"{declaration}[1];" if variable.path else f"{declaration};"

    def _generate_main(self, per_sample_names: Container[str]) -> Iterator[str]:
        function, unit = self.interface.function, len(self._textures)
        units = {variable.symbol: f"in{texture_unit}" for texture_unit, variable in enumerate(self._textures)}
        yield from (f"uniform sampler2D {name};" for symbol, name in units.items() if not symbol.global_declaration)
        yield f"uniform sampler2D in{unit};"
        yield f"uniform int {HARNESS_PREFIX}count, {HARNESS_PREFIX}width, {HARNESS_PREFIX}draw;"
        yield f"out vec4 {HARNESS_PREFIX}color;"
        texel_coordinates = f"ivec2(n % {_DATA_WIDTH}, n / {_DATA_WIDTH})"
        yield f"float {HARNESS_PREFIX}in(int n) {{ return texelFetch(in{unit}, {texel_coordinates}, 0).x; }}"
        yield "void main() {"
        x, y = "int(gl_FragCoord.x)", "int(gl_FragCoord.y)"
        index = f"{y} * {HARNESS_PREFIX}width + {x}" if self.interface.is_drawn else format_quad_sample_index(x, y)
        yield f"  int {HARNESS_PREFIX}sample = min({index}, {HARNESS_PREFIX}count - 1);"
        for parameter in function.parameters:
            if not isinstance(parameter.type, Opaque):
                yield f"  {format_type(parameter.type, 'glsl', self.renamer)} {self.format_argument_name(parameter)};"
        loads = samples.generate_loads(self.pair_with_root_names(self.sampled_inputs), per_sample_names, "glsl")
        yield from (f"  {line}" for line in loads)
        for variable, root_name in self.pair_with_root_names(self.results):
            if variable.role == "output" and variable.type.is_float:
                yield from (
                    f"  {leaf} = uintBitsToFloat({UNASSIGNED_OUTPUT_BITS}u);"
                    for leaf in variable.iter_scalar_accesses(root_name)
                )
        arguments = [units.get(parameter) or self.format_argument_name(parameter) for parameter in function.parameters]
        call = f"{self.renamer(function.name)}({', '.join(arguments)});"
        if function.type:
            yield f"  {format_type(function.type, 'glsl', self.renamer)} {HARNESS_PREFIX}result = {call}"
        else:
            yield f"  {call}"
        values = list(samples.generate_result_expressions(self.pair_with_root_names(self.results), "glsl"))
        values += ["0.0"] * (-len(values) % 4)
        for draw in range(self._draw_count):
            store = f"{HARNESS_PREFIX}color = vec4({', '.join(values[4 * draw : 4 * draw + 4])});"
            yield f"  if ({HARNESS_PREFIX}draw == {draw}) {{ {store} }}" if draw else f"  {store}"
        yield "}"

    def _build_input_texture(self, name: str, launch: Launch, per_sample_names: Container[str]) -> Resource:
        data = samples.pack_inputs(self.sampled_inputs, launch.values, per_sample_names)
        width = min(data.size, _DATA_WIDTH)
        return create_texture(name, np.pad(data, (0, -data.size % width)).reshape(-1, width, 1))

    def _build_harness_uniforms(self, launch: Launch, draw: int) -> list[Uniform]:
        sizes = {"count": launch.sample_count, "width": self._compute_grid(launch)[0], "draw": draw}
        return [Uniform(HARNESS_PREFIX + name, "int", np.int32(size).tobytes()) for name, size in sizes.items()]

    def _iter_user_uniforms(self, launch: Launch) -> Iterator[Uniform]:
        """Yield the user's uniforms. OpenGL sets a numeric array in one call, and a struct array element by element."""
        for variable in self.interface.inputs:
            if (
                variable.role != "uniform"
                or variable in self.interface.sampled_inputs
                or variable.name not in launch.values
            ):
                continue
            path = variable.path.removesuffix("[{}]")
            values = launch.values[variable.name].astype(np.int32 if variable.type.scalar == "bool" else variable.dtype)
            for index in np.ndindex(variable.shape[: path.count("{}")]):
                name = self.renamer(variable.symbol.name) + path.format(*index)
                yield Uniform(name, format_type(variable.type, "glsl"), values[index].tobytes())
