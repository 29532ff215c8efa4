"""`UserCode`: the user-written part of a shader, shared by harnesses and kernel wrappers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...job import Job
from ..frontend.preprocess import is_desktop_glsl
from ..transform.rewriting import RewrittenSource

COMPILE_ERROR_HEADER = "the shader does not compile:"


@dataclass(frozen=True, eq=False)
class UserCode:
    title: str  # such as "gelu() in act.wgsl"
    texts: Sequence[RewrittenSource] = ()  # one per overload of the function
    validation_errors: Sequence[str] = ()  # violations of the language spec, even if a device accepts them
    version: str = ""  # the GLSL #version, if the source has one
    syntax_error: str = ""
    operands: Sequence[str] = ()  # for an expression: the operand names that it may use

    def find_rewritten_source(self, shader: str) -> RewrittenSource | None:
        return max(
            (text for text in self.texts if text.text in shader),
            key=lambda candidate: len(candidate.text),
            default=None,
        )

    def format_compile_error(self, shader: str, message: str) -> str:
        """Format the compiler's `message` about `shader` with the user's file names, lines and identifiers."""
        text = self.find_rewritten_source(shader)
        lines = text.translate_compile_error(shader, message) if text else [self.syntax_error or message]
        if self.operands:
            lines.append(f"The expression may use {', '.join(self.operands)}.")
        return "\n".join([COMPILE_ERROR_HEADER, *lines])

    def apply_shader_features(self, job: Job) -> Job:
        """Return `job` with the device features that its `enable` directives require.

        Code written for desktop GLSL is compiled as desktop GLSL, because it may rely on implicit type conversions.
        """
        enabled = re.findall(r"^enable (\w+);", job.passes[-1].shader, re.MULTILINE)
        required_features = ["shader-f16" if name == "f16" else name.replace("_", "-") for name in enabled]
        job = replace(job, features=list(dict.fromkeys([*job.features, *required_features])))
        if not is_desktop_glsl(self.version):
            return job
        passes = [
            replace(
                gpu_pass,
                shader=self._convert_to_desktop_glsl(gpu_pass.shader),
                vertex_shader=self._convert_to_desktop_glsl(gpu_pass.vertex_shader),
            )
            for gpu_pass in job.passes
        ]
        return replace(job, passes=passes)

    def _convert_to_desktop_glsl(self, shader: str) -> str:
        line = f"#version {max(int(self.version.split()[0]), 330)} core"
        if "packHalf2x16" in shader:
            line += "\n#extension GL_ARB_shading_language_packing : enable"
        return shader.replace("#version 300 es", line, 1).replace("precision highp sampler2D;", "", 1)
