"""Common idioms to detect, propagate and generate NaN. Each is a kernel, so a report shows which work on a device."""

from collections.abc import Callable
from functools import partial

from ....backends.ir import builtins as gpu
from ....backends.ir.tree import Expr
from ..op import Kernel
from .guards import INF_BITS, MAGNITUDE, NAN, isnan

Unary = Callable[[Expr], Expr]


def self_compare(a: Expr) -> Expr:
    return a != a


def no_order(a: Expr) -> Expr:
    return ~((a > 0.0) | (a < 0.0) | (a == 0.0))


def _bits(a: Expr) -> Expr:
    return (gpu.bits(a) & MAGNITUDE) > INF_BITS


def _early_returns(a: Expr) -> Expr:
    return gpu.return_if(a > 0.0, False, gpu.return_if(a < 0.0, False, gpu.return_if(a == 0.0, False, True)))


_detect = partial(Kernel, idiom="detect")
NAN_DETECTION_KERNELS = {
    "self_compare": _detect(self_compare),
    "not_self_equal": _detect(lambda a: ~(a == a)),
    "no_order": _detect(no_order),
    "early_returns": _detect(_early_returns, componentwise=True),
    "overlapping_ranges": _detect(lambda a: ~((a < 1.0) | (a > 0.0) | (a == 0.0))),
    "unordered_nonzero": _detect(lambda a: gpu.select((a > 0.0) | (a < 0.0), False, a != 0.0)),
    "bits": _detect(_bits),
    "bits_by_lane": _detect(_bits, componentwise=True),
    # True only if min and max both return the constant for a NaN operand.
    "min_max": _detect(lambda a: gpu.min(a, 1.0) > gpu.max(a, -1.0)),
}


def build_nan_propagation_kernels(compute: Callable[[Expr, Expr], Expr]) -> dict[str, Kernel]:
    """Return kernels that propagate NaN through `compute`, a binary op that would suppress it."""

    def float_mask(detect: Unary) -> Callable[..., Expr]:
        def kernel(a: Expr, b: Expr, uniform_nan: Expr) -> Expr:
            mask = gpu.min(gpu.to_float(detect(a)) + gpu.to_float(detect(b)), 1.0).set_label("mask")
            return gpu.select(mask > 0.0, uniform_nan, compute(a, b))

        return kernel

    def bool_mask(detect: Unary) -> Callable[..., Expr]:
        return lambda a, b, uniform_nan: gpu.select(detect(a) | detect(b), uniform_nan, compute(a, b))

    def swap_operands(a: Expr, b: Expr, uniform_nan: Expr) -> Expr:
        bad = (isnan(a) | isnan(b)).set_label("bad")
        return gpu.select(bad, uniform_nan, compute(gpu.select(bad, 0.0, a), gpu.select(bad, 0.0, b)))

    kernels = {
        "branches": lambda a, b, uniform_nan: gpu.branch(isnan(a) | isnan(b), uniform_nan, compute(a, b)),
        "float_mask": float_mask(isnan),
        "float_mask_compare": float_mask(no_order),
        "bool_mask": bool_mask(isnan),
        "bool_mask_compare": bool_mask(no_order),
        "swap_operands": swap_operands,
    }
    return {name: Kernel(body, idiom="apply") for name, body in kernels.items()}


def build_nan_generation_kernels(compute: Unary) -> dict[str, Kernel]:
    """Return kernels that each generate the NaN differently for `compute`, a unary op that never returns NaN."""

    def select_nan(a: Expr, made: Expr) -> Expr:
        return gpu.select(isnan(a), made, compute(a))

    make = partial(Kernel, idiom="make")
    return {
        "nan_operand": make(lambda a: select_nan(a, a)),
        "nan_uniform": make(lambda a, uniform_nan: select_nan(a, uniform_nan)),
        "nan_stored": make(lambda a, stored_nan: select_nan(a, stored_nan)),
        "nan_bits": make(lambda a: select_nan(a, NAN)),
        "nan_constant": make(lambda a: select_nan(a, gpu.from_bits(0x7FC00000)), forbidden_in=("wgsl",)),
        "zero_over_zero": make(lambda a, uniform_zero: select_nan(a, uniform_zero / uniform_zero)),
        "inf_minus_inf": make(lambda a, uniform_inf: select_nan(a, uniform_inf - uniform_inf)),
        "sqrt_minus_one": make(lambda a, uniform_zero: select_nan(a, gpu.sqrt(uniform_zero - 1.0))),
    }
