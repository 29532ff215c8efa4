"""An op's scenarios for a library, which chooses its own tensor layout and kernels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import nan

import numpy as np

from ...backends.ir.arrays import Array, Dtype
from ...backends.ir.program import CodegenOptions
from . import elementwise
from .scenario import InputGenerator, OpSignature, Scenario

UNIFORM_SHAPES = "uniform-shapes"  # suffix of a scenario in which TensorFlow.js passes shapes as uniforms

_SCALAR_ATTR_OVERRIDES = {"min": -1.0, "max": 2.0}  # with its default bounds, clip is the identity
# In addition to minimum, which has them already. A library indexes all ops of one kind in the same way.
_OPS_WITH_RANK_SCENARIOS = ("relu", "clip", "not_equal", "where")
_SCALARS = (
    Scenario("scalar-operand", elementwise.create_scalar_operand_generator(2)),
    Scenario("nan-operand", elementwise.create_scalar_operand_generator(nan)),
)
_SHADER_ONLY_SCENARIOS = {"broadcast-baked", *(scenario.name for scenario in elementwise.SCALARS)}


def build_library_scenarios(
    name: str, op: OpSignature, shader_scenarios: tuple[Scenario, ...], is_elementwise: bool
) -> list[Scenario]:
    """Derive the library scenarios of `op` from `shader_scenarios`, its scenarios for nanproof's own shaders."""
    scenarios = list(filter(_is_library_scenario, shader_scenarios))
    if not is_elementwise:
        return scenarios
    scenarios = [_pad_to_power_of_two(scenario) if scenario.name == "specials" else scenario for scenario in scenarios]
    names = {scenario.name for scenario in scenarios}
    scenarios += (scenario for scenario in _iter_extra_shape_scenarios(name, op) if scenario.name not in names)
    if not op.scalars:
        return scenarios
    # Most libraries take an attr such as `alpha` as a scalar, whereas the shader scenarios pass a tensor.
    scalar_attrs = {attr: _SCALAR_ATTR_OVERRIDES.get(attr, default) for attr, default in op.scalars.items()}
    scalar_attr_scenarios = [
        _bind_scalar_attrs(scenario, scalar_attrs) for scenario in scenarios if scenario.name != "settings"
    ]
    generate_tensor_attrs = (
        elementwise.SETTINGS[0].inputs if "settings" in names else elementwise.generate_special_operands
    )
    return [*scalar_attr_scenarios, Scenario("tensor-settings", generate_tensor_attrs)]


def iter_uniform_shape_variants(scenarios: list[Scenario]) -> Iterator[Scenario]:
    for scenario in scenarios:
        if scenario.name in ("specials", "broadcast") and "f32" in scenario.dtypes:
            yield replace(scenario, name=f"{scenario.name}-{UNIFORM_SHAPES}", dtypes=("f32",))


def _is_library_scenario(scenario: Scenario) -> bool:
    is_shader_specific = replace(scenario.codegen_options, shapes="any") != CodegenOptions() or scenario.storage_classes
    return scenario.large or not (is_shader_specific or scenario.name in _SHADER_ONLY_SCENARIOS)


def _pad_to_power_of_two(scenario: Scenario) -> Scenario:
    """Return `scenario` with its rows repeated to a power-of-two length.

    This limits the number of distinct shapes, for each of which TensorFlow.js compiles data-movement shaders.
    """

    def generate_padded_inputs(op: OpSignature, dtype: Dtype) -> list[Array]:
        operands = scenario.inputs(op, dtype)
        columns = np.arange(1 << (operands[0].shape[-1] - 1).bit_length())
        return [operand.take(columns, axis=-1, mode="wrap") for operand in operands]

    return replace(scenario, inputs=generate_padded_inputs)


def _iter_extra_shape_scenarios(name: str, op: OpSignature) -> Iterator[Scenario]:
    yield elementwise.ODD_SIZES[0]
    if op.required_operand_count > 1 and not op.scalars:
        yield elementwise.BROADCAST[0]
    if op.required_operand_count == 2 and not op.flags:
        yield from _SCALARS
    if name in _OPS_WITH_RANK_SCENARIOS:
        yield from elementwise.RANKS


def _bind_scalar_attrs(scenario: Scenario, scalar_attrs: Mapping[str, object]) -> Scenario:
    return replace(scenario, inputs=_drop_scalar_operands(scenario.inputs, scalar_attrs), attrs=scalar_attrs)


def _drop_scalar_operands(generate_inputs: InputGenerator, scalar_attrs: Mapping[str, object]) -> InputGenerator:
    def generate_required_operands(op: OpSignature, dtype: Dtype) -> list[Array]:
        reduced_signature = OpSignature(
            operands=op.operands[: op.required_operand_count],
            reference=lambda *operands: op.reference(*operands, *scalar_attrs.values()),
            flags=op.flags,
            edges=op.edges,
        )
        return list(generate_inputs(reduced_signature, dtype))

    return generate_required_operands
