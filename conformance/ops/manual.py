"""Generates docs/ops.md from the op table: `python -m nanproof.conformance.ops.manual > docs/ops.md`."""

import sys
from collections.abc import Callable, Iterable
from math import isfinite

from ...reports.records import NATIVE, PORTABLE
from .op import EXACT, Op, Tolerance
from .table import OPS

_DEFAULT_POLICY = "NaN in, NaN out."
_HEADER = """# Ops

<!-- Generated: python -m nanproof.conformance.ops.manual > docs/ops.md -->

Each of these {count} ops is listed with its inputs, and after a semicolon its attributes (`attrs`).
A NaN in an input gives NaN, unless the entry says otherwise. Elementwise ops broadcast as numpy does, and take an
attribute such as `alpha` as one more input too.

An image is [batch, height, width, channels]. `window`, `stride`, `block` and `size` are one number or [height, width].
`padding` and `crop` are one number, or [before, after] for each axis. A reduction that removes its axes takes a
list as `axis`, and reduces all axes by default."""
_SCENARIOS = """## Scenarios

Inputs never change from run to run. These are the main scenarios.

- `specials` has every kind of NaN, both infinities and zeros, the extreme floats and the op's own edge cases.
- `finite` has finite inputs with finite results, and `subnormals` has the only subnormal inputs.
- `rank-N`, `odd-sizes` and `broadcast` vary the shapes. `poisoned-padding` puts NaN in a packed input's padding.
- `uniform`, `varying` and `rgba8` show whether a NaN is preserved on input to a shader. `rgba8` packs a float's four
  bytes into a texel, while `unorm8` is an ordinary 8-bit texture, which cannot hold a NaN.
- `mediump` lowers GLSL's precision.
- `extremes`, `outlier-first`, `large-mean` and `long-rows` are numerical stress tests for reductions.

Others [follow public bug reports](../conformance/inputs/field.toml). `--large` adds the sizes of real models,
which take about 1 GB of memory."""
_IDIOMS = """## Idioms

Every op has the kernels `native` and `portable`. These have others too, whose code a report shows."""
_TOLERANCES = """## Tolerances

Here n is the number of terms in a reduction. An op that is not listed must be exact."""


def _format_tolerance(tolerance: Tolerance) -> str:
    parts = []
    if tolerance.relative:
        relative = f"{tolerance.relative:.2g}"
        if tolerance.per_term:
            relative = f"({relative} + {tolerance.per_term:.2g} n)"
        parts.append(relative if tolerance.scale else f"{relative} relative")
    if tolerance.absolute:
        parts.append(f"{tolerance.absolute:.2g} absolute")
    text = f"{', plus '.join(parts)} {tolerance.note}".strip()
    if isfinite(tolerance.range[0]):
        return f"{text}; elsewhere within {list(tolerance.range)}"
    return f"{text}; elsewhere only the class is compared" if tolerance.bounded else text


def _format_signature(op: Op) -> str:
    inputs = ", ".join(op.operands[: op.required_operand_count])
    if op.variadic:
        inputs += ", …"
    defaults = {**op.attr_defaults, **op.scalars}
    attrs = ", ".join(
        f"{name}={value:g}" if isinstance(value, int | float) else name for name, value in defaults.items()
    )
    return f"`{op.name}({inputs}; {attrs})`" if attrs else f"`{op.name}({inputs})`"


def _format_name(op: Op) -> str:
    return f"`{op.name}`"


def _format_description(op: Op) -> str:
    return f"{op.description} {op.policy.removeprefix(_DEFAULT_POLICY).strip()}".strip()


def _format_idioms(op: Op) -> str:
    return ", ".join(f"`{name}`" for name in op.kernels if name not in (NATIVE, PORTABLE))


def _format_op_list(ops: Iterable[Op], format_name: Callable[[Op], str], format_text: Callable[[Op], str]) -> str:
    """Format `ops` as a Markdown list, in which ops with the same text share an item."""
    names_by_text: dict[str, list[str]] = {}
    for op in ops:
        names_by_text.setdefault(format_text(op), []).append(format_name(op))
    return "\n".join(
        f"- {', '.join(op_names)}: {description}".removesuffix(": ") for description, op_names in names_by_text.items()
    )


def render_ops_page() -> str:
    parts = [_HEADER.format(count=len(OPS))]
    for group in sorted({op.group for op in OPS.values()}):
        parts += [
            f"## {group}",
            _format_op_list((op for op in OPS.values() if op.group == group), _format_signature, _format_description),
        ]
    inexact = (op for op in OPS.values() if op.tolerance is not EXACT)
    parts += [_TOLERANCES, _format_op_list(inexact, _format_name, lambda op: _format_tolerance(op.tolerance))]
    parts += [_IDIOMS, _format_op_list(filter(_format_idioms, OPS.values()), _format_name, _format_idioms), _SCENARIOS]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(render_ops_page().encode())
