"""The events that probes detect, and the helper functions of probes as language-independent trees."""

from collections.abc import Callable
from enum import IntFlag

from ....backends.ir import builtins as gpu
from ....backends.ir.tree import Expr, Function, function, parameter
from ....backends.shader.transform.operations import NanPropagation
from ...ops.table.guards import INF_BITS, MAGNITUDE, NAN, isnan, patch, to_half


class ProbeEvent(IntFlag):
    NAN_GENERATED = 1
    INF_GENERATED = 2
    UNDEFINED = 4  # finite operands give NaN, or are outside the domain that the language defines
    NAN_DROPPED = 8  # a built-in returns a number for a NaN operand
    NAN_COMPARED = 16  # a comparison or a cast has a NaN operand
    NAN_TESTED = 32  # the same, in an explicit NaN test
    NAN_UNSELECTED = 64  # a select discards a NaN operand
    # These refine NAN_COMPARED: the comparison would be true if NaN were the largest, or the smallest, value.
    NAN_AS_LARGEST = 128
    NAN_AS_SMALLEST = 256


NO_EVENTS = ProbeEvent(0)
SUPPRESSION_EVENTS = (
    ProbeEvent.NAN_DROPPED
    | ProbeEvent.NAN_COMPARED
    | ProbeEvent.NAN_TESTED
    | ProbeEvent.NAN_UNSELECTED
    | ProbeEvent.NAN_AS_LARGEST
    | ProbeEvent.NAN_AS_SMALLEST
)
EVENT_BY_NAN_PROPAGATION: dict[NanPropagation, ProbeEvent] = {
    "kept": NO_EVENTS,
    "dropped": ProbeEvent.NAN_DROPPED,
    "decides": ProbeEvent.NAN_COMPARED,
    "tested": ProbeEvent.NAN_TESTED,
    "passed-over": ProbeEvent.NAN_UNSELECTED,
}


@function(zero="int")
def hidden(a: Expr, zero: Expr) -> Expr:
    """Return `a` behind an optimization barrier. Use a distinct `zero` per operand, or a - a still folds to 0."""
    return gpu.from_bits(gpu.bits(a) ^ gpu.to_uint(zero))


@function()
def magnitude(a: Expr) -> Expr:
    return gpu.bits(a) & MAGNITUDE


@function(narrows="bool")
def narrowed(a: Expr, narrows: Expr) -> Expr:
    """Return `a` rounded to f16, as mediump allows, if `narrows` is true."""
    return patch(a, narrows, patch(to_half(a), magnitude(a) < magnitude(2.0**-25), 0.0))


@function(given="uint", result="uint", is_outside="bool", loss="int")
def events(given: Expr, result: Expr, is_outside: Expr, loss: Expr) -> Expr:
    """Return the ProbeEvent mask for the largest operand magnitude `given` and the result magnitude `result`."""
    conditions = [
        ((result > INF_BITS) & (given <= INF_BITS), int(ProbeEvent.NAN_GENERATED)),
        ((result == INF_BITS) & (given < INF_BITS), int(ProbeEvent.INF_GENERATED)),
        ((given < INF_BITS) & (is_outside | (result > INF_BITS)), int(ProbeEvent.UNDEFINED)),
    ]
    mask = gpu.select((given > INF_BITS) & (result <= INF_BITS), loss, 0)
    for condition, event in conditions:
        mask |= gpu.select(condition, event, 0)
    return mask


@function()
def decided(greater: Expr) -> Expr:
    """Return the suppression events of a comparison that is true when the operand `greater` is the greater."""
    return gpu.select(
        isnan(greater),
        int(ProbeEvent.NAN_COMPARED | ProbeEvent.NAN_AS_LARGEST),
        int(ProbeEvent.NAN_COMPARED | ProbeEvent.NAN_AS_SMALLEST),
    )


@function(poisons="bool")
def stand_in(poisons: Expr) -> Expr:
    """Return the replacement for an event's result: NaN if `poisons`, and otherwise 1.0."""
    return patch(1.0, poisons, NAN)


# Operands for which a device may return any number, so that testing the result for NaN would miss the error.
_DOMAIN_ERROR_CONDITIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "pow": lambda a, b: (a < 0.0) | ((a == 0.0) & (b <= 0.0)),
    "smoothstep": lambda a, b: a == b,
    "/": lambda a, b: (a == 0.0) & (b == 0.0),
    "normalize": lambda largest, _: largest == 0.0,
    **dict.fromkeys(["%", "mod"], lambda a, b: b == 0.0),
    **dict.fromkeys(["sqrt", "inverseSqrt", "inversesqrt", "log", "log2"], lambda a, b: a < 0.0),
    **dict.fromkeys(["asin", "acos", "atanh"], lambda a, b: abs(a) > 1.0),
    "acosh": lambda a, b: a < 1.0,
}
_A, _B = parameter("a"), parameter("b")
DOMAIN_ERROR_PREDICATES = {
    name: Function(f"nanproof_outside_{index}", (_A, _B), condition(_A, _B))
    for index, (name, condition) in enumerate(_DOMAIN_ERROR_CONDITIONS.items())
}
