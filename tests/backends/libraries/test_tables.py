"""Tests, on each library's CPU backend, that the calls in its table have the semantics of nanproof's ops."""

import json
import random

import numpy as np
import pytest
from support.libraries import (
    build_repeated_options,
    create_project,
    get_mismatch_classes,
    needs_libraries,
    read_results_by_id,
    run_nanproof_with_libraries,
    run_python_script,
)

from nanproof.backends.libraries.calls import TABLES
from nanproof.conformance.ops.table import OPS
from nanproof.reports.files import read_reports

pytestmark = [pytest.mark.subprocess, needs_libraries]

CPU_BACKENDS = "torch:cpu onnxruntime:cpu tfjs:cpu"


def generate_finite_cases(rng):
    """Yield (op name, inputs, attrs) for each op. Inputs have no NaN or ties, and attrs differ between axes."""
    numpy_rng = np.random.default_rng(rng.randrange(2**32))

    def sample_array(*shape, low=-2):
        return numpy_rng.uniform(low, 2, shape).astype(np.float32).tolist()

    def sample_padding(count, max_padding):
        return [[rng.randint(0, max_padding), rng.randint(0, max_padding)] for _ in range(count)]

    def sample_window_attrs():
        return {"stride": [rng.randint(1, 2), rng.randint(1, 3)], "padding": sample_padding(2, 1)}

    for op in OPS.values():
        name, image = op.name, sample_array(2, 5, 7, 3)
        if op.elementwise:
            inputs = [sample_array(3, 4, low=0 if name == "pow" else -2) for _ in range(op.required_operand_count)]
            for flag in op.flags:
                inputs[op.operands.index(flag)] = (numpy_rng.random((3, 4)) < 0.5).tolist()
            attrs = {attr: -0.75 + index for index, attr in enumerate(op.scalars)}
            if name == "elu":  # TensorFlow.js supports only the default alpha
                attrs = {}
        elif name.endswith("pool"):
            inputs, attrs = [image], {"window": [2, 3], **sample_window_attrs()}
        elif "conv2d" in name:
            inputs, attrs = [image, sample_array(2, 3, 3, 2)], sample_window_attrs()
        elif name.startswith("matmul"):
            inputs, attrs = [sample_array(2, 3, 4), sample_array(4, 5)], {}
        elif name == "concat":
            inputs, attrs = [sample_array(2, 3, 4), sample_array(2, 1, 4), sample_array(2, 2, 4)], {"axis": -2}
        elif name == "attention":
            mask = [[[True, False, True, True]] * 3] * 2
            inputs, attrs = [sample_array(2, 3, 5), sample_array(2, 4, 5), sample_array(2, 4, 6), mask], {"scale": 0.7}
        elif "axis" in op.attr_defaults:
            is_last = op.attr_defaults["axis"] == -1
            inputs, attrs = [image], {"axis": -1 if is_last else rng.randint(-4, 3)} | dict.fromkeys(op.scalars, 0.5)
        else:
            inputs = [sample_array(6, 3, 4, 2) if name == "batch_to_space" else image]
            attrs = {
                "permute_dims": {"axes": rng.sample(range(-4, 0), 4)},
                "reshape": {"shape": [7, 30]},
                "pad": {"padding": sample_padding(4, 2), "value": 1.5},
                "space_to_batch": {"block": [2, 3], "padding": [[0, 1], [2, 0]]},
                "batch_to_space": {"block": [3, 2], "crop": sample_padding(2, 2)},
                "resize_bilinear": {"size": [rng.randint(2, 11), rng.randint(2, 11)]},
                "top_k": {"k": 2},
                "safe_normalize": {"epsilon": 2.0},
            }.get(name, {})
        yield name, inputs, attrs


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return create_project(tmp_path_factory.mktemp("tables"))


@pytest.mark.browser
def test_every_table_entry_matches_numpy_on_finite_inputs(project):
    rng, tables = random.Random(0), []
    for iteration in range(3):
        for op, inputs, attrs in generate_finite_cases(rng):
            attrs_text = ", ".join(f"{name} = {json.dumps(value)}" for name, value in attrs.items())
            tables.append(
                f'[[case]]\nname = "{iteration}"\nop = "{op}"\ninputs = {json.dumps(inputs)}\nattrs = {{{attrs_text}}}'
            )
    (project / "plain.toml").write_text("\n".join(tables))
    run_nanproof_with_libraries(
        "run", "plain.toml", *build_repeated_options("--library", CPU_BACKENDS), "--out", "plain", cwd=project
    )
    results = read_results_by_id(project / "plain").values()
    assert len(results) == 3 * 3 * len(OPS)
    assert [
        (result.id, result.outcome, result.detail)
        for result in results
        if result.outcome != ("pass" if result.op in TABLES[result.kernel] else "unsupported")
    ] == []


@pytest.fixture(scope="module")
def full_run_results(project):
    process = run_nanproof_with_libraries(
        "run", "--library=torch:cpu", "--library=onnxruntime:CPUExecutionProvider", cwd=project
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return read_results_by_id(project / "nanproof-results")


def test_libraries_accept_the_call_of_every_built_in_case(full_run_results):
    assert [
        (result.id, result.detail) for result in full_run_results.values() if "for these inputs" in result.detail
    ] == []
    assert {result.op for result in full_run_results.values() if result.kernel == "torch" and result.checked} == {
        *TABLES["torch"],
        "chain",
    }


def test_cpu_backend_mismatch_is_attributed_to_library_policy(full_run_results, project):
    sign = full_run_results["sign/torch/cpu/f32/specials"]
    assert (sign.outcome, sign.causes, get_mismatch_classes(sign)) == ("diverges", ["library-policy"], {("nan", "0")})
    assert full_run_results["relu/onnxruntime/cpu/f16/specials"].outcome == "pass"
    devices = [report.device for report in read_reports([project / "nanproof-results"])]
    assert [(device.id, device.software) for device in devices] == [("onnxruntime-cpu", True), ("torch-cpu", True)]
    assert [device.details["library version"][:6] for device in devices] == ["1.32.0", "2.16.0"]


@pytest.mark.parametrize("case_id", ["sign/torch/cpu/f32/specials", "max_pool/onnxruntime/cpu/f16/specials"])
def test_reproducer_depends_only_on_the_library(project, case_id):
    assert run_nanproof_with_libraries("triage", case_id, cwd=project).returncode == 0
    script = (project / "nanproof-triage/repro.py").read_text()
    assert len(script.splitlines()) < 16
    assert "import nanproof" not in script
    process = run_python_script("nanproof-triage/repro.py", project)
    assert (process.returncode, process.stderr) == (1, "")
    assert process.stdout.endswith("where numpy gives nan\n")


def test_torch_compile_is_compared_with_eager_mode(project):
    case_ids = ["sign/torch-compile/cpu/f32/odd-sizes", "times_zero/torch-compile/cpu/f32/odd-sizes"]
    process = run_nanproof_with_libraries("run", *case_ids, "--out", "compiled", cwd=project)
    assert process.returncode in (0, 1), process.stdout + process.stderr
    sign, times_zero = map(read_results_by_id(project / "compiled").get, case_ids)
    assert (sign.outcome, sign.causes) == ("diverges", ["library-policy"])
    assert times_zero.checked == 105


@pytest.mark.parametrize(
    ("library", "environment", "message"),
    [
        ("torch:nothing", {}, "It has: cpu"),
        ("torch-compile:cpu", {"TORCHDYNAMO_DISABLE": "1"}, "torch.compile is turned off"),
        ("onnxruntime:nothing", {}, "has no provider 'nothing' here. It has: "),
        ("onnxruntime:azure", {}, "AzureExecutionProvider does not work here"),  # every op falls back to the CPU
    ],
)
def test_unusable_backend_exits_2_with_cause(project, library, environment, message):
    process = run_nanproof_with_libraries("devices", "--library", library, cwd=project, **environment)
    assert process.returncode == 2
    assert message in process.stderr
