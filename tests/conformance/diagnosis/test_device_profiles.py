"""Stored device profiles match the local drivers, and each quirk model traces to equivalent IR."""

import numpy as np
import pytest
from support.devices import get_shared_devices

from nanproof.backends.ir.interpreter import Interpreter
from nanproof.backends.ir.tree import Function, constant, parameter, substitute_nodes
from nanproof.conformance.diagnosis.portability.device_profiles import (
    build_device_profile,
    load_device_profiles,
    map_builtins_to_ops,
)
from nanproof.conformance.diagnosis.portability.tracing import trace_builtin
from nanproof.conformance.inputs import values
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.runner.loop import Runner
from nanproof.conformance.runner.report_builder import ReportBuilder
from nanproof.conformance.suites.built_in import list_built_in_cases
from nanproof.reports.records import Scope

REWRITTEN_OPS = "times_zero minus_self over_self not_less select_greater isnan masked_fill square".split()


@pytest.mark.device
@pytest.mark.parametrize("language", ["wgsl", "glsl"])
def test_stored_profile_matches_the_local_driver(language):
    device = next(local_device for local_device in get_shared_devices() if local_device.device.language == language)
    stored_profile = next(
        (profile for profile in load_device_profiles() if profile.matches_device(device.device)), None
    )
    if not stored_profile:
        pytest.skip("the local driver has no stored device profile")
    cases = list_built_in_cases(dict.fromkeys([*map_builtins_to_ops(language).values(), *REWRITTEN_OPS]), large=False)
    cases = [case for case in cases if case.kernel != "portable" and case.scenario in ("specials", "mediump")]
    cases = [case for case in cases if case.target.language == language and not case.target.is_vec4]
    report_builder = ReportBuilder([device.device], len(cases))
    for run in Runner([device]).run_all(cases):
        report_builder.add_run(run)
    measured_profile = build_device_profile(stored_profile.name, report_builder.build_reports(Scope())[0])
    assert measured_profile.built_ins == stored_profile.built_ins
    assert set() < set(measured_profile.compiler) <= set(stored_profile.compiler)
    assert set(measured_profile.causes) <= set(stored_profile.causes)


BUILTIN_QUIRKS = {
    (quirk.builtin, quirk.models) for profile in load_device_profiles() for quirk in profile.quirks if quirk.builtin
}


def test_traced_quirk_model_matches_the_interpreter():
    for name, models in BUILTIN_QUIRKS:
        operand_count = len(OPS[map_builtins_to_ops("wgsl")[name]].operands)
        operands = values.build_cartesian_product(
            [values.build_special_values("f32", [1, -1, 0.5, 3, -2.5, 100, -100])] * operand_count
        )
        parameters = tuple(parameter(letter) for letter in "abc"[:operand_count])
        result_type = {"!=": "bool", "to_bool": "bool", "to_int": "int"}.get(name, "float")
        with np.errstate(all="ignore"):
            expected = (
                Interpreter(models).call_builtin(name, *operands).astype(bool if result_type == "bool" else np.float64)
            )
        tree = replace_variables_with_zero(trace_builtin(name, parameters, result_type, models))
        actual = Interpreter().run(Function(name, parameters, tree), dict(zip("abc", operands, strict=False)), {})
        agrees = np.isclose(actual, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
        agrees |= np.isnan(operands[0])  # some models read the NaN payload
        if name == "tan":  # the model uses sin and cos, whose error no device or kernel bounds above 1e30
            agrees |= abs(operands[0]) > 1e30
        assert agrees.mean() > 0.97, (name, [operand[~agrees][:4] for operand in operands])
        assert (np.isnan(actual) == np.isnan(expected)).all(), name


def replace_variables_with_zero(tree):
    return substitute_nodes(tree, lambda node: constant(0) if node.op == "variable" else None, {})
