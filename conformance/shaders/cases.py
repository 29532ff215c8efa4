"""The cases of a user's kernel."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...backends.errors import InputError, create_unknown_name_error
from ...backends.ir.arrays import Dtype
from ...backends.shader.frontend.tokens import ShaderError
from ...backends.shader.semantics.module import Symbol
from ...backends.shader.types import Numeric, format_type
from ...reports.records import FORMULA
from ..cases.case import Case
from ..cases.invocation import OpInvocation
from ..ops.op import Op
from ..ops.user_ops import FINITE_OP
from . import as_kernel
from .bindings import InputBindings
from .calls import CallPlan
from .kernel import CHECK_SUITE, UserKernel
from .launch_case import LaunchCase, iter_plan_cases
from .launches import LaunchPlan
from .outputs import list_additional_plans
from .parsing import ParsedShader, parse_shader


class CaseOverrides(NamedTuple):
    """The options that a case file or the Python API gives in addition to the kernel."""

    attrs: Mapping[str, Any] = {}
    dtype: Dtype | None = None
    build_invocation: Callable[[Op], OpInvocation] | None = None  # applies the user's explicit inputs to an op


_NO_OVERRIDES = CaseOverrides()


def build_user_cases(
    kernel: UserKernel, suite: str = CHECK_SUITE, overrides: CaseOverrides = _NO_OVERRIDES
) -> list[Case]:
    """Return the cases of `kernel`. An invalid request raises InputError; an invalid shader yields failing cases."""
    if not kernel.shaders:
        raise InputError("give the kernel to check, as wgsl or glsl")
    cases: list[Case] = []
    unused_settings: list[set[str]] = []
    all_bindings: list[InputBindings] = []
    for language in kernel.shaders:
        try:
            shader = parse_shader(kernel, language)
            shader_cases, shader_bindings = _build_shader_cases(shader, suite, overrides)
        except ShaderError as error:
            variant = as_kernel.create_unparsed_variant(kernel, language, error)
            cases += _build_kernel_cases([variant], kernel.name, suite, overrides, has_syntax_error=True)
            unused_settings.append(set())
            continue
        cases += shader_cases
        all_bindings += shader_bindings
        unused_settings.append(
            {
                setting.name
                for setting in shader.settings
                if not any(bindings.accepts_setting(setting) for bindings in shader_bindings)
            }
        )
        input_names = [variable.name for bindings in shader_bindings for variable in bindings.interface.inputs]
    for name in sorted(set.intersection(*unused_settings)):
        raise create_unknown_name_error("input to --set", name, input_names)
    for name in kernel.ignore_outputs if all_bindings else ():
        if not any(bindings.can_ignore(name) for bindings in all_bindings):
            outputs = (variable.name for bindings in all_bindings for variable in bindings.checked_outputs)
            raise create_unknown_name_error("output to --ignore-output", name, outputs)
    return cases


def _build_shader_cases(
    shader: ParsedShader, suite: str, overrides: CaseOverrides
) -> tuple[list[Case], list[InputBindings]]:
    kernel, cases = shader.kernel, []
    overloads = [overload for overload in shader.overloads if _is_float_overload(shader, overload)] or shader.overloads
    if kernel_overloads := as_kernel.find_kernel_overloads(shader):
        variants = as_kernel.list_variants(shader, every_component=overrides.build_invocation is not None)
        cases = _build_kernel_cases(variants, kernel.name, suite, overrides)
        # Overloads with another parameter count are helpers. The rest that no kernel variant covers get launch cases.
        covered = [overload for overload in kernel_overloads if not as_kernel.is_f16_widening(overload)]
        overloads = [
            overload
            for overload in overloads
            if overload not in covered and len(overload.parameters) == len(kernel_overloads[0].parameters)
        ]
    shader_bindings, errors = [], []
    for overload in overloads:
        try:
            shader_bindings.append(InputBindings(shader, overload, overrides.attrs))
        except InputError as error:
            errors.append((overload, error))
    # The settings select the overloads. An overload with the same arity as a selected one must not go unchecked.
    selected_arities = {
        len(overload.parameters)
        for overload in (*kernel_overloads, *(bindings.interface.function for bindings in shader_bindings))
    }
    for overload, binding_error in errors:
        if not selected_arities or len(overload.parameters) in selected_arities:
            raise binding_error
    for bindings in shader_bindings:
        cases += _iter_launch_cases(bindings, suite, overrides, is_first=not cases)
    return cases, shader_bindings


def _is_float_overload(shader: ParsedShader, overload: Symbol) -> bool:
    """Return whether `overload` has float parameters or, with no op, returns a float, which could be non-finite."""
    shader.resolver.resolve_declaration(overload)
    returns_float = isinstance(overload.type, Numeric) and overload.type.is_float
    return as_kernel.has_float_parameters(overload) or (
        shader.op is FINITE_OP and not shader.kernel.reference and returns_float
    )


def _build_kernel_cases(
    variants: Sequence[as_kernel.Variant],
    name: str,
    suite: str,
    overrides: CaseOverrides,
    *,
    has_syntax_error: bool = False,
) -> list[Case]:
    op = variants[0].op
    if overrides.build_invocation and not (has_syntax_error and op.name == FORMULA):
        invocation = overrides.build_invocation(op)
        cases = [
            case for variant in variants for case in as_kernel.iter_invocation_cases(variant, name, suite, invocation)
        ]
        if not cases:
            raise InputError('the function takes f16, so add dtype = "f16"')
        return cases
    attrs = {} if has_syntax_error else overrides.attrs
    cases = [
        case
        for kernel_variant in variants
        for case in as_kernel.iter_scenario_cases(kernel_variant, name, suite, attrs, overrides.dtype)
    ]
    if not cases:
        raise InputError(f"{op.name} has no built-in inputs in {overrides.dtype or 'f16'} for this kernel: give inputs")
    if attrs:
        cases[0].get_invocations()
    return cases


def _iter_launch_cases(
    bindings: InputBindings, suite: str, overrides: CaseOverrides, *, is_first: bool
) -> Iterator[LaunchCase]:
    if overrides.build_invocation and bindings.op is FINITE_OP:
        raise InputError("`inputs` requires an op or a formula. Without either, give input values with `set`")
    if overrides.attrs and bindings.op is FINITE_OP:
        raise InputError("`attrs` requires an op. Without an op, give input values with `set`")
    invocation = overrides.build_invocation(bindings.op) if overrides.build_invocation else None
    plan = (LaunchPlan if bindings.is_entry_point else CallPlan)(bindings, overrides.dtype, invocation)
    name = bindings.kernel.name
    if not is_first:  # an overload
        types = (
            format_type(parameter.type, bindings.interface.language)
            for parameter in bindings.interface.function.parameters
        )
        name += "." + re.sub(r"\W+", "-", " ".join(types)).strip("-")
    yield from iter_plan_cases(plan, name, suite)
    for output, output_plan in list_additional_plans(plan).items():
        for case in iter_plan_cases(output_plan, f"{name}.output-{output}", suite):
            yield replace(case, target=plan.target, additional_output=output)
