"""Infers the result types of operators and builtin functions. An unknown type is None."""

from collections.abc import Sequence

from ...job import Language
from ..types import (
    BOOL,
    F32,
    I32,
    U32,
    ArrayType,
    Member,
    Numeric,
    Opaque,
    Pointer,
    StructType,
    Type,
    materialize_type,
    select_common_scalar,
)

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
DERIVATIVES = frozenset(
    "dFdx dFdy fwidth dpdx dpdy dpdxFine dpdyFine dpdxCoarse dpdyCoarse fwidthFine fwidthCoarse".split()
)

# These builtins return the shape of their widest argument, with the highest-ranked scalar type.
_NUMERIC_BUILTINS = """abs sign min max clamp countLeadingZeros countOneBits countTrailingZeros firstLeadingBit
firstTrailingBit reverseBits""".split()
_FLOAT_BUILTINS = """radians degrees sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh pow exp log exp2
log2 sqrt inversesqrt inverseSqrt floor trunc round roundEven ceil fract mod mix step smoothstep saturate fma cross
normalize faceforward faceForward reflect refract matrixCompMult inverse quantizeToF16""".split()
_FIRST_ARGUMENT_TYPE_BUILTINS = "ldexp extractBits insertBits bitfieldExtract bitfieldInsert".split()
_VECTOR_PREDICATES = "isnan isinf lessThan lessThanEqual greaterThan greaterThanEqual equal notEqual not".split()
_GLSL_BITCASTS = {"floatBitsToInt": "i32", "floatBitsToUint": "u32", "intBitsToFloat": "f32", "uintBitsToFloat": "f32"}
_FIXED_RESULT_TYPES = {
    **dict.fromkeys(["all", "any", "subgroupAll", "subgroupAny", "subgroupElect"], BOOL),
    **dict.fromkeys(["arrayLength", "dot4U8Packed", "textureNumLayers", "textureNumLevels"], U32),
    "dot4I8Packed": I32,
    "unpack4xI8": Numeric("i32", (4,)),
    **dict.fromkeys(["unpack4xU8", "subgroupBallot"], Numeric("u32", (4,))),
}


def infer_operator_type(operator: str, left: Type | None, right: Type | None, language: Language) -> Type | None:
    if operator in ("&&", "||", "^^") or (operator in COMPARISONS and language == "glsl"):
        return BOOL
    if not isinstance(left, Numeric) or not isinstance(right, Numeric):
        return None
    if operator in ("<<", ">>"):
        return left
    common_type = _compute_common_type([left, right])
    if operator in COMPARISONS:
        return common_type.with_scalar("bool")
    if operator != "*" or not left.shape or not right.shape:
        return common_type
    match left.shape, right.shape:
        case (_, rows), (columns, _):
            return Numeric(common_type.scalar, (columns, rows))
        case ((_, width), (_,)) | ((_,), (width, _)):
            return Numeric(common_type.scalar, (width,))
    return common_type


def infer_builtin_type(name: str, arguments: Sequence[Type | None], language: Language) -> Type | None:
    first = arguments[0] if arguments else None
    if name in _FIXED_RESULT_TYPES:
        return _FIXED_RESULT_TYPES[name]
    if name.startswith("pack"):
        return U32
    if name.startswith("unpack"):
        return Numeric("f32", (4 if "4x8" in name else 2,))
    if name.startswith(("texture", "texelFetch")):
        return _infer_texture_builtin_type(name, arguments, language)
    if isinstance(first, Pointer):  # the atomics, and workgroupUniformLoad
        return None if name == "atomicCompareExchangeWeak" else first.pointee
    numeric_types = [argument for argument in arguments if isinstance(argument, Numeric)]
    if not numeric_types or len(numeric_types) < len(arguments):
        return None
    return _infer_numeric_builtin_type(name, numeric_types, language)


def _infer_numeric_builtin_type(name: str, arguments: Sequence[Numeric], language: Language) -> Type | None:
    first, common_type = arguments[0], _compute_common_type(arguments)
    as_float = common_type.with_scalar(
        select_common_scalar(common_type.scalar, "abstract-float" if language == "wgsl" else "f32")
    )
    if name in _NUMERIC_BUILTINS or name == "select":
        return common_type
    if name in _FLOAT_BUILTINS or name in DERIVATIVES:
        return as_float
    if name in ("frexp", "modf") and language == "wgsl":
        second = (
            Member("exp", first.with_scalar("i32")) if name == "frexp" else Member("whole", materialize_type(first))
        )
        return StructType(f"__{name}_result", (Member("fract", materialize_type(first)), second))
    if name in (*_FIRST_ARGUMENT_TYPE_BUILTINS, "frexp", "modf") or name.startswith(("subgroup", "quad")):
        return first
    if name in _VECTOR_PREDICATES:
        return first.with_scalar("bool")
    if name in _GLSL_BITCASTS:
        return first.with_scalar(_GLSL_BITCASTS[name])
    match name:
        case "dot":
            return Numeric(common_type.scalar)
        case "length" | "distance" | "determinant":
            return Numeric(as_float.scalar)
        case "transpose":
            return Numeric(first.scalar, first.shape[::-1])
        case "outerProduct":
            return Numeric("f32", (arguments[-1].width, first.width))
    return None


def _infer_texture_builtin_type(name: str, arguments: Sequence[Type | None], language: Language) -> Type | None:
    texture = next((argument for argument in arguments if isinstance(argument, Opaque)), None)
    if not texture:
        return None
    if name in ("textureSize", "textureDimensions"):
        has_three_dimensions = "3d" in texture.name.lower() or "Array" in texture.name
        return Numeric("i32" if language == "glsl" else "u32", (3 if has_three_dimensions else 2,))
    if "Shadow" in texture.name or ("depth" in texture.name and "Gather" not in name):
        return F32
    texel_type_name = texture.arguments[0] if texture.arguments else texture.name
    if texel_type_name.startswith("u") or texel_type_name.endswith("uint"):
        return Numeric("u32", (4,))
    return Numeric("i32" if texel_type_name.startswith("i") or texel_type_name.endswith("sint") else "f32", (4,))


def _compute_common_type(types: Sequence[Numeric]) -> Numeric:
    return Numeric(select_common_scalar(*(type.scalar for type in types)), max((type.shape for type in types), key=len))


def infer_constructor_type(named_type: Type, arguments: Sequence[Type | None], *, infers_element_type: bool) -> Type:
    """Return the result type of a constructor of `named_type`.

    With `infers_element_type`, as for WGSL's `vec3(…)` and `array(…)`, `arguments` determine the element type.
    """
    numeric_types = [argument for argument in arguments if isinstance(argument, Numeric)]
    if isinstance(named_type, ArrayType):
        element = named_type.element
        if infers_element_type and arguments:
            element = _compute_common_type(numeric_types) if numeric_types else arguments[0]
        return ArrayType(element, named_type.length or len(arguments))
    if isinstance(named_type, Numeric) and infers_element_type and numeric_types:
        scalar = _compute_common_type(numeric_types).scalar
        return named_type.with_scalar(
            select_common_scalar(scalar, "abstract-float") if len(named_type.shape) == 2 else scalar
        )
    return named_type


def infer_element_type(base_type: Type | None) -> Type | None:
    if isinstance(base_type, Pointer):
        base_type = base_type.pointee
    if isinstance(base_type, Numeric):
        return Numeric(base_type.scalar, base_type.shape[1:])
    return base_type.element if isinstance(base_type, ArrayType) else None


def infer_field_type(base_type: Type | None, name: str) -> Type | None:
    if isinstance(base_type, Pointer):
        base_type = base_type.pointee
    if isinstance(base_type, Numeric):
        return Numeric(base_type.scalar, (len(name),) if len(name) > 1 else ())
    if isinstance(base_type, StructType):
        return next((member.type for member in base_type.members if member.name == name), None)
    return None


def is_builtin(name: str) -> bool:
    others = "dot length distance determinant transpose outerProduct modf texture textureLod textureSize texelFetch"
    groups = (_NUMERIC_BUILTINS, _FLOAT_BUILTINS, _VECTOR_PREDICATES, _GLSL_BITCASTS, DERIVATIVES, others.split())
    return any(name in group for group in groups)
