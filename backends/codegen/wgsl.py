"""The printer for WGSL."""

from collections.abc import Sequence
from typing import override

from ..ir.program import WORKGROUP_SIZE
from ..ir.tree import Expr, Iteration, Type
from .printer import ATOM_PRECEDENCE, LOWEST_PRECEDENCE, Code, FunctionBody, Printer

_TEMPLATES = {
    **dict.fromkeys(["to_float", "to_bool", "to_int", "to_uint"], "{result}({0})"),
    **dict.fromkeys(["bits", "from_bits", "to_word", "from_word"], "bitcast<{result}>({0})"),
    "rsqrt": "inverseSqrt({0})",
    "fmod": "(({0}) % ({1}))",
    "length3": "length(vec3({0}, {1}, {2}))",
    "normalize3": "normalize(vec3({0}, {1}, {2})).x",
    "through_half": "unpack2x16float(pack2x16float(vec2({0}, 0.0))).x",
}
# naga rejects bitcasts between f16 vectors and u32, so f16 values are converted through f32.
_F16_TEMPLATES = _TEMPLATES | {
    **dict.fromkeys(["bits", "to_word"], "bitcast<{result}>({f32}({0}))"),
    **dict.fromkeys(["from_bits", "from_word"], "{result}(bitcast<{f32}>({0}))"),
    "through_half": "f16(unpack2x16float(pack2x16float(vec2(f32({0}), 0.0))).x)",
}


class WgslPrinter(Printer):
    language = "wgsl"

    def __init__(self, *, use_f16: bool = False, workgroup_reduction: bool = False) -> None:
        super().__init__(use_f16=use_f16, workgroup_reduction=workgroup_reduction)
        self.templates = _F16_TEMPLATES if use_f16 else _TEMPLATES

    def format_type(self, type: Type, is_vec4: bool = False) -> str:
        scalar, vector = {
            "float": ("f16", "vec4h") if self.use_f16 else ("f32", "vec4f"),
            "int": ("i32", "vec4i"),
            "uint": ("u32", "vec4u"),
            "bool": ("bool", "vec4<bool>"),
        }[type]
        return vector if is_vec4 else scalar

    def format_declaration(self, name: str, value: Code, *, mutable: bool = False) -> str:
        return f"{'var' if mutable else 'let'} {name} = {value.text};"

    def format_global(self, variable: Code) -> str:
        return f"var<private> {variable.text}: {self.format_type(variable.type, variable.is_vec4)};"

    def format_signature(self, name: str, parameters: Sequence[Code], result: Code) -> str:
        parameter_list = ", ".join(f"{p.text}: {self.format_type(p.type, p.is_vec4)}" for p in parameters)
        return f"fn {name}({parameter_list}) -> {self.format_type(result.type, result.is_vec4)}"

    def emit_select(self, body: FunctionBody, condition: Code, if_true: Code, if_false: Code) -> Code:
        return Code(f"select({if_false.text}, {if_true.text}, {condition.text})", if_true.type, if_true.is_vec4)

    def emit_vector_logic(self, body: FunctionBody, op: str, args: Sequence[Code]) -> Code:
        if op == "not":
            return Code(f"!{args[0].format_operand(ATOM_PRECEDENCE)}", "bool", True, 3)
        text = f" {op} ".join(arg.format_operand(1 if arg.type != "bool" else 3) for arg in args)
        return Code(text, "bool", True, LOWEST_PRECEDENCE)

    @override
    def emit_reduction_loop(
        self, body: FunctionBody, iteration: Iteration, state: Sequence[Code], terms: Sequence[Expr]
    ) -> None:
        if not self.workgroup_reduction:
            super().emit_reduction_loop(body, iteration, state, terms)
            return
        # Booleans are stored as u32, because NVIDIA driver 580 loses booleans in workgroup arrays.
        shared_variables = [value._replace(type="uint") if value.type == "bool" else value for value in state]
        for shared_variable in shared_variables:
            array = f"array<{self.format_type(shared_variable.type, shared_variable.is_vec4)}, {WORKGROUP_SIZE}>"
            name = f"partial_{shared_variable.text}"
            body.definitions[name] = f"var<workgroup> {name}: {array};"

        def format_cast(text: str, value: Code, destination: Code) -> str:
            if value.type != "bool":
                return text
            return f"{self.format_type(destination.type, destination.is_vec4)}({text})"

        def store_partials() -> None:
            for value, shared_variable in zip(state, shared_variables, strict=True):
                body.emit(f"partial_{value.text}[thread] = {format_cast(value.text, value, shared_variable)};")

        def load_partials(index: str) -> list[Code]:
            return [value._replace(text=format_cast(f"partial_{value.text}[{index}]", value, value)) for value in state]

        with body.open_block(f"for (var k = thread; k < terms; k += {WORKGROUP_SIZE})"):
            body.emit_iteration(iteration, state, [body.emit_expression(term) for term in terms])
        store_partials()
        body.emit("workgroupBarrier();")
        with body.open_block(f"for (var stride = {WORKGROUP_SIZE // 2}; stride > 0; stride /= 2)"):
            with body.open_block("if (thread < stride)"):
                body.emit_iteration(iteration, state, load_partials("thread + stride"))
                store_partials()
            body.emit("workgroupBarrier();")
        for value, result in zip(state, load_partials("0"), strict=True):
            body.emit(f"{value.text} = {result.text};")
