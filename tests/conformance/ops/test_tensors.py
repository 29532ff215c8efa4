"""Tensor ops at shapes, axes, windows and NaN positions that the built-in cases do not cover, and op chains."""

from dataclasses import replace

import numpy as np
import pytest
from support.devices import (
    compute_device_output,
    get_builtin_case,
    make_custom_case,
    run_cases_in_batch,
    run_single_case,
    run_with_shader_edit,
    with_kernel,
)

from nanproof.backends.codegen.layout import TARGETS
from nanproof.backends.errors import InputError
from nanproof.backends.ir.program import CodegenOptions
from nanproof.backends.ir.tree import Function
from nanproof.conformance.cases.case import Case
from nanproof.conformance.cases.invocation import create_chain_invocations, create_invocation
from nanproof.conformance.inputs.chains import Step
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.ops.table.guards import NAN, patch


def generate_tensor(rng, shape):
    values = rng.integers(-40, 40, shape) / 8
    non_finite = rng.choice([np.nan, np.nan, np.inf, -np.inf], shape)
    return np.where(rng.random(shape) < rng.choice([0, 0.03, 0.2]), non_finite, values)


def sample_shapes_and_attrs(rng, op):
    """Return random operand shapes and attrs that are valid for `op`."""

    def sample_sizes(count, limit=4):
        return tuple(rng.integers(1, limit + 1, count).tolist())

    def sample_broadcast_shape(shape):
        return tuple(n if rng.random() < 0.6 else 1 for n in shape[rng.integers(len(shape) + 1) :])

    def sample_padding(count, limit=3):
        return tuple(map(tuple, rng.integers(0, limit, (count, 2)).tolist()))

    shape = sample_sizes(rng.integers(1, 7), 3)
    image_shape = (*sample_sizes(1, 2), *rng.integers(3, 7, 2).tolist(), *sample_sizes(1))
    axis = int(rng.integers(-len(shape), len(shape)))
    window = sample_sizes(2, 3)
    window_attrs = {"stride": sample_sizes(2, 3), "padding": sample_padding(2, min(window))}
    match op.indexer.__name__:
        case "index_reduction":
            axis_subset = tuple(np.flatnonzero(rng.random(len(shape)) < 0.5).tolist())
            return [shape], {"axis": [None, axis, axis_subset][rng.integers(3)]}
        case "index_rowwise" | "index_cumulative":
            return [shape], {"axis": axis}
        case "index_pool":
            return [image_shape], {"window": window, **window_attrs}
        case "index_convolution" | "index_depthwise_convolution":
            return [image_shape, (*window, image_shape[3], *sample_sizes(1, 3))], window_attrs
        case "index_matmul":
            batch, (m, k, n) = sample_sizes(2, 3), sample_sizes(3, 6)
            left = (*sample_broadcast_shape(batch), m, k)
            right = (*sample_broadcast_shape(batch), k, n)
            return [(k,) if rng.random() < 0.2 else left, (k,) if rng.random() < 0.2 else right], {}
        case "index_attention":
            batch, (queries, keys, depth, width) = sample_sizes(2, 3), sample_sizes(4, 5)
            matrices = [(queries, depth), (keys, depth), (keys, width)]
            return [
                *((*sample_broadcast_shape(batch), *last) for last in matrices),
                sample_broadcast_shape((*batch, queries, keys)),
            ], {}
        case "index_sort":
            return [(*shape[:2], *sample_sizes(1, 40))], {}
        case "index_top_k":
            (length,) = sample_sizes(1, 40)
            return [(*shape[:2], length)], {"k": sample_sizes(1, length)[0]}
        case "index_permutation":
            return [shape], {"axes": tuple(rng.permutation(len(shape)).tolist())}
        case "index_reshape":
            return [shape], {"shape": (*shape[:0:-1], 1, shape[0])}
        case "index_pad":
            return [shape[:4]], {"padding": sample_padding(len(shape[:4])), "value": 7}
        case "index_concatenation":
            axis %= len(shape)
            return [(*shape[:axis], n, *shape[axis + 1 :]) for n in sample_sizes(rng.integers(2, 5))], {"axis": axis}
        case "index_space_to_batch":
            return [image_shape], {
                "block": window,
                "padding": tuple((1, -(n + 1) % b) for n, b in zip(image_shape[1:3], window, strict=True)),
            }
        case "index_batch_to_space":
            return [(image_shape[0] * window[0] * window[1], *image_shape[1:])], {
                "block": window,
                "crop": sample_padding(2, 2),
            }
        case "index_bilinear_resize":
            return [image_shape], {"size": sample_sizes(2, 11)}
        case "index_vector_components" | "index_whole_vectors":
            return [(*shape[1:], 3)], {}
    return [sample_broadcast_shape(shape) for _ in op.operands], {}


@pytest.mark.device
@pytest.mark.parametrize("name", [name for name, op in OPS.items() if not op.elementwise] + ["minimum", "clip"])
def test_portable_kernel_passes_at_random_shapes(name):
    rng, cases = np.random.default_rng(list(name.encode())), []
    for _ in range(3):
        shapes, attrs = sample_shapes_and_attrs(rng, OPS[name])
        inputs = [generate_tensor(rng, shape) for shape in shapes]
        if name == "attention":
            inputs[3] = inputs[3] > 0
        for target in TARGETS:
            workgroup_reduction = target.startswith("wgsl") and OPS[name].group == "Reductions" and rng.random() < 0.5
            options = CodegenOptions(
                rng.choice(["any", "baked", "uniform"]), workgroup_reduction=workgroup_reduction, padding=np.nan
            )
            case = make_custom_case(name, inputs, target, dtype=rng.choice(["f32", "f16"]), **attrs)
            cases.append(replace(case, codegen_options=options, scenario=f"{shapes} {attrs} {options}"))
    failures = [result for result in run_cases_in_batch(cases) if result.outcome not in ("pass", "unsupported")]
    assert [(result.id, result.examples, result.detail) for result in failures] == []


LONG_WINDOWS = [
    ("sum", [(17, 3, 19)], {"axis": (0, 2)}),
    ("any", [(2, 2, 2, 2, 2, 2, 3, 5)], {}),
    ("argmin", [(2, 1, 2, 257, 1, 2, 1, 3)], {"axis": 3}),
    ("softmax", [(3, 67, 97)], {"axis": 1}),
    ("softmax", [(400, 61)], {}),  # short rows, but too many to reduce the row again for each output
    ("cumulative_sum", [(3, 7, 13)], {}),
    ("cumulative_sum", [(3, 4097)], {"axis": 1}),
    ("nanargmax_pool", [(1, 19, 21, 3)], {"window": 17, "stride": 2, "padding": 1}),
    ("conv2d", [(1, 4, 5, 31), (3, 3, 31, 3)], {"padding": 1}),
    ("matmul", [(2, 3, 4099), (4099, 5)], {}),
    ("attention", [(2, 3, 259), (2, 263, 259), (263, 3), (3, 263)], {}),
]


@pytest.mark.device
@pytest.mark.parametrize(("name", "shapes", "attrs"), LONG_WINDOWS, ids=[name for name, _, _ in LONG_WINDOWS])
def test_multi_pass_reductions_pass_at_any_window_shape(name, shapes, attrs):
    rng = np.random.default_rng(list(name.encode()))
    inputs = [rng.integers(-4, 5, shape) / 8 for shape in shapes]
    cases = [
        make_custom_case(name, inputs, target, kernel, **attrs)
        for target in TARGETS
        for kernel in ("native", "portable")
    ]
    inputs[0].flat[-2] = np.nan
    cases += [
        replace(make_custom_case(name, inputs, target, **attrs), codegen_options=CodegenOptions(padding=np.nan))
        for target in TARGETS
    ]
    assert all(len(case.compile().job.passes) > 1 for case in cases)
    results = run_cases_in_batch(cases)
    assert [(result.id, result.examples, result.detail) for result in results if result.outcome != "pass"] == []


@pytest.mark.device
def test_padding_leaks_into_multi_pass_native_reduction():
    case = replace(
        make_custom_case("sum", [np.ones((3, 1001))], "glsl-packed", "native", axis=-1),
        codegen_options=CodegenOptions(padding=np.nan),
    )
    assert run_single_case(case).causes == ["padding-leak"]


@pytest.mark.device
@pytest.mark.parametrize("target", TARGETS)
def test_chain_step_reads_integer_output_of_previous_step(target):
    invocations = create_chain_invocations(
        [Step("astype_int", [np.float32([3e38, -2.7, np.nan])]), Step("negative")], "f32"
    )
    case = Case("chain", "portable", TARGETS[target], "f32", "test", lambda: invocations)
    assert (run_single_case(case).outcome, compute_device_output(case).tolist()) == ("pass", [-(2**31), 2, 0])


@pytest.mark.device
def test_unorm8_texture_loses_nan_and_detects_unwritten_output():
    case = get_builtin_case("identity/native/glsl-unpacked/f32/unorm8")
    assert (run_single_case(case).outcome, run_single_case(case).causes) == ("diverges", ["unorm-has-no-nan"])
    result = run_with_shader_edit(case, lambda shader: shader.replace("  color =", "  discard;\n  color ="))
    assert "unwritten" in result.detail


@pytest.mark.parametrize(
    ("name", "shapes", "attrs", "message"),
    [
        ("sum", [(2**20 + 1,)], {}, "1,048,577 terms for each output, and the limit is 1,048,576"),
        ("sort", [(2, 2**20)], {}, "terms in all"),
        ("sort", [()], {}, "no axis"),
        ("top_k", [(3,)], {}, "needs the attr k"),
        ("top_k", [(3,)], {"k": 4}, "only 3 values"),
        ("top_k", [(3,)], {"k": 0}, "from 1"),
        ("attention", [(2, 3), (4, 2), (4, 1), (4,)], {}, "q must be"),
        ("attention", [(), (), (), ()], {}, "q must be"),
        ("attention", [(1, 3), (4, 3), (4, 1), (2, 4)], {}, "the mask must broadcast"),
        ("attention", [(5000, 1), (5000, 1), (5000, 1), ()], {}, "25,000,000 scores"),
    ],
)
def test_invalid_shapes_and_attrs_are_rejected(name, shapes, attrs, message):
    with pytest.raises(InputError, match=message):
        create_invocation(OPS[name], [np.broadcast_to(np.float32(1), shape) for shape in shapes], attrs, "f32")


@pytest.mark.device
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("step", range(10))
def test_deeplab_chain_identifies_broken_step(target, step):
    case = get_builtin_case(f"chain/portable/{target}/f32/deeplab-atrous")
    compiled_step = case.compile().steps[step]
    kernel = compiled_step.program.kernel
    broken_body = kernel.body + 1 if kernel.body.type == "int" else patch(kernel.body, kernel.body > 1.0, NAN)
    result = run_single_case(with_kernel(case, Function("broken", kernel.parameters, broken_body), step))
    assert (result.outcome, result.step.number, result.step.op) == ("fail", step + 1, compiled_step.invocation.op.name)
    assert result.step.output_shape == list(compiled_step.invocation.indexing.shape)


@pytest.mark.device
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("size", [13, 14])
@pytest.mark.parametrize("kernel", ["native", "portable"])
def test_padding_leaks_into_native_packed_matmul_only_at_odd_sizes(target, size, kernel):
    result = run_single_case(get_builtin_case(f"chain/{kernel}/{target}/f32/remainder-matmul-{size}"))
    if (target, size, kernel) == ("glsl-packed", 13, "native"):
        assert (result.outcome, result.causes, result.step.op) == ("diverges", ["padding-leak"], "matmul")
    else:
        assert result.outcome == "pass"


@pytest.mark.device
def test_workgroup_count_above_65535_passes():
    case = make_custom_case("relu", [np.resize([1, np.nan, -1], 65535 * 64 + 100)], "wgsl-scalar")
    assert run_single_case(case).outcome == "pass"
