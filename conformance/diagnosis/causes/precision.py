"""Causes in rounding, subnormal handling and type conversion."""

from collections.abc import Callable

import numpy as np

from ....backends.ir.arrays import INT_MAX, INT_MIN, Array, cast_to_dtype, is_subnormal
from ....backends.ir.model import DeviceModel
from ....reports.records import FLUSHED_SUBNORMAL, HALF_PRECISION
from .cause import SPEC_ROUNDING, WORKAROUND_USE_PORTABLE, create_builtin_model, define_cause

_APPROXIMATE_BUILTINS = frozenset("/ reciprocal sqrt rsqrt exp exp2 log log2 pow sin cos tan sinh cosh tanh".split())


def _create_ulp_error_model(direction: int) -> DeviceModel:
    """Return a model that offsets each approximate built-in in `direction` by about its specified error bound."""

    def add_error(name: str, result: Array, *args: Array) -> Array:
        if name not in _APPROXIMATE_BUILTINS:
            return result
        eps = float(np.finfo(result.dtype).eps)
        magnitude = abs(result.astype(np.float64))
        ulps = 3 + 2 * np.log2(np.maximum(magnitude, 1 / magnitude)) if name in ("exp", "exp2", "pow") else 3
        absolute_error = {"log": 4 * eps, "log2": 4 * eps, "tanh": 4 * eps, "sin": 2**-11, "cos": 2**-11}.get(name, 0)
        return np.where(
            np.isfinite(result), result + direction * (np.nan_to_num(ulps * magnitude) * eps + absolute_error), result
        )

    return DeviceModel(apply_error=add_error)


define_cause(
    "magnified-rounding",
    "a built-in's last bits are magnified",
    "An error of a few ULP in a division, exp or log grows by cancellation, or flips a `floor`.",
    specs=SPEC_ROUNDING,
    workaround="Use a form that does not cancel, as the portable kernel does.",
    models=[
        DeviceModel(
            affected_ops=_APPROXIMATE_BUILTINS | {"fmod", "asinh", "acosh", "atanh"},
            envelope=(_create_ulp_error_model(1), _create_ulp_error_model(-1)),
        )
    ],
)


def _flush_subnormals(a: Array) -> Array:
    return np.where(is_subnormal(a), a * 0, a)


FLUSH_TO_ZERO_MODEL = DeviceModel(rounding=_flush_subnormals)
define_cause(
    FLUSHED_SUBNORMAL,
    "subnormals are flushed to zero",
    "An operand or an intermediate below the smallest normal float was treated as zero.",
    specs=("Allowed: subnormal inputs and outputs may be flushed.", "Allowed: any subnormal may be flushed."),
    workaround="Keep epsilons and divisors above 1.2e-38 in f32, and above 6.2e-5 in f16.",
    models=[FLUSH_TO_ZERO_MODEL],
)


def _round_to_f16_toward_zero(a: Array) -> Array:
    nearest = cast_to_dtype(a, "f16")
    return np.where(abs(nearest) > abs(a), np.nextafter(nearest, np.float16(0)), nearest)


define_cause(
    "half-store-saturates",
    "overflow to f16 gives 65504, not Inf",
    "Storing to a half-float rounds toward zero, so a finite result never becomes infinite.",
    specs=("Allowed: a conversion out of range may give either.", "Allowed: the rounding mode is undefined."),
    workaround="Round to f16 and make the Inf yourself before the store.",
    models=[
        DeviceModel(
            store_conversion=_round_to_f16_toward_zero, applies_to=lambda program: program.output.dtype == "f16"
        )
    ],
)
define_cause(
    "half-store-makes-nan",
    "Inf and overflow are stored to f16 as NaN",
    "Storing to a half-float texture turns any value above 65536, including Inf, into a NaN bit pattern.",
    specs=("Allowed: any Inf may become any value.", "The language leaves the store to the API."),
    workaround="Store an Inf once and read it back. Where it has become NaN, store 65536 in place of Inf.",
    models=[
        DeviceModel(
            store_conversion=lambda a: np.where(abs(a.astype(np.float32)) >= 65568, np.nan, a),
            applies_to=lambda program: program.output.dtype == "f16" and not program.before_store,
        )
    ],
)
define_cause(
    HALF_PRECISION,
    "mediump is computed in f16",
    "Intermediates overflow at 65504 and keep about three digits.",
    specs=("WGSL has no precision qualifiers.", "Allowed: mediump need only reach 2^14, with 10 bits."),
    workaround="Declare `precision highp float`.",
    models=[DeviceModel(uses_f16=True, applies_to=lambda program: program.precision == "mediump")],
)


def _create_unorm8_model(nan_result: float) -> DeviceModel:
    return DeviceModel(
        store_conversion=lambda a: np.where(np.isnan(a), nan_result, np.clip(a, 0, 1)),
        applies_to=lambda program: program.output.storage_class == "unorm8",
    )


define_cause(
    "unorm-has-no-nan",
    "a normalised 8-bit texture holds no NaN or Inf",
    "The store clamps to [0, 1], and a NaN becomes 0 or 1, so no later pass can detect it.",
    specs=("The language leaves the store to the API.",) * 2,
    workaround="Draw to a float texture, or test for NaN before the store and choose its colour yourself.",
    models=[_create_unorm8_model(0), _create_unorm8_model(1)],
)

_CAST_SPECS = (
    "Allowed: a NaN may become any integer, and a value out of range is clamped to a float that fits.",
    "Allowed: the result is undefined for a value that does not fit.",
)


def _create_cast_model(formula: Callable[[Array], Array]) -> DeviceModel:
    """Return a float-to-int cast model. `formula` maps the float to the integer result, as a float64."""
    return create_builtin_model({"to_int": lambda op, a: formula(a).astype(np.int32)})


def _create_clamping_cast_model(compute_nan_result: Callable[[float, float], float]) -> DeviceModel:
    def clamp_to_int_range(a: Array) -> Array:
        max_finite = float(np.finfo(a.dtype).max)
        low, high = max(INT_MIN, -max_finite), min(INT_MAX - 127, max_finite)
        return np.where(np.isnan(a), compute_nan_result(low, high), np.clip(a.astype(np.float64), low, high))

    return _create_cast_model(clamp_to_int_range)


define_cause(
    "cast-gives-lowest",
    "a cast gives -2147483648 for NaN, Inf and out-of-range values",
    "x86's conversion instruction returns this value for either sign.",
    specs=_CAST_SPECS,
    workaround=WORKAROUND_USE_PORTABLE,
    models=[
        _create_cast_model(lambda a: np.where(abs(a.astype(np.float64)) <= INT_MAX, a.astype(np.float64), INT_MIN))
    ],
)
define_cause(
    "cast-clamps-as-float",
    "a cast clamps the float first",
    "The result saturates at 2147483520, the largest f32 that fits, or at 65504 for an f16. "
    "The clamp may map NaN to either bound.",
    specs=_CAST_SPECS,
    workaround=WORKAROUND_USE_PORTABLE,
    models=[
        _create_clamping_cast_model(min),
        _create_clamping_cast_model(max),
        _create_clamping_cast_model(lambda low, high: 0),
    ],
)
