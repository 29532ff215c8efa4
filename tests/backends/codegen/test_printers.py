"""Tests that the WGSL and GLSL printers preserve the semantics and the structure of the IR."""

import operator
import random

import numpy as np
import pytest
from support.devices import get_driver_pool, make_custom_case, with_kernel

from nanproof.backends.codegen.glsl import GlslPrinter
from nanproof.backends.codegen.layout import TARGETS
from nanproof.backends.codegen.wgsl import WgslPrinter
from nanproof.backends.ir import builtins as gpu
from nanproof.backends.ir.interpreter import Interpreter
from nanproof.backends.ir.tree import function
from nanproof.conformance.inputs.values import generate_finite_tensor

ARITHMETIC = [operator.add, operator.sub, operator.mul, gpu.min, gpu.max]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def generate_random_kernel(seed):
    """Return a random kernel whose operations are exact on multiples of 1/16, so rounding cannot flip a comparison."""

    def kernel(a, b):
        choose = random.Random(seed).choice

        def generate_float(depth):
            if not depth:
                return choose([a, b])
            x, y = generate_float(depth - 1), generate_float(choose([0, depth - 1]))
            return choose(
                [
                    lambda: choose(ARITHMETIC)(x, gpu.floor(gpu.clamp(y, -3.0, 3.0))),
                    lambda: x - (y - x),
                    lambda: choose(ARITHMETIC)(choose([-2.0, 0.5]), x),
                    lambda: choose([abs, operator.neg, gpu.floor, gpu.sign, gpu.round])(x),
                    lambda: choose([gpu.select, gpu.branch])(generate_bool(depth - 1), x, y),
                    lambda: gpu.from_bits(gpu.select(generate_bool(0), gpu.bits(x), gpu.bits(y) ^ 0x80000000)),
                    lambda: gpu.to_float(generate_bool(depth - 1)) + x,
                ]
            )()

        def generate_bool(depth):
            comparison = choose(COMPARISONS)(generate_float(depth), generate_float(0))
            return choose([comparison, ~comparison, comparison & (a < b), ~(comparison | (b > 0.5))])

        return generate_float(4)

    return kernel


@pytest.mark.device
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(15))
def test_random_kernel_gives_same_output_on_device_and_interpreter(seed, target):
    a, b = generate_finite_tensor((9, 11), "f32"), generate_finite_tensor((9, 11), "f32", 1)
    compiled = with_kernel(make_custom_case("add", [a, b], target, "native"), generate_random_kernel(seed)).compile()
    reply = get_driver_pool(TARGETS[target].language).run(compiled.job)
    assert reply.status == "ok", reply.message
    expected = Interpreter().run(compiled.steps[0].program.kernel, {"a": a, "b": b}, {})
    np.testing.assert_array_equal(TARGETS[target].unpack(reply.outputs[0], a.shape, "f32"), expected)


@pytest.mark.parametrize(
    ("body", "wgsl", "glsl"),
    [
        (lambda a, b: a * 0.0 + (b - b), "a * 0.0 + (b - b)", "a * 0.0 + (b - b)"),
        (lambda a, b: ~(a < b), "!(a < b)", "!(a < b)"),
        (lambda a, b: gpu.select(a > b, a, b), "select(b, a, a > b)", "(a > b) ? a : b"),
        (lambda a, b: gpu.branch(a != a, a, b), "if (a != a) { chosen = a; }", "if (a != a) { chosen = a; }"),
    ],
)
def test_printers_do_not_simplify_expressions(body, wgsl, glsl):
    traced = function()(body)
    assert wgsl in WgslPrinter().define(traced, False)[traced.name]
    assert glsl in GlslPrinter().define(traced, False)[traced.name]


def test_python_conditional_on_traced_value_raises_type_error():
    with pytest.raises(TypeError, match="select"):
        function()(lambda a, b: a if a > b else b)
