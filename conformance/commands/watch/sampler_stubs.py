"""GLSL stubs that replace unsupported samplers with constants, since a case accepts only 2-D float textures."""

import re

from ....backends.errors import InputError
from ....backends.shader.semantics.interface_variables import InterfaceVariable

SAMPLER_STUBS_FILE = "stand-ins.glsl"

_DEFAULT_STUB_VALUE, _COLOR_STUB_VALUE = 1.0, 0.5
# Sampler type -> (lookup result type, coordinate width, textureSize result width).
_SAMPLERS = {
    "samplerCube": ("vec4", 3, 2),
    "sampler3D": ("vec4", 3, 3),
    "sampler2DArray": ("vec4", 3, 3),
    "sampler2DShadow": ("float", 3, 2),
    "samplerCubeShadow": ("float", 4, 2),
    "sampler2DArrayShadow": ("float", 4, 3),
    "isampler2D": ("ivec4", 2, 2),
    "usampler2D": ("uvec4", 2, 2),
}
# Each lookup function, with its parameter types after the sampler. {} is the coordinate width.
_LOOKUPS = [
    ("texture", ["vec{}"]),
    ("texture", ["vec{}", "float"]),
    ("textureLod", ["vec{}", "float"]),
    ("textureGrad", ["vec{}", "vec2", "vec2"]),
    ("texelFetch", ["ivec{}", "int"]),
    ("textureSize", ["int"]),
]
_PREFIX = "StandIn_"


def needs_sampler_stubs(error: InputError) -> bool:
    return "sampler" in str(error)


def get_stub_value(variable: InterfaceVariable) -> float | None:
    """Return the constant that lookups in `variable` return, or None if `variable` is not a sampler stub."""
    if not variable.name.endswith(".standIn"):
        return None
    return _COLOR_STUB_VALUE if variable.type.is_float and variable.type.shape else _DEFAULT_STUB_VALUE


def strip_sampler_precisions(shader: str) -> str:
    """Remove the precision qualifiers of stubbed samplers, since structs accept none. Line numbers are preserved."""
    sampler = f"(?:{'|'.join(_SAMPLERS)})"
    shader = re.sub(rf"\bprecision[ \t]+\w+[ \t]+{sampler}[ \t]*;", "", shader)
    return re.sub(rf"\b(?:high|medium|low)p(?=[ \t]+{sampler}\b)", "", shader)


def generate_sampler_stubs() -> str:
    lines = [
        "// Each kind of sampler that a case cannot be given becomes a struct, whose one value every lookup gives."
    ]
    lines += [f"struct {_PREFIX}{name} {{ highp {result} standIn; }};" for name, (result, *_) in _SAMPLERS.items()]
    for lookup, types in _LOOKUPS:
        names = [f"a{index}" for index in range(len(types))]
        parameters = ", ".join(f"{type} {name}" for type, name in zip(types, names, strict=True))
        return_type = "ivec2" if lookup == "textureSize" else "vec4"
        body = f"return {lookup}(s, {', '.join(names)});"
        lines.append(f"{return_type} {_PREFIX}{lookup}(sampler2D s, {parameters.replace('{}', '2')}) {{ {body} }}")
        for name, (result, width, size_width) in _SAMPLERS.items():
            if lookup == "textureSize":
                return_type, value = f"ivec{size_width}", f"ivec{size_width}(1)"
            else:
                return_type, value = result, "s.standIn"
            stub_parameters = parameters.replace("{}", str(width))
            lines.append(f"{return_type} {_PREFIX}{lookup}({_PREFIX}{name} s, {stub_parameters}) {{ return {value}; }}")
    lines += [f"#define {name} {_PREFIX}{name}" for name in (*_SAMPLERS, *dict(_LOOKUPS))]
    return "\n".join(lines) + "\n"
