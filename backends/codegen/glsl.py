"""The printer for GLSL ES 3.00, the shading language of WebGL2."""

from collections.abc import Sequence

from ..ir.tree import Type
from .printer import LOWEST_PRECEDENCE, Code, FunctionBody, Printer

_VECTOR_FUNCTIONS = {
    "<": "lessThan",
    "<=": "lessThanEqual",
    ">": "greaterThan",
    ">=": "greaterThanEqual",
    "==": "equal",
    "!=": "notEqual",
    "not": "not",
}


class GlslPrinter(Printer):
    language = "glsl"
    templates = {  # noqa: RUF012
        **dict.fromkeys(["to_float", "to_bool", "to_int", "to_uint"], "{result}({0})"),
        "bits": "floatBitsToUint({0})",
        "from_bits": "uintBitsToFloat({0})",
        "to_word": "floatBitsToInt({0})",
        "from_word": "intBitsToFloat({0})",
        "rsqrt": "inversesqrt({0})",
        "round": "roundEven({0})",
        "atan2": "atan({0}, {1})",
        "length3": "length(vec3({0}, {1}, {2}))",
        "normalize3": "normalize(vec3({0}, {1}, {2})).x",
        "through_half": "unpackHalf2x16(packHalf2x16(vec2({0}, 0.0))).x",
    }

    def format_type(self, type: Type, is_vec4: bool = False) -> str:
        return {"float": "vec4", "int": "ivec4", "uint": "uvec4", "bool": "bvec4"}[type] if is_vec4 else type

    def format_declaration(self, name: str, value: Code, *, mutable: bool = False) -> str:
        return f"{self.format_type(value.type, value.is_vec4)} {name} = {value.text};"

    def format_global(self, variable: Code) -> str:
        return f"{self.format_type(variable.type, variable.is_vec4)} {variable.text};"

    def format_signature(self, name: str, parameters: Sequence[Code], result: Code) -> str:
        parameter_list = ", ".join(f"{self.format_type(p.type, p.is_vec4)} {p.text}" for p in parameters)
        return f"{self.format_type(result.type, result.is_vec4)} {name}({parameter_list})"

    def emit_select(self, body: FunctionBody, condition: Code, if_true: Code, if_false: Code) -> Code:
        type, is_vec4 = if_true.type, if_true.is_vec4
        if not condition.is_vec4:
            text = f"{condition.format_operand(1)} ? {if_true.format_operand(1)} : {if_false.format_operand(1)}"
            return Code(text, type, is_vec4, LOWEST_PRECEDENCE)
        if type == "float":
            return Code(f"mix({if_false.text}, {if_true.text}, {condition.text})", type, True)
        return self._emit_componentwise_call(body, f"select_{type}", "{0} ? {1} : {2}", [condition, if_true, if_false])

    def emit_vector_logic(self, body: FunctionBody, op: str, args: Sequence[Code]) -> Code:
        if op in _VECTOR_FUNCTIONS:
            return Code(f"{_VECTOR_FUNCTIONS[op]}({', '.join(arg.text for arg in args)})", "bool", True)
        return self._emit_componentwise_call(body, "and" if op == "&" else "or", f"{{0}} {op * 2} {{1}}", args)

    def _emit_componentwise_call(self, body: FunctionBody, name: str, template: str, args: Sequence[Code]) -> Code:
        """Define and call a helper that applies `template` to each component, for operations that are scalar-only."""
        name, type = f"nanproof_{name}", args[-1].type
        parameters = [Code(letter, arg.type, True) for letter, arg in zip("abc", args, strict=False)]
        lanes = ", ".join(template.format(*(p.format_component(lane) for p in parameters)) for lane in "xyzw")
        result = Code(f"{self.format_type(type, True)}({lanes})", type, True)
        body.definitions |= FunctionBody(self, []).finish(name, parameters, result)
        return Code(f"{name}({', '.join(arg.text for arg in args)})", type, True)
