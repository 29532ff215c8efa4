"""The GLSL fragment shader that wraps a kernel: one fragment for each output texel."""

import struct
from collections.abc import Iterable
from math import inf
from typing import override

from ..ir.program import Tensor
from ..job import Pass, Resource, Uniform
from .addressing import SLOT
from .glsl import GlslPrinter
from .printer import Code
from .template import ShaderInterface, ShaderTemplate

HEADER = "#version 300 es\nprecision highp float;\nprecision highp int;\nprecision highp sampler2D;"

FULLSCREEN_VERTEX_SHADER = """#version 300 es
void main() {
  gl_Position = vec4(gl_VertexID == 1 ? 3.0 : -1.0, gl_VertexID == 2 ? 3.0 : -1.0, 0.0, 1.0);
}
"""
_POINT_VERTEX_SHADER = f"""{HEADER}
uniform sampler2D in0;
flat out vec4 carried;
void main() {{
  ivec2 extent = textureSize(in0, 0);
  ivec2 texel = ivec2(gl_VertexID % extent.x, gl_VertexID / extent.x);
  carried = texelFetch(in0, texel, 0);
  gl_Position = vec4((vec2(texel) + 0.5) / vec2(extent) * 2.0 - 1.0, 0.0, 1.0);
  gl_PointSize = 1.0;
}}
"""
_RGBA8_CONVERSIONS = """vec4 to_rgba8(float value) {
  return vec4((uvec4(floatBitsToUint(value)) >> uvec4(0, 8, 16, 24)) & 255u) / 255.0;
}
float from_rgba8(vec4 texel) {
  uvec4 bytes = uvec4(texel * 255.0 + 0.5) << uvec4(0, 8, 16, 24);
  return uintBitsToFloat(bytes.x | bytes.y | bytes.z | bytes.w);
}"""

# No single value is stored as an f16 Inf on every driver: SwiftShader converts Inf to NaN and needs 65536, which
# llvmpipe converts to 65504. So a setup pass stores an Inf, and the kernel's pass reads the stored value.
_COPY_TEXEL_SHADER = f"""{HEADER}
uniform sampler2D in0;
out vec4 color;
void main() {{ color = texelFetch(in0, ivec2(0), 0); }}
"""
INF_TEXELS = [Resource(name, "r16f", 1, 1, struct.pack("<e", inf)) for name in ("inf", "stored_inf")]
INF_PROBE_PASS = Pass(_COPY_TEXEL_SHADER, ["inf"], "stored_inf", [], (3, 1), FULLSCREEN_VERTEX_SHADER)
_INF_STORE_GUARD = """uniform sampler2D in{unit};  // an Inf, after this device stored it as an f16
vec4 nanproof_storable(vec4 value) {{
  if ((floatBitsToUint(texelFetch(in{unit}, ivec2(0), 0).x) & 0x7fffffffu) <= 0x7f800000u) {{ return value; }}
  uvec4 bits = floatBitsToUint(value);  // it became NaN, so store 65536 in its place
  return mix(value, uintBitsToFloat(bits & 0xc7800000u), equal(bits & 0x7fffffffu, uvec4(0x7f800000u)));
}}"""

_PRINTER = GlslPrinter()


class GlslTemplate(ShaderTemplate):
    def __init__(self, interface: ShaderInterface) -> None:
        self._has_varying = interface.inputs[0].storage_class == "varying"
        self._guards_inf = interface.before_store is not None and interface.result_type == "float"
        super().__init__(interface, _PRINTER)

    def generate_declarations(self) -> Iterable[str]:
        yield HEADER
        for unit, operand in enumerate(self.bound_operands):
            sampler = "highp isampler2D" if self.interface.inputs[operand].dtype == "i32" else "sampler2D"
            yield f"uniform {sampler} in{unit};"
        for i, tensor in enumerate(self.interface.inputs):
            if tensor.storage_class == "uniform":
                array = f"vec4 given{i}[{self.compute_uniform_length(tensor)}]"
                yield f"uniform {array if tensor.shape else f'float given{i}'};"
        if self.addressing.sizes:
            yield f"uniform int {', '.join(self.addressing.sizes)};"
        if self._has_varying:
            yield "flat in vec4 carried;"
        yield f"out {self.printer.format_type(self.result.type, True)} color;"
        if self._needs_slot():
            yield "int slot;"
        if self.interface.output.storage_class == "rgba8":
            yield _RGBA8_CONVERSIONS
        if self._guards_inf:
            yield _INF_STORE_GUARD.format(unit=len(self.bound_operands))

    def _needs_slot(self) -> bool:
        inputs = self.interface.inputs
        uses = (node for tree in self.addressing.globals.values() for node in tree.walk())
        return any(node is SLOT for node in uses) or any(t.storage_class == "uniform" and t.shape for t in inputs)

    def _format_size(self, name: str, value: int) -> str:
        return self.main.emit_expression(self.addressing.declare_size(name, value)).text

    def _format_width_shift(self, name: str, tensor: Tensor) -> str:
        return self._format_size(
            f"{name}_shift", self.interface.target.compute_extent(tensor.shape)[0].bit_length() - 1
        )

    def generate_operand_readers(self, operand: int, required_readers: set[str]) -> Iterable[str]:
        tensor = self.interface.inputs[operand]
        if "scalar" in required_readers:
            yield self.format_reader("scalar", operand, [], f"given{operand}", is_vec4=False)
        for reader, parameters in (("here", []), ("slot", [Code("n", "int")])):
            if reader not in required_readers:
                continue
            if tensor.storage_class == "uniform":
                value = self.format_uniform_read(operand, "slot" if reader == "here" else "n")
            else:
                texel = "carried" if tensor.storage_class == "varying" else self._format_texel_fetch(operand, reader)
                if tensor.storage_class == "rgba8":
                    value = f"from_rgba8({texel})"
                else:
                    value = texel if self.is_vec4 else f"{texel}.x"
            yield self.format_reader(reader, operand, parameters, value, is_vec4=self.is_vec4)

    def _format_texel_fetch(self, operand: int, reader: str) -> str:
        tensor, position = self.interface.inputs[operand], "ivec2(gl_FragCoord.xy)"
        if reader == "slot":
            shift = self._format_width_shift(f"in{operand}", tensor)
            # Padding lanes and texels also execute, and must not fetch out of bounds.
            last_row = self._format_size(
                f"in{operand}_last_row", self.interface.target.compute_extent(tensor.shape)[1] - 1
            )
            position = f"ivec2(n & ((1 << {shift}) - 1), min(n >> {shift}, {last_row}))"
        return f"texelFetch(in{self.bound_operands.index(operand)}, {position}, 0)"

    @override
    def wrap_kernel_functions(self, functions: list[str]) -> list[str]:
        if not self.interface.options.mediump:
            return functions
        mediump = "precision mediump float;"
        return [mediump, *functions] if self.interface.precision == "mediump" else [*functions, mediump]

    def generate_entry_point(self) -> str:
        output, value = self.interface.output, self.result.text
        lines = ["void main() {"]
        if self._needs_slot():
            lines.append(
                f"  slot = (int(gl_FragCoord.y) << {self._format_width_shift('out', output)}) + int(gl_FragCoord.x);"
            )
        if output.storage_class == "rgba8":
            color = f"to_rgba8({value})"
        else:
            color = self.printer.broadcast(self.result).text
        if self._guards_inf:
            color = f"nanproof_storable({color})"
        return "\n".join([*lines, *self.main.lines, f"  color = {color};", "}"])

    def build_size_uniforms(self) -> list[Uniform]:
        return [Uniform(name, "int", struct.pack("<i", value)) for name, value in self.addressing.sizes.items()]

    def build_pass(self, shader: str, inputs: list[str], output: str, uniforms: list[Uniform]) -> Pass:
        inputs = [*inputs, INF_PROBE_PASS.output] if self._guards_inf else inputs
        if self._has_varying:
            point_count = self.interface.target.count_slots(self.interface.output.shape)
            return Pass(shader, inputs, output, uniforms, (point_count, 1), _POINT_VERTEX_SHADER, "points")
        return Pass(shader, inputs, output, uniforms, (3, 1), FULLSCREEN_VERTEX_SHADER)
