"""Factories of small synthetic records, for tests of report comparison and rendering."""

import msgspec

from nanproof.reports.compare.verdict import compute_verdict
from nanproof.reports.device import Device
from nanproof.reports.records import (
    SCHEMA_VERSION,
    CauseDescription,
    Example,
    ExpressionResult,
    FailingStep,
    Mismatch,
    Report,
    Result,
    Scope,
)
from nanproof.reports.render.output_directory import OutputDirectory

NATIVE_CASE_ID = "not_equal/native/wgsl-scalar/f32/specials"
PORTABLE_CASE_ID = "not_equal/portable/wgsl-scalar/f32/specials"
RELU_CASE_ID = "relu/native/wgsl-vec4/f32/specials"
SAMPLE_SHADER = "fn kernel(a: f32, b: f32) -> bool { return a != b; }"

ORDERED_COMPARISON_CAUSE = CauseDescription(
    title="!= is an ordered comparison here",
    explanation="It is false when either side is NaN.",
    wgsl="Allowed.",
    glsl="Allowed.",
    workaround="Write !(a == b).",
)
EXAMPLE = Example(
    at=[3],
    inputs={"a": "nan", "b": "1.0"},
    expected="true",
    actual="false",
    bits={"a": "0x7fc00000", "b": "0x3f800000", "expected": "0x00000001", "actual": "0x00000000"},
)


def make_device(**fields):
    defaults = {"id": "acme-x1-vulkan", "name": "Acme X1", "api": "vulkan", "driver": "1.0"}
    return Device(**defaults | {"software": False, "language": "wgsl"} | fields)


def make_mismatch(**fields):
    return Mismatch(**{"expected": "true", "actual": "false", "count": 128, "where": "3-130"} | fields)


def make_result(case_id, outcome="pass", **fields):
    defaults = dict(zip(("op", "kernel", "target", "dtype", "scenario"), case_id.split("/", 4), strict=True))
    defaults |= {"fingerprint": "f00d", "shaders": ["s"]}
    if outcome in ("pass", "diverges", "fail"):
        defaults["checked"] = 324
    if outcome in ("diverges", "fail"):
        defaults |= {
            "wrong": 128,
            "causes": ["ordered-not-equal"],
            "examples": [EXAMPLE],
            "mistakes": [make_mismatch()],
        }
    return Result(id=case_id, outcome=outcome, **defaults | fields)


def make_expression_result(expression="NaN != 1", expected="true", actual="false"):
    return ExpressionResult(expression=expression, expected=expected, actual=actual, agrees=expected == actual)


def make_report(*results, on=None, suites=("built-in",), shard=None, **fields):
    defaults = {
        "schema": SCHEMA_VERSION,
        "complete": True,
        "nanproof": "0.1.0",
        "causes": {"ordered-not-equal": ORDERED_COMPARISON_CAUSE},
        "shaders": {"s": SAMPLE_SHADER},
    }
    scope = Scope(suites=list(suites), shard=shard)
    return Report(device=on or make_device(), scope=scope, results=list(results), **defaults | fields)


def make_typical_report(**fields):
    return make_report(
        make_result(NATIVE_CASE_ID, "diverges", plain_values=[make_expression_result()]),
        make_result(PORTABLE_CASE_ID),
        make_result(RELU_CASE_ID),
        **fields,
    )


def make_injection_report(payload):
    """Return a report with `payload` in every free-text field."""
    example = Example(at=[0], inputs={payload: payload}, expected=payload, actual=payload, bits={payload: payload})
    text_fields = dict.fromkeys(
        ("op", "target", "dtype", "scenario", "detail", "suite", "idiom", "fingerprint"), payload
    )
    step = FailingStep(number=1, of=2, op=payload, input_shapes=[], output_shape=[])
    results = [
        Result(
            id=f"{payload}{kernel}",
            kernel=kernel,
            outcome="fail",
            checked=2,
            wrong=1,
            unjudged=1,
            unjudged_reasons={payload: 1},
            subject=payload,
            origin=step,
            causes=[payload],
            examples=[example],
            mistakes=[make_mismatch(expected=payload, actual=payload, where=payload)],
            shaders=[payload],
            plain_values=[make_expression_result(expected=payload, actual=f"{payload}.")],
            **text_fields,
        )
        for kernel in (payload, "portable", "user")
    ]
    device = make_device(
        id=payload,
        name=payload,
        api=payload,
        driver=payload,
        features=[payload],
        limits={payload: 1},
        details={payload: payload},
    )
    cause = CauseDescription(title=payload, explanation=payload, wgsl=payload, glsl=payload, workaround=payload)
    return make_report(
        *results, on=device, suites=[payload], nanproof=payload, causes={payload: cause}, shaders={payload: payload}
    )


def publish_reports(reports, output_path, **verdict_options):
    """Write `reports` and their pages to `output_path`, as `nanproof run` does."""
    output_directory = OutputDirectory(output_path, shard=reports[0].scope.shard if reports else None)
    commands = output_directory.save_reports(reports)
    output_directory.write_pages(reports, compute_verdict(reports, **verdict_options), commands)
    return commands


def write_json_record(path, record):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.encode(record))
    return path
