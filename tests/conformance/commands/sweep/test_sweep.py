"""`nanproof sweep`, on the local software WGSL driver."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from nanproof.backends.codegen.histogram import BLOCK_SIZE, CLASSES, ClassHistogram, decode_bins
from nanproof.backends.codegen.layout import TARGETS
from nanproof.backends.errors import InputError
from nanproof.conformance.commands.sweep.ranges import (
    build_ranges,
    find_contiguous_runs,
    is_contiguous_range,
    merge_ranges,
)
from nanproof.conformance.commands.sweep.reference import (
    NON_UNIFORM,
    classify_results,
    compute_block_requirements,
    compute_mismatch_codes,
    compute_requirements,
    create_sweep_invocation,
    decode_mismatch_code,
)
from nanproof.conformance.commands.sweep.results import MAX_RANGES
from nanproof.conformance.commands.sweep.search import SweepSpec, run_sweep
from nanproof.conformance.commands.sweep.selection import is_unary, select_sweeps, select_user_sweeps
from nanproof.conformance.commands.sweep.text import Quadrant, describe_inputs
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.shaders.files import bundle_kernel_files
from nanproof.conformance.shaders.kernel import UserKernel
from nanproof.conformance.suites.selection import Selection
from nanproof.reports.records import USER

SIGN_BIT, INF_BITS = 0x80000000, 0x7F800000
NAN_OF_A = "bitcast<f32>(bitcast<u32>(a) | 0x7fc00000u)"


@pytest.fixture(scope="module")
def pool():
    with open_devices(Selection(device=["software"]), ["wgsl"]) as devices:
        yield devices[0].pool


@pytest.fixture(scope="module")
def f16_pool(pool):
    if "shader-f16" not in pool.info.features:
        pytest.skip("the software driver does not support shader-f16 on this CPU")
    return pool


def make_user_sweep(wgsl, *, op=None, numpy=None, dtype="f32", target="wgsl-scalar"):
    (spec,) = select_user_sweeps(
        bundle_kernel_files(UserKernel(wgsl=wgsl, numpy=numpy)),
        [op] if op else [],
        Selection(dtype=[dtype], target=[target]),
    )
    return spec


def to_f32_bits(value):
    return int(np.float32(value).view(np.uint32))


def run_sweep_command(*arguments):
    command = [sys.executable, "-m", "nanproof.cli", "sweep", "--device", "llvmpipe-vulkan", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


@pytest.mark.device
def test_f32_sweep_checks_every_input_and_reports_injected_faults_exactly(pool, tmp_path):
    """Inject a contiguous range, a single input, a hundred million scattered inputs and a suppressed NaN."""
    source = tmp_path / "planted.wgsl"
    low_bits = to_f32_bits(1e-30)
    high_bits = to_f32_bits(1.3)
    source.write_text(f"""
        fn planted(a: f32) -> f32 {{
          let given = bitcast<u32>(a);
          let size = given & 0x7fffffffu;
          var result = select(given, 0x7fc00000u, size >= {to_f32_bits(88.72284)}u && size <= 0x7f800000u);
          result = select(result, 0xff800000u, given == {to_f32_bits(-0.3)}u);
          result = select(result, 0x7f800000u, given >= {low_bits}u && given <= {high_bits}u && (given & 7u) == 5u);
          result = select(result, 0u, size > 0x7f800000u && size < 0x7fc00000u);
          return bitcast<f32>(result);
        }}""")
    result = run_sweep(make_user_sweep(str(source), numpy="a"), pool)
    first = (low_bits + 2) // 8 * 8 + 5
    last = (high_bits - 5) // 8 * 8 + 5
    scattered_count = (last - first) // 8 + 1
    scattered_text = f"+Inf for {scattered_count:,} of the inputs with 1.0000005e-30 ≤ x ≤ 1.2999998"
    assert (result.outcome, result.checked, result.flushed) == ("fail", 2**32, 0)
    assert {mismatch.text.removeprefix("the kernel is "): mismatch.count for mismatch in result.disagreements} == {
        "NaN for finite |x| ≥ 88.72284, where numpy is finite": 2 * (INF_BITS - to_f32_bits(88.72284)),
        "NaN for x = Inf, where numpy is +Inf": 1,
        "NaN for x = -Inf, where numpy is -Inf": 1,
        "-Inf for x = -0.3, where numpy is finite": 1,
        f"{scattered_text}, where numpy is finite": scattered_count,
        "finite for signalling NaN inputs, where numpy is NaN": 2 * (2**22 - 1),
    }
    ranges = next(mismatch.ranges for mismatch in result.disagreements if mismatch.actual == "+inf")
    assert (int(ranges[0].first_bits, 16), int(ranges[-1].last_bits, 16)) == (first, last)
    assert len(ranges) <= MAX_RANGES and result.blocks_read < 50
    assert 0 < result.pass_seconds < result.seconds


@pytest.mark.device
@pytest.mark.parametrize("target", ["wgsl-scalar", "wgsl-vec4"])
@pytest.mark.parametrize(
    "kernel",
    [
        "exp/portable",
        "log/native",
        "isnan/early_returns",
        "nan_to_num/portable",
        "sign/nan_uniform",
        "own test",
        "astype_int/native",
        "astype_int/portable",
    ],
)
def test_device_histogram_matches_a_full_readback(pool, kernel, target):
    if kernel == "own test":
        spec = make_user_sweep("select(a, 0.0, a > 1.0)", op="isnan", target=target)
    else:
        op, name = kernel.split("/")
        spec = SweepSpec(OPS[op], name, TARGETS[target], "f32")
    patterns = [0, to_f32_bits(1), to_f32_bits(88.72284), INF_BITS, SIGN_BIT, SIGN_BIT + INF_BITS, 2**32 - 1]
    blocks = np.array(patterns) // BLOCK_SIZE
    step = spec.compile_block(0).steps[0]
    histogram = ClassHistogram(spec.target, step.program, step.operands, is_predicate=spec.op.result == "bool")
    bins_by_block = decode_bins(pool.run(histogram.build_job(blocks)).outputs[0])
    for block, bins in zip(blocks, bins_by_block, strict=True):
        compiled = spec.compile_block(block)
        classes = classify_results(compiled.unpack(pool.run(compiled.job).outputs)[0], spec.op)
        indices_by_class = [np.flatnonzero(classes == value_class) for value_class in CLASSES]
        assert bins.tolist() == [
            (len(indices), indices[0], indices[-1]) if len(indices) else (0, BLOCK_SIZE, 0)
            for indices in indices_by_class
        ]


@pytest.mark.device
@pytest.mark.parametrize("iteration_count", [10, 255, 256, 400])
def test_histogram_total_is_below_block_size_if_the_loop_limit_is_hit(pool, tmp_path, iteration_count):
    """llvmpipe silently exits loops at its iteration limit, which would make this kernel return NaN."""
    (source := tmp_path / "slow.wgsl").write_text(f"""
        fn slow(a: f32) -> f32 {{
          let goal = {iteration_count - 1}u + (bitcast<u32>(a) >> 29u);
          var done = 0u;
          while (done < goal) {{ done++; }}
          return select({NAN_OF_A}, a, done == goal);
        }}""")
    spec = make_user_sweep(str(source), op="identity")
    step = spec.compile_block(0).steps[0]
    histogram = ClassHistogram(spec.target, step.program, step.operands, is_predicate=False)
    job = histogram.build_job(np.array([to_f32_bits(1) // BLOCK_SIZE]))
    counts = decode_bins(pool.run(job).outputs[0])["count"][0].tolist()
    assert counts == [BLOCK_SIZE, 0, 0, 0] or (iteration_count > 10 and sum(counts) < BLOCK_SIZE)


@pytest.mark.device
def test_portable_kernels_have_no_mismatch_on_any_f16_input(f16_pool):
    specs = select_sweeps([], Selection(kernel=["portable"], dtype=["f16"]))
    assert {"tanh", "clip", "isnan"} <= {spec.op.name for spec in specs}
    results = [run_sweep(spec, f16_pool) for spec in specs]
    assert [result.id for result in results if result.wrong or result.checked != 2**16] == []


@pytest.mark.device
def test_tanh_by_exp_kernel_overflows_at_the_f16_threshold(f16_pool):
    result = run_sweep(SweepSpec(OPS["tanh"], "by_exp", TARGETS["wgsl-scalar"], "f16"), f16_pool)
    assert result.outcome == "diverges"
    assert [mismatch.text for mismatch in result.disagreements] == [
        "tanh is NaN for x ≥ 5.546875, where numpy is finite"
    ]


@pytest.mark.device
def test_flushed_subnormals_are_counted_separately_and_do_not_fail(f16_pool):
    flushing_wgsl = f"select(sqrt(a), 0.0, abs(a) < 0x1p-14 && (bitcast<u32>(a) << 1u) < {INF_BITS * 2}u)"
    result = run_sweep(make_user_sweep(flushing_wgsl, op="sqrt", dtype="f16"), f16_pool)
    assert (result.outcome, result.wrong, result.flushed) == ("diverges", 0, 1023)
    assert result.disagreements[0].text == "the kernel is finite for negative subnormal x, where numpy is NaN"


@pytest.mark.device
def test_f16_is_unsupported_without_the_shader_f16_feature(pool, monkeypatch):
    monkeypatch.setattr(pool, "info", replace(pool.info, features=[]))
    result = run_sweep(SweepSpec(OPS["tanh"], "portable", TARGETS["wgsl-scalar"], "f16"), pool)
    assert (result.outcome, result.checked, result.detail) == ("unsupported", 0, "needs the feature shader-f16")


def test_inf_is_accepted_only_within_tolerance_of_overflow():
    patterns = np.array([to_f32_bits(88.7), to_f32_bits(88.72283), to_f32_bits(88.72285), to_f32_bits(88.8)])
    requirements = compute_requirements(create_sweep_invocation(OPS["exp"], patterns, "f32"))
    inf_codes = compute_mismatch_codes(requirements, classify_results(np.full(4, np.inf), OPS["exp"]))
    finite_codes = compute_mismatch_codes(requirements, classify_results(np.full(4, 3e38), OPS["exp"]))
    assert (inf_codes != 0).tolist() == [True, False, False, False]
    assert (finite_codes != 0).tolist() == [False, False, False, True]
    assert decode_mismatch_code(inf_codes[0], OPS["exp"]) == ("finite", "+inf", False)


def test_block_requirements_match_per_input_requirements_for_every_unary_op():
    patterns = np.random.default_rng(0).integers(0, 2**32, 2**16)
    for op in filter(is_unary, OPS.values()):
        block_requirements = compute_block_requirements(op)[patterns // BLOCK_SIZE]
        assert (block_requirements == NON_UNIFORM).mean() < 0.001
        input_requirements = compute_requirements(create_sweep_invocation(op, patterns, "f32"))
        assert ((block_requirements == NON_UNIFORM) | (block_requirements == input_requirements)).all(), op.name


@pytest.mark.parametrize("formula", ["1 / (a - 1.3)", "sqrt(abs(a - 1.3) - 1e-6)"])
def test_pole_or_domain_gap_inside_a_block_marks_it_non_uniform(formula):
    requirements = compute_block_requirements(make_user_sweep("a", numpy=formula).op)
    assert requirements[to_f32_bits(1.3) // BLOCK_SIZE] == NON_UNIFORM
    assert np.count_nonzero(requirements == NON_UNIFORM) < 50


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.sets(st.integers(0, 200), min_size=1), st.integers(1, 8), st.integers(0, 200))
def test_merged_ranges_keep_exact_endpoints_and_counts(members, max_ranges, split_point):
    patterns = np.array(sorted(members))
    parts = [part for part in (patterns[patterns >= split_point], patterns[patterns < split_point]) if part.size]
    ranges = merge_ranges(np.concatenate([find_contiguous_runs(part) for part in parts]), max_ranges)
    assert len(ranges) <= max_ranges and ranges["count"].sum() == len(members)
    for first, last, count in ranges.tolist():
        assert {first, last} <= members and count == sum(first <= member <= last for member in members)
    if len(find_contiguous_runs(patterns)) <= max_ranges:
        assert is_contiguous_range(ranges).all() and len(ranges) == len(find_contiguous_runs(patterns))


def build_quadrant_ranges(*spans):
    ranges_by_quadrant = {}
    for first, last in spans:
        quadrant = Quadrant(first % SIGN_BIT > INF_BITS, first >= SIGN_BIT)
        ranges_by_quadrant.setdefault(quadrant, []).append((first, last, last - first + 1))
    return {quadrant: build_ranges(*np.array(ranges).T) for quadrant, ranges in ranges_by_quadrant.items()}


def add_negative_range(first, last):
    return (first, last), (first + SIGN_BIT, last + SIGN_BIT)


@pytest.mark.parametrize(
    ("spans", "expected_text"),
    [
        (add_negative_range(to_f32_bits(88.72284), INF_BITS), "|x| ≥ 88.72284"),
        (add_negative_range(0, to_f32_bits(2)), "|x| ≤ 2"),
        (add_negative_range(0, 0), "x = ±0"),
        (add_negative_range(INF_BITS, INF_BITS), "x = ±Inf"),
        (add_negative_range(0, INF_BITS - 1), "every finite x"),
        (add_negative_range(1, 2**23 - 1), "subnormal x"),
        (add_negative_range(INF_BITS + 1, SIGN_BIT - 1), "x = NaN"),
        ([(SIGN_BIT + 1, SIGN_BIT + INF_BITS)], "x < 0"),
        ([(to_f32_bits(-104), SIGN_BIT + INF_BITS - 1)], "finite x ≤ -104"),
        ([(to_f32_bits(-1), to_f32_bits(-2)), (to_f32_bits(3), to_f32_bits(3))], "-2 ≤ x ≤ -1 and x = 3"),
        ([(1, to_f32_bits(0.5)), (SIGN_BIT + INF_BITS + 1, 2**32 - 1)], "0 < x ≤ 0.5 and negative NaN inputs"),
        ([(INF_BITS + 5, INF_BITS + 7)], "3 of the NaN inputs"),
        (
            [*((to_f32_bits(x), to_f32_bits(x)) for x in range(1, 30)), (to_f32_bits(100), INF_BITS)],
            "29 of the inputs with 1 ≤ x ≤ 29 and x ≥ 100",
        ),
    ],
)
def test_describe_inputs_formats_ranges_as_expected(spans, expected_text):
    assert describe_inputs(build_quadrant_ranges(*spans), "f32") == expected_text


def test_select_sweeps_resolves_ids_op_names_and_filters():
    def select_ids(*names, **flags):
        return [spec.id for spec in select_sweeps(names, Selection(**flags))]

    sweep_id = "tanh/native/wgsl-vec4/f32"
    assert select_ids("TANH/native/wgsl-vec4/f32/finite") == select_ids(sweep_id) == [sweep_id]
    assert select_ids("exp", op=["log"], kernel=["native"], dtype=["f16"]) == [
        "exp/native/wgsl-scalar/f16",
        "log/native/wgsl-scalar/f16",
    ]
    specs = select_user_sweeps(UserKernel(wgsl="a"), ["relu"], Selection(kernel=["portable"], dtype=["f32"]))
    assert [spec.kernel for spec in specs] == [USER, "portable"]


@pytest.mark.parametrize(
    ("names", "flags", "message"),
    [
        (["pow"], {}, "pow takes a, b"),
        (["softmax"], {}, "not elementwise"),
        (["tahn"], {}, "Did you mean"),
        (["tanh/native"], {}, "neither an op nor an id"),
        (["tanh/native/glsl-packed/f32/specials"], {}, "runs WGSL"),
        (["tanh"], {"kernel": ["fast"]}, "unknown kernel"),
    ],
)
def test_invalid_selection_raises_input_error_with_the_cause(names, flags, message):
    with pytest.raises(InputError, match=message):
        select_sweeps(names, Selection(**flags))


@pytest.mark.device
@pytest.mark.subprocess
@pytest.mark.usefixtures("f16_pool")
def test_sweep_command_sets_exit_status_and_prints_json():
    assert run_sweep_command("relu", "--dtype", "f16").returncode == 0
    assert run_sweep_command("relu", "--dtype", "f16", "--strict").returncode == 1
    process = run_sweep_command(
        "--wgsl", f"select(a, {NAN_OF_A}, a == 2.0)", "--numpy", "a", "--dtype", "f16", "--json"
    )
    (result,) = json.loads(process.stdout)["devices"][0]["sweeps"]
    assert (process.returncode, result["outcome"], result["wrong"]) == (1, "fail", 1)
    assert result["disagreements"][0]["ranges"] == [
        {"first": "2", "last": "2", "first_bits": "0x4000", "last_bits": "0x4000", "count": 1, "solid": True}
    ]


@pytest.mark.subprocess
def test_compile_error_exits_2_and_names_the_user_source_line(tmp_path):
    (tmp_path / "act.wgsl").write_text("fn act(a: f32) -> f32 {\n  return tahn(a);\n}\n")
    process = run_sweep_command("tanh", "--wgsl", str(tmp_path / "act.wgsl"))
    assert process.returncode == 2 and "act.wgsl:2:" in process.stderr and "Traceback" not in process.stderr
