"""An op's definition: its numpy reference, its tolerance and its kernels."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import inf, nan
from pathlib import Path
from typing import Any

import numpy as np

from ...backends.codegen.layout import Target
from ...backends.errors import InputError
from ...backends.ir.arrays import Array, Dtype, Shape
from ...backends.ir.program import MAX_RANK, Indexing, StorageClass
from ...backends.ir.tree import Expr, Function, get_parameter_names, parameter
from ...backends.job import Language
from ...reports.records import PORTABLE
from ..inputs.scenario import OpSignature, Scenario

KernelBody = Callable[..., Expr]

# Values that a compiler cannot constant-fold. A kernel reads one by declaring a parameter of that name.
RUNTIME_VALUES: dict[str, tuple[float, StorageClass]] = {
    "uniform_nan": (nan, "uniform"),
    "stored_nan": (nan, "memory"),
    "uniform_inf": (inf, "uniform"),
    "uniform_zero": (0.0, "uniform"),
}


@dataclass(frozen=True, eq=False)
class Kernel:
    """One implementation of an op. `define_op` also accepts a bare function, which gets these defaults."""

    body: KernelBody  # its parameters name what it reads, from the op's indexing or RUN_TIME_VALUES
    glsl: KernelBody | None = None  # replaces `body` in GLSL
    first_pass: KernelBody | None = None  # if the op's first pass is another function; defaults to the portable one
    idiom: str = ""  # the kind of NaN idiom that the kernel tests: "detect", "apply", "make" or "rewrite"
    languages: tuple[Language, ...] = ("wgsl", "glsl")
    forbidden_in: tuple[Language, ...] = ()  # by the spec, so the kernel may be rejected and is never recommended
    componentwise: bool = False
    trusts_padding: bool = False
    accumulates_in_dtype: bool = False  # instead of in f32
    applies: Callable[[Target, Dtype], bool] = lambda target, dtype: True

    def supports_target(self, target: Target, dtype: Dtype) -> bool:
        return target.language in self.languages and self.applies(target, dtype)

    def should_run_builtin_cases(self, dtype: Dtype) -> bool:
        """Return whether to run the built-in cases in `dtype`.

        A kernel with `accumulates_in_dtype` differs only in f16, and f32 is enough for the "apply" and "make" idioms.
        """
        if self.accumulates_in_dtype:
            return dtype == "f16"
        return dtype == "f32" or self.idiom not in ("apply", "make")


MAX_PORTABLE_TOLERANCE_TERMS = 4096  # past this many terms, a portable kernel's tolerance grows no further

# The bounds of an acceptance interval, and whether it is too wide for the output to count as checked.
SPAN_DTYPE = np.dtype([("low", np.float64), ("high", np.float64), ("unjudged", bool)])


@dataclass(frozen=True)
class Tolerance:
    """The allowed error of a finite result. The callable fields take the same arguments as the op's reference."""

    relative: float = 0.0
    absolute: float = 0.0
    per_term: float = 0.0  # added to `relative` for each term of a reduction
    scale: Callable[..., Array] | None = None  # the magnitude that `relative` multiplies; by default, the result's
    extra: Callable[..., Array] | None = None  # added to `absolute`, for each result
    bounded: Callable[..., Array] | None = None  # where the tolerance applies; elsewhere, only class and `range` do
    range: tuple[float, float] = (-inf, inf)
    # Where finite terms can overflow in some evaluation order, so that only NaN propagation is checked.
    is_order_dependent: Callable[..., Array] | None = None
    portable_scales: bool = False  # the portable kernel scales its terms, so `is_order_dependent` does not apply to it
    span: Callable[..., Array] | None = None  # replaces the fields above with a SPAN_DTYPE record per result
    note: str = ""  # `scale` and `bounded` in words, for the docs


EXACT = Tolerance()
ROUNDED = Tolerance(relative=1e-6)  # a few roundings, or a division
COMPUTED = Tolerance(relative=1e-4)  # computed with exp or log
COMPUTED_NEAR_ZERO = Tolerance(relative=1e-4, absolute=1e-5)  # the same, with cancellation in the usual formula


@dataclass(frozen=True, eq=False, kw_only=True)
class Op(OpSignature):
    name: str
    kernels: Mapping[str, Kernel]
    indexer: Callable[..., Indexing]  # takes the operands' shapes; its keywords are the op's attrs
    scenarios: tuple[Scenario, ...]
    tolerance: Tolerance = EXACT
    policy: str = "NaN in, NaN out."
    result: str = "float"  # or "bool", "index" or "int"; or "finite", where any finite value is accepted
    first_pass_reference: Callable[..., Array] | None = (
        None  # numpy's first-pass output, which the indexing reads as operand 0
    )
    variadic: bool = False
    elementwise: bool = False
    group: str = ""
    description: str = ""  # describes the inputs and attrs in docs/ops.md
    snippet_note: str = ""

    @cached_property
    def attr_defaults(self) -> dict[str, Any]:
        _shapes, *keywords = inspect.signature(self.indexer).parameters.values()
        return {keyword.name: keyword.default for keyword in keywords}

    def get_indexing(self, shapes: tuple[Shape, ...], attrs: Mapping[str, Any]) -> Indexing:
        """Return the indexing for the `shapes` of all operands.

        Equal arguments return the same object, which downstream caches rely on.
        """
        return _build_indexing(self.indexer, shapes, *{**self.attr_defaults, **attrs}.items())


@lru_cache(maxsize=1024)
def _build_indexing(indexer: Callable[..., Indexing], shapes: tuple[Shape, ...], *attrs: tuple[str, Any]) -> Indexing:
    rank = max(map(len, shapes))
    if rank > MAX_RANK:
        raise InputError(f"an input has {rank} axes, and the limit is {MAX_RANK}")
    return indexer(shapes, **dict(attrs))


def trace_kernel(op: Op, name: str, kernel: Kernel, language: Language, indexing: Indexing) -> Function:
    """Trace `kernel` to a shader function. The result is independent of shape, so any `indexing` of `op` works."""
    body = kernel.glsl if language == "glsl" and kernel.glsl else kernel.body
    last_pass = indexing.passes[-1] if indexing.passes else indexing
    return _trace_body(
        f"nanproof_{op.name}" if name == PORTABLE else f"{op.name}_{name}", body, kernel.componentwise, last_pass
    )


def trace_first_pass(op: Op, kernel: Kernel, indexing: Indexing) -> Function | None:
    body = kernel.first_pass or (op.kernels[PORTABLE].first_pass if indexing.passes else None)
    return _trace_body(f"{op.name}_first_pass", body, False, indexing.passes[0]) if body else None


def _trace_body(name: str, body: KernelBody, componentwise: bool, indexing: Indexing) -> Function:
    if isinstance(body, Function):
        return body
    reads = [(key, tree.type, False) for key, tree in indexing.values.items()]
    reads += [(key, tree.type, True) for key, tree in indexing.terms.items()]
    return _trace_body_cached(name, body, componentwise, *reads)


@cache
def _trace_body_cached(name: str, body: KernelBody, componentwise: bool, *reads: tuple[str, Any, bool]) -> Function:
    nodes = {key: parameter(key) for key in RUNTIME_VALUES}
    nodes |= {key: Expr("term", type, value=key) if is_term else parameter(key, type) for key, type, is_term in reads}
    args = [nodes[key] for key in get_parameter_names(body)]
    try:
        tree = body(*args)
    except (AttributeError, NameError, TypeError) as error:  # a bug in a new op: report it without a traceback
        location = f"{Path(body.__code__.co_filename).name}:{body.__code__.co_firstlineno}"
        raise InputError(f"{location}: the kernel {name} cannot be built: {error}") from error
    return Function(name, tuple(arg for arg in args if arg.op == "parameter"), tree, componentwise)
