"""The result records that are written to `<device id>.json`."""

import zlib
from operator import attrgetter
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct, field

from .device import Device, NonEmptyString, Ordinal
from .filters import Filters

SCHEMA_VERSION = 3

Outcome = Literal["pass", "unsupported", "diverges", "fail", "timeout", "crash"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)  # best first
FAILURE_OUTCOMES: tuple[Outcome, ...] = ("diverges", "fail", "timeout", "crash")
ABORTED_OUTCOMES: tuple[Outcome, ...] = ("timeout", "crash")

BUILT_IN_SUITE = "built-in"
LARGE_SUITE = "large"

# The two kernels that every op has, and the kernel name of a user's shader.
NATIVE, PORTABLE, USER = "native", "portable", "user"

# Placeholders for the op in a case id: a multi-step case, a case whose reference is a user's formula or function, and
# a case whose results only have to be finite.
CHAIN, FORMULA, FINITE_ONLY = "chain", "formula", "finite"

# The causes that code refers to.
FLUSHED_SUBNORMAL = "flushed-subnormal"
KERNEL_LOGIC_ERROR = "wrong-as-written"
PADDING_LEAK = "padding-leak"
EXPECT_MISMATCH = "expect-differs"
FORBIDDEN_CONSTANT = "forbidden-constant"
UNWRITTEN_OUTPUT = "never-written"
GENERATED_IN_CHAIN = "born-in-chain"  # the step to report is `Result.origin`
AMPLIFIED_IN_CHAIN = "magnified-in-chain"
UNDEFINED_VALUE = "undefined-value"
COMPILER_REWRITE = "rewritten"
UNKNOWN_CAUSE = "unknown"
INEXACT_BUILT_IN = "inexact-built-in"
HALF_PRECISION = "half-precision"
NOT_ANALYZED = "not-analysed"
UNEXPLAINED = "unexplained"
LIBRARY_POLICY, LIBRARY_BACK_END, NO_CPU_RESULT = "library-policy", "library-back-end", "no-cpu-answer"
DEVICE_INDEPENDENT_CAUSES = (
    UNDEFINED_VALUE,
    KERNEL_LOGIC_ERROR,
    PADDING_LEAK,
    EXPECT_MISMATCH,
    GENERATED_IN_CHAIN,
    AMPLIFIED_IN_CHAIN,
    FORBIDDEN_CONSTANT,
    UNWRITTEN_OUTPUT,
)

# Keys of `Device.details` for a library. The ADAPTER path is empty if it would be absolute.
LIBRARY_VERSION, LIBRARY_FLAGS, ADAPTER = "library version", "library flags", "adapter"
CPU_FALLBACK = "ran on the CPU"  # prefix of `Result.detail` for a library case that fell back to the CPU

# Prefixes of `Result.detail` for an `unsupported` case.
LOOP_LIMIT_EXCEEDED = "needs more loop turns"  # the driver's loop iteration limit was, or may have been, exceeded
NOT_IN_ADAPTER = "not in the adapter"  # the adapter does not list the op or the dtype
REJECTED_BY_ADAPTER = "refused by the adapter"  # although the adapter lists the op and the dtype
OUT_OF_MEMORY = "bytes of memory, which the device refused"  # a suffix, not a prefix

# The checks that a user's kernel needs in order to pass, in addition to the comparison of its values.
INPUT_DEPENDENCE = "input-dependence"  # finds the outputs that depend on a non-finite input, and so are exempt
LOOPS = "loops"  # verifies that the driver ran every loop to completion
UNDEFINED_VALUES = "undefined-values"
UNCOVERED_OUTPUTS = "uncovered-outputs"  # what the shader writes outside the case's shape
PORTABILITY = "portability"
KERNEL_CHECKS = (INPUT_DEPENDENCE, LOOPS, UNDEFINED_VALUES, UNCOVERED_OUTPUTS, PORTABILITY)

# Reports are untrusted input. These bounds are validated on decoding.
Count = Annotated[int, Meta(ge=0, le=2**53)]


class Example(Struct, frozen=True, kw_only=True):
    """One output value. Values are text, since JSON has no NaN."""

    at: list[int]  # the value's index in the output
    inputs: dict[str, str]  # by operand name; for a reduction, the window, as "[1.0, nan, …]"
    expected: str
    actual: str
    bits: dict[str, str]  # hex for each of `inputs` (space-separated in a window), "expected" and "actual"


class ExpressionResult(Struct, frozen=True, kw_only=True):
    """The result of a summary expression, such as max(NaN, 0)."""

    expression: str
    expected: str
    actual: str
    agrees: bool


class Mismatch(Struct, frozen=True, kw_only=True):
    """The incorrect values with one pair of classes. It ignores NaN payloads; rounding noise changes only `error`."""

    expected: NonEmptyString  # a class: nan, +inf, -inf, 0, +finite, -finite, true, false, index, integer or finite
    actual: NonEmptyString  # a class as for `expected`, or unwritten
    count: Count
    where: str  # flat output indices, as "3-7,9"; a long list is truncated, and ends in "#" and its digest
    # If both values are finite: the largest relative error, or absolute error where the expected value is 0.
    error: float | None = None


class Diagnostic(Struct, frozen=True, kw_only=True):
    """A floating-point event at a source location in a user's shader."""

    event: Literal["nan-born", "inf-born", "nan-lost", "undefined"]
    file: str  # the base name; <wgsl> or <glsl> for inline source text
    line: Count
    column: Count
    text: str  # the operation, as the user wrote it
    operands: list[str]  # empty if the compiler rewrote the operation
    account: str  # the message, such as "NaN is born here, from 0.0 / 0.0"
    source_line: str
    fix: str = ""
    snippet: str = ""  # an op whose snippet is one way to fix it
    listing: str = ""  # the enclosing function, as a key of Report.shaders
    listing_line: Count = 1  # the line number at which `listing` starts


class PortabilityWarning(Struct, frozen=True, kw_only=True):
    """A prediction that a kernel which passes on this device fails on other devices."""

    cause: str
    file: str
    line: Count
    devices: list[str]
    example: Example  # `actual` is the value that the cause's model predicts


class FailingStep(Struct, frozen=True, kw_only=True):
    """The step of a chain at which an error or a non-finite value first appears."""

    number: int  # from 1
    of: int
    op: str
    input_shapes: list[list[int]]
    output_shape: list[int]


class Result(Struct, kw_only=True):
    """One case on one device."""

    id: NonEmptyString  # op/kernel/target/dtype/scenario
    op: str
    kernel: str
    target: str
    dtype: str
    scenario: str
    outcome: Outcome
    checked: Count = 0
    wrong: Count = 0
    unjudged: Count = field(default=0, name="apart")  # the `checked` values that have no accuracy bound
    unjudged_reasons: dict[str, Count] = {}  # the `unjudged` count for each reason
    causes: list[str] = field(default_factory=list, name="quirks")  # verified causes, or ["unexplained"]
    models: list[str] = []  # the matching model of each cause, as "cause#2"
    sites: list[Diagnostic] = []  # for a user's kernel; the first explains the first example
    elsewhere: list[PortabilityWarning] = []
    unexamined: str = ""  # why a failure has no source location
    checks: list[str] = []  # the KERNEL_CHECKS that completed
    unchecked: dict[str, str] = {}  # the reason for each required check that did not complete
    additional_output: str = ""  # if the case checks outputs other than the result, the name of the first
    ignored_outputs: list[str] = []  # the user's --ignore-output
    examples: list[Example] = []  # mismatched values; for a case that passes, a sample
    mistakes: list[Mismatch] = []
    plain_values: list[ExpressionResult] = []
    step: FailingStep | None = None  # the first chain step whose output is incorrect for its on-device operands
    origin: FailingStep | None = None  # the first chain step that generated NaN or Inf from finite values
    has_expect: bool = False  # the expected values come from a case file's `expect`, not from numpy
    subject: str = ""  # for a user's kernel, what was checked, such as "gelu() in act.wgsl"
    detail: str = ""  # the missing limit, the violated rule, the compiler's message or the driver's stderr
    flaky: bool = False
    suite: str = BUILT_IN_SUITE  # or "large", or a case file's path; in schema 1, its base name
    table: Count = 0  # the index of the [[case]] in that file, from 1
    idiom: str = ""  # the kernel's idiom category: detect, apply, make or rewrite
    forbidden: bool = False  # the spec forbids this kernel, so it is never recommended
    fingerprint: str = ""  # a digest of the inputs and shaders, to distinguish a changed case from a changed driver
    shaders: list[str] = []  # distinct keys of Report.shaders, in pass order

    # The public Python API exposes these two fields under their JSON keys.
    apart = property(attrgetter("unjudged"))
    quirks = property(attrgetter("causes"))

    @property
    def cause_names(self) -> list[str]:
        """The names in `causes`, followed by the causes of the portability warnings."""
        return [*self.causes, *(warning.cause for warning in self.elsewhere)]

    @property
    def shader_keys(self) -> list[str]:
        return [*self.shaders, *(diagnostic.listing for diagnostic in self.sites if diagnostic.listing)]

    @property
    def judged_count(self) -> int:
        return max(0, self.checked - self.unjudged)

    def has_unsupported_reason(self, reason: str) -> bool:
        return self.outcome == "unsupported" and self.detail.startswith(reason)

    @property
    def is_rejected(self) -> bool:
        """Whether the case failed because its shader does not compile."""
        return self.outcome == "fail" and not self.checked


class CauseDescription(Struct, frozen=True, kw_only=True):
    """The description of a root cause."""

    title: str
    explanation: str
    wgsl: str  # what the WGSL spec says
    glsl: str  # what the GLSL ES 3.00 spec says
    workaround: str


class Scope(Struct, frozen=True, kw_only=True):
    """The cases that a run was requested to cover."""

    suites: list[str] = []  # the suites that were selected in full; empty for a filtered run
    shard: tuple[Ordinal, Ordinal] | None = None  # I (from 1) of N
    selection: str = ""  # for a shard: a digest of the cases before sharding, equal in all shards of one run
    filters: Filters | None = None  # set only for a filtered run
    empty_languages: list[str] = []  # the requested languages in which no case was selected
    case_files: dict[str, str] = {}  # by suite, the path of the file or its copy; empty if it would be absolute

    def __post_init__(self) -> None:
        if self.shard and self.shard[0] > self.shard[1]:
            raise ValueError("there is no shard {} of {}".format(*self.shard))


class Report(Struct, kw_only=True):
    """One run on one device."""

    schema: Annotated[int, Meta(ge=1)]
    complete: bool
    nanproof: str  # the version that wrote it
    device: Device
    scope: Scope
    results: list[Result]
    causes: dict[str, CauseDescription] = field(default_factory=dict, name="quirks")
    shaders: dict[str, str] = {}
    from_page: bool = False  # built from a page's results file, so the device is remote

    quirks = property(attrgetter("causes"))  # the public API's name, as in Result


def is_agreement_required(kernel: str) -> bool:
    """Return whether a difference from numpy is a failure of `kernel`, rather than a divergence of the device."""
    return kernel in (PORTABLE, USER)


def get_worst_outcome(*outcomes: Outcome) -> Outcome:
    return max(outcomes, key=OUTCOMES.index)


def compute_shard_index(case_id: str, shard_count: int) -> int:
    """Return the index (from 1) of the shard that runs `case_id`. Cases that may share a shader share a shard."""
    op_kernel_target = "/".join(case_id.split("/")[:3])
    return zlib.crc32(op_kernel_target.encode()) % shard_count + 1
