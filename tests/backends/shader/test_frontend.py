"""Tests of the shader preprocessor, parser and type resolver. They need no device."""

import random
import re
from contextlib import suppress

import pytest
from msgspec.structs import replace
from support.shader_samples import BLUR_GLSL, COMMON_GLSL, LIGHTS_GLSL, SOFTMAX_WGSL

from nanproof.backends.errors import InputError
from nanproof.backends.shader.frontend.tokens import Source
from nanproof.backends.shader.semantics.interface_variables import compute_layout
from nanproof.backends.shader.semantics.module import Module
from nanproof.backends.shader.semantics.resolver import Resolver
from nanproof.backends.shader.types import format_type
from nanproof.conformance.shaders.cases import build_user_cases
from nanproof.conformance.shaders.kernel import UserKernel


def parse_module(text, language="glsl", **defines):
    return Module([Source.from_text(f"a.{language}", text)], language, defines, lambda source, name: source)


def resolve_return_expression(text, language="glsl", **defines):
    """Return the resolved expression of the first return statement in the last function of `text`."""
    resolver = Resolver(parse_module(text, language, **defines))
    function = resolver.module.list_functions()[-1]
    resolver.resolve_definition(function)
    return next(node for node in function.node.walk() if node.kind == "return").children[0]


@pytest.mark.parametrize(
    ("macros", "expression", "expected"),
    [
        ("#define N -1.0", "2.0-N", 3),
        ("#define TWICE(x) ((x) * 2)\n#define F TWICE", "F(F(3))", 12),
        ("#define JOIN(a, b) a ## b", "JOIN(1, 2)", 12),
        ("#if defined(A) || (1 << 2) > 3 && !defined B\n#define X 1\n#else\n#define X 2\n#endif", "X", 1),
        ("#if 0\n#if nonsense (\n#endif\n#elif 7 / 2 == 3\n#define X 5\n#endif", "X", 5),
        ("#define X 1\n#undef X\n#ifndef X\n#define X \\\n 9\n#endif", "X", 9),
    ],
)
def test_macros_expand_to_expected_value(macros, expression, expected):
    assert resolve_return_expression(f"{macros}\nfloat f() {{ return {expression}; }}").value == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("m * v.xy", "vec3<f32>"),
        ("v * m", "vec2<f32>"),
        ("h * 2", "f16"),
        ("select(v, vec3(0), v < vec3(1))[1]", "f32"),
        ("array(v, v)[0].zz > vec2(0)", "vec2<bool>"),
        ("bitcast<vec3u>(v) >> vec3(1)", "vec3<u32>"),
        ("frexp(h).exp", "i32"),
    ],
)
def test_resolver_infers_wgsl_expression_type(expression, expected):
    text = f"alias V = vec3<f32>; fn f(m: mat2x3f, v: V, h: f16) {{ return {expression}; }}"
    assert format_type(resolve_return_expression(text, "wgsl").type, "wgsl") == expected


def test_struct_layout_follows_wgsl_alignment_rules():
    text = "struct S { a: f32, b: vec3f, c: f16, @align(32) d: mat2x3f, e: array<vec3h, 3> }\nfn f(s: S) { return s; }"
    assert compute_layout(resolve_return_expression(text, "wgsl").type) == (32, 96)


DOUBLING_MACROS = "".join(f"#define M{n} M{n + 1} M{n + 1}\n" for n in range(60))


@pytest.mark.parametrize(
    "text",
    [
        f"{DOUBLING_MACROS}float f() {{ return M0; }}",
        '#include "a.glsl"\n',
        "#define F(x) x\nfloat f() { return " + "F(" * 5000 + "1" + ")" * 5000 + "; }",
        "void f() " + "{" * 5000 + "}" * 5000,
    ],
    ids=["doubling macros", "including itself", "nested macros", "nested blocks"],
)
def test_pathological_source_raises_limit_error(text):
    with pytest.raises(InputError, match="limit"):
        parse_module(text)


KERNELS = [
    UserKernel(wgsl=SOFTMAX_WGSL, defines=(("THREADS", "4"), ("LOWEST", "0.0")), set=(("*", "1"),), shapes=((4,),)),
    UserKernel(glsl=LIGHTS_GLSL.replace("#include <common>", COMMON_GLSL), entry="lobe", set=(("*", "1"),)),
    UserKernel(glsl=BLUR_GLSL, set=(("*", "1"),), shapes=((2, 2),)),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=["softmax", "lights", "blur"])
def test_mutated_shader_compiles_or_raises_input_error(kernel):
    ((language, text),) = kernel.shaders.items()
    tokens = re.findall(r"\w+|\s+|.", text)
    rng = random.Random(0)
    pass_count = 0
    for _ in range(150):
        mutated = list(tokens)
        for _ in range(rng.randint(1, 3)):
            mutated[rng.randrange(len(tokens))] = rng.choice(["", *tokens])
        with suppress(InputError):
            case = build_user_cases(replace(kernel, **{language: "".join(mutated)}))[0]
            pass_count += len(case.compile().job.passes)
    assert pass_count
