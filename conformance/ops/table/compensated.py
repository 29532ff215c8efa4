"""Compensated sums and products, which track their rounding errors so that no small term is lost.

Fast math would simplify each error term to zero, so every step that computes one is wrapped in `fence`.
"""

from collections.abc import Callable, Mapping

from ....backends.ir import builtins as gpu
from ....backends.ir.tree import Expr, build_multi_reduction, build_reduction, constant, function
from .arithmetic import add, divide, multiply
from .guards import (
    LOWEST_EXPONENT,
    MAX_FINITE,
    ONE_BITS,
    copysign,
    exponent,
    fence,
    isfinite,
    isinf,
    keep_nan,
    ldexp,
    patch,
    polynomial,
)
from .powers import log

# Terms are scaled so that the largest has this exponent, which leaves headroom for their sum, or sum of squares.
SUM_TARGET_EXPONENT, SQUARES_TARGET_EXPONENT = 100, 40


@function()
def rounding_error(a: Expr, b: Expr, rounded_sum: Expr) -> Expr:
    """Exactly what a + b lost in rounding."""
    a_is_larger = (abs(a) >= abs(b)).set_label("a_is_larger")
    return fence(gpu.select(a_is_larger, b, a) - fence(rounded_sum - gpu.select(a_is_larger, a, b)))


@function()
def corrected(total: Expr, lost: Expr) -> Expr:
    return patch(total, isfinite(total), fence(total + lost))


def _neumaier_sum(terms: Mapping[str, Expr], plus: Callable[[Expr, Expr], Expr]) -> tuple[Expr, ...]:
    """Return the running sum and the accumulated rounding error of each of `terms`."""

    def merge(*words: Expr) -> list[Expr]:
        state, items, merged = words[: len(words) // 2], words[len(words) // 2 :], []
        for i in range(0, len(state), 2):
            rounded = fence(plus(state[i], items[i])).set_label("rounded")
            merged += [rounded, state[i + 1] + items[i + 1] + rounding_error(state[i], items[i], rounded)]
        return merged

    starts = {word: 0.0 for name in terms for word in (name, f"{name}_lost")}
    term_words = [word for term in terms.values() for word in (fence(term), constant(0.0))]
    return build_multi_reduction(merge, starts, term_words)


def compensated_sums(terms: Mapping[str, Expr], plus: Callable[[Expr, Expr], Expr] = add) -> list[Expr]:
    """Sum each of `terms` in one loop. `operator.add` is a faster `plus`, if the caller handles NaN and Inf."""
    words = _neumaier_sum(terms, plus)
    return [corrected(total, lost) for total, lost in zip(words[::2], words[1::2], strict=True)]


def compensated_sum(x: Expr) -> Expr:
    return compensated_sums({"total": x})[0]


@function()
def log_corrected(total: Expr, lost: Expr) -> Expr:
    """The logarithm of a sum. Near 1, most of it may be in what the sum lost."""
    rounded = corrected(total, lost).set_label("rounded")
    return keep_nan(log(rounded) + rounding_error(total, lost, rounded) / rounded, rounded)


def log_of_sum(x: Expr) -> Expr:
    return log_corrected(*_neumaier_sum({"total": x}, add))


def max_exponent(x: Expr) -> Expr:
    return build_reduction("top", gpu.max, LOWEST_EXPONENT, exponent(x))


def shift_for_sum(x: Expr) -> Expr:
    return (SUM_TARGET_EXPONENT - max_exponent(x)).set_label("shift")


def scaled_sum(x: Expr) -> Expr:
    """Sum `x` with scaled terms, so that only the final result can overflow."""
    shift = shift_for_sum(x)
    return ldexp(compensated_sum(ldexp(x, shift)), -shift)


@function(shift="int")
def unscaled_mean(total: Expr, count: Expr, shift: Expr) -> Expr:
    """A mean of finite terms is finite, however the division rounds."""
    mean = ldexp(divide(total, count), -shift).set_label("mean")
    return patch(mean, isinf(mean) & isfinite(total), copysign(constant(MAX_FINITE), mean))


def mean(x: Expr, count: Expr) -> Expr:
    shift = shift_for_sum(x)
    return unscaled_mean(compensated_sum(ldexp(x, shift)), count, shift)


def _mantissa(a: Expr, mask: int = 0x7FFFFF) -> Expr:
    return gpu.from_bits((gpu.bits(a) & mask) | ONE_BITS)


@function()
def product_error(a: Expr, b: Expr) -> Expr:
    """Relative to a * b, by Dekker's halves of the mantissas, whose products are exact."""
    u, v = _mantissa(a).set_label("u"), _mantissa(b).set_label("v")
    u_high, v_high = _mantissa(a, 0x7FF000).set_label("u_high"), _mantissa(b, 0x7FF000).set_label("v_high")
    u_low, v_low, rounded = fence(u - u_high).set_label("u_low"), fence(v - v_high).set_label("v_low"), fence(u * v)
    error = fence(fence(fence(u_high * v_high - rounded.set_label("rounded")) + u_high * v_low) + u_low * v_high)
    return (error.set_label("error") + u_low * v_low) / rounded


def compensated_product(x: Expr) -> Expr:
    def merge(product: Expr, drift: Expr, factor: Expr, factor_drift: Expr) -> list[Expr]:
        return [fence(multiply(product, factor)), drift + factor_drift + product_error(product, factor)]

    rounded, drift = build_multi_reduction(merge, {"product": 1.0, "drift": 0.0}, [x, constant(0.0)])
    return multiply(rounded, polynomial(drift, [1, 1, 1 / 2, 1 / 6]))
