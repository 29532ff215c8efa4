"""The types of both languages, under WGSL's names."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..job import Language

# In ascending conversion rank. A WGSL literal is abstract until it is combined with a concrete type.
_SCALARS_BY_RANK = ("bool", "abstract-int", "i32", "u32", "abstract-float", "f16", "f32")
_CONCRETE_SCALARS = {"abstract-int": "i32", "abstract-float": "f32"}
_WGSL_SUFFIXES = {"f": "f32", "h": "f16", "i": "i32", "u": "u32"}
_GLSL_SCALARS = {"f32": "float", "i32": "int", "u32": "uint", "bool": "bool"}
_GLSL_PREFIXES = {"f32": "", "i32": "i", "u32": "u", "bool": "b"}


@dataclass(frozen=True)
class Numeric:
    """A scalar, a vector or a matrix. A matrix's `shape` is (columns, rows)."""

    scalar: str
    shape: tuple[int, ...] = ()

    @property
    def is_float(self) -> bool:
        return self.scalar in ("abstract-float", "f16", "f32")

    @property
    def width(self) -> int:
        return self.shape[-1] if self.shape else 1

    def with_scalar(self, scalar: str) -> Numeric:
        return replace(self, scalar=scalar)


@dataclass(frozen=True)
class ArrayType:
    element: Type | None
    length: int | None  # None if runtime-sized or unknown


@dataclass(frozen=True)
class Member:
    name: str
    type: Type | None
    align: int | None = None  # from WGSL's attributes
    size: int | None = None


@dataclass(frozen=True, eq=False)
class StructType:
    name: str
    members: tuple[Member, ...]


@dataclass(frozen=True)
class Pointer:
    pointee: Type | None
    space: str = "function"


@dataclass(frozen=True)
class Opaque:
    """A texture or a sampler."""

    name: str
    arguments: tuple[str, ...] = ()


Type = Numeric | ArrayType | StructType | Pointer | Opaque

BOOL, I32, U32, F32 = Numeric("bool"), Numeric("i32"), Numeric("u32"), Numeric("f32")


def select_common_scalar(*scalars: str) -> str:
    return max(scalars, key=_SCALARS_BY_RANK.index)


def materialize_type(type: Type | None) -> Type | None:
    """Return `type` with abstract scalars made concrete, as when a value initializes a variable."""
    if isinstance(type, Numeric):
        return type.with_scalar(_CONCRETE_SCALARS.get(type.scalar, type.scalar))
    if isinstance(type, ArrayType):
        return replace(type, element=materialize_type(type.element))
    return type


def parse_numeric_type(name: str, language: Language) -> Numeric | None:
    """Return the numeric type called `name`, if any.

    WGSL's `vec3` and `mat2x2` are abstract until a template or constructor arguments give their scalar type.
    """
    if language == "wgsl":
        if name in _SCALARS_BY_RANK:
            return Numeric(name)
        match = re.fullmatch(r"(?:vec([234])|mat([234])x([234]))([fhiu]?)", name)
        if not match:
            return None
        return Numeric(_WGSL_SUFFIXES.get(match[4], "abstract-int"), tuple(int(n) for n in match.groups()[:3] if n))
    return _GLSL_TYPES.get(name)


def format_type(type: Type | None, language: Language, rename: Callable[[str], str] = str) -> str:
    match materialize_type(type):
        case Numeric(scalar, shape) if language == "wgsl":
            kind = ("", "vec", "mat")[len(shape)] + "x".join(map(str, shape))
            return f"{kind}<{scalar}>" if shape else scalar
        case Numeric(scalar, ()):
            return _GLSL_SCALARS[scalar]
        case Numeric(scalar, (width,)):
            return f"{_GLSL_PREFIXES[scalar]}vec{width}"
        case Numeric(_, (columns, rows)):
            return f"mat{columns}" if columns == rows else f"mat{columns}x{rows}"
        case ArrayType(element, length) if language == "wgsl":
            element_text = format_type(element, language, rename)
            return f"array<{element_text}, {length}>" if length else f"array<{element_text}>"
        case ArrayType(element, length):
            return f"{format_type(element, language, rename)}[{length or ''}]"
        case Pointer(pointee, space):
            return f"ptr<{space}, {format_type(pointee, language, rename)}>"
        case StructType(name, _):
            return rename(name)
        case Opaque(name, ()):
            return name
        case Opaque(name, arguments):
            return f"{name}<{', '.join(arguments)}>"
    return "an unknown type"


def _build_glsl_types() -> dict[str, Numeric]:
    sizes = (2, 3, 4)
    shapes = [(), *((width,) for width in sizes)]
    types = [Numeric(scalar, shape) for scalar in _GLSL_SCALARS for shape in shapes]
    matrices = {f"mat{columns}x{rows}": Numeric("f32", (columns, rows)) for columns in sizes for rows in sizes}
    return matrices | {format_type(type, "glsl"): type for type in (*types, *matrices.values())}


_GLSL_TYPES = _build_glsl_types()
