"""Runs a user's function that has the signature of the op's kernels as one of them, in every scenario and target."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any, NamedTuple

from ...backends.codegen.layout import Target
from ...backends.ir.arrays import Array, Dtype
from ...backends.job import Language
from ...backends.output_formats import F16_FORMAT
from ...backends.shader.frontend.tokens import ShaderError
from ...backends.shader.harness.kernel import (
    COMPONENTS,
    ZERO_PARAMETER,
    OverloadCall,
    UserFunction,
    build_unparsed_function,
    build_user_function,
    count_operands,
    matches_signature,
)
from ...backends.shader.semantics.module import Symbol
from ...backends.shader.semantics.reachability import compute_reachability
from ...backends.shader.types import Numeric, format_type
from ...reports.records import FORMULA, PORTABLE, USER
from ..cases.case import Case, expand_cases
from ..cases.invocation import OpInvocation, create_invocation
from ..inputs.elementwise import create_neighborhood_generator
from ..inputs.scenario import Scenario
from ..ops.formula import Formula
from ..ops.formula_tree import OPERANDS
from ..ops.op import Kernel, Op
from ..ops.user_ops import FINITE_OP, create_formula_op
from .kernel import UserKernel, parse_file_reference
from .parsing import ParsedShader, find_requested_op, get_kernel_prototype, list_literal_magnitudes

_SETTINGS_SCENARIO = "settings"
_MAX_CONSTANTS = 256


class Variant(NamedTuple):
    """One way to call the user's function as the `user` kernel of `op`. The default variant has an empty `label`."""

    label: str
    op: Op


def find_kernel_overloads(shader: ParsedShader) -> list[Symbol]:
    """Return the overloads that can run as a kernel of the op, preferring those with float parameters."""
    kernel, op = shader.kernel, shader.op
    has_no_options = not (shader.settings or kernel.shapes or kernel.result or kernel.workgroups)
    has_no_options = has_no_options and not (kernel.output_format or kernel.ignore_outputs)
    if not has_no_options or op is FINITE_OP or (op.name == FORMULA and len(op.operands) > len(OPERANDS)):
        return []
    prototype = get_kernel_prototype(op, shader.language)
    overloads = [
        overload
        for overload in shader.overloads
        if matches_signature(shader.resolver, overload, prototype, len(op.scalars))
    ]
    if isinstance(op.reference, Formula) and not op.reference.has_positional_operands:
        overloads = [
            overload
            for overload in overloads
            if tuple(parameter.name for parameter in overload.parameters) == op.operands
        ]
    return [overload for overload in overloads if has_float_parameters(overload)] or overloads


def has_float_parameters(overload: Symbol) -> bool:
    types = [parameter.type for parameter in overload.parameters]
    return any(not isinstance(type, Numeric) or type.is_float for type in types)


def is_f16_widening(overload: Symbol) -> bool:
    """Return whether `overload` takes f16 and returns f32. A generated f16 shader would narrow its result to f16."""
    scalars = [
        type.scalar
        for type in (overload.type, *(parameter.type for parameter in overload.parameters))
        if isinstance(type, Numeric)
    ]
    return scalars[0] == "f32" and "f16" in scalars


def _set_result_format(invocation: OpInvocation) -> OpInvocation:
    """Return `invocation`, set to compare in f16 if the user's function returns f16, whatever the operands' dtype."""
    is_narrowed = get_user_function(invocation.op).returns_f16 and invocation.dtype == "f32"
    return replace(invocation, result_format=F16_FORMAT) if is_narrowed else invocation


def list_variants(shader: ParsedShader, *, every_component: bool) -> list[Variant]:
    """Return variants that together cover every overload and each of its vector components.

    The built-in inputs put each value in every component. For other inputs, `every_component` adds a variant for each
    rotation of the vectors.
    """
    prototype = get_kernel_prototype(shader.op, shader.language)
    calls = sorted(map(OverloadCall, find_kernel_overloads(shader)), key=lambda call: call.width)
    narrowest, arity = calls[0], count_operands(calls[0].overload, prototype)
    vector_calls = [call for call in calls if call.has_vector_operands and (call.width == 4 or not prototype.terms)]
    widest = next((call for call in reversed(vector_calls) if count_operands(call.overload, prototype) == arity), None)
    kernel_variants = [Variant("", _attach_user_kernel(shader, narrowest, widest, (False, True)))]
    for index, base_call in enumerate(calls):
        name = format_type(base_call.overload.type, shader.language).partition("<")[0]
        if any(other.overload.type == base_call.overload.type for other in calls[:index]):
            name += f"-{index + 1}"
        for component in range(base_call.width):
            call = OverloadCall(base_call.overload, component)
            label = f"{name}-{COMPONENTS[component]}" if base_call.width > 1 else name
            layouts = []
            if call != narrowest and (base_call is narrowest or base_call not in vector_calls):
                layouts.append(False)
            if call != widest and base_call in vector_calls and (every_component or not component):
                layouts.append(True)
            if layouts:
                kernel_variants.append(
                    Variant(label, _attach_user_kernel(shader, call, call if True in layouts else None, layouts))
                )
    return kernel_variants


def _attach_user_kernel(
    shader: ParsedShader, scalar_call: OverloadCall, vector_call: OverloadCall | None, layouts: Sequence[bool]
) -> Op:
    """Return the op with the user's function as a kernel. `layouts` lists the supported values of `Target.is_vec4`."""
    op, language = shader.op, shader.language
    prototype = get_kernel_prototype(op, language)
    function = build_user_function(
        shader.resolver, prototype, scalar_call, vector_call, returns_integers=op.result == "int"
    )

    def supports_target(target: Target, dtype: Dtype) -> bool:
        """An f16 function supports only f16, and a reduction needs an overload with the target's vector width."""
        has_overload = not prototype.terms or (vector_call is not None if target.is_vec4 else scalar_call.width == 1)
        return target.is_vec4 in layouts and has_overload and (dtype == "f16" or not function.has_f16_parameters)

    kernels = {**op.kernels, USER: Kernel(function, languages=(language,), applies=supports_target)}
    return replace(op, kernels=kernels, scenarios=(*op.scenarios, *_build_constant_scenarios(shader)))


def _build_constant_scenarios(shader: ParsedShader) -> list[Scenario]:
    """Return a scenario of inputs near the code's literals, where it may branch. The op's own inputs can miss them."""
    constants = [
        constant
        for constant in list_literal_magnitudes(compute_reachability(shader.resolver, shader.overloads))
        if constant not in (0, 1)
    ]
    if not shader.op.elementwise or not constants:
        return []
    return [Scenario("constants", create_neighborhood_generator(constants[:_MAX_CONSTANTS]), dtypes=("f32", "f16"))]


def create_unparsed_variant(kernel: UserKernel, language: Language, error: ShaderError) -> Variant:
    """Return the variant for a shader that has a syntax error."""
    op = find_requested_op(kernel) or create_formula_op(Formula(kernel.numpy or "a"))
    file_reference = parse_file_reference(kernel.shaders[language])
    title = PurePath(file_reference[0]).name if file_reference else " ".join(kernel.shaders[language].split())
    prototype = get_kernel_prototype(op, language)
    required = replace(prototype, parameters=prototype.parameters[: len(prototype.parameters) - len(op.scalars)])
    function = build_unparsed_function(language, required, title, str(error))
    return Variant("", replace(op, kernels={**op.kernels, USER: Kernel(function, languages=(language,))}))


def get_user_function(op: Op) -> UserFunction:
    """Return the user's function from the `op` of a variant."""
    function = op.kernels[USER].body
    assert isinstance(function, UserFunction)
    return function


def iter_scenario_cases(
    variant: Variant, name: str, suite: str, attrs: Mapping[str, Any], dtype: Dtype | None
) -> Iterator[Case]:
    """Yield the cases of each built-in scenario. `specials` is renamed to `name`, which prefixes the other names."""
    op = variant.op
    for scenario in op.scenarios:
        if (
            scenario.large
            or not scenario.includes_kernel(PORTABLE)
            or (scenario.name == _SETTINGS_SCENARIO and not _has_scalar_parameters(op))
        ):
            continue
        suffixes = [] if scenario.name == "specials" else [scenario.name]
        named_scenario = replace(scenario, name=".".join(filter(None, [name, *suffixes, variant.label])))
        for scenario_dtype in scenario.dtypes:
            if dtype in (None, scenario_dtype):
                get_invocations = partial(_get_invocations, op, scenario, scenario_dtype, *attrs.items())
                yield from expand_cases(
                    op.name, {USER: op.kernels[USER]}, scenario_dtype, named_scenario, get_invocations, suite
                )


def iter_invocation_cases(variant: Variant, name: str, suite: str, invocation: OpInvocation) -> Iterator[Case]:
    op, scenario = variant.op, Scenario(".".join(filter(None, [name, variant.label])))
    invocations = (_set_result_format(replace(invocation, op=op)),)
    return expand_cases(op.name, {USER: op.kernels[USER]}, invocation.dtype, scenario, lambda: invocations, suite)


def _has_scalar_parameters(op: Op) -> bool:
    return any(parameter.value in op.scalars for parameter in get_user_function(op).parameters)


@lru_cache(maxsize=16)
def _get_invocations(
    op: Op, scenario: Scenario, dtype: Dtype, *attr_overrides: tuple[str, Any]
) -> tuple[OpInvocation, ...]:
    attrs = {**scenario.attrs, **dict(attr_overrides)}
    inputs = _generate_inputs(op, scenario, dtype, attrs)
    if not inputs[0].size:  # the `finite` scenario is empty for a formula that is never finite
        inputs = _generate_inputs(op, op.scenarios[0], dtype, attrs)
    return (_set_result_format(create_invocation(op, inputs, attrs, dtype)),)


def _generate_inputs(op: Op, scenario: Scenario, dtype: Dtype, attrs: Mapping[str, Any]) -> Sequence[Array]:
    """Generate the inputs of `scenario`. An operand such as `alpha` varies only if the kernel takes it unset."""
    required_count = op.required_operand_count
    parameter_count = sum(parameter.value != ZERO_PARAMETER for parameter in get_user_function(op).parameters)
    varied_count = min([parameter_count, *(required_count + i for i, name in enumerate(op.scalars) if name in attrs)])
    if not op.elementwise or varied_count == len(op.operands):
        return scenario.inputs(op, dtype)
    varied_inputs = scenario.inputs(op, dtype)[:varied_count]
    fixed_operands = create_invocation(op, varied_inputs, attrs, dtype).operands[varied_count:]
    partial_op = replace(
        op,
        operands=op.operands[:varied_count],
        scalars={},
        reference=lambda *operands: op.reference(*operands, *fixed_operands),
        edges=(*op.edges, *map(float, fixed_operands)),
    )
    return scenario.inputs(partial_op, dtype)
