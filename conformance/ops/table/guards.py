"""Building blocks of portable kernels, which compute the usual result and then patch special cases on the bits.

A compiler that assumes no NaN may fold away any float comparison, but it must keep integer comparisons.

The docstring of a `@function()` is emitted as a comment in the generated snippets.
"""

from collections.abc import Sequence

from ....backends.ir import builtins as gpu
from ....backends.ir.tree import Expr, Operand, constant, function

SIGN, MAGNITUDE, INF_BITS, ONE_BITS = 0x80000000, 0x7FFFFFFF, 0x7F800000, 0x3F800000
MAX_FINITE, SMALLEST_NORMAL = 3.4028234663852886e38, 2.0**-126


@function()
def nan() -> Expr:
    # The label makes the pattern a variable, because WGSL forbids a constant NaN.
    return gpu.from_bits(constant(0x7FC00000, "uint").set_label("pattern"))


@function()
def inf() -> Expr:
    return gpu.from_bits(constant(INF_BITS, "uint").set_label("pattern"))


NAN, INF = nan(), inf()


@function()
def isnan(a: Expr) -> Expr:
    return (gpu.bits(a) & MAGNITUDE) > INF_BITS


def _fenced_bits(a: Expr) -> Expr:
    return gpu.min(gpu.bits(a), 0xFFFFFFFE)


@function()
def fence(a: Expr) -> Expr:
    """The same value, but no compiler can regroup or fuse arithmetic across it, since it does change one NaN."""
    return gpu.from_bits(_fenced_bits(a))


def magnitude_bits(a: Expr) -> Expr:
    """Return the fenced bits of |a|, for equality tests.

    LLVM turns an equality test on unfenced bits into a float comparison, which fast math then removes.
    """
    return _fenced_bits(a) & MAGNITUDE


def iszero(a: Expr) -> Expr:
    """Test `a` for zero, which may also be true for NaN.

    Without the fence, a compiler would then substitute 0 for `a` in the test for NaN too.
    """
    return fence(a) == 0.0


@function()
def isinf(a: Expr) -> Expr:
    return magnitude_bits(a) == INF_BITS


@function()
def isfinite(a: Expr) -> Expr:
    return (gpu.bits(a) & MAGNITUDE) < INF_BITS


@function()
def signbit(a: Expr) -> Expr:
    return gpu.bits(a) >= SIGN


@function()
def either_nan(a: Expr, b: Expr) -> Expr:
    return gpu.max(gpu.bits(a) & MAGNITUDE, gpu.bits(b) & MAGNITUDE) > INF_BITS


@function()
def copysign(a: Expr, b: Expr) -> Expr:
    return gpu.from_bits((gpu.bits(a) & MAGNITUDE) | (gpu.bits(b) & SIGN))


@function(when="bool")
def patch(usual: Expr, when: Expr, special: Expr) -> Expr:
    return gpu.from_bits(gpu.select(when, gpu.bits(special), gpu.bits(usual)))


@function()
def keep_nan(result: Expr, a: Expr) -> Expr:
    return patch(result, isnan(a), a)


@function()
def keep_nans(result: Expr, a: Expr, b: Expr) -> Expr:
    return patch(result, either_nan(a, b), NAN)


def apply_patches(usual: Expr, *specials: tuple[Expr, Operand]) -> Expr:
    """Return `usual`, replaced by `special` for each (when, special) that holds. Later pairs take precedence."""
    for when, special in specials:
        usual = patch(usual.set_label(usual.label or "result"), when, special)
    return usual.set_label("result")


@function()
def to_half(a: Expr) -> Expr:
    """Round to the nearest f16 by hand, as a device may truncate, and so never overflow to Inf."""
    pattern = gpu.bits(a).set_label("pattern")
    nearest = gpu.from_bits((pattern + 0xFFF + ((pattern >> 13) & 1)) & 0xFFFFE000).set_label("nearest")
    return apply_patches(nearest, (abs(nearest) > 65504.0, copysign(INF, a)), (isnan(a), NAN))


LOWEST_EXPONENT, NOT_FINITE_EXPONENT = -127, 128


@function()
def exponent(a: Expr) -> Expr:
    return gpu.to_int((gpu.bits(a) >> 23) & 0xFF) - 127


@function(power="int")
def ldexp(a: Expr, power: Expr) -> Expr:
    """a times 2^power, in integers. So any power will do, no subnormal is flushed, and it is a fence too."""
    magnitude = (gpu.bits(a) & MAGNITUDE).set_label("magnitude")
    subnormal = (magnitude < 0x800000).set_label("subnormal")
    normal = gpu.select(subnormal, gpu.bits(gpu.to_float(magnitude)), magnitude).set_label("normal")
    above = (gpu.to_int(normal >> 23) + gpu.select(subnormal, power - 150, power - 1)).set_label("above")
    mantissa = (((normal & 0x7FFFFF) | 0x800000) >> gpu.to_uint(gpu.clamp(-above, 0, 31))).set_label("mantissa")
    pattern = gpu.min((gpu.to_uint(gpu.clamp(above, 0, 254)) << 23) + mantissa, INF_BITS).set_label("pattern")
    return patch(gpu.from_bits(pattern | (gpu.bits(a) & SIGN)), (magnitude == 0) | (magnitude >= INF_BITS), a)


@function()
def safe_scale(largest: Expr) -> Expr:
    """A power of two that brings values up to `largest` to where their squares fit."""
    return gpu.select(largest > 2.0**60, 2.0**-70, gpu.select(largest < 2.0**-50, 2.0**90, 1.0))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Evaluate a polynomial in `x` by Horner's rule. `coefficients` start with the constant term."""
    result = coefficients[-2] + x * coefficients[-1]
    for coefficient in reversed(coefficients[:-2]):
        result = coefficient + x * result
    return result
