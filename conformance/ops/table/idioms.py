"""Ops that each detect one thing: a compiler rewrite, or a NaN lost in transport to the shader."""

from functools import partial

import numpy as np

from ....backends.ir import builtins as gpu
from ....backends.ir.tree import Expr
from ...inputs import elementwise as inputs
from ..op import ROUNDED, Kernel
from .elementwise import create_op_group
from .guards import NAN, either_nan, isfinite, patch

op = create_op_group("Compiler rewrites and transport")
rewritable = partial(Kernel, idiom="rewrite")


def _zero_if_finite(a: Expr) -> Expr:
    return patch(NAN, isfinite(a), 0.0)


NON_FINITE = "NaN for NaN and Inf."
op("times_zero", lambda a: a * 0, policy=NON_FINITE, native=rewritable(lambda a: a * 0.0), portable=_zero_if_finite)
op("minus_self", lambda a: a - a, policy=NON_FINITE, native=rewritable(lambda a: a - a), portable=_zero_if_finite)
op("over_self", lambda a: a / a, tolerance=ROUNDED, policy="NaN for NaN, Inf and 0.",
   native=rewritable(lambda a: a / a),
   portable=lambda a: patch(NAN, isfinite(a) & (abs(a) > 0.0), 1.0))
op("not_less", lambda a, b: ~(a < b), result="bool", policy="True if either is NaN.",
   native=rewritable(lambda a, b: ~(a < b)),
   portable=lambda a, b: either_nan(a, b) | (a >= b))
op("select_greater", lambda a, b: np.where(a > b, a, b), policy="`a > b ? a : b`, so b if either is NaN.",
   native=rewritable(lambda a, b: gpu.select(a > b, a, b)),
   portable=lambda a, b: patch(b, ~either_nan(a, b) & (a > b), a))


op("identity", lambda a: a, policy="Every value arrives as it left.",
   native=lambda a: a,
   portable=lambda a: gpu.from_bits(gpu.bits(a)),
   pack_half=Kernel(lambda a: gpu.through_half(a), componentwise=True),
   extra_scenarios=inputs.TRANSPORT + inputs.F16_SUBNORMALS + inputs.MEDIUMP + inputs.UNORM8)
