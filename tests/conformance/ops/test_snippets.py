"""Snippets pasted into a standalone shader match numpy."""

import numpy as np
import pytest
from support.commands import run_nanproof
from support.devices import compute_device_output, get_builtin_case, get_driver_pool, run_cases_in_batch
from support.snippet_harness import (
    ACCESSOR_SOURCES,
    ELEMENTWISE_OPS,
    FULLSCREEN_VERTEX_SHADER,
    SHADER_TEMPLATES,
    generate_snippet_call,
)
from support.stress_inputs import generate_stress_rows

from nanproof.backends.codegen.loop_limit import LOOP_LIMIT_SENTINEL, MAX_LOOP_ITERATIONS
from nanproof.backends.errors import InputError
from nanproof.backends.ir.arrays import cast_to_dtype
from nanproof.backends.job import Job, Pass, Reply, Resource
from nanproof.conformance.cases.invocation import create_invocation
from nanproof.conformance.inputs.values import build_cartesian_product, get_nans
from nanproof.conformance.ops.snippets import MAX_SNIPPET_TERMS, generate_snippet, trace_portable_kernel
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.oracle.acceptance import get_acceptance_interval
from nanproof.conformance.runner.results import build_result
from nanproof.conformance.shaders.kernel import CHECK, UserKernel
from nanproof.conformance.shaders.user_inputs import build_cases_from_inputs

COLUMN = np.concatenate([get_nans("f32")[:2], cast_to_dtype([np.inf, -np.inf, 0, 0.5, -2, 100], "f32")])
A, B, C = build_cartesian_product([COLUMN] * 3)


@pytest.mark.device
@pytest.mark.parametrize("language", ["wgsl", "glsl"])
@pytest.mark.parametrize("shard_index", range(4))  # a shader that calls every snippet compiles slowly
def test_elementwise_snippets_in_one_shader_match_numpy(language, shard_index):
    ops = ELEMENTWISE_OPS[shard_index::4]
    calls = "\n  ".join(f"if (id.y == {row}) {{ {generate_snippet_call(op, language)} }}" for row, op in enumerate(ops))
    snippets = generate_snippet(OPS.values(), language) + ACCESSOR_SOURCES[language]
    shader = SHADER_TEMPLATES[language].format(snippets=snippets, calls=calls, count=A.size)
    data = np.stack([A, B, C, A], axis=1)
    if language == "wgsl":
        resources = [
            Resource("in", "buffer", data.nbytes, 1, data.tobytes()),
            Resource("out", "buffer", data.nbytes * len(ops), 1, b"\x55"),
        ]
        shader_pass = Pass(shader, ["in"], "out", [], (A.size, len(ops)))
    else:
        resources = [
            Resource("in", "rgba32f", A.size, 1, data.tobytes()),
            Resource("out", "rgba32f", A.size, len(ops), b"\x55"),
        ]
        shader_pass = Pass(shader, ["in"], "out", [], (3, 1), FULLSCREEN_VERTEX_SHADER)
    reply = get_driver_pool(language).run(Job(language, resources, [shader_pass], ["out"]))
    assert reply.status == "ok", reply.message
    for op, outputs in zip(ops, np.frombuffer(reply.outputs[0], "f4").reshape(len(ops), -1, 4), strict=True):
        inputs = [
            cast_to_dtype(x == 0.5, "f32") if name in op.flags else x
            for name, x in zip(op.operands, data.T, strict=False)
        ]
        invocation = create_invocation(op, inputs, {}, "f32")
        actual = outputs[:, :2].T
        if op.result == "int":  # the test shader converts int results to float
            assert (actual == cast_to_dtype(invocation.expected, "f32")).all()
        else:
            assert get_acceptance_interval(invocation).contains(actual).all(), op.name


@pytest.mark.parametrize("target", ["wgsl-scalar", "wgsl-vec4", "glsl-unpacked", "glsl-packed"])
def test_snippet_contains_function_that_suite_runs(target):
    for name, op in OPS.items():
        case = get_builtin_case(f"{name}/portable/{target}/f32/specials")
        compiled = case.compile()
        text = generate_snippet([op], case.target.language)
        function_name = compiled.steps[0].program.kernel.name + "_vec4" * case.target.is_vec4
        (definition,) = (
            part for part in compiled.job.passes[-1].shader.split("\n\n") if f" {function_name}(" in part.split("\n")[0]
        )
        assert definition in text


def build_snippet_cases(name, inputs, **attrs):
    """Return cases that run the unmodified snippet of the op `name` as a user kernel."""
    texts = {language: generate_snippet([OPS[name]], language) for language in ("wgsl", "glsl")}
    cases = build_cases_from_inputs(UserKernel(op=name, **texts), "test", list(map(np.asarray, inputs)), attrs, "f32")
    return [case for case in cases if case.scenario == CHECK]


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if trace_portable_kernel(op, "wgsl").terms])
def test_reduction_snippet_term_limit_fits_loop_limit(name):
    reduction_count = sum(node.op == "fold" for node in trace_portable_kernel(OPS[name], "wgsl").body.walk())
    assert reduction_count * (MAX_SNIPPET_TERMS + 1) < MAX_LOOP_ITERATIONS
    assert "up to 16,384 terms" in generate_snippet([OPS[name]], "glsl").replace("\n//", "")


@pytest.mark.device
@pytest.mark.parametrize(
    ("name", "length"),
    [
        *((name, MAX_SNIPPET_TERMS) for name in ("sum", "mean", "var", "logsumexp")),
        ("layer_norm", 769),
        ("softmax", 769),
    ],
)
def test_reduction_snippet_meets_portable_tolerance(name, length):
    for case in build_snippet_cases(
        name, [generate_stress_rows(np.random.default_rng(length), length, "f32")], axis=-1
    ):
        assert len(case.compile().job.passes) == 1
        interval = get_acceptance_interval(case.get_invocations()[0].apply_kernel_tolerance("portable"))
        assert interval.contains(compute_device_output(case).reshape(-1)).all(), case.id


@pytest.mark.device
@pytest.mark.parametrize("length", [21_000, 22_000, 70_000])
def test_reduction_snippet_passes_or_reports_loop_limit(length):
    """Only some driver versions limit loop iterations. A correct kernel must not fail on any version."""
    for result in run_cases_in_batch(
        build_snippet_cases("var", [np.arange(length) % 7.0 + np.arange(length) // 20_000])
    ):
        is_reported = result.outcome == "unsupported" and "loop turns" in result.detail and not result.checked
        assert result.outcome == "pass" or (is_reported and 3 * length > MAX_LOOP_ITERATIONS), result


def test_loop_limit_sentinel_does_not_hide_mismatch():
    compiled = build_snippet_cases("sum", [np.ones((2, 9))], axis=-1)[0].compile()
    for second_output, outcome in [(9, "unsupported"), (8, "fail")]:
        reply = Reply("ok", [np.float32([LOOP_LIMIT_SENTINEL, second_output]).tobytes()])
        assert build_result(compiled, reply).outcome == outcome


def test_softmax_snippet_with_too_long_row_is_rejected():
    with pytest.raises(InputError, match="reduces the whole row for each output"):
        build_snippet_cases("softmax", [np.zeros(151_936)])


def test_snippet_command_prints_snippets_and_suggests_op_names(tmp_path):
    process = run_nanproof("snippet", "ReLU", "tanh/native/wgsl-vec4/f32/specials", "--lang", "glsl", cwd=tmp_path)
    assert process.stdout == generate_snippet([OPS["relu"], OPS["tanh"]], "glsl")
    assert "nanproof_to_half_vec4(" in run_nanproof("snippet", "exp", "--lang=wgsl", "--dtype=f16", cwd=tmp_path).stdout
    assert "Did you mean relu" in run_nanproof("snippet", "rellu", "--lang", "wgsl", cwd=tmp_path).stderr
