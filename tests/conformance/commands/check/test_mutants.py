"""Mutation tests: `check` passes correct kernels and fails every mutant that changes a result."""

import random
import re

import pytest

from nanproof.conformance.api import check

pytestmark = pytest.mark.device

IS_NAN = "(floatBitsToUint(a) & 0x7fffffffu) > 0x7f800000u"
# (scalar expression, reference, mutations as (old, new) text). Each mutant is incorrect for some f32 input.
KERNELS = [
    (
        f"{IS_NAN} ? a : (a > 0.0 ? a : 0.0)",
        {"op": "relu"},
        [(IS_NAN, "false"), ("a > 0.0", "a < 0.0"), ("a > 0.0", "a > 1e-3")],
    ),
    (f"{IS_NAN} ? a : min(max(a, 0.0), 6.0)", {"op": "relu6"}, [(IS_NAN, "false"), ("6.0", "6.01"), ("min", "max")]),
    ("a < b ? 1.0 : 0.0", {"op": "less"}, [("a < b", "a <= b"), ("a < b", "b < a")]),
    ("a - b", {"op": "subtract"}, [("a - b", "b - a"), ("- b", "+ b")]),
    ("a + b > 0.0 ? 1.0 : 0.0", {"numpy": "a + b > 0"}, [("> 0.0", ">= 0.0"), ("a + b", "a - b")]),
    ("a + 1.0 == b ? 1.0 : 0.0", {"numpy": "a + 1 == b"}, [("==", "<="), ("+", "-")]),
    ("floor(a * 4.0)", {"numpy": "floor(a * 4)"}, [("floor", "ceil"), ("floor", "trunc"), ("4.0", "4.01")]),
    ("b == 0.0 ? 0.0 : a * b", {"numpy": "where(b == 0, 0, a * b)"}, [("b == 0.0", "false"), ("==", "<=")]),
    ("a + sin(a) * sin(a)", {"numpy": "a + sin(a)**2"}, [("a + ", ""), ("+ sin", "- sin")]),
]


def generate_shader(body, width, mutated_component=None, mutant=""):
    """Return GLSL that applies `body` to `width` components, with `mutant` in `mutated_component` only."""
    names = [name for name in "ab" if re.search(rf"\b{name}\b", body)]

    def define_function(name, text):
        return f"float {name}({', '.join(f'float {parameter}' for parameter in names)}) {{ return {text}; }}\n"

    if width == 1:
        return define_function("f", mutant or body)
    calls = []
    for component in range(width):
        callee = "wrong" if component == mutated_component and mutant else "right"
        arguments = ", ".join(f"{name}[{component}]" for name in names)
        calls.append(f"{callee}({arguments})")
    vector_type = f"vec{width}"
    header = f"{vector_type} f({', '.join(f'{vector_type} {name}' for name in names)})"
    helpers = define_function("right", body) + (define_function("wrong", mutant) if mutant else "")
    return f"{helpers}{header} {{ return {vector_type}({', '.join(calls)}); }}"


def is_failing_shader(text, reference):
    return not check(glsl=text, dtype="f32", **reference)


@pytest.mark.parametrize(("body", "reference", "mutations"), KERNELS, ids=[str(kernel[1]) for kernel in KERNELS])
def test_check_passes_the_correct_kernel_and_fails_every_mutant(body, reference, mutations):
    rng = random.Random(body)
    for width in (1, rng.choice([2, 3, 4])):
        assert not is_failing_shader(generate_shader(body, width), reference)
    for old, new in [*mutations, (body, "0.0"), (body, "1.0")]:
        width = rng.choice([1, 2, 3, 4])
        text = generate_shader(body, width, rng.randrange(width), body.replace(old, new, 1))
        assert is_failing_shader(text, reference), text
    width = rng.choice([2, 3, 4])
    component, other_component = rng.sample(range(width), 2)
    text = generate_shader(body, width).replace(f"a[{component}]", f"a[{other_component}]")
    assert is_failing_shader(text, reference)
