"""The WGSL compute shader that wraps a kernel: one invocation per slot, or one workgroup for a workgroup reduction."""

import struct
from collections.abc import Iterable
from functools import cache
from math import ceil
from typing import override

from ..ir.program import WORKGROUP_SIZE, Tensor
from ..job import Pass, Uniform
from .addressing import get_element_type
from .printer import Code
from .template import ShaderInterface, ShaderTemplate
from .wgsl import WgslPrinter

MAX_WORKGROUPS = 65535  # per dimension, in WebGPU's default limits

_get_printer = cache(WgslPrinter)


class WgslTemplate(ShaderTemplate):
    def __init__(self, interface: ShaderInterface) -> None:
        dtypes = [interface.precision, interface.output.dtype, *(tensor.dtype for tensor in interface.inputs)]
        self._uses_f16 = "f16" in dtypes
        use_f16 = interface.precision == "f16"
        printer = _get_printer(use_f16=use_f16, workgroup_reduction=interface.options.workgroup_reduction)
        super().__init__(interface, printer)

    def _format_element_type(self, tensor: Tensor) -> str:
        return _get_printer(use_f16=tensor.dtype == "f16").format_type(get_element_type(tensor), self.is_vec4)

    def _format_conversion(self, value: str, source_type: str, target_type: str) -> str:
        return value if source_type == target_type else f"{target_type}({value})"

    def generate_declarations(self) -> Iterable[str]:
        interface, inputs = self.interface, self.interface.inputs
        variables = [
            f"<storage, read> in{i}: array<{self._format_element_type(inputs[i])}>" for i in self.bound_operands
        ]
        variables.append(f"<storage, read_write> output: array<{self._format_element_type(interface.output)}>")
        for i, tensor in enumerate(inputs):
            if tensor.storage_class == "uniform":
                type = f"array<vec4f, {self.compute_uniform_length(tensor)}>" if tensor.shape else "f32"
                variables.append(f"<uniform> given{i}: {type}")
        if self._uses_f16:
            yield "enable f16;"
        if self.addressing.sizes:
            yield f"struct Sizes {{ {', '.join(f'{name}: i32' for name in self.addressing.sizes)} }}"
            variables.append("<uniform> sizes: Sizes")
        for binding, variable in enumerate(variables):
            yield f"@group(0) @binding({binding}) var{variable};"
        yield "var<private> slot: i32;"
        if interface.options.workgroup_reduction:
            yield "var<private> thread: i32;"

    def generate_operand_readers(self, operand: int, required_readers: set[str]) -> Iterable[str]:
        tensor = self.interface.inputs[operand]
        compute_type = self.printer.format_type(get_element_type(tensor), self.is_vec4)
        if "scalar" in required_readers:
            value = self._format_conversion(f"given{operand}", "f32", self.printer.format_type("float"))
            yield self.format_reader("scalar", operand, [], value, is_vec4=False)
        for reader, parameters, n in (("here", [], "slot"), ("slot", [Code("n", "int")], "n")):
            if reader not in required_readers:
                continue
            if tensor.storage_class == "uniform":
                value = self._format_conversion(
                    self.format_uniform_read(operand, n), "vec4f" if self.is_vec4 else "f32", compute_type
                )
            else:
                value = self._format_conversion(f"in{operand}[{n}]", self._format_element_type(tensor), compute_type)
            yield self.format_reader(reader, operand, parameters, value, is_vec4=self.is_vec4)

    @override
    def format_direct_lane_read(self, operand: int) -> str:
        tensor = self.interface.inputs[operand]
        if tensor.storage_class == "uniform":
            return ""
        storage_type = _get_printer(use_f16=tensor.dtype == "f16").format_type(get_element_type(tensor))
        return self._format_conversion(
            f"in{operand}[n >> 2u][n & 3]", storage_type, self.printer.format_type(get_element_type(tensor))
        )

    def generate_entry_point(self) -> str:
        compute_type = self.printer.format_type(self.result.type, self.is_vec4)
        storage_type = self._format_element_type(self.interface.output)
        store = f"output[slot] = {self._format_conversion(self.result.text, compute_type, storage_type)};"
        group = f"i32(group.y * {MAX_WORKGROUPS}u + group.x)"
        store_condition = "slot < i32(arrayLength(&output))"
        if self.interface.options.workgroup_reduction:
            prologue = [f"  slot = {group};", "  thread = i32(local);"]
            store_condition = f"thread == 0 && {store_condition}"
        else:
            prologue = [f"  slot = {group} * {WORKGROUP_SIZE} + i32(local);"]
        return "\n".join(
            [
                f"@compute @workgroup_size({WORKGROUP_SIZE})",
                "fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {",
                *prologue,
                *self.main.lines,
                f"  if ({store_condition}) {{ {store} }}",
                "}",
            ]
        )

    def build_size_uniforms(self) -> list[Uniform]:
        values = list(self.addressing.sizes.values())
        data = struct.pack(f"<{len(values)}i{-len(values) % 4 * 4}x", *values)
        return [Uniform("sizes", "struct", data)] if values else []

    def build_pass(self, shader: str, inputs: list[str], output: str, uniforms: list[Uniform]) -> Pass:
        slot_count = self.interface.target.count_slots(self.interface.output.shape)
        slots_per_workgroup = 1 if self.interface.options.workgroup_reduction else WORKGROUP_SIZE
        workgroup_count = ceil(slot_count / slots_per_workgroup)
        grid = (min(workgroup_count, MAX_WORKGROUPS), ceil(workgroup_count / MAX_WORKGROUPS))
        return Pass(shader, inputs, output, uniforms, grid)
