"""Rounding, sign and arithmetic."""

from collections.abc import Callable

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import INT_MAX, INT_MIN
from ....backends.ir.tree import Expr, function, loop
from ...inputs import elementwise as inputs
from ..op import ROUNDED, Kernel
from .elementwise import create_op_group
from .guards import (
    INF,
    MAGNITUDE,
    NAN,
    SIGN,
    apply_patches,
    copysign,
    either_nan,
    isfinite,
    isinf,
    isnan,
    iszero,
    keep_nan,
    keep_nans,
    patch,
)
from .nan_idioms import build_nan_generation_kernels

rounding = create_op_group("Rounding and sign")
arithmetic = create_op_group("Arithmetic")


def _sign(a: Expr) -> Expr:
    return gpu.select(a > 0.0, 1.0, gpu.select(a < 0.0, -1.0, 0.0))


def _build_rounding_fields(builtin: Callable[[Expr], Expr]) -> dict[str, object]:
    return {
        "native": lambda a: builtin(a),
        "portable": lambda a: patch(a, (gpu.bits(a) & MAGNITUDE) < 0x4B000000, builtin(a)),  # integral from 2^23 up
        "edges": (0.49999997, -0.49999997, 3.5, 8388607.5, -8388607.5, 8388609, 2**31, -(2**32)),
    }


rounding("abs", np.abs, native=lambda a: abs(a), portable=lambda a: gpu.from_bits(gpu.bits(a) & MAGNITUDE))
rounding("negative", np.negative, native=lambda a: -a, portable=lambda a: gpu.from_bits(gpu.bits(a) ^ SIGN))
rounding("sign", np.sign, native=lambda a: gpu.sign(a), portable=lambda a: keep_nan(_sign(a), a),
         **build_nan_generation_kernels(_sign))
rounding("floor", np.floor, **_build_rounding_fields(gpu.floor))
rounding("ceil", np.ceil, **_build_rounding_fields(gpu.ceil), extra_scenarios=inputs.F16_SUBNORMALS)
rounding("round", np.rint, **_build_rounding_fields(gpu.round))
rounding("trunc", np.trunc, **_build_rounding_fields(gpu.trunc))


def _astype_int(a: Expr) -> Expr:
    fits = ((gpu.bits(a) & MAGNITUDE) < 0x4F000000).set_label("fits")  # below 2^31
    saturated = gpu.to_int((gpu.bits(a) >> 31) + INT_MAX).set_label("saturated")
    return gpu.select(fits | isnan(a), gpu.to_int(patch(0.0, fits, a)), saturated)


rounding("astype_int", lambda a: np.trunc(np.clip(np.where(np.isnan(a), 0, a), INT_MIN, INT_MAX)), result="int",
         description="Truncates to a 32-bit integer.", policy="NaN gives 0. It saturates.",
         edges=(0.99999994, -0.99999994, 16777218, 2147483520, 2**31, -(2**31), -2147483904, 2**32),
         native=lambda a: gpu.to_int(a),
         portable=_astype_int,
         clamped=lambda a: gpu.to_int(gpu.clamp(a, float(INT_MIN), float(INT_MAX))),
         self_compare=lambda a: gpu.select(a != a, 0, gpu.to_int(a)))


@function()
def add(a: Expr, b: Expr) -> Expr:
    return keep_nans(patch(a + b, isinf(a) & ((gpu.bits(a) ^ gpu.bits(b)) == SIGN), NAN).set_label("result"), a, b)


@function()
def subtract(a: Expr, b: Expr) -> Expr:
    return add(a, gpu.from_bits(gpu.bits(b) ^ SIGN))


@function()
def multiply(a: Expr, b: Expr) -> Expr:
    zero_times_inf = ((isinf(a) & iszero(b)) | (isinf(b) & iszero(a))).set_label("zero_times_inf")
    return keep_nans(patch(a * b, zero_times_inf, NAN), a, b)


@function()
def divide(a: Expr, b: Expr) -> Expr:
    # GPUs multiply by 1 / b, which is flushed to zero above 2^126.
    scale = gpu.select(abs(b) > 2.0**125, 0.125, 1.0).set_label("scale")
    signed_inf = copysign(INF, gpu.from_bits(gpu.bits(a) ^ gpu.bits(b))).set_label("signed_inf")
    return keep_nans(apply_patches(
        a * scale / (b * scale),
        (isinf(a) | iszero(b), signed_inf),
        (isinf(b), 0.0),
        ((isinf(a) & isinf(b)) | (iszero(a) & iszero(b)), NAN),
    ), a, b)


OVERFLOW = (65504, 32768, 2e38)
arithmetic("add", np.add, tolerance=ROUNDED, edges=OVERFLOW, policy="NaN in, NaN out. Inf - Inf is NaN.",
           native=lambda a, b: a + b, portable=add, extra_scenarios=inputs.MEDIUMP)
arithmetic("subtract", np.subtract, tolerance=ROUNDED, edges=OVERFLOW, policy="NaN in, NaN out. Inf - Inf is NaN.",
           native=lambda a, b: a - b, portable=subtract)
arithmetic("multiply", np.multiply, tolerance=ROUNDED, edges=(256, 2e19), policy="NaN in, NaN out. 0 × Inf is NaN.",
           native=lambda a, b: a * b, portable=multiply, extra_scenarios=inputs.MEDIUMP)
arithmetic("divide", np.divide, tolerance=ROUNDED, edges=(1e38,),
           policy="NaN in, NaN out. 0 / 0 and Inf / Inf are NaN.",
           native=lambda a, b: a / b, portable=divide, extra_scenarios=inputs.BROADCAST + inputs.F16_SUBNORMALS)


def _squared(x: Expr) -> Expr:
    return x * x


arithmetic("squared_difference", lambda a, b: (a - b) ** 2, tolerance=ROUNDED, edges=(256, 2e19),
           native=lambda a, b: _squared(a - b),
           portable=lambda a, b: keep_nan(_squared(difference := subtract(a, b).set_label("difference")), difference))


@function()
def fmod(a: Expr, b: Expr) -> Expr:
    """Long division of the mantissas, eight bits a turn. Any formula in floats is wrong for a large quotient."""
    a_bits, b_bits = (gpu.bits(a) & MAGNITUDE).set_label("a_bits"), (gpu.bits(b) & MAGNITUDE).set_label("b_bits")
    a_exponent = gpu.max(a_bits >> 23, 1).set_label("a_exponent")
    b_exponent = gpu.max(b_bits >> 23, 1).set_label("b_exponent")
    divisor = gpu.max(b_bits - ((b_exponent - 1) << 23), 1)

    def divide_step(rest: Expr, places: Expr, divisor: Expr) -> list[Expr]:
        shift = gpu.min(places, 8).set_label("shift")
        return [(rest << shift) % divisor, places - shift, divisor]

    rest, _, _ = loop(
        lambda rest, places, divisor: places > 0,
        divide_step,
        rest=(a_bits - ((a_exponent - 1) << 23)) % divisor,
        places=gpu.max(a_exponent, b_exponent) - b_exponent,
        divisor=divisor,
    )
    whole = gpu.bits(gpu.to_float(rest)).set_label("whole")
    is_normal = ((rest > 0) & ((whole >> 23) + b_exponent > 150)).set_label("is_normal")
    pattern = gpu.select(is_normal, whole + (b_exponent << 23) - (150 << 23), rest << gpu.min(b_exponent - 1, 31))
    return apply_patches(
        copysign(gpu.from_bits(pattern.set_label("pattern")), a),
        (a_bits < b_bits, a),
        (~isfinite(a) | (b_bits == 0) | either_nan(a, b), NAN),
    )


@function()
def wraps(rest: Expr, b: Expr) -> Expr:
    """Whether fmod's result has the wrong sign for a floored division."""
    return ((gpu.bits(rest) & MAGNITUDE) != 0) & ((gpu.bits(rest) ^ gpu.bits(b)) >= SIGN)


def _remainder(a: Expr, b: Expr) -> Expr:
    rest = fmod(a, b).set_label("rest")
    return keep_nan(patch(rest, wraps(rest, b), rest + b), rest)


def _floor_divide(a: Expr, b: Expr) -> Expr:
    rest = fmod(a, b).set_label("rest")
    quotient = divide(a - rest, b).set_label("quotient")
    whole = patch(quotient, abs(quotient) < 2.0**23, gpu.round(quotient)) - gpu.to_float(wraps(rest, b))
    return apply_patches(whole, (~isfinite(rest), NAN), (iszero(b) & ~either_nan(a, b), divide(a, b)))


UNDEFINED = "NaN in, NaN out. NaN for an infinite a, or b = 0."
arithmetic("fmod", np.fmod, policy=f"{UNDEFINED} The sign is a's.", tolerance=ROUNDED,
           native=Kernel(lambda a, b: gpu.fmod(a, b), glsl=lambda a, b: a - b * gpu.trunc(a / b)), portable=fmod)
arithmetic("remainder", np.remainder, policy=f"{UNDEFINED} The sign is b's.", tolerance=ROUNDED,
           native=lambda a, b: a - b * gpu.floor(a / b), portable=_remainder)
arithmetic("floor_divide", np.floor_divide, tolerance=ROUNDED, edges=(0.1,),
           policy="NaN in, NaN out. NaN for 0 // 0, and for an infinite a unless b = 0.",
           native=lambda a, b: gpu.floor(a / b), portable=_floor_divide)
