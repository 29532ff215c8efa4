"""Detects a driver that exits loops early, as llvmpipe 22.3 silently does after 65,535 total iterations.

Built-in reductions are split into passes well below that limit. A reduction given as shader text cannot be split, so
it is checked at run time. All other user code is checked in an instrumented shader.
"""

import numpy as np

from ..ir import builtins as gpu
from ..ir.program import Program
from ..ir.tree import Expr, constant, function, loop

MAX_LOOP_ITERATIONS = 65535
LOOP_LIMIT_SENTINEL = -23456.0  # replaces the result when the limit is hit; exact in f16


def needs_loop_limit_check(program: Program) -> bool:
    return bool(program.kernel.source and program.kernel.terms)


@function()
def unless_cut_short(answer: Expr) -> Expr:
    """Return `answer`, or LOOP_LIMIT_SENTINEL if the driver exits this two-iteration loop early.

    Once a driver reaches its limit, it exits every later loop early. This loop depends on `answer`, so it runs last.
    """
    _, turns = loop(
        lambda rest, turns: rest != 0,
        lambda rest, turns: [rest >> 16, turns + 1],
        rest=gpu.bits(answer) | 0x80000000,
        turns=constant(0),
    )
    return gpu.from_bits(gpu.select(turns == 2, gpu.bits(answer), int(np.float32(LOOP_LIMIT_SENTINEL).view(np.uint32))))
