"""Turns the selection flags into the kernels to sweep."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import msgspec

from ....backends.codegen.layout import TARGETS
from ....backends.errors import InputError, create_unknown_name_error
from ....backends.ir.arrays import NUMPY_TYPES
from ....backends.shader.frontend.tokens import ShaderError
from ....backends.shader.harness.user_code import COMPILE_ERROR_HEADER
from ....reports.records import USER
from ...cases.case import Case
from ...ops.op import Op
from ...ops.table import OPS, find_op
from ...shaders.as_kernel import Variant, find_kernel_overloads, get_user_function, list_variants
from ...shaders.kernel import UserKernel
from ...shaders.parsing import parse_shader
from ...suites.select import select_cases
from ...suites.selection import Selection
from .search import SweepSpec

DEFAULT_TARGET = "wgsl-scalar"


def is_unary(op: Op) -> bool:
    """Return whether `op` is elementwise with one required operand. Any others are scalar attrs with defaults."""
    return op.elementwise and not op.variadic and op.required_operand_count == 1


def require_unary(op: Op) -> Op:
    if not is_unary(op):
        inputs = ", ".join(op.operands[: op.required_operand_count])
        reason = f"takes {inputs}" if op.elementwise else "is not elementwise"
        raise InputError(f"a sweep needs an elementwise op of one input, and {op.name} {reason}")
    return op


def select_sweeps(names: Sequence[str], selection: Selection) -> list[SweepSpec]:
    """Return the sweeps for `names` (ops, case ids or sweep ids). With no names and no --op, select every unary op."""
    ids = [name for name in names if "/" in name]
    ops = [name for name in names if "/" not in name]
    _require_wgsl(selection.target)
    cases: list[Case] = []
    for case_id in ids:
        parts = case_id.split("/")
        if len(parts) not in (4, 5):
            raise InputError(f"{case_id!r} is neither an op nor an id, such as tanh/native/wgsl-scalar/f32")
        require_unary(find_op(parts[0]))
        _require_wgsl(parts[2:3])
        # A sweep has no scenario, so select by "specials", which every op has.
        cases += select_cases(replace(selection, sources=["/".join([*parts[:4], "specials"])], op=[]))
    if ops or selection.op or not ids:
        named_ops = [require_unary(find_op(name)) for name in (*ops, *selection.op)]
        op_names = [op.name for op in named_ops or filter(is_unary, OPS.values())]
        selected_cases = select_cases(replace(selection, op=op_names, target=selection.target or [DEFAULT_TARGET]))
        cases += (case for case in selected_cases if case.scenario == "specials")
    return list(dict.fromkeys(SweepSpec(OPS[case.op], case.kernel, case.target, case.dtype) for case in cases))


def select_user_sweeps(kernel: UserKernel, names: Sequence[str], selection: Selection) -> list[SweepSpec]:
    """Return a sweep for each variant of `kernel`, with its formula or the named op as the reference.

    --kernel adds that op's built-in kernels.
    """
    ops = [*names, *selection.op]
    if len(ops) + (kernel.numpy is not None) != 1:
        raise InputError("--wgsl needs exactly one reference: an op, or a --numpy formula")
    _require_wgsl(selection.target)
    name = require_unary(find_op(ops[0].partition("/")[0])).name if ops else None
    variants = _list_sweep_variants(msgspec.structs.replace(kernel, op=name))
    op = require_unary(variants[0].op)
    dtypes = _validate_names("dtype", selection.dtype or [*NUMPY_TYPES], [*NUMPY_TYPES])
    kernels = _validate_names("kernel", [USER, *selection.kernel], [*op.kernels])
    target_filters = _validate_names("target", selection.target or ["wgsl"], [*TARGETS, "wgsl"])
    targets = [
        target for target in TARGETS.values() if target.name in target_filters or target.language in target_filters
    ]
    if not selection.target and len(get_user_function(op).code.texts) == 1:  # other targets would run the same code
        targets = [TARGETS[DEFAULT_TARGET]]
    specs = []
    for dtype, target, variant in product(filter(dtypes.__contains__, NUMPY_TYPES), targets, variants):
        if variant.op.kernels[USER].supports_target(target, dtype):
            specs += [
                SweepSpec(variant.op, kernel_name, target, dtype, variant.label)
                for kernel_name in ([USER] if variant.label else kernels)
            ]
    if not specs:
        raise InputError("this kernel takes f16, so it cannot be swept with --dtype f32")
    return specs


def _list_sweep_variants(kernel: UserKernel) -> list[Variant]:
    try:
        parsed = parse_shader(kernel, "wgsl")
        if not find_kernel_overloads(parsed) or len(find_kernel_overloads(parsed)) < len(parsed.overloads):
            title = parsed.resolver.module.format_title(parsed.overloads[0])
            raise InputError(
                f"{title} cannot be swept. A sweep needs a function of "
                f"({', '.join(parsed.op.operands)}) that reads nothing else: name one as FILE:NAME, or use `check`"
            )
        return list_variants(parsed, every_component=True)
    except ShaderError as error:
        raise InputError(f"{COMPILE_ERROR_HEADER}\n{error}") from None


def _validate_names(kind: str, names: Sequence[str], valid_names: Sequence[str]) -> list[str]:
    for name in names:
        if name.lower() not in valid_names:
            raise create_unknown_name_error(kind, name, valid_names)
    return list(dict.fromkeys(name.lower() for name in names))


def _require_wgsl(targets: Sequence[str]) -> None:
    for target in targets:
        if target.lower().startswith("glsl"):
            raise InputError(f"a sweep runs WGSL, so it cannot take {target}: use wgsl-scalar or wgsl-vec4")
