"""Seeded stress inputs for reductions: outliers, extreme scales, huge means, masks and long rows."""

from dataclasses import replace

import numpy as np

from nanproof.backends.codegen.layout import TARGETS
from nanproof.backends.ir.arrays import NUMPY_TYPES
from nanproof.conformance.ops.table import OPS
from support.devices import make_custom_case

# Ops whose portable kernel is correct whenever the exact result is finite.
ROBUST_REDUCTIONS = """sum nansum mean nanmean var logsumexp softmax log_softmax safe_softmax layer_norm rms_norm
vector_norm normalize safe_normalize""".split()
OTHER_REDUCTIONS = "prod cumulative_sum max argmax nanargmin attention sort top_k".split()
DISTRIBUTIONS = """outliers one-scale mixed tiny-spread almost-constant constant cancelling confident logits masked
special""".split()
# These row lengths cover single-pass reductions and reductions with two or three merge levels.
LENGTH_RANGES = [(2, 16), (17, 256), (257, 4096), (4097, 30_000)]


def generate_stress_row(rng, distribution, length, dtype):
    float_info = np.finfo(NUMPY_TYPES[dtype])
    min_exponent, max_exponent = float_info.minexp - float_info.nmant, float_info.maxexp - 1

    def sample_scales(count=None):
        boundary_exponents = rng.choice(
            [
                max_exponent,
                max_exponent - 1,
                max_exponent // 2,
                0,
                float_info.minexp // 2,
                float_info.minexp,
                min_exponent + 5,
            ],
            count,
        )
        exponents = np.where(
            rng.random(count) < 0.5, boundary_exponents, rng.integers(min_exponent, max_exponent + 1, count)
        )
        return rng.choice([-1, 1], count) * rng.uniform(1, 1.999, count) * 2.0**exponents

    scale, indices = sample_scales(), rng.choice([0, length - 1, *rng.integers(length, size=3)], rng.integers(1, 3))
    row = np.full(length, scale)
    match distribution:
        case "outliers":
            row *= 10.0 ** -rng.uniform(1, 9)
            row[indices] = scale * rng.choice([-1, 1], indices.size)
        case "one-scale":
            row *= rng.uniform(rng.choice([-1, 0]), 1, length)
        case "mixed":
            row = sample_scales(length)
        case "tiny-spread":
            row *= 1 - rng.integers(0, 4, length) * float(float_info.eps)
        case "almost-constant":
            row[indices] *= 1 - float(float_info.eps)
        case "constant":
            row[:] = rng.choice([scale, float_info.max, -float_info.max])
        case "cancelling":
            row[::2] *= -1
            row[indices] = sample_scales(indices.size)
        case "confident":
            row[:] = -rng.uniform(8, 22)
            row[indices] = 0
        case "logits":
            row = rng.normal(rng.choice([0, -np.log(length), 1e4]), rng.choice([0.01, 3, 40]), length)
        case "masked":
            row = np.where(rng.random(length) < rng.choice([0.5, 0.99, 1]), -np.inf, rng.normal(0, 5, length))
        case "special":
            row = rng.normal(size=length)
            row[indices] = rng.choice([np.nan, np.inf, -np.inf], indices.size)
    return np.sort(row) if rng.random() < 0.2 else row


def generate_stress_rows(rng, length, dtype, repeat_count=1):
    return np.array(
        [generate_stress_row(rng, distribution, length, dtype) for distribution in DISTRIBUTIONS * repeat_count]
    )


def _generate_attention_inputs(rng, key_count, dtype):
    """Return [q, k, v, mask]. Columns of v are stress rows, stale keys hold NaN, Inf or 3e38, and score scales vary."""
    depth, v = int(rng.choice([1, 8, 300 if key_count < 300 else 33])), generate_stress_rows(rng, key_count, dtype).T
    q, k = rng.normal(size=(2, 3, depth)) * rng.choice([0, 0.3, 3, 30], (2, 3, 1)), rng.normal(size=(key_count, depth))
    is_stale = rng.random(key_count) < 0.3
    k[is_stale], v[is_stale] = rng.choice([np.nan, np.inf, 3e38], 2)
    mask = (rng.random((3, key_count)) < np.array([[1], [0.5], [rng.choice([0, 0.01])]])) & ~is_stale
    return [q, k, v, mask]


def generate_stress_inputs(rng, op, length, dtype):
    """Return (inputs, attrs) for `op`, with stress rows of `length` elements (3 for vector ops)."""
    if op.name == "attention":
        return _generate_attention_inputs(rng, length, dtype), {}
    length = 3 if op.operands[0] == "v" else length
    rows, attrs = generate_stress_rows(rng, length, dtype, repeat_count=min(40, 1 + 4000 // length)), {}
    if "epsilon" in op.scalars and rng.random() < 0.5:
        attrs["epsilon"] = float(rng.choice([0, 1e-30, 3, 1e30]))
    if "k" in op.attr_defaults:
        attrs["k"] = int(rng.integers(1, min(length, 100) + 1))
    if "axis" in op.attr_defaults:
        attrs["axis"] = int(rng.choice([0, -1]))
    return [rows.T if attrs.get("axis") == 0 else rows], attrs


def generate_stress_cases(op_name, seed, kernel="portable", length_ranges=LENGTH_RANGES):
    """Return a case for each range in `length_ranges` on each target that `kernel` supports."""
    op, rng, cases = OPS[op_name], np.random.default_rng([seed, *op_name.encode()]), []
    for min_length, max_length in length_ranges:
        dtype, length = str(rng.choice(["f32", "f32", "f32", "f16"])), int(rng.integers(min_length, max_length + 1))
        inputs, attrs = generate_stress_inputs(rng, op, length, dtype)
        base_case = make_custom_case(
            op_name, inputs, "wgsl-scalar", kernel, dtype, f"seed-{seed}-length-{length}", **attrs
        )
        cases += [
            replace(base_case, target=target)
            for target in TARGETS.values()
            if op.kernels[kernel].supports_target(target, dtype)
        ]
    return cases
