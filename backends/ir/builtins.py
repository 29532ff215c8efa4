"""The shading languages' built-in functions and statements as tree nodes: `gpu.max(a, 0.0)`."""

from collections.abc import Callable

from .tree import Expr, Operand, Type, coerce_operands, constant


def _define_builtin(name: str, result_type: Type | None = None) -> Callable[..., Expr]:
    def build_call(*operands: Operand) -> Expr:
        args = coerce_operands(*operands)
        return Expr(name, result_type or args[0].type, args)

    return build_call


min, max, clamp, sign, step, mix, smoothstep = map(_define_builtin, "min max clamp sign step mix smoothstep".split())
floor, ceil, round, trunc = map(_define_builtin, "floor ceil round trunc".split())
sqrt, rsqrt, exp, exp2, log, log2, pow = map(_define_builtin, "sqrt rsqrt exp exp2 log log2 pow".split())
sin, cos, tan, asin, acos, atan, atan2 = map(_define_builtin, "sin cos tan asin acos atan atan2".split())
sinh, cosh, tanh, asinh, acosh, atanh = map(_define_builtin, "sinh cosh tanh asinh acosh atanh".split())

isnan, isinf = _define_builtin("isnan", "bool"), _define_builtin("isinf", "bool")  # GLSL only
fmod = _define_builtin("fmod")  # WGSL only: % on floats

bits = _define_builtin("bits", "uint")  # an f16 gives the bits of its f32 value
to_float, to_bool = _define_builtin("to_float", "float"), _define_builtin("to_bool", "bool")
# Conversions between int and uint preserve the bits.
to_int, to_uint = _define_builtin("to_int", "int"), _define_builtin("to_uint", "uint")
# Bitcasts between float and int, used only to carry a float from one pass to the next.
to_word, from_word = _define_builtin("to_word", "int"), _define_builtin("from_word", "float")

# These builtins have no vec4 form, so use them only in a `componentwise` function.
length3 = _define_builtin("length3")
normalize3 = _define_builtin("normalize3")  # returns the first component
through_half = _define_builtin("through_half")  # pack2x16float and back


def from_bits(pattern: Operand) -> Expr:
    return Expr("from_bits", "float", (constant(pattern, "uint"),))


def _define_conditional(name: str) -> Callable[[Expr, Operand, Operand], Expr]:
    def build_conditional(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
        values = coerce_operands(if_true, if_false)
        return Expr(name, values[0].type, (condition, *values))

    return build_conditional


select = _define_conditional("select")  # select(), a ternary, or mix() with a boolean mask
branch = _define_conditional("branch")  # an `if` that assigns, once per component
return_if = _define_conditional("return_if")  # an early return, at the root of a `componentwise` function
