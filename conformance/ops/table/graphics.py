"""Shading functions, and their safe variants that never generate NaN from finite inputs."""

from functools import partial, reduce

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array
from ....backends.ir.tree import Expr, function
from ...inputs.tensors import VECTORS, build_attr_scenarios
from .. import indexers
from ..op import Kernel, Tolerance
from .activations import relu
from .arithmetic import add, divide, multiply, subtract
from .comparisons import clip, equal, maximum
from .compensated import SQUARES_TARGET_EXPONENT
from .elementwise import create_op_group
from .guards import exponent, fence, iszero, keep_nan, keep_nans, ldexp, patch, safe_scale, signbit
from .powers import POWER, pow, sqrt
from .registry import define_op
from .trigonometry import ANGLE, UNIT_EDGES, acos

op = create_op_group("Graphics")
vector = partial(define_op, group="Graphics", operands=("v",), scenarios=VECTORS, tolerance=Tolerance(relative=2e-6),
                 description="`v` holds 3-vectors along its last axis.")


def _step_reference(edge: Array, x: Array) -> Array:
    return np.where(np.isnan(edge) | np.isnan(x), np.nan, x >= edge)


def _step(edge: Expr, x: Expr) -> Expr:
    return keep_nans(gpu.to_float(x >= edge), edge, x)


op("step", _step_reference, native=lambda edge, x: gpu.step(edge, x), portable=_step)


def _lerp(a: Expr, b: Expr, weight: Expr) -> Expr:
    # b - a may overflow, or be flushed, where the result would not.
    size = gpu.max(abs(a), abs(b)).set_label("size")
    scale = gpu.select(size > 2.0**64, 0.25, gpu.select(size < 2.0**-64, 2.0**24, 1.0)).set_label("scale")
    start = (a * scale).set_label("start")
    return multiply(add(start, multiply(weight, subtract(multiply(b, scale), start))), 1.0 / scale)


op("lerp", lambda a, b, weight: a + weight * (b - a),
   policy="`a + weight * (b - a)`: NaN in, NaN out, even at weight 0.",
   tolerance=Tolerance(1e-6, scale=lambda a, b, w: abs(a) + abs(w) * (abs(a) + abs(b)),
                       note="of |a| + |weight| (|a| + |b|)"),
   native=lambda a, b, weight: gpu.mix(a, b, weight), portable=_lerp)


def _smoothstep_reference(low: Array, high: Array, x: Array) -> Array:
    t = np.clip((x - low) / (high - low), 0, 1)
    return np.asarray(t * t * (3 - 2 * t))


def _smoothstep(low: Expr, high: Expr, x: Expr) -> Expr:
    scale = safe_scale(gpu.max(abs(low), abs(high))).set_label("scale")
    start = multiply(low, scale).set_label("start")
    ratio = divide(subtract(multiply(x, scale), start), subtract(multiply(high, scale), start))
    u = clip(ratio, 0.0, 1.0).set_label("u")
    return keep_nan(u * u * (3.0 - 2.0 * u), u)


op("smoothstep", _smoothstep_reference, tolerance=Tolerance(absolute=2e-6),
   policy="NaN in, NaN out. NaN where x and both edges are equal.",
   native=lambda low, high, x: gpu.smoothstep(low, high, x), portable=_smoothstep)


def _safe_smoothstep_reference(low: Array, high: Array, x: Array) -> Array:
    return np.where(low == high, _step_reference(low, x), _smoothstep_reference(low, high, x))


def _safe_smoothstep(low: Expr, high: Expr, x: Expr) -> Expr:
    return patch(_smoothstep(low, high, x), equal(low, high), _step(low, x))


def _stepping_at_equal_edges(low: Expr, high: Expr, x: Expr) -> Expr:
    return gpu.select(low == high, gpu.step(low, x), gpu.smoothstep(low, high, x))


op("safe_smoothstep", _safe_smoothstep_reference, tolerance=Tolerance(absolute=2e-6),
   policy="`step(low, x)` for equal edges, and otherwise `smoothstep`: never NaN from finite inputs.",
   native=_stepping_at_equal_edges,
   portable=_safe_smoothstep,
   unguarded=lambda low, high, x: gpu.smoothstep(low, high, x),
   epsilon=lambda low, high, x: gpu.smoothstep(low, high + 1e-5, x))

op("safe_pow", lambda a, b: np.power(abs(np.maximum(a, 0)), b), tolerance=POWER,
   policy="`pow(max(a, 0), b)`: never NaN from finite inputs.",
   native=lambda a, b: gpu.pow(gpu.max(a, 0.0), b), portable=lambda a, b: pow(abs(relu(a)), b))
op("safe_acos", lambda a: np.arccos(np.clip(a, -1, 1)), tolerance=ANGLE, edges=UNIT_EDGES,
   policy="`acos(clip(a, -1, 1))`: NaN for NaN alone.",
   native=lambda a: gpu.acos(gpu.clamp(a, -1.0, 1.0)), portable=lambda a: keep_nan(acos(gpu.clamp(a, -1.0, 1.0)), a))


def _norm(v: Array) -> Array:
    return np.asarray(np.sqrt((v * v).sum(axis=-1, keepdims=True)))


@function(shift="int")
def scaled_length(x: Expr, y: Expr, z: Expr, shift: Expr) -> Expr:
    u, v, w = (ldexp(component, shift).set_label(name) for component, name in zip((x, y, z), "uvw", strict=True))
    return fence(keep_nan(keep_nans(sqrt(u * u + v * v + w * w), x, y), z))


def _shift(*values: Expr) -> Expr:
    return (SQUARES_TARGET_EXPONENT - reduce(gpu.max, map(exponent, values))).set_label("shift")


def _vector_norm(x: Expr, y: Expr, z: Expr) -> Expr:
    shift = _shift(x, y, z)
    return ldexp(scaled_length(x, y, z, shift), -shift)


def _normalize(x: Expr, y: Expr, z: Expr) -> Expr:
    shift = _shift(x, y, z)
    return divide(ldexp(x, shift), scaled_length(x, y, z, shift))


def _safe_normalize(x: Expr, y: Expr, z: Expr, epsilon: Expr) -> Expr:
    shift = _shift(x, y, z, patch(epsilon, signbit(epsilon), 0.0))
    divisor = maximum(scaled_length(x, y, z, shift), ldexp(epsilon, shift)).set_label("divisor")
    return keep_nan(patch(divide(ldexp(x, shift), divisor), iszero(divisor), 0.0), divisor)


def _safe_normalize_reference(v: Array, epsilon: Array) -> Array:
    divisor: Array = np.maximum(_norm(v), epsilon)
    return np.where(divisor == 0, 0, v / divisor)


vector("vector_norm", lambda v: _norm(v)[..., 0], indexer=indexers.index_whole_vectors,
       native=Kernel(lambda x, y, z: gpu.length3(x, y, z), componentwise=True),
       portable=_vector_norm)
vector("normalize", lambda v: v / _norm(v), indexer=indexers.index_vector_components,
       policy="A NaN spreads to all three. NaN for the zero vector, and for an infinite component.",
       snippet_note="It gives the x component: rotate the arguments for y and z.",
       native=Kernel(lambda x, y, z: gpu.normalize3(x, y, z), componentwise=True),
       portable=_normalize)
vector("safe_normalize", _safe_normalize_reference, indexer=indexers.index_vector_components,
       operands=("v", "epsilon"), scalars={"epsilon": 1e-12},
       scenarios=VECTORS + build_attr_scenarios((5, 7, 3), epsilon=3.0),
       policy="`v / max(norm, epsilon)`: never NaN from finite inputs, even where epsilon is zero in f16.",
       snippet_note="It gives the x component: rotate the first three arguments for y and z.",
       native=Kernel(lambda x, y, z, epsilon: x / gpu.max(gpu.length3(x, y, z), epsilon), componentwise=True),
       portable=_safe_normalize)
