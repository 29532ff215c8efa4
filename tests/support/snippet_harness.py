"""Minimal WGSL and GLSL shader templates that compile and call generated snippets."""

from nanproof.conformance.ops.snippets import trace_portable_kernel
from nanproof.conformance.ops.table import OPS

ELEMENTWISE_OPS = [op for op in OPS.values() if op.elementwise]
ACCESSOR_SOURCES = {
    "wgsl": "\n".join(
        f"fn {name}_at(k: i32) -> {scalar} {{ return {value}; }}\n"
        f"fn {name}_at_vec4(k: i32) -> vec4<{scalar}> {{ return vec4({value}); }}"
        for name, scalar, value in [
            ("x", "f32", "data[0][k]"),
            ("w", "f32", "1.0f"),
            ("index", "i32", "k"),
            ("inside", "bool", "true"),
            ("score", "f32", "1.0f"),
            ("v", "f32", "1.0f"),
            ("visible", "bool", "true"),
        ]
    ),
    "glsl": "\n".join(
        f"{scalar} {name}_at(int k) {{ return {value}; }}\n"
        f"{vector} {name}_at_vec4(int k) {{ return {vector}({value}); }}"
        for name, scalar, vector, value in [
            ("x", "float", "vec4", "0.0"),
            ("w", "float", "vec4", "1.0"),
            ("index", "int", "ivec4", "k"),
            ("inside", "bool", "bvec4", "true"),
            ("score", "float", "vec4", "1.0"),
            ("v", "float", "vec4", "1.0"),
            ("visible", "bool", "bvec4", "true"),
        ]
    ),
}
SHADER_TEMPLATES = {
    "wgsl": """{snippets}
@group(0) @binding(0) var<storage> data: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> answers: array<vec4f>;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {{
  let v = data[id.x];
  var answer = vec4f();
  {calls}
  answers[id.y * {count}u + id.x] = answer;
}}""",
    "glsl": """#version 300 es
{snippets}
uniform highp sampler2D in0;
out vec4 answer;
void main() {{
  ivec2 id = ivec2(gl_FragCoord.xy);
  vec4 v = texelFetch(in0, ivec2(id.x, 0), 0);
  {calls}
}}""",
}
FULLSCREEN_VERTEX_SHADER = """#version 300 es
void main() { gl_Position = vec4(gl_VertexID & 1, gl_VertexID >> 1, 0, 0.25) * 4.0 - vec4(1, 1, 0, 0); }"""


def generate_snippet_call(op, language):
    """Return a statement that stores the scalar result of `op` in answer.x and its vec4 result in answer.y."""
    scalar, vec4, bvec4 = ("f32", "vec4f", "vec4<bool>") if language == "wgsl" else ("float", "vec4", "bvec4")
    function = trace_portable_kernel(op, language)
    scalar_arguments = [
        f"v.{component} == 0.5" if name in op.flags else f"v.{component}"
        for name, component in zip(op.operands, "xyzw", strict=False)
    ]
    vector_arguments = [
        f"{bvec4 if name in op.flags else vec4}({arg})" for name, arg in zip(op.operands, scalar_arguments, strict=True)
    ]
    scalar_call, vector_call = (
        f"{function.name}({', '.join(scalar_arguments)})",
        f"{function.name}_vec4({', '.join(vector_arguments)}).y",
    )
    return f"answer = {vec4}({scalar}({scalar_call}), {scalar}({vector_call}), 0.0, 0.0);"
