"""Activation functions, as PyTorch defines them."""

from collections.abc import Callable
from math import pi, sqrt

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import Array
from ....backends.ir.tree import Expr, function
from ...inputs import elementwise as inputs
from ...inputs.tensors import DEEPLAB_LOGITS_SHAPE, build_large_scenarios
from ..op import COMPUTED, COMPUTED_NEAR_ZERO, ROUNDED
from .arithmetic import multiply
from .elementwise import create_op_group
from .guards import keep_nan, patch
from .powers import EXP_EDGES, exp, expm1, log1p
from .trigonometry import erfc_of_size, erfc_reference, usual_erf

op = create_op_group("Activations")


@function()
def relu(a: Expr) -> Expr:
    return keep_nan(gpu.max(a, 0.0), a)


@function()
def relu6(a: Expr) -> Expr:
    return keep_nan(gpu.clamp(a, 0.0, 6.0), a)


op("relu", lambda a: np.maximum(a, 0),
   native=lambda a: gpu.max(a, 0.0),
   portable=relu,
   ternary=lambda a: gpu.select(a < 0.0, 0.0, a),
   mask=lambda a: a * gpu.to_float(a >= 0.0),
   extra_scenarios=inputs.ODD_SIZES + inputs.MEDIUMP + build_large_scenarios("deeplab-size", DEEPLAB_LOGITS_SHAPE))
op("relu6", lambda a: np.clip(a, 0, 6), edges=(6, 6.001), native=lambda a: gpu.clamp(a, 0.0, 6.0), portable=relu6)


def _select_if_negative(a: Expr, otherwise: Expr) -> Expr:
    return keep_nan(patch(otherwise, a >= 0.0, a), a)


LEAKY = {
    "reference": lambda a, alpha: np.where(a >= 0, a, a * alpha),
    "native": lambda a, alpha: gpu.select(a >= 0.0, a, a * alpha),
    "portable": lambda a, alpha: _select_if_negative(a, multiply(a, alpha)),
    "tolerance": ROUNDED,
    "policy": "NaN in, NaN out. alpha matters only where a is negative.",
}
op("leaky_relu", **LEAKY, scalars={"alpha": 0.01}, by_max=lambda a, alpha: gpu.max(a, a * alpha))
op("prelu", **LEAKY, scalars={"alpha": 0.25}, min_plus_max=lambda a, alpha: gpu.max(a, 0.0) + alpha * gpu.min(a, 0.0))

op("elu", lambda a, alpha: np.where(a >= 0, a, alpha * np.expm1(a)), scalars={"alpha": 1.0},
   tolerance=COMPUTED_NEAR_ZERO, edges=(89,), policy=LEAKY["policy"],
   native=lambda a, alpha: gpu.select(a >= 0.0, a, alpha * (gpu.exp(a) - 1.0)),
   portable=lambda a, alpha: _select_if_negative(a, multiply(alpha, expm1(a))))
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
op("selu", lambda a: SELU_SCALE * np.where(a >= 0, a, SELU_ALPHA * np.expm1(a)),
   tolerance=COMPUTED_NEAR_ZERO, edges=EXP_EDGES,
   native=lambda a: SELU_SCALE * gpu.select(a >= 0.0, a, SELU_ALPHA * (gpu.exp(a) - 1.0)),
   portable=lambda a: keep_nan(SELU_SCALE * gpu.select(a >= 0.0, a, SELU_ALPHA * expm1(a)), a))


def _logistic(a: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-a)))


@function()
def sigmoid(a: Expr) -> Expr:
    decay = exp(-abs(a)).set_label("decay")
    return keep_nan(gpu.select(a < 0.0, decay, 1.0) / (1.0 + decay), a)


@function()
def softplus(a: Expr) -> Expr:
    return keep_nan(gpu.max(a, 0.0) + log1p(exp(-abs(a))), a)


op("sigmoid", _logistic, tolerance=COMPUTED, edges=EXP_EDGES,
   native=lambda a: 1.0 / (1.0 + gpu.exp(-a)),
   portable=sigmoid,
   exp_over_sum=lambda a: (grown := gpu.exp(a).set_label("grown")) / (1.0 + grown),
   extra_scenarios=inputs.MEDIUMP)
op("softplus", lambda a: np.logaddexp(a, 0), tolerance=COMPUTED_NEAR_ZERO, edges=EXP_EDGES,
   native=lambda a: gpu.log(1.0 + gpu.exp(a)), portable=softplus)
op("log_sigmoid", lambda a: -np.logaddexp(-a, 0), tolerance=COMPUTED_NEAR_ZERO, edges=EXP_EDGES,
   native=lambda a: gpu.log(1.0 / (1.0 + gpu.exp(-a))), portable=lambda a: -softplus(-a))


def define_gated_activation(
    name: str, gate: Callable[[Array], Array], portable: Callable[[Expr], Expr], **fields: object
) -> None:
    """Define the activation a * gate(a), where the gate is in [0, 1]. `portable` computes the gate in the shader."""
    op(name, lambda a: a * gate(a), portable=lambda a: multiply(a, portable(a)), tolerance=COMPUTED_NEAR_ZERO,
       policy="NaN in, NaN out. NaN for -Inf, which is multiplied by 0.", **fields)


def _normal_cdf(a: Expr) -> Expr:
    tail = (0.5 * erfc_of_size(a * sqrt(0.5))).set_label("tail")
    return gpu.select(a < 0.0, tail, 1.0 - tail)


def _gelu_inner(a: Expr) -> Expr:
    return sqrt(2 / pi) * (a + 0.044715 * a * a * a)


def _mish_gate(a: Expr) -> Expr:
    grown = exp(gpu.min(a, 20.0)).set_label("grown")
    n = (grown * (grown + 2.0)).set_label("n")
    return gpu.min(n / (n + 2.0), 1.0)


define_gated_activation("gelu", lambda a: erfc_reference(-a / sqrt(2)) / 2, _normal_cdf,
                        native=lambda a: 0.5 * a * (1.0 + usual_erf((a * sqrt(0.5)).set_label("x"))))
define_gated_activation("gelu_tanh", lambda a: (1 + np.tanh(sqrt(2 / pi) * (a + 0.044715 * a**3))) / 2,
                        lambda a: sigmoid(2.0 * _gelu_inner(gpu.clamp(a, -20.0, 20.0).set_label("x"))),
                        edges=(10.1, 13.1, -13.1, 41, 7e12),
                        native=lambda a: 0.5 * a * (1.0 + gpu.tanh(_gelu_inner(a))))
define_gated_activation("silu", _logistic, sigmoid, edges=EXP_EDGES, native=lambda a: a / (1.0 + gpu.exp(-a)))
define_gated_activation("mish", lambda a: np.tanh(np.logaddexp(a, 0)), _mish_gate, edges=(*EXP_EDGES, 44.5),
                        native=lambda a: a * gpu.tanh(gpu.log(1.0 + gpu.exp(a))))
define_gated_activation("hardswish", lambda a: np.clip(a + 3, 0, 6) / 6,
                        lambda a: gpu.min(relu6(a + 3.0) * (1 / 6), 1.0),
                        edges=(11000, 6e37), native=lambda a: a * gpu.clamp(a + 3.0, 0.0, 6.0) / 6.0)
