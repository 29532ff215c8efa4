"""Converts GLSL ES 3.00 to desktop GLSL 3.30, for drivers that do not support GLSL ES, such as Apple's."""

import re

ES_VERSION = "#version 300 es"
DESKTOP_VERSION = "#version 330 core"
PACKING_EXTENSION = "GL_ARB_shading_language_packing"

# GLSL 3.30 allows precision qualifiers only on floats and integers.
_SAMPLER_DEFAULT = re.compile(r"\bprecision\s+\w+\s+[iu]?sampler\w+\s*;")
_SAMPLER_PRECISION = re.compile(r"\b(?:lowp|mediump|highp)(?=\s+[iu]?sampler(?:2D|3D|Cube))")


def convert_to_version(shader: str, version: str) -> str:
    """Return `shader` converted to the `#version` directive `version`, with its line numbers preserved."""
    if version != DESKTOP_VERSION:
        return shader
    shader = _SAMPLER_DEFAULT.sub(lambda statement: "\n" * statement[0].count("\n"), shader)
    shader = _SAMPLER_PRECISION.sub("", shader)
    return shader.replace(ES_VERSION, f"{DESKTOP_VERSION}\n#extension {PACKING_EXTENSION} : enable\n#line 2", 1)
